"""Which entries a sketch still needs, in a window or under k-hash.

An entry outlasts another if its time is the same or later, so that it expires no sooner.

Under bottom-k in a window:
1. Take the entries by ascending hash, and track the k + 1 latest times so far.
2. Drop an entry if k + 1 entries with smaller hashes outlast it.

Under k-hash:
1. Take the entries from newest to oldest. Without a window, all count as equally new.
2. Offer each to the k running minimums.
3. After the last entry of each time, keep those that hold a minimum.

A dropped entry could never be needed again, so the result does not depend on when this runs.
"""

from typing import NamedTuple, Self

import numpy as np

from sketchcf.kernels.arrays import first_at_least, move
from sketchcf.kernels.compiled import Array, kernel
from sketchcf.sketch import minima, seen
from sketchcf.sketch.hashing import Family
from sketchcf.sketch.minima import Minima
from sketchcf.sketch.sketches import Rules, time_of


class Scratch(NamedTuple):
    needed: Array
    times: Array
    order: Array
    minima: Minima
    seen: Array

    @classmethod
    def of(cls, rules: Rules) -> Self:
        most = 2 * rules.most_entries + 2
        times, order = np.empty((2, most), np.int64)
        positions = Minima.of_size(rules.k * rules.positional)
        return cls(np.empty(most, bool), times, order, positions, np.empty(seen.FULL, np.uint32))


@kernel
def mark_needed_by_rank(entries: Array, k: int, horizon: int, scratch: Scratch) -> None:
    """For bottom-k in a window. It counts to k + 1, since the hash after the k smallest is the threshold."""
    latest, count = scratch.times, 0  # the k + 1 latest times among smaller hashes, ascending
    for entry in range(len(entries)):
        time = time_of(entries[entry].stamp)
        scratch.needed[entry] = time > horizon and (count <= k or time > latest[0])
        if scratch.needed[entry]:
            place = first_at_least(latest[:count], time)
            if count <= k:
                move(latest, place + 1, latest, place, count - place)
                latest[place] = time
                count += 1
            else:
                move(latest, 0, latest, 1, place - 1)
                latest[place - 1] = time


@kernel
def mark_needed_by_position(
    entries: Array, family: Family, windowed: bool, horizon: int, scratch: Scratch
) -> None:
    """For k-hash, with or without a window."""
    ages, order, count = scratch.times, scratch.order, 0
    for entry in range(len(entries)):
        scratch.needed[entry] = False
        time = time_of(entries[entry].stamp)
        if time > horizon:
            age = -time if windowed else 0
            place = first_at_least(ages[:count], age + 1)
            move(ages, place + 1, ages, place, count - place)
            move(order, place + 1, order, place, count - place)
            ages[place], order[place] = age, entry
            count += 1
    minima.clear(scratch.minima)
    for place in range(count):
        minima.offer(scratch.minima, family, entries, order[place])
        if place + 1 == count or ages[place + 1] != ages[place]:
            for holder in scratch.minima.holders:
                scratch.needed[holder] = True


@kernel
def is_needed(entries: Array, place: int, time: int, family: Family, rules: Rules, scratch: Scratch) -> bool:
    """In a window: whether the entry at this place would be kept, if it had this time."""
    if not rules.positional:
        lasting = 0
        for entry in range(place):
            lasting += time_of(entries[entry].stamp) >= time
        return lasting <= rules.k
    minima.clear(scratch.minima)
    for entry in range(len(entries)):
        if entry == place or time_of(entries[entry].stamp) >= time:
            minima.offer(scratch.minima, family, entries, entry)
    return place in scratch.minima.holders
