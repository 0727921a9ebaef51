"""The layout of the bit-sliced index.

Users of like size share a tile. A tile holds one bitmap over its users for each row of items.
Popular items have a row each, and the rest share rows.
"""

from typing import NamedTuple, Self

import numpy as np

from sketchcf.kernels.arrays import reserved, signed
from sketchcf.kernels.compiled import Array, inlined, kernel
from sketchcf.kernels.simd import BITS, WORDS
from sketchcf.sketch.profiles import Profiles, count_raters, items_of

ROWS = 3072  # row 0 is never set: it pads queries
_OWN_ROWS = 1536
TILE_WORDS = ROWS * WORDS

SLOT = np.dtype([("size", "f8"), ("theta", "f8"), ("priority", "u4"), ("user", "i4")], align=True)
# What is true of everyone in a tile. The limits only widen, until the index is built again.
LIMITS = np.dtype(
    [
        ("smallest", "f8"),
        ("largest", "f8"),
        ("theta", "f8"),
        ("guard", "f8"),  # the lowest, or less; this one is kept up to date
        ("count", "i4"),
        ("lowest_priority", "u4"),
        ("highest_priority", "u4"),
    ],
    align=True,
)


class Tiles(NamedTuple):
    bitmaps: Array
    limits: Array
    slots: Array
    item_rows: Array  # for the items known at the build

    @classmethod
    def with_room(cls, tiles: int, item_rows: Array) -> Self:
        words = reserved((tiles * TILE_WORDS + WORDS,), np.int64)
        bitmaps = words[-words.ctypes.data % 64 // 8 :]  # each bitmap in one cache line
        limits = np.zeros(tiles, LIMITS)
        limits["smallest"], limits["guard"], limits["theta"] = np.inf, np.inf, 1
        limits["count"] = limits["lowest_priority"] = np.iinfo(np.int32).max
        return cls(bitmaps, limits, reserved((tiles * BITS,), SLOT), item_rows)

    def enlarged(self, tiles: int) -> Self:
        larger = self.with_room(tiles, self.item_rows)
        larger.bitmaps[: len(self.limits) * TILE_WORDS] = self.bitmaps[: len(self.limits) * TILE_WORDS]
        larger.limits[: len(self.limits)] = self.limits
        larger.slots[: len(self.slots)] = self.slots
        return larger

    def for_items(self, kept: Array) -> Self:
        """The same tiles, for items that are numbered anew."""
        rows = np.empty(len(kept), np.uint16)
        _find_rows(self, kept, rows)
        return self._replace(item_rows=rows)


def assign_rows(profiles: Profiles, users: Array, items: int) -> Array:
    raters = np.zeros(items, np.int64)
    count_raters(profiles, users, raters)
    held = np.flatnonzero(raters)
    # Dealing the rest out by popularity loads the shared rows evenly.
    rows = np.resize(np.arange(1 + _OWN_ROWS, ROWS, dtype=np.uint16), items)
    ranked = held[np.argsort(-raters[held])]
    rows[ranked] = np.concatenate([np.arange(1, 1 + _OWN_ROWS), rows[: len(held)]])[: len(held)]
    return rows


@inlined
def row_start(tiles: Tiles, item: int) -> int:
    """Where an item's bitmap starts within a tile."""
    if item < len(tiles.item_rows):
        return signed(tiles.item_rows[item]) * WORDS
    return (1 + _OWN_ROWS + item % (ROWS - 1 - _OWN_ROWS)) * WORDS


@kernel
def _find_rows(tiles: Tiles, items: Array, rows: Array) -> None:
    for i in range(len(items)):
        rows[i] = row_start(tiles, items[i]) // WORDS


@kernel
def clear_users(tiles: Tiles, profiles: Profiles, users: Array, slots: Array) -> None:
    for i in range(len(users)):
        first = slots[i] // BITS * TILE_WORDS + slots[i] % BITS // 64
        for item in items_of(profiles, users[i]):
            tiles.bitmaps[first + row_start(tiles, item)] &= ~(1 << slots[i] % 64)


@kernel
def set_users(tiles: Tiles, profiles: Profiles, users: Array, slots: Array) -> None:
    for i in range(len(users)):
        head, slot, limits = profiles.heads[users[i]], tiles.slots[slots[i]], tiles.limits[slots[i] // BITS]
        slot.size, slot.theta, slot.priority, slot.user = head.size, head.theta, head.priority, users[i]
        limits.smallest, limits.largest = min(limits.smallest, head.size), max(limits.largest, head.size)
        limits.theta, limits.count = min(limits.theta, head.theta), min(limits.count, head.count)
        limits.lowest_priority = min(limits.lowest_priority, head.priority)
        limits.highest_priority = max(limits.highest_priority, head.priority)
        first = slots[i] // BITS * TILE_WORDS + slots[i] % BITS // 64
        for item in items_of(profiles, users[i]):
            tiles.bitmaps[first + row_start(tiles, item)] |= 1 << slots[i] % 64


@kernel
def find_lowest_guards(tiles: Tiles, guards: Array, numbers: Array, slots_in_use: int) -> None:
    for tile in numbers:
        lowest = np.inf
        for slot in tiles.slots[tile * BITS : min((tile + 1) * BITS, slots_in_use)]:
            lowest = min(lowest, guards[slot.user])
        tiles.limits[tile].guard = lowest
