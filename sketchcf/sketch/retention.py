"""Which entries a sketch still needs, when that is not simply the k smallest.

An entry is dropped only if it can never matter again, so the result is the same whenever it is done.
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
    """bottom-k in a window: keep an entry unless k + 1 with smaller hashes will last as long.

    The one past k is the threshold, which the window's sketch needs too.
    """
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
    """k-hash: keep an entry that holds some minimum among those that will last as long."""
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
