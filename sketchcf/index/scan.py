"""The exact search under bottom-k.

Adding up a query's rows in a tile bounds its overlap with 512 users at once. Only those whose
bound reaches the floor, the worst score among the best so far, are scored exactly.
"""

import math
from typing import Any

import numpy as np

from sketchcf.index import counters, shortlist, top_n
from sketchcf.index.base import Index, Places
from sketchcf.index.counters import OVERFLOW, PLANES, ROWS_AT_ONCE
from sketchcf.index.derived import Maintained
from sketchcf.index.shortlist import Shortlist
from sketchcf.index.tiles import ROWS, TILE_WORDS, Tiles, assign_rows, clear_users, row_start, set_users
from sketchcf.index.top_n import Searches
from sketchcf.kernels import simd
from sketchcf.kernels.arrays import offsets_of, prefetch, signed
from sketchcf.kernels.compiled import Array, inlined, kernel
from sketchcf.kernels.simd import BITS, WORDS
from sketchcf.similarity.overlap import sampled_jaccard
from sketchcf.sketch.hashing import NO_ITEM, Items
from sketchcf.sketch.profiles import Profiles, ProfileTable, items_of

_SPARSE_MEDIAN = 4


class ScanIndex(Index, Maintained):
    def __init__(self, table: ProfileTable, items: Items, members: Array, changes: int | None = None) -> None:
        super().__init__(table, items)
        heads = table.profiles.heads[members]
        # Within one size by priority, so that a huge tie is settled in its first tile.
        members = members[np.lexsort((~heads["priority"], heads["size"]))]
        # Changes loosen the tiles' limits and newcomers fill unsorted tiles, so both are rationed.
        self._changes_left = changes or len(members) // 4 + 64
        self._places = Places()
        tiles = math.ceil((len(members) + self._changes_left) / BITS)
        self._tiles = Tiles.with_room(tiles, assign_rows(table.profiles, members, items.size))
        self._tile_sizes = table.profiles.heads["size"][members[BITS::BITS]]
        self._is_sparse = 2 * np.count_nonzero(heads["count"] <= _SPARSE_MEDIAN) > len(members)
        self._place(members)

    @property
    def nbytes(self) -> int:
        return 8 * TILE_WORDS * self._tiles_in_use + self._tiles.slots.nbytes + self._places.by_user.nbytes

    @property
    def _tiles_in_use(self) -> int:
        return math.ceil(self._places.count / BITS)

    def prefers_rebuild(self, changes: int) -> bool:
        return changes > self._changes_left

    def remove(self, users: Array) -> None:
        present = users[self._table.profiles.heads["count"][users] > 0]
        clear_users(self._tiles, self._table.profiles, present, self._places.by_user[present])

    def add(self, users: Array) -> None:
        self._changes_left -= len(users)
        self._place(users[self._table.profiles.heads["count"][users] > 0])

    def _place(self, users: Array) -> None:
        set_users(self._tiles, self._table.profiles, users, self._places.of(users))

    def _offer_candidates(self, searches: Searches) -> None:
        top_n.start_from_listed(searches, self._table.profiles)
        self.scan(searches)

    def scan(self, searches: Searches) -> None:
        """Offer every member who is not listed and may earn a place."""
        if not self._tiles_in_use:
            return
        heads = searches.profiles.heads[searches.rows]
        offsets = offsets_of(-(-heads["count"].astype(np.int64) // ROWS_AT_ONCE) * ROWS_AT_ONCE)
        rows = np.zeros(offsets[-1], np.uint16)  # padded with the empty row
        _look_up_rows(self._tiles, searches, offsets, rows)
        # Users of the query's own size score highest, so starting there raises the floor soonest.
        # In sparse data most neighbors share a single item, and then the smallest score highest.
        homes = np.searchsorted(self._tile_sizes, heads["size"])
        first = 0 if self._is_sparse else homes[len(homes) // 2]
        order = np.argsort(abs(np.arange(self._tiles_in_use) - first))
        planes = np.empty((PLANES + 2) * WORDS, np.int64)
        _scan(
            self._tiles,
            self._table.profiles,
            searches,
            offsets,
            rows,
            homes,
            order,
            planes,
            Shortlist.empty(),
        )


@kernel
def _look_up_rows(tiles: Tiles, searches: Searches, offsets: Array, rows: Array) -> None:
    for query in range(len(searches.rows)):
        items = items_of(searches.profiles, searches.rows[query])
        for i in range(len(items)):
            rows[offsets[query] + i] = row_start(tiles, items[i])


@inlined
def _shared_needed(head: Any, limits: Any, floor: Any) -> int:
    """No user of the tile can beat the floor with fewer shared items than this."""
    score = floor.score * top_n.SLACK
    if limits.largest < score * head.size or head.size < score * limits.smallest:
        return signed(head.count) + 1
    # Jaccard >= f takes an overlap of f/(1 + f) of both sizes, which shows scaled by the lower theta.
    scaled_sizes = min(head.theta * (head.size + limits.smallest), limits.theta * head.size + limits.count)
    needed = max(1, signed(np.ceil(score / (1 + score) * scaled_sizes)))
    if head.theta == 1 and limits.theta == 1 and limits.priority <= floor.priority:
        needed += needed / (head.size + limits.smallest - needed) <= floor.score
    return needed


@inlined
def _highest_count(planes: Array, allowed: Any, wanted: int) -> int:
    """The highest count that `wanted` counters reach, or zero."""
    count, mask = 0, planes[(PLANES + 1) * WORDS :]
    for plane in range(PLANES - 1, -1, -1):
        simd.store(mask, 0, counters.at_least(planes, count | 1 << plane) & allowed)
        reached = 0
        for word in range(WORDS):
            reached += simd.bit_count(mask[word])
        count |= (reached >= wanted) << plane
    return count


@kernel
def _sift_survivors(
    slots: Array,
    profiles: Profiles,
    searches: Searches,
    query: int,
    planes: Array,
    words: int,
    waiting: Shortlist,
) -> None:
    head, floor = searches.profiles.heads[searches.rows[query]], searches.best[query, 0]
    while words:
        word = simd.lowest_bit(words)
        words &= words - 1
        bits = planes[(PLANES + 1) * WORDS + word]
        while bits:
            bit = simd.lowest_bit(bits)
            bits &= bits - 1
            slot, count = slots[64 * word + bit], counters.counter(planes, word, bit)
            count = count if count < OVERFLOW else head.count
            bound = sampled_jaccard(count, head.size, head.theta, slot.size, slot.theta)
            if top_n.beats(bound, slot.priority, floor):
                shortlist.add(waiting, searches, query, profiles, slot, bound)


@kernel
def _scan(
    tiles: Tiles,
    profiles: Profiles,
    searches: Searches,
    offsets: Array,
    rows: Array,
    homes: Array,
    order: Array,
    planes: Array,
    waiting: Shortlist,
) -> None:
    # Tiles outside and queries inside, so that a tile stays in the cache.
    # If most of the next one will be read, each query asks for a part of it, in order.
    part = -(-ROWS // len(homes)) * WORDS * (len(rows) > 2 * ROWS)
    for step in range(-1, len(order)):
        upcoming = order[min(step + 1, len(order) - 1)] * TILE_WORDS
        for query in range(len(homes)):
            for at in range(query * part, min((query + 1) * part, TILE_WORDS), WORDS):
                prefetch(tiles.bitmaps, upcoming + at)
            tile = homes[query] if step < 0 else order[step]
            if step >= 0 and tile == homes[query]:
                continue
            head, floor = searches.profiles.heads[searches.rows[query]], searches.best[query, 0]
            needed = _shared_needed(head, tiles.limits[tile], floor)
            if needed > head.count:
                continue
            bitmaps = tiles.bitmaps[tile * TILE_WORDS :]
            counters.count_rows(bitmaps, rows[offsets[query] : offsets[query + 1]], planes)
            allowed = simd.repeated(-1)
            if searches.required[query] != NO_ITEM:
                allowed = simd.load(bitmaps, row_start(tiles, searches.required[query]))
            # Without a floor everyone would survive, so the highest counts go first and set one.
            wanted = needed
            if floor.score == 0:
                wanted = max(1, _highest_count(planes, allowed, searches.best.shape[1] + 1))
            while True:
                survivors = counters.at_least(planes, wanted) & allowed
                words = simd.filled_words(survivors)
                if words:
                    simd.store(planes, (PLANES + 1) * WORDS, survivors)
                    _sift_survivors(
                        tiles.slots[tile * BITS :], profiles, searches, query, planes, words, waiting
                    )
                if wanted <= needed:
                    break
                shortlist.score_all(waiting, searches, profiles)
                allowed = allowed ^ survivors
                wanted = needed = _shared_needed(head, tiles.limits[tile], floor)
        shortlist.score_all(waiting, searches, profiles)
