"""The one interface to every index."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from sketchcf.index import top_n
from sketchcf.index.derived import Derived
from sketchcf.index.top_n import CANDIDATE, Searches
from sketchcf.kernels.arrays import grown
from sketchcf.kernels.compiled import Array
from sketchcf.kernels.threads import spread
from sketchcf.similarity.estimates import NOBODY
from sketchcf.sketch.hashing import NO_ITEM, Items
from sketchcf.sketch.profiles import Profiles, ProfileTable

# Searches searched together. More share the cost of fetching the index from memory.
_BATCH = 4096


class Found(NamedTuple):
    """A row for each query, best first. NOBODY, with the score zero, fills a short row."""

    users: Array
    scores: Array


class Places:
    """Where an index keeps each user. Places are dealt out in order, and never taken back."""

    def __init__(self) -> None:
        self.by_user = np.zeros(0, np.int32)  # NOBODY for a user who has none
        self.count = 0

    def of(self, users: Array) -> Array:
        """The places of distinct users, with the next free ones for newcomers."""
        self.by_user = grown(self.by_user, int(users.max(initial=0)) + 1, NOBODY)
        newcomers = users[self.by_user[users] == NOBODY]
        self.by_user[newcomers] = np.arange(self.count, self.count + len(newcomers))
        self.count += len(newcomers)
        return self.by_user[users]


class Index(Derived):
    """Finds the top users by estimated Jaccard. Ties go to listed users, then by a hash of the ID."""

    def __init__(self, table: ProfileTable, items: Items) -> None:
        self._table = table
        self._items = items

    @abstractmethod
    def _offer_candidates(self, searches: Searches) -> None:
        """Pass to `top_n.offer` every user who may earn a place. Several threads call this at once."""

    def search(
        self,
        profiles: Profiles,
        rows: Array,
        n: int,
        *,
        selves: Array | None = None,
        required: Array | None = None,
        listed: Array | None = None,
        floor: float = 0,
        threads: int = 1,
    ) -> Found:
        """The n best for each of `rows`, scoring `floor` or more. See `Searches` for the other arrays."""
        count = len(rows)
        found = Found(np.empty((count, n), np.int64), np.empty((count, n)))
        columns = (
            rows,
            np.full(count, NOBODY) if selves is None else selves,
            np.full(count, NO_ITEM) if required is None else required,
            np.empty((count, 0), np.int32) if listed is None else listed,
        )
        # Users of like size search the same part of an index. Large ones take longer, so deal them out.
        order = np.argsort(-profiles.heads["size"][rows])
        order = np.concatenate([order[hand::threads] for hand in range(threads)])

        def search_some(some: slice) -> None:
            chosen = order[some]
            heaps, stamps = np.zeros((len(chosen), n), CANDIDATE), np.zeros(self._items.size, np.uint16)
            heaps["user"], heaps["score"] = NOBODY, floor * top_n.SLACK
            searches = Searches._make([profiles, *(column[chosen] for column in columns), heaps, stamps])
            self._offer_candidates(searches)
            top_n.drain(heaps, chosen, *found)

        spread(search_some, count, threads, _BATCH)
        return found
