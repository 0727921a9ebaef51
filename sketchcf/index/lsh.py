"""Banded LSH: score only the users whose signature equals the query's in all rows of some band."""

from typing import NamedTuple

import numpy as np

from sketchcf.index import top_n
from sketchcf.index.bands import Banding
from sketchcf.index.base import Index, Places
from sketchcf.index.buckets import Buckets, BucketTable, ask_for_cell, ask_for_run, bucket_bounds, user_in
from sketchcf.index.derived import Maintained
from sketchcf.index.top_n import Searches
from sketchcf.kernels.arrays import grown, mix, prefetch, signed
from sketchcf.kernels.compiled import Array, inlined, kernel
from sketchcf.settings import SearchSettings, SketchSettings
from sketchcf.similarity.estimates import NOBODY
from sketchcf.sketch.hashing import Items
from sketchcf.sketch.profiles import Profiles, ProfileTable, ask_for_items

# Popular items flood some buckets. A query takes this many from one, or enough to fill its list.
BUCKET_CAP = 32
# Searches under way at once: one gathers candidates, one waits for their profiles, and one scores them.
_STAGES = 3


class LshIndex(Index, Maintained):
    def __init__(
        self,
        table: ProfileTable,
        items: Items,
        members: Array,
        sketch_settings: SketchSettings,
        search_settings: SearchSettings,
    ) -> None:
        super().__init__(table, items)
        self._banding = Banding.of(sketch_settings, search_settings)
        members = np.sort(members)
        # Keys are kept, since working them out again takes longer than using them.
        self._keys, self._rows = self._keys_of(table.profiles, members), Places()
        self._rows.of(members)
        self._buckets = Buckets(members, table.profiles.heads["priority"][members], self._keys)
        self._built_users, self._built_entries = len(members), self._buckets.used

    @property
    def nbytes(self) -> int:
        return self._buckets.nbytes + self._keys[: self._rows.count].nbytes + self._rows.by_user.nbytes

    def prefers_rebuild(self, changes: int) -> bool:
        # A cell that outgrows its room leaves a gap, and as users join, cells get long.
        wasteful = self._buckets.used > 2 * self._built_entries + 2**16
        return wasteful or changes > self._built_users // 2 + 1024

    def remove(self, users: Array) -> None:
        # A new rating changes few of a user's keys, so `add` moves just those.
        self._was_present = self._present(users)

    def add(self, users: Array) -> None:
        profiles, rows = self._table.profiles, self._rows.of(users)
        self._keys = grown(self._keys, self._rows.count)
        old, new, present = (
            self._keys.take(rows, axis=0),
            self._keys_of(profiles, users),
            self._present(users),
        )
        self._keys[rows] = new
        moved = (old != new) | (self._was_present != present)
        self._buckets.take_out(users, old, moved & self._was_present)
        self._buckets.put_in(users, profiles.heads["priority"][users], new, moved & present)

    def _keys_of(self, profiles: Profiles, users: Array) -> Array:
        return self._banding.keys(profiles, users, self._items.hashes)

    def _present(self, users: Array) -> Array:
        return self._table.profiles.heads["count"][users, None] > 0

    def _offer_candidates(self, searches: Searches) -> None:
        by_user = self._rows.by_user
        are_known = searches.profiles is self._table.profiles and searches.rows.max() < len(by_user)
        if are_known and (rows := by_user[searches.rows]).min() != NOBODY:
            keys = self._keys.take(rows, axis=0)
        else:
            keys = self._keys_of(searches.profiles, searches.rows)
        cap = max(BUCKET_CAP, searches.best.shape[1] + 1)
        most = cap * self._banding.bands
        users, counts = np.empty((_STAGES, most + 1), np.int32), np.zeros(_STAGES, np.int64)
        met = _Met(users, counts, np.zeros(2 << most.bit_length(), np.int64))
        _search(self._buckets.layout, self._table.profiles, searches, keys, cap, met)


class _Met(NamedTuple):
    """The distinct candidates of the queries under way, which take the rows in turn."""

    users: Array
    counts: Array
    slots: Array  # open addressing; one more than the query, above the user. Other queries' slots are free.


@inlined
def _is_new(met: _Met, query: int, user: int) -> bool:
    tag, last = (query + 1) << 32 | user, len(met.slots) - 1
    slot = signed(mix(user)) & last
    while met.slots[slot] >> 32 == query + 1:
        if met.slots[slot] == tag:
            return False
        slot = (slot + 1) & last
    met.slots[slot] = tag
    return True


@inlined
def _candidates(met: _Met, query: int) -> Array:
    return met.users[query % _STAGES][: met.counts[query % _STAGES]]


@kernel
def _gather(layout: BucketTable, keys: Array, priority: int, cap: int, query: int, met: _Met) -> int:
    """Collect the users who share a bucket with the query. Returns their count."""
    users, count = met.users[query % _STAGES], 0
    near, far = min(query + 1, len(keys) - 1), min(query + 2, len(keys) - 1)
    for band in range(keys.shape[1]):
        ask_for_cell(layout, band, keys[far, band])
        ask_for_run(layout, band, keys[near, band])
        low, high = bucket_bounds(layout, band, keys[query, band])
        # Each user reads their own part of a flooded bucket, so that nobody is everyone's neighbor.
        low += max(high - low - cap + 1, 0) * priority >> 31
        for entry in layout.entries[low : min(high, low + cap)]:
            users[count] = user_in(entry)
            count += _is_new(met, query, user_in(entry))
    return count


@kernel
def _search(
    layout: BucketTable, profiles: Profiles, searches: Searches, keys: Array, cap: int, met: _Met
) -> None:
    # Nearly every read misses the cache, so each is asked for a query before it is needed.
    last = len(keys) - 1
    for turn in range(len(keys) + _STAGES - 1):
        if turn <= last:
            prefetch(searches.profiles.heads, searches.rows[min(turn + 1, last)])
            head = searches.profiles.heads[searches.rows[turn]]
            count = _gather(layout, keys, signed(head.priority), cap, turn, met) if head.count else 0
            met.counts[turn % _STAGES] = count
            for user in _candidates(met, turn):
                prefetch(profiles.heads, user)
        if 0 <= turn - 1 <= last:
            ask_for_items(searches.profiles, searches.rows[turn - 1])
            for user in _candidates(met, turn - 1):
                ask_for_items(profiles, user)
        if turn >= 2:
            query = turn - 2
            top_n.stamp(searches, query)
            for user in _candidates(met, query):
                # A listed user who is no longer a candidate must go, or lists would depend on their past.
                top_n.offer(searches, query, profiles, signed(user), top_n.is_listed(searches, query, user))
