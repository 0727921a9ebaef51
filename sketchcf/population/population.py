"""Everyone's profiles, with the index over them. The population alone deals out user numbers.

One thread writes, and may read as it likes. Other threads hold `lock` for the whole of a query.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol, cast

import numpy as np

from sketchcf.events.id_column import IdColumn
from sketchcf.events.id_table import IdTable
from sketchcf.events.times import NEVER
from sketchcf.index.bands import check_bands
from sketchcf.index.base import Found, Index
from sketchcf.index.derived import Derived, Maintained
from sketchcf.index.lsh import LshIndex
from sketchcf.index.positional import PositionalIndex
from sketchcf.index.postings import PostingsIndex, is_sparse
from sketchcf.index.scan import ScanIndex
from sketchcf.kernels.compiled import Array
from sketchcf.kernels.threads import cores_given, spread
from sketchcf.population.current_index import CurrentIndex
from sketchcf.population.trend import Trend
from sketchcf.settings import Ranking, SearchSettings, SketchSettings
from sketchcf.similarity.estimates import ESTIMATE, NOBODY, best_correlated, estimate
from sketchcf.sketch.hashing import NO_ITEM
from sketchcf.sketch.profiles import Profiles, ProfileTable, count_raters, renumber_items
from sketchcf.sketch.sketcher import Change, Sketcher
from sketchcf.sketch.window import Window

# Ranking by correlation chooses among this many times the wanted number, taken by overlap.
POOL = 10
_ESTIMATES_AT_ONCE = 10_000  # few enough for the processor's cache
# Unused names are forgotten once they outnumber both the used ones and this.
SPARE_IDS = 20_000
LARGE_INDEX = 16 * 2**20  # bytes of profiles; the index of fewer is built in a moment


class KeyedByUser(Protocol):
    """Something outside the population that holds user numbers."""

    def grow(self, users: int) -> None:
        """There are now this many numbers."""

    def users_needed(self) -> Array:
        """Those who must keep a number, even if they are gone."""

    def renumber(self, kept: Array, numbers: Array) -> None:
        """`kept` has each new number's old one. `numbers` has the reverse, and maps NOBODY to itself."""


class Population:
    def __init__(
        self,
        sketch: SketchSettings,
        search: SearchSettings,
        spare_ids: int = SPARE_IDS,
        large_index: float = LARGE_INDEX,
    ) -> None:
        check_bands(sketch, search)
        self._spare_ids = spare_ids
        self.sketch_settings, self.search_settings = sketch, search
        self.threads = search.threads or cores_given()
        self.sketcher = Sketcher(sketch)
        self.items, self.lock = self.sketcher.items, self.sketcher.lock
        self.window = Window(sketch.window_seconds) if sketch.window_seconds else None
        self.users = IdTable()
        self.table = ProfileTable(sketch.k * self.sketcher.rules.positional)
        self.trend = Trend()
        self.size = 0  # users with a live entry
        self.loads = 0  # counts the changes taken in
        self._derived: dict[Callable[..., Derived], Derived] = {}
        self._items_in_use = 0  # at the last count
        self._attached: KeyedByUser | None = None
        is_a_list = (
            self.sketcher.rules.positional and search.search == "scan"
        )  # that index is only the members
        self._index = CurrentIndex(
            self.table, self._index_everyone, self.lock, math.inf if is_a_list else large_index
        )

    @property
    def profiles(self) -> Profiles:
        return self.table.profiles

    @property
    def nbytes(self) -> int:
        parts = [self.users, self.items, self.table, self.trend, self._index, *list(self._derived.values())]
        return sum(part.nbytes for part in parts)  # type: ignore[attr-defined]

    def between_queries(self) -> AbstractContextManager[object]:
        """For a writer whose own store must change together with the population."""
        return self.lock

    def attach(self, keyed: KeyedByUser) -> None:
        self._attached = keyed
        keyed.grow(self.users.size)

    def horizon(self) -> int:
        """Ratings dated at or before this have left the window."""
        return self.window.horizon() if self.window else NEVER

    def expired(self, horizon: int, partition: int, most: int) -> list[bytes]:
        """Keys of records with something dated at or before the horizon."""
        return self.window.due(horizon, partition, most) if self.window else []

    def ids(self) -> IdColumn:
        """By user number."""
        return self.users.ids

    def is_present(self, users: Array) -> Array:
        return self.profiles.heads["count"][users] > 0

    def members(self) -> Array:
        """The numbers of the users who have a live entry."""
        return np.flatnonzero(self.profiles.heads["count"])

    def find(self, names: IdColumn) -> Array:
        """User numbers, with NOBODY for those who have no live entry."""
        users = self.users.find(names)
        known = users != NOBODY
        known[known] = self.is_present(users[known])
        return np.where(known, users, NOBODY)

    def numbers_of(self, names: IdColumn) -> Array:
        """User numbers, of those who are gone too, with NOBODY for those who have none."""
        return self.users.find(names)

    def number(self, names: IdColumn) -> Array:
        """User numbers, for unknown users too."""
        with self.lock:
            users = self.users.add(names)
            self.table.grow(self.users.size)
            if self._attached:
                self._attached.grow(self.users.size)
            return users

    def load(self, change: Change, partition: int = 0) -> Array:
        """Take in committed sketches. Returns the users whose profile changed."""
        if self.window:
            self.window.follow(change, partition)
        with self.lock:
            users = self.number(change.users)
            self.loads += 1
            self.trend.replace(users, change.latest, self.users.size)
            self.sketcher.trend_floor = self.trend.floor
            rows = self.table.differing(users, change.profiles)
            users = users[rows]
            if len(users):
                self._replace(users, change.profiles, rows)
            return users

    def _replace(self, users: Array, batch: Profiles, rows: Array) -> None:
        kept = {
            build: derived
            for build, derived in self._derived.items()
            if isinstance(derived, Maintained) and not derived.prefers_rebuild(len(users))
        }
        self._derived = dict(kept)
        followers: list[Maintained | CurrentIndex] = [self._index, *kept.values()]
        for derived in followers:
            derived.remove(users)
        self.size += int(np.count_nonzero(batch.heads["count"][rows]))
        self.size -= int(np.count_nonzero(self.profiles.heads["count"][users]))
        self.table.put(users, batch, rows)
        for derived in followers:
            derived.add(users)

    def derived[D: Derived](self, build: Callable[[Population], D]) -> D:
        """The current structure that `build` makes."""
        with self.lock:
            if build not in self._derived:
                self._derived[build] = build(self)
            return cast(D, self._derived[build])

    @property
    def index(self) -> Index:
        return self._index.get()

    def renew_index(self, *, wait: bool = False, wants_fresh: bool = False) -> bool:
        """For the writer to call often. False while a search had better wait for the new index."""
        return self._index.renew(wait, wants_fresh)

    def _index_everyone(self, table: ProfileTable) -> Index:
        return self.index_over(np.flatnonzero(table.profiles.heads["count"]), table)

    def index_over(self, members: Array, table: ProfileTable | None = None, *, exact: bool = False) -> Index:
        """A new index of these users, of the kind that the settings ask for, but never LSH if `exact`."""
        table = table or self.table
        if self.search_settings.search == "lsh" and not exact:
            return LshIndex(table, self.items, members, self.sketch_settings, self.search_settings)
        if table.profiles.signature_length:
            return PositionalIndex(table, self.items, members)
        sparse = is_sparse(table.profiles, members, self.items.size)
        return (PostingsIndex if sparse else ScanIndex)(table, self.items, members)

    def guards(self, users: Array) -> Array:
        """The scores that a reverse search must beat. They are infinite until they are set."""
        return self.table.guards[users]

    def set_guards(self, users: Array, guards: Array | float, *, regroup: bool = False) -> None:
        """With `regroup`, many users gain or lose a finite guard, by which the index groups them."""
        moved = users[self.guards(users) != guards]
        self.table.guards[users] = guards
        self._index.guards_changed(moved, regroup)

    def raise_guards(self, users: Array, guards: Array) -> None:
        np.maximum.at(self.table.guards, users, guards)

    def search(
        self, users: Array, n: int, listed: Array | None, forward: Array | bool = True, reverse: bool = False
    ) -> Found:
        """The n best by overlap of those users who are flagged `forward`. See `Index.search`."""
        floors = np.where(forward, 0.0, 2.0)  # which no score reaches
        return self.index.search(
            self.profiles,
            users,
            n,
            selves=users,
            listed=listed,
            floor=floors,
            reverse=reverse,
            threads=self.threads,
        )

    def compare(self, users: Array, others: Array, outsiders: Profiles | None = None) -> Array:
        """Estimates between each of `users`, who may be rows of `outsiders`, and their row of `others`."""
        askers, k = outsiders or self.profiles, self.sketch_settings.k
        estimates = np.zeros(others.shape, ESTIMATE)
        estimates["user"] = others

        def fill(some: slice) -> None:
            estimate(askers, users[some], self.profiles, estimates[some], self.items.size, k)

        rows = max(1, _ESTIMATES_AT_ONCE // max(1, others.shape[1]))
        spread(fill, len(users), self.threads, most=max(1, len(users)), least=rows)
        return estimates

    def neighbors(self, users: Array, n: int, rank_by: Ranking) -> Array:
        """Each user's n best, as a row of estimates."""
        # NumPy copies bytes ten times as fast as it does fields.
        parts = self.map_neighbors(lambda _, estimates: estimates.view(np.uint8), users, n, rank_by)
        return np.concatenate(parts).view(ESTIMATE) if parts else np.empty((0, n), ESTIMATE)

    def map_neighbors[T](
        self, use: Callable[[Array, Array], T], users: Array, n: int, rank_by: Ranking
    ) -> list[T]:
        """What `use` makes of some users and their `neighbors`, part by part, while other threads work on."""
        by_overlap = rank_by == "jaccard"
        width = n if by_overlap else POOL * n
        found = self.index.search(self.profiles, users, width, selves=users, threads=self.threads)

        def finish(some: slice) -> T:
            estimates = self.compare(users[some], found.users[some])
            return use(users[some], estimates if by_overlap else best_correlated(estimates, rank_by, n))

        return spread(finish, len(users), self.threads, max(1, _ESTIMATES_AT_ONCE // width))

    def compile_indexes(self) -> None:
        """Search the index that is not in use, since ratings can become sparse at any time."""
        if self.sketch_settings.scheme == "bottom-k" and self.search_settings.search == "scan":
            PostingsIndex(self.table, self.items, self.members()).search(self.profiles, self.members(), 1)

    def tidy_items(self, beforehand: Callable[[], None] = lambda: None) -> None:
        """Forget items that no profile holds, once there are many. No change may be pending."""
        if self.items.size <= self._items_in_use + max(self._items_in_use, self._spare_ids):
            return
        raters = np.zeros(self.items.size, np.int64)
        count_raters(self.profiles, self.members(), raters)
        raters[NO_ITEM] = 1
        self._items_in_use = int(np.count_nonzero(raters))
        if self._items_in_use > 0.75 * self.items.size:
            return
        with self.lock:
            beforehand()
            self._derived = {}
            self._index.renumber(np.flatnonzero(raters))
            renumber_items(self.profiles, np.cumsum(raters > 0) - 1)
            self.items.keep(np.flatnonzero(raters))
            self.trend.renumber("item", np.flatnonzero(raters))

    def has_many_departed(self) -> bool:
        return self.users.size - self.size > max(self.size, self._spare_ids)

    def forget_departed(self) -> None:
        """Forget the users who are gone and not needed, if that frees enough numbers."""
        kept = self.members()
        if self._attached:
            kept = np.union1d(kept, self._attached.users_needed())
        if len(kept) > 0.75 * self.users.size:
            return
        numbers = np.full(self.users.size + 1, NOBODY)
        numbers[kept] = np.arange(len(kept))
        with self.lock:
            self._derived = {}
            self._index.renumber(None)
            names, self.users = self.users.ids.take(kept), IdTable()
            self.users.add(names)
            self.table.keep(kept)
            self.trend.renumber("user", kept)
        if self._attached:
            self._attached.renumber(kept, numbers)
