"""Putting a batch of events in the order that is quickest to apply."""

from typing import NamedTuple, Self

import numpy as np

from sketchcf.arrays import offsets_of
from sketchcf.compiled import Array, kernel
from sketchcf.events import ERASE, RATE, Events
from sketchcf.sketch.hashing import NO_ITEM

# As in a sketch, an unrate has the rating NaN. An erase has NO_ITEM.
STEP = np.dtype([("time", "i8"), ("user", "u4"), ("item", "u4"), ("rating", "f4")])
_HASH_BITS = 10
# With fewer events for each user, ordering them by hash costs more than it saves.
_WORTH_ORDERING = 12


class UserEvents(NamedTuple):
    """User i has `steps[offsets[i] : offsets[i + 1]]`."""

    offsets: Array
    steps: Array

    @classmethod
    def none(cls, users: int) -> Self:
        return cls(np.zeros(users + 1, np.int64), np.zeros(0, STEP))

    @classmethod
    def of(cls, events: Events, users: Array, count: int, items: Array, hashes: Array) -> Self:
        """Group events, given each one's user and item number. Those of one user and item stay in order."""
        offsets, steps = offsets_of(np.bincount(users, minlength=count)), np.empty(events.size, STEP)
        columns = users, items, events.ops, events.ratings, events.times
        # Events that come by ascending hash join a sketch at its end, and move no entries.
        # Only around an erase does the order among different items matter.
        if events.size < _WORTH_ORDERING * count or ERASE in events.ops:
            _scatter(*columns, users, offsets[:-1].copy(), steps)
        else:
            buckets, by_hash = (
                (hashes[items] >> np.uint64(64 - _HASH_BITS)).view(np.int64),
                np.empty_like(steps),
            )
            _scatter(*columns, buckets, offsets_of(np.bincount(buckets)), by_hash)
            _scatter_by_user(by_hash, offsets[:-1].copy(), steps)
        return cls(offsets, steps)


@kernel
def _scatter(
    users: Array,
    items: Array,
    ops: Array,
    ratings: Array,
    times: Array,
    groups: Array,
    next_place: Array,
    steps: Array,
) -> None:
    for row in range(len(users)):
        step = steps[next_place[groups[row]]]
        next_place[groups[row]] += 1
        step.time, step.user = times[row], users[row]
        step.item = NO_ITEM if ops[row] == ERASE else items[row]
        step.rating = ratings[row] if ops[row] == RATE else np.nan


@kernel
def _scatter_by_user(source: Array, next_place: Array, steps: Array) -> None:
    for row in range(len(source)):
        steps[next_place[source[row].user]] = source[row]
        next_place[source[row].user] += 1
