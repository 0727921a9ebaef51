"""Each query's best candidates so far, and the exact score that earns a place among them."""

from typing import Any, NamedTuple

import numpy as np

from sketchcf.kernels.arrays import choose, signed
from sketchcf.kernels.compiled import Array, inlined, kernel
from sketchcf.similarity.estimates import NOBODY
from sketchcf.similarity.overlap import jaccard
from sketchcf.sketch.hashing import NO_ITEM
from sketchcf.sketch.profiles import Profiles, items_of

CANDIDATE = np.dtype([("score", "f8"), ("priority", "u4"), ("user", "i4")], align=True)
# Above any user's own priority, so that a listed neighbor keeps its place in a tie.
_LISTED = 2**32 - 1
# Bounds give way by this much, so that rounding never hides a candidate.
SLACK = 1 - 1e-9


class Searches(NamedTuple):
    """A batch of searches, with a row in each array for each of them."""

    profiles: Profiles
    rows: Array  # whose neighbors to find, as rows of `profiles`
    selves: Array  # the user to leave out, or NOBODY
    required: Array  # an item that neighbors must hold, or NO_ITEM
    listed: Array  # present neighbors, which NOBODY may end
    best: Array  # a heap with the worst first; NOBODY holds a free place, with the score to beat
    stamps: Array  # for each item, one more than a query that holds it


@inlined
def beats(score: float, priority: Any, candidate: Any) -> bool:
    return (score > candidate.score) | ((score == candidate.score) & (priority > candidate.priority))


@kernel
def _replace_worst(heap: Array, score: float, priority: int, user: int) -> None:
    place, child = 0, 1
    while child < len(heap):
        other = min(child + 1, len(heap) - 1)
        child = choose(beats(heap[child].score, heap[child].priority, heap[other]), other, child)
        if not beats(score, priority, heap[child]):
            break
        heap[place] = heap[child]
        place, child = child, 2 * child + 1
    heap[place].score, heap[place].priority, heap[place].user = score, priority, user


@inlined
def stamp(searches: Searches, query: int) -> None:
    """Make ready to score candidates for this query, until another one is stamped."""
    for item in items_of(searches.profiles, searches.rows[query]):
        searches.stamps[item] = query + 1


@inlined
def _score(searches: Searches, query: int, profiles: Profiles, user: int) -> float:
    items, shared = items_of(profiles, user), np.uint16(0)  # narrow, so that more fit in a vector
    if searches.required[query] != NO_ITEM:
        required, held = np.uint32(searches.required[query]), False
        for i in range(len(items)):
            held |= items[i] == required
        if not held:
            return 0.0
    own = np.uint16(query + 1)
    for i in range(len(items)):
        shared = np.uint16(shared + (searches.stamps[items[i]] == own))
    return jaccard(searches.profiles, searches.rows[query], profiles, user, signed(shared))


@inlined
def place_in_list(searches: Searches, query: int, user: int) -> int:
    """Where the user stands among the present neighbors, or NOBODY."""
    listed, place = searches.listed[query], NOBODY
    for i in range(len(listed)):
        place = max(place, i if listed[i] == user else NOBODY)
    return place


@inlined
def offer(searches: Searches, query: int, profiles: Profiles, user: int, place: int) -> None:
    """Give a user a place if they earn it. Call it at most once for a user, with the query stamped."""
    if user != searches.selves[query]:
        score = _score(searches, query, profiles, user)
        priority = signed(profiles.heads[user].priority) if place == NOBODY else _LISTED - place
        if score > 0 and beats(score, priority, searches.best[query, 0]):
            _replace_worst(searches.best[query], score, priority, signed(user))


@inlined
def consider(searches: Searches, query: int, profiles: Profiles, user: int) -> None:
    """`offer`, for a search that began with `start_from_listed`."""
    if place_in_list(searches, query, user) == NOBODY:
        offer(searches, query, profiles, user, NOBODY)


@inlined
def admit(searches: Searches, query: int, user: int, score: float, priority: int) -> None:
    """`consider`, for a user whose exact score is known to beat the floor."""
    if user != searches.selves[query] and place_in_list(searches, query, user) == NOBODY:
        _replace_worst(searches.best[query], score, priority, user)


@kernel
def start_from_listed(searches: Searches, profiles: Profiles) -> None:
    """Rescore the present neighbors. They set a floor that spares most of an exact search."""
    for query in range(len(searches.rows) if searches.listed.shape[1] else 0):
        stamp(searches, query)
        for place in range(searches.listed.shape[1]):
            if searches.listed[query, place] == NOBODY:
                break
            offer(searches, query, profiles, signed(searches.listed[query, place]), place)


@kernel
def drain(best: Array, rows: Array, users: Array, scores: Array) -> None:
    """Empty the heaps into these rows of users and scores, best first."""
    for query in range(len(best)):
        heap = best[query]
        for last in range(len(heap) - 1, -1, -1):
            users[rows[query], last] = heap[0].user
            scores[rows[query], last] = heap[0].score * (heap[0].user != NOBODY)
            if last:
                moved = heap[last]
                _replace_worst(heap[:last], moved.score, signed(moved.priority), signed(moved.user))
