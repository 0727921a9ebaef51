"""Gathering a batch of events, and putting it in the order that is quickest to apply.

1. As events are added, number their users and items, and pack each event into 20 bytes.
2. If users have many events each, sort by the top bits of the item's hash.
3. Sort by user.

Both are stable counting sorts, so the events of one user and item stay in order.
"""

from typing import NamedTuple, Self

import numpy as np

from sketchcf.events.checks import ERASE, OP_BITS, RAISES, RATE, Events
from sketchcf.events.id_column import IdColumn
from sketchcf.events.id_table import IdTable
from sketchcf.kernels.arrays import grown, offsets_of
from sketchcf.kernels.compiled import Array, kernel
from sketchcf.sketch.hashing import NO_ITEM

# As in a sketch, an unrate has the rating NaN. An erase has NO_ITEM.
# The user's number and the event's flags share a field, since one more byte slows every copy.
STEP = np.dtype([("time", "i8"), ("user_and_flags", "u4"), ("item", "u4"), ("rating", "f4")])
_FLAG_BITS = 5
_ERASING = 2**32 - 1  # in place of NO_ITEM, under a batch's own numbers
_HASH_BITS = 10
# With fewer events for each user, ordering them by hash costs more than it saves.
_WORTH_ORDERING = 12
# Events numbered at once: few enough for the processor's cache.
_NUMBERED_AT_ONCE = 32_768


class UserEvents(NamedTuple):
    """User i has `steps[offsets[i] : offsets[i + 1]]`."""

    offsets: Array
    steps: Array

    @classmethod
    def none(cls, users: int) -> Self:
        return cls(np.zeros(users + 1, np.int64), np.zeros(0, STEP))


class Batch:
    """Events that wait to be applied together, packed small under numbers of the batch's own."""

    def __init__(self, events: Events | None = None) -> None:
        self.users, self.items = IdTable(), IdTable()
        self.size = 0
        self.has_erase = self._has_raise = False
        self._steps = np.zeros(0, STEP)
        if events is not None:
            self.add(events)

    def add(self, events: Events) -> None:
        if self.size + events.size > len(self._steps):
            # Grow fourfold: copies take time, and unused room takes no memory.
            self._steps = grown(self._steps[: self.size], 4 * self.size + events.size)
        codes = events.codes
        self._has_raise |= bool((events.flags & RAISES).any())
        for first in range(0, events.size, _NUMBERED_AT_ONCE):
            rows = slice(first, first + _NUMBERED_AT_ONCE)
            bounds = slice(first, rows.stop + 1)
            users = self.users.add(IdColumn(events.users.offsets[bounds], events.users.data))
            items = self.items.add(IdColumn(events.items.offsets[bounds], events.items.data))
            numbers = codes[rows], events.ratings[rows], events.times[rows]
            self.has_erase |= _fill(users, items, *numbers, self._steps[self.size :])
            self.size += len(users)

    def by_user(self, items: Array, hashes: Array, windowed: bool) -> UserEvents:
        """The events, under the numbers given for `self.items`. Those of one user and item stay in order."""
        steps = self._steps[: self.size]
        # Events that come by ascending hash join a sketch at its end, and move no entries.
        # The order among different items matters only around an erase, and for a raise in a window.
        keeps_order = self.has_erase or (windowed and self._has_raise)
        if self.size >= _WORTH_ORDERING * self.users.size and not keeps_order:
            buckets = (hashes[items] >> np.uint64(64 - _HASH_BITS)).astype(np.uint16)
            counts = np.zeros(1 << _HASH_BITS, np.int64)
            _count_by_hash(steps, buckets, counts)
            unordered, steps = steps, np.empty_like(steps)
            _scatter_by_hash(unordered, buckets, offsets_of(counts), steps)
        counts = np.zeros(self.users.size, np.int64)
        _count_by_user(steps, counts)
        grouped = UserEvents(offsets_of(counts), np.empty_like(steps))
        _scatter_by_user(steps, items, grouped.offsets.copy(), grouped.steps)
        return grouped


@kernel
def _fill(users: Array, items: Array, codes: Array, ratings: Array, times: Array, steps: Array) -> bool:
    """Returns whether there is an erase."""
    erases = False
    for row in range(len(users)):
        step, op = steps[row], codes[row] & OP_BITS
        step.time, step.user_and_flags = times[row], users[row] << _FLAG_BITS | codes[row]
        step.item = _ERASING if op == ERASE else items[row]
        step.rating = ratings[row] if op == RATE else np.nan
        erases |= op == ERASE
    return erases


@kernel
def _count_by_hash(steps: Array, buckets: Array, counts: Array) -> None:
    for row in range(len(steps)):
        counts[buckets[steps[row].item]] += 1


@kernel
def _scatter_by_hash(source: Array, buckets: Array, next_place: Array, steps: Array) -> None:
    for row in range(len(source)):
        bucket = buckets[source[row].item]
        steps[next_place[bucket]] = source[row]
        next_place[bucket] += 1


@kernel
def _count_by_user(steps: Array, counts: Array) -> None:
    for row in range(len(steps)):
        counts[steps[row].user_and_flags >> _FLAG_BITS] += 1


@kernel
def _scatter_by_user(source: Array, items: Array, next_place: Array, steps: Array) -> None:
    for row in range(len(source)):
        user = source[row].user_and_flags >> _FLAG_BITS
        place = next_place[user]
        next_place[user] += 1
        steps[place] = source[row]
        steps[place].item = NO_ITEM if source[row].item == _ERASING else items[source[row].item]
