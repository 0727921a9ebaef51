"""Event times, as nanoseconds since 1970."""

import array
import math
import numbers
import re
import time
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np

from sketchcf.columns import Column, Converted, as_list, is_blank, number, plain
from sketchcf.compiled import Array, kernel

SECOND = 10**9
DAY = 86_400 * SECOND
LATEST = int(np.iinfo(np.int64).max)
# Before every valid time. It stands for "no erase yet" and "nothing has expired".
NEVER = -1

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NANOSECOND_DIGITS = re.compile(r"[.,]\d{6}(\d{1,3})")


class ReadingClock:
    """The time of reading. It advances with each event, so that order decides among undated ones."""

    def __init__(self, last: int = NEVER) -> None:
        self.last = last

    def advance(self, count: int) -> Array:
        first = max(time.time_ns(), self.last + 1)
        self.last = first + count - 1
        return np.arange(first, first + count, dtype=np.int64)


def timestamps(column: Column) -> Converted:
    """Unix times in any unit, RFC 3339 text and datetimes. A time without a zone is UTC."""
    column = plain(column)
    if isinstance(column, np.ndarray) and column.dtype.kind == "M":
        missing = np.isnat(column)
        seconds = column.astype("datetime64[s]").astype(np.int64)
        bad = ~missing & ((seconds < 0) | (seconds >= LATEST // SECOND))
        return Converted(column.astype("datetime64[ns]").astype(np.int64), missing, bad)
    if isinstance(column, list) and column and column[0] is None and column.count(None) == len(column):
        return Converted(np.zeros(len(column), np.int64), *np.repeat([[True], [False]], len(column), 1))
    values = _uniform_integers(column)
    if values is not None:
        _scale(values)
        return Converted(values, np.zeros(len(values), bool), values < 0)
    listed = as_list(column)
    missing = np.array([is_blank(v) or (isinstance(v, float) and math.isnan(v)) for v in listed], bool)
    values = np.array([_nanoseconds(value) for value in listed], np.int64)
    return Converted(values, missing, (values < 0) & ~missing)


def _uniform_integers(column: Any) -> Array | None:
    if isinstance(column, np.ndarray):
        return column.astype(np.int64) if column.dtype.kind in "iu" else None
    try:
        if not isinstance(column, list):
            return None if column.null_count else column.cast("int64").to_numpy().copy()
        if set(map(type, column)) <= {int}:
            return np.frombuffer(array.array("q", column), np.int64)
    except (ValueError, OverflowError):
        pass
    return None


@kernel
def _unit(value: int) -> int:
    """Nanoseconds in the unit of a Unix time, which its size tells."""
    return SECOND if value < 10**11 else 10**6 if value < 10**14 else 10**3 if value < 10**17 else 1


@kernel
def _scale(values: Array) -> None:
    for i in range(len(values)):
        unit = _unit(values[i])
        values[i] = values[i] * unit if 0 <= values[i] <= LATEST // unit else NEVER


def _nanoseconds(value: Any) -> int:
    try:
        parsed = _parse(value)
    except (ValueError, OverflowError, TypeError):
        return NEVER
    return parsed if 0 <= parsed <= LATEST else NEVER


def _parse(value: Any) -> int:
    if isinstance(value, str):
        value = value.strip().upper()
        if value.isdecimal():
            return _parse(int(value))
        if value[4:5] == "-":
            digits = _NANOSECOND_DIGITS.search(value)
            return _parse(datetime.fromisoformat(value)) + (int(digits[1].ljust(3, "0")) if digits else 0)
    if isinstance(value, np.datetime64):
        return _parse(str(value))
    if isinstance(value, datetime):
        since = (value if value.tzinfo else value.replace(tzinfo=UTC)) - _EPOCH
        return since // timedelta(microseconds=1) * 1000
    if isinstance(value, date):
        return (value - _EPOCH.date()).days * DAY
    exact = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    amount = int(value) if exact else number(value)
    whole = math.floor(amount)
    if not 0 <= whole <= LATEST:
        return NEVER
    unit = _unit(whole)
    # A float holds today's date to a microsecond, so digits past that are noise.
    return whole * unit + round((amount - whole) * unit / 1000) * 1000
