"""Event times, as nanoseconds since 1970.

A column of one kind is read at once: Unix times by kernels, and dates in text by Arrow.
`_parse` then decides on each value that is still unread, so it defines what a valid time is.
"""

import math
import numbers
import re
import time
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from types import NoneType
from typing import Any

import numpy as np

from sketchcf.events.columns import (
    Column,
    Converted,
    arrow_values,
    as_list,
    is_blank,
    number,
    plain,
    spelled_plainly,
)
from sketchcf.events.id_column import IdColumn
from sketchcf.kernels.compiled import Array, kernel

SECOND = 10**9
DAY = 86_400 * SECOND
LATEST = int(np.iinfo(np.int64).max)
# Before every valid time. It stands for "no erase yet" and "nothing has expired".
NEVER = -1
# Clocks differ a little. A date further ahead of its arrival than this is in the future.
SLACK = SECOND
# The last three digits of a time of arrival are a tag for the event's input partition, so that a sketch
# needs no extra bytes to store it. Events from files and `Model` have the tag 0.
TAGS = 1000

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NANOSECOND_DIGITS = re.compile(r"[.,]\d{6}(\d{1,3})")


class ReadingClock:
    """The time of arrival for events that are not from a topic. It never goes back."""

    def __init__(self) -> None:
        self._last = NEVER

    def advance(self, count: int) -> Array:
        self._last = max(time.time_ns() // TAGS * TAGS, self._last)
        return np.full(count, self._last, np.int64)


def timestamps(column: Column) -> Converted:
    """Unix times in any unit, RFC 3339 text and datetimes. A time without a zone is UTC."""
    column = plain(column)
    if isinstance(column, np.ndarray) and column.dtype.kind == "M":
        missing = np.isnat(column)
        seconds = column.astype("datetime64[s]").astype(np.int64)
        bad = ~missing & ((seconds < 0) | (seconds >= LATEST // SECOND))
        return Converted(column.astype("datetime64[ns]").astype(np.int64), missing, bad)
    values, missing = _usual(column)
    unread = np.flatnonzero((values < 0) & ~missing).tolist()
    if unread:
        listed = as_list(column)
        odd = [listed[row] for row in unread]
        values[unread] = [_nanoseconds(value) for value in odd]
        missing[unread] = [is_blank(v) or (isinstance(v, float) and math.isnan(v)) for v in odd]
    return Converted(values, missing, (values < 0) & ~missing)


def _usual(column: Any) -> tuple[Array, Array]:
    """The times that can be read at once, with NEVER for the others, and a mask of empty values."""
    values, empty = np.full(len(column), NEVER, np.int64), np.zeros(len(column), bool)
    if isinstance(column, list) and column and column[0] is None and column.count(None) == len(column):
        return values, ~empty
    if isinstance(column, np.ndarray):
        if column.dtype.kind == "f":
            _read_floats(column.astype(np.float64), values)
        else:
            _read_integers(column.astype(np.int64), values)
        return values, empty
    kinds = set(map(type, column)) if isinstance(column, list) else {str}
    with suppress(OverflowError):
        if kinds <= {int}:
            _read_integers(np.fromiter(column, np.int64, len(column)), values)
        elif float in kinds and kinds <= {float, int, NoneType}:
            floats = np.array(column, np.float64)
            # Larger integers lose digits as floats.
            _read_floats(np.where(floats < 2.0**53, floats, np.nan), values)
        elif (spelled := spelled_plainly(column)) is not None:
            _read_digits(spelled.offsets, spelled.data, values)
            empty = spelled.lengths == 0
            unread = np.flatnonzero((values < 0) & ~empty)
            if len(unread):
                values[unread] = _dates(spelled.take(unread))
    return values, empty


def _dates(texts: IdColumn) -> Array | int:
    """RFC 3339 times that all have a zone or all lack one. NEVER if Arrow refuses any."""
    import pyarrow as pa  # takes 60 ms, so only columns with dates load it
    import pyarrow.compute as pc

    column = pa.LargeStringArray.from_buffers(texts.size, *map(pa.py_buffer, texts))
    first, last = pc.min_max(column).as_py().values()
    # Outside these years, some releases of Arrow overflow without an error.
    if first >= "1970" and last < "2262":
        with suppress(ValueError):
            zone = "UTC" if datetime.fromisoformat(first).tzinfo else None
            return arrow_values(column.cast(pa.timestamp("ns", zone)), "int64")
    return NEVER


@kernel
def _unit(value: int) -> int:
    """Nanoseconds in the unit of a Unix time, which its size tells."""
    return SECOND if value < 10**11 else 10**6 if value < 10**14 else 10**3 if value < 10**17 else 1


@kernel
def _from_integer(value: int) -> int:
    unit = _unit(value)
    # Only times past 2255 pay for the division.
    fits = value * float(unit) < 9e18 or value <= LATEST // unit
    return value * unit if value >= 0 and fits else NEVER


@kernel
def _from_float(value: float) -> int:
    if not 0 <= value < 2.0**63:
        return NEVER
    whole = int(value)
    start = _from_integer(whole)
    # A float holds today's date to a microsecond, so digits past that are noise.
    rest = round((value - whole) * _unit(whole) / 1000) * 1000
    return start + rest if 0 <= start <= LATEST - rest else NEVER


@kernel
def _read_integers(given: Array, values: Array) -> None:
    for i in range(len(given)):
        values[i] = _from_integer(given[i])


@kernel
def _read_floats(given: Array, values: Array) -> None:
    for i in range(len(given)):
        values[i] = _from_float(given[i])


@kernel
def _read_digits(offsets: Array, text: Array, values: Array) -> None:
    """Unix times spelled in at most 19 digits. A number past 63 bits wraps to a negative one."""
    for i in range(len(values)):
        value, length = 0, offsets[i + 1] - offsets[i]
        for character in text[offsets[i] : offsets[i + 1]]:
            if not ord("0") <= character <= ord("9"):
                value = NEVER
                break
            value = value * 10 + (character - ord("0"))
        values[i] = _from_integer(value) if 0 < length <= 19 else NEVER


def _nanoseconds(value: Any) -> int:
    try:
        parsed = _parse(value)
    except ValueError, OverflowError, TypeError:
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
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return _from_integer(int(value)) if 0 <= int(value) <= LATEST else NEVER
    return _from_float(number(value))
