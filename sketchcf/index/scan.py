"""The exact search under bottom-k.

For each tile of 512 users, and each query:

1. Work out how many shared items a user of the tile needs, either to beat the query's floor, the worst
   score among its best so far, or in a reverse search to have their own guard beaten. Skip the tile if
   the query has fewer.
2. Add up the bitmaps of the query's items, which bounds its overlap with all 512 at once.
3. Bound the score of each user who reaches the needed count, from their size.
4. Score exactly those whose bound still matters.
"""

import math
from typing import Any

import numpy as np

from sketchcf.index import counters, shortlist, top_n
from sketchcf.index.base import Index, Places
from sketchcf.index.counters import OVERFLOW, PLANES, ROWS_AT_ONCE
from sketchcf.index.derived import Maintained
from sketchcf.index.shortlist import Shortlist
from sketchcf.index.tiles import (
    ROWS,
    TILE_WORDS,
    Tiles,
    assign_rows,
    clear_users,
    find_lowest_guards,
    row_start,
    set_users,
)
from sketchcf.index.top_n import Searches
from sketchcf.kernels import simd
from sketchcf.kernels.arrays import offsets_of, prefetch, signed
from sketchcf.kernels.compiled import Array, inlined, kernel
from sketchcf.kernels.simd import BITS, WORDS
from sketchcf.similarity.estimates import NOBODY
from sketchcf.similarity.overlap import sampled_jaccard
from sketchcf.sketch.hashing import NO_ITEM, Items
from sketchcf.sketch.profiles import Profiles, ProfileTable, items_of

_SPARSE_MEDIAN = 4
_UNGUARDED = 1 << 62


def _sort_keys(heads: Array) -> Array:
    """By size, and within one size by falling priority, so that a huge tie is settled in one tile."""
    sizes = heads["size"].astype(np.float32).view(np.int32).astype(np.int64)
    return sizes << 31 | top_n.HIGHEST_RANK - heads["priority"]


class ScanIndex(Index, Maintained):
    def __init__(self, table: ProfileTable, items: Items, members: Array, changes: int | None = None) -> None:
        super().__init__(table, items)
        heads = table.profiles.heads[members]
        # Users without a guard get tiles of their own, which a reverse search skips.
        keys = _sort_keys(heads) + _UNGUARDED * np.isinf(table.guards[members])
        order = np.argsort(keys)
        self._first_keys = keys[order[::BITS]]
        self._tiles_by_size = np.argsort(self._first_keys % _UNGUARDED)
        # Changes loosen the tiles' limits and newcomers fill unsorted tiles, so both are rationed.
        self._changes_left = changes or len(members) // 4 + 64
        self._places = Places()
        tiles = 2 * len(members) // BITS + 1
        self._tiles = Tiles.with_room(tiles, assign_rows(table.profiles, members, items.size))
        self._is_sparse = 2 * np.count_nonzero(heads["count"] <= _SPARSE_MEDIAN) > len(members)
        self._place(members[order])

    @property
    def nbytes(self) -> int:
        return (
            8 * TILE_WORDS * self._tiles_in_use
            + self._tiles.slots[: self._places.count].nbytes
            + self._places.by_user.nbytes
        )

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
        places = self._places.of(users)
        if self._tiles_in_use > len(self._tiles.limits):
            self._tiles = self._tiles.enlarged(2 * self._tiles_in_use)
        set_users(self._tiles, self._table.profiles, users, places)
        np.minimum.at(self._tiles.limits["guard"], places // BITS, self._table.guards[users])

    def renumber_items(self, kept: Array) -> bool:
        self._tiles = self._tiles.for_items(kept)
        return True

    def guards_changed(self, users: Array) -> None:
        places = self._places.by_user[users[users < len(self._places.by_user)]]
        tiles = np.flatnonzero(np.bincount(places[places != NOBODY] // BITS))
        find_lowest_guards(self._tiles, self._table.guards, tiles, self._places.count)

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
        homes, order = self._routes(_sort_keys(heads))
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

    def _routes(self, keys: Array) -> tuple[Array, Array]:
        """The tile that each query visits first, and the order in which they all visit the rest.

        Users of the query's own size score highest, so starting there raises the floor soonest.
        In sparse data most neighbors share a single item, and then the smallest score highest.
        """
        by_size, side = self._tiles_by_size, self._first_keys[:1].sum() & _UNGUARDED
        homes = np.searchsorted(self._first_keys[1:], keys + side, "right")
        middle = np.searchsorted(self._first_keys[by_size[1:]] % _UNGUARDED, keys[len(keys) // 2], "right")
        distances = abs(np.arange(len(by_size)) - (0 if self._is_sparse else middle))
        newcomers = np.arange(len(by_size), self._tiles_in_use)
        return homes, np.concatenate([by_size[np.argsort(distances)], newcomers])


@kernel
def _look_up_rows(tiles: Tiles, searches: Searches, offsets: Array, rows: Array) -> None:
    for query in range(len(searches.rows)):
        items = items_of(searches.profiles, searches.rows[query])
        for i in range(len(items)):
            rows[offsets[query] + i] = row_start(tiles, items[i])


@inlined
def _shared_to_reach(head: Any, limits: Any, wanted: float, wins_ties: bool) -> int:
    """No user of the tile can beat the wanted score with fewer shared items than this."""
    score = wanted * top_n.SLACK
    if limits.largest < score * head.size or head.size < score * limits.smallest or score > 1:
        return signed(head.count) + 1
    # Jaccard >= f takes an overlap of f/(1 + f) of both sizes, which shows scaled by the lower theta.
    scaled_sizes = min(head.theta * (head.size + limits.smallest), limits.theta * head.size + limits.count)
    needed = max(1, signed(np.ceil(score / (1 + score) * scaled_sizes)))
    if head.theta == 1 and limits.theta == 1 and not wins_ties:
        needed += needed / (head.size + limits.smallest - needed) <= wanted
    return needed


@inlined
def _shared_needed(searches: Searches, head: Any, limits: Any, floor: Any) -> int:
    spans_asker = limits.lowest_priority < head.priority <= limits.highest_priority
    highest = top_n.HIGHEST_RANK if spans_asker else top_n.rank(head, limits.highest_priority)
    needed = _shared_to_reach(head, limits, floor.score, highest > floor.rank)
    if len(searches.guards):
        needed = min(needed, _shared_to_reach(head, limits, limits.guard, False))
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
    head = searches.profiles.heads[searches.rows[query]]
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
            rank = top_n.rank(head, slot.priority)
            if top_n.is_wanted(searches, query, slot.user, bound, rank):
                shortlist.add(waiting, searches, query, profiles, signed(slot.user), bound, rank)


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
            needed = _shared_needed(searches, head, tiles.limits[tile], floor)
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
                wanted = needed = _shared_needed(searches, head, tiles.limits[tile], floor)
        shortlist.score_all(waiting, searches, profiles)
