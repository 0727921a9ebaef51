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
# Past this many entries in one batch, searching every list again is the cheaper way.
MOST_ENTRIES = 2**21


class Found(NamedTuple):
    """A row for each query, best first. NOBODY, with the score zero, fills a short row."""

    users: Array
    scores: Array
    # From a reverse search: rows of a query and a user whose guard it beats, perhaps with repeats.
    entries: Array | None = None  # None also if there were too many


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
    """Finds the top users by estimated Jaccard. Ties go to listed users, then by hashes of the IDs."""

    def __init__(self, table: ProfileTable, items: Items) -> None:
        self._table = table
        self._items = items

    @abstractmethod
    def _offer_candidates(self, searches: Searches) -> None:
        """Pass to `top_n.offer` every user who may earn a place. Several threads call this at once."""

    def guards_changed(self, users: Array) -> None:
        """These users have new guards in the table. Of a guard that has risen, an index need not hear."""

    def renumber_items(self, kept: Array) -> bool:
        """`kept` has each new item number's old one. False if the index must be built anew."""
        return True

    def use(self, table: ProfileTable) -> None:
        """Go on with another copy of the table."""
        self._table = table

    def search(
        self,
        profiles: Profiles,
        rows: Array,
        n: int,
        *,
        selves: Array | None = None,
        required: Array | None = None,
        listed: Array | None = None,
        floor: float | Array = 0,
        reverse: bool = False,
        threads: int = 1,
    ) -> Found:
        """The n best for each of `rows`, scoring `floor` or more. See `Searches` for the other arrays.

        With `reverse`, an exact index also finds every user whose guard one of the rows beats.
        """
        count = len(rows)
        users, scores = np.empty((count, n), np.int64), np.empty((count, n))
        columns = (
            rows,
            np.full(count, NOBODY) if selves is None else selves,
            np.full(count, NO_ITEM) if required is None else required,
            np.empty((count, 0), np.int32) if listed is None else listed,
        )
        floors = np.full(count, floor * top_n.SLACK)
        guards = self._table.guards if reverse else self._table.guards[:0]
        # Users of like size search the same part of an index. Large ones take longer, so deal them out.
        order = np.argsort(-profiles.heads["size"][rows])
        order = np.concatenate([order[hand::threads] for hand in range(threads)])

        def search_some(some: slice) -> Array:
            chosen = order[some]
            heaps, stamps = np.zeros((len(chosen), n), CANDIDATE), np.zeros(self._items.size, np.uint16)
            heaps["user"], heaps["score"] = NOBODY, floors[chosen, None]
            entries = np.empty(1 + MOST_ENTRIES * reverse, np.int64)
            entries[0] = 0
            own = (column[chosen] for column in columns)
            self._offer_candidates(Searches._make([profiles, *own, heaps, stamps, guards, entries]))
            top_n.drain(heaps, chosen, users, scores)
            noted = entries[1 : 1 + entries[0]]
            return np.column_stack([chosen[noted >> 32], noted & 0xFFFFFFFF])

        parts = spread(search_some, count, threads, _BATCH)
        if not reverse or any(len(part) == MOST_ENTRIES for part in parts):
            return Found(users, scores)
        return Found(users, scores, np.concatenate([np.zeros((0, 2), np.int64), *parts]))
