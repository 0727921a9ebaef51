"""Each query's best candidates so far, and the exact score that earns a place among them.

Among equal scores, a listed neighbor keeps its place. Other ties are settled on a ring of priorities,
which are hashes of the users' IDs: the nearest below the asker's own wins. So every process settles
them alike, and nobody is in everyone's list.
"""

from typing import Any, NamedTuple

import numpy as np

from sketchcf.kernels.arrays import choose, signed
from sketchcf.kernels.compiled import Array, inlined, kernel
from sketchcf.similarity.estimates import NOBODY
from sketchcf.similarity.overlap import jaccard
from sketchcf.sketch.hashing import NO_ITEM
from sketchcf.sketch.profiles import Profiles, items_of

CANDIDATE = np.dtype([("score", "f8"), ("rank", "u4"), ("user", "i4")], align=True)
HIGHEST_RANK = 2**31 - 1
_LISTED = HIGHEST_RANK + 1  # added to a rank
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
    guards: Array  # by user, for a search that runs in reverse too; otherwise empty
    entries: Array  # a count, then `query << 32 | user` for each guard beaten, while there is room


@inlined
def rank(asker: Any, priority: Any) -> int:
    """Among equal scores, the higher rank wins."""
    return (signed(priority) - signed(asker.priority)) & HIGHEST_RANK


@inlined
def beats(score: float, rank: Any, candidate: Any) -> bool:
    return (score > candidate.score) | ((score == candidate.score) & (rank > candidate.rank))


@inlined
def enters(searches: Searches, user: Any, score: float) -> bool:
    """Whether this score earns the asker a place among the user's candidates."""
    return len(searches.guards) > 0 and score > searches.guards[user]


@inlined
def is_wanted(searches: Searches, query: int, user: Any, bound: float, rank: Any) -> bool:
    """Whether a score of up to `bound` matters, in either direction."""
    return beats(bound, rank, searches.best[query, 0]) or enters(searches, user, bound)


@inlined
def note_entry(searches: Searches, query: int, user: int, score: float) -> None:
    if enters(searches, user, score) and user != searches.selves[query]:
        searches.entries[0] += 1
        if searches.entries[0] < len(searches.entries):
            searches.entries[searches.entries[0]] = query << 32 | user


@kernel
def _replace_worst(heap: Array, score: float, rank: int, user: int) -> None:
    place, child = 0, 1
    while child < len(heap):
        other = min(child + 1, len(heap) - 1)
        child = choose(beats(heap[child].score, heap[child].rank, heap[other]), other, child)
        if not beats(score, rank, heap[child]):
            break
        heap[place] = heap[child]
        place, child = child, 2 * child + 1
    heap[place].score, heap[place].rank, heap[place].user = score, rank, user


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
def is_listed(searches: Searches, query: int, user: int) -> bool:
    listed, found = searches.listed[query], False
    for i in range(len(listed)):
        found |= listed[i] == user
    return found


@inlined
def offer(searches: Searches, query: int, profiles: Profiles, user: int, listed: bool) -> None:
    """Give a user a place if they earn it. Call it at most once for a user, with the query stamped."""
    if user != searches.selves[query]:
        score, asker = _score(searches, query, profiles, user), searches.profiles.heads[searches.rows[query]]
        standing = rank(asker, profiles.heads[user].priority) + _LISTED * listed
        note_entry(searches, query, signed(user), score)
        if score > 0 and beats(score, standing, searches.best[query, 0]):
            _replace_worst(searches.best[query], score, standing, signed(user))


@inlined
def consider(searches: Searches, query: int, profiles: Profiles, user: int) -> None:
    """`offer`, for a search that began with `start_from_listed`."""
    if not is_listed(searches, query, user):
        offer(searches, query, profiles, user, False)


@inlined
def admit(searches: Searches, query: int, user: int, score: float, rank: int) -> None:
    """`consider`, for a user whose exact score is known to beat the floor. It notes no entry."""
    if user != searches.selves[query] and not is_listed(searches, query, user):
        _replace_worst(searches.best[query], score, rank, user)


@kernel
def start_from_listed(searches: Searches, profiles: Profiles) -> None:
    """Rescore the present neighbors. They set a floor that spares most of an exact search."""
    for query in range(len(searches.rows) if searches.listed.shape[1] else 0):
        stamp(searches, query)
        for place in range(searches.listed.shape[1]):
            if searches.listed[query, place] == NOBODY:
                break
            offer(searches, query, profiles, signed(searches.listed[query, place]), True)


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
                _replace_worst(heap[:last], moved.score, signed(moved.rank), signed(moved.user))
