"""Candidates that wait to be scored. Their profiles are fetched from memory together, not one by one."""

from typing import NamedTuple, Self

import numpy as np

from sketchcf.index import top_n
from sketchcf.index.top_n import Searches
from sketchcf.kernels.arrays import prefetch
from sketchcf.kernels.compiled import Array, inlined, kernel
from sketchcf.sketch.profiles import Profiles, ask_for_items

_ENTRY = np.dtype([("bound", "f8"), ("rank", "u4"), ("user", "i4"), ("query", "i8")], align=True)
_ROOM = 16


class Shortlist(NamedTuple):
    entries: Array
    size: Array  # one number

    @classmethod
    def empty(cls) -> Self:
        return cls(np.empty(_ROOM, _ENTRY), np.zeros(1, np.int64))


@kernel
def score_all(waiting: Shortlist, searches: Searches, profiles: Profiles) -> None:
    entries, stamped = waiting.entries[: waiting.size[0]], -1
    for entry in entries:
        ask_for_items(profiles, entry.user)
    for entry in entries:
        # The floor may have risen meanwhile.
        if top_n.is_wanted(searches, entry.query, entry.user, entry.bound, entry.rank):
            if entry.query != stamped:
                top_n.stamp(searches, entry.query)
                stamped = entry.query
            top_n.consider(searches, entry.query, profiles, entry.user)
    waiting.size[0] = 0


@inlined
def add(
    waiting: Shortlist, searches: Searches, query: int, profiles: Profiles, user: int, bound: float, rank: int
) -> None:
    """Add a user whose score is at most `bound`."""
    entry = waiting.entries[waiting.size[0]]
    entry.bound, entry.rank, entry.user, entry.query = bound, rank, user, query
    prefetch(profiles.heads, user)
    waiting.size[0] += 1
    if waiting.size[0] == _ROOM:
        score_all(waiting, searches, profiles)
