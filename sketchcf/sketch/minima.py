"""The k minimums of a k-hash sketch. They follow from its entries, so they are not stored."""

from typing import NamedTuple, Self

import numpy as np

from sketchcf.kernels.compiled import Array, kernel
from sketchcf.sketch.hashing import Family, position_values


class Minima(NamedTuple):
    keys: Array  # each position's smallest value, above 32 bits of the item's hash that break ties
    holders: Array  # the entry that holds it
    values: Array  # scratch

    @classmethod
    def of_size(cls, positions: int) -> Self:
        return cls(*(np.empty(positions, kind) for kind in (np.uint64, np.int64, np.uint64)))


@kernel
def clear(minima: Minima) -> None:
    minima.keys[:] = ~np.uint64(0)


@kernel
def offer(minima: Minima, family: Family, entries: Array, entry: int) -> None:
    keys, holders, values = minima
    position_values(family, entries[entry].item, values)
    tie_break = entries[entry].hash >> np.uint64(32)
    for position in range(len(keys)):
        key = values[position] << np.uint64(32) | tie_break
        holders[position] = entry if key < keys[position] else holders[position]
        keys[position] = min(key, keys[position])


@kernel
def find(minima: Minima, family: Family, entries: Array) -> None:
    """The minimums over all of a sketch's entries, of which there must be at least one."""
    clear(minima)
    for entry in range(len(entries)):
        offer(minima, family, entries, entry)
