"""Events as the JSON records that the default settings read."""

from typing import Any

import msgspec
import numpy as np

from sketchcf.events import CODES, ERASE, IN_ORDER, RATE, SECOND, UNDATED, Events
from sketchcf.kernels import Array

# A smaller number would be read as microseconds.
_FIRST_IN_NANOSECONDS = 10**17


class _Event(msgspec.Struct, omit_defaults=True, gc=False):
    user: str
    item: str | None = None
    rating: float | None = None
    timestamp: int | str | None = None
    op: str | None = None


def encode_events(events: Events) -> list[bytes]:
    """One record for each event, which decodes to that event. An undated one is dated when it arrives."""
    ids = events.users.to_text(), events.items.to_text()
    codes, timestamps = events.codes, _timestamps(events.times)
    if (undated := codes & UNDATED).any():
        codes = np.where(undated, codes ^ (UNDATED | IN_ORDER), codes)
        timestamps = [None if flag else it for flag, it in zip(undated.tolist(), timestamps, strict=True)]
    records = list(map(_Event, *ids, _ratings(events.ratings), timestamps, strict=True))
    names = {code: name for name, code in CODES.items()}
    for row in np.flatnonzero(codes != RATE).tolist():
        record, op = records[row], events.ops[row]
        record.op = names[codes[row]]
        record.rating, record.item = (
            record.rating if op == RATE else None,
            None if op == ERASE else record.item,
        )
    return msgspec.json.Encoder().encode_lines(records).splitlines()


def _ratings(ratings: Array) -> list[float]:
    """With their shortest digits: as a double, the 32-bit 4.3 is 4.300000190734863."""
    distinct, rows = np.unique(ratings, return_inverse=True)
    return distinct.astype(str).astype(np.float64)[rows].tolist()


def _timestamps(times: Array) -> list[Any]:
    whole = times % SECOND == 0
    spelled = np.where(whole, times // SECOND, times).tolist()
    for row in np.flatnonzero(~whole & (times < _FIRST_IN_NANOSECONDS)).tolist():
        spelled[row] = f"{np.datetime64(spelled[row], 'ns')}Z"
    return spelled
