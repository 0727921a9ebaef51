"""One user's sketch in plain values, for whoever asks what is held on them."""

import math
from datetime import UTC, datetime, timedelta

import numpy as np

from sketchcf.events.times import NEVER
from sketchcf.results import HeldRating
from sketchcf.sketch import seen
from sketchcf.sketch.hashing import Items
from sketchcf.sketch.sketcher import Stored
from sketchcf.sketch.sketches import Sketches

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def moment(nanoseconds: int) -> datetime:
    """To the microsecond. The digits past that may be a tag."""
    return _EPOCH + timedelta(microseconds=nanoseconds // 1000)


def head_time(sketch: Sketches, field: str) -> datetime | None:
    time = int(sketch.heads[field][0])
    return None if time == NEVER else moment(time)


def held_ratings(sketch: Sketches, items: Items) -> list[HeldRating]:
    """Every entry, oldest first."""
    entries = sketch.entries[: sketch.offsets[1]]
    names = sketch.item_ids if isinstance(sketch, Stored) else items.ids.take(entries["item"])
    times = np.maximum(entries["stamp"], ~entries["stamp"]).tolist()
    # By their shortest spelling, or 4.2 would come back as 4.199999809.
    ratings = map(float, entries["rating"].astype(str).tolist())
    return [
        HeldRating(item, None if math.isnan(rating) else rating, moment(time))
        for time, item, rating in sorted(zip(times, names.to_text(), ratings, strict=True))
    ]


def count_dropped(sketch: Sketches) -> int:
    """The items in the seen filter. Once that is a bitmap, the share of its empty bits gives an estimate."""
    words = sketch.seen[: sketch.seen_offsets[1]]
    if len(words) < seen.FULL:
        return len(words)
    bits = 32 * seen.FULL
    empty = max(1, bits - int(np.bitwise_count(words).sum()))
    return round(bits / seen.PROBES * math.log(bits / empty))
