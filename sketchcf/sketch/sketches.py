"""A batch of sketches in memory, under either scheme."""

from typing import NamedTuple, Self

import numpy as np

from sketchcf.events.id_column import IdColumn
from sketchcf.events.times import LATEST, SECOND
from sketchcf.kernels.arrays import mix, signed
from sketchcf.kernels.compiled import Array, inlined, kernel
from sketchcf.settings import SketchSettings

NONE_DROPPED = np.uint64(2**64 - 1)

# An entry whose rating is NaN is marked: the item was unrated at that time.
# Its stamp is its time, with all bits inverted if the item has had nothing but raises.
ENTRY = np.dtype([("hash", "u8"), ("stamp", "i8"), ("item", "u4"), ("rating", "f4")], align=True)
SKETCH_HEAD = np.dtype(
    [
        ("threshold", "u8"),  # the smallest hash dropped for want of room
        ("newest", "i8"),  # the newest time applied
        ("mark", "i8"),  # events up to this time are erased
    ],
    align=True,
)
LATEST_RATING = np.dtype([("time", "i8"), ("user", "u4"), ("item", "u4")], align=True)
# Many ratings may share a time, such as a date. Each is moved on by up to about a millisecond, by its hashes,
# so that their order is the same everywhere.
_SHIFT_BITS = 20


@inlined
def time_of(stamp: int) -> int:
    return max(stamp, ~stamp)


class Sketches(NamedTuple):
    """Sketch i has `entries[offsets[i] : offsets[i + 1]]`, by ascending hash; its seen filter likewise."""

    users: IdColumn
    heads: Array
    offsets: Array
    entries: Array
    seen_offsets: Array
    seen: Array

    @classmethod
    def with_room(cls, users: IdColumn, entries: int, seen_words: int) -> Self:
        offsets, seen_offsets = np.zeros((2, users.size + 1), np.int64)
        heads, seen = np.empty(users.size, SKETCH_HEAD), np.empty(seen_words, np.uint32)
        return cls(users, heads, offsets, np.empty(entries, ENTRY), seen_offsets, seen)


class Rules(NamedTuple):
    """The settings, for kernels."""

    k: int
    most_entries: int
    positional: bool
    windowed: bool
    seen_filter: bool
    span: int  # the window, in nanoseconds

    @classmethod
    def of(cls, settings: SketchSettings) -> Self:
        k, windowed = int(settings.k), settings.window is not None
        # A window needs about k(1 + ln(n/k)) entries. The cap is for IDs chosen against the hash.
        most = min(16 * k + 64, 16_384) if windowed else k
        span = min((settings.window_seconds or 0) * SECOND, LATEST)
        return cls(k, most, settings.scheme == "k-hash", windowed, bool(settings.seen_filter), span)


def latest_ratings(sketches: Sketches, priorities: Array, floor: int) -> Array:
    """The ratings after `floor`, with their sketch's row as the user. Profiles have no times."""
    latest = np.empty(sketches.offsets[-1], LATEST_RATING)
    return latest[: _select_latest(sketches, priorities, floor, latest)].copy()


@kernel
def _select_latest(sketches: Sketches, priorities: Array, floor: int, latest: Array) -> int:
    count = 0
    for row in range(len(sketches.heads)):
        priority = priorities[row]
        for entry in sketches.entries[sketches.offsets[row] : sketches.offsets[row + 1]]:
            time = time_of(entry.stamp)
            if time + 2**_SHIFT_BITS > floor and not np.isnan(entry.rating):
                time += signed(mix(entry.hash ^ priority) >> np.uint64(64 - _SHIFT_BITS))
                latest[count].time, latest[count].user, latest[count].item = time, row, entry.item
                count += time > floor
    return count
