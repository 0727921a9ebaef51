"""Event times, as nanoseconds since 1970."""

import math
import numbers
import re
import time
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from types import NoneType
from typing import Any

import numpy as np

from sketchcf.events.columns import Column, Converted, as_list, is_blank, number, plain, spelled_plainly
from sketchcf.kernels.compiled import Array, kernel

SECOND = 10**9
DAY = 86_400 * SECOND
LATEST = int(np.iinfo(np.int64).max)
# Before every valid time. It stands for "no erase yet" and "nothing has expired".
NEVER = -1
# Clocks differ a little. A date further ahead of its arrival than this is in the future.
SLACK = SECOND
# A time of arrival has no use for its last three digits, so they tag the input partition that the event
# came from. Sketches thus know it at no cost in bytes. Files and `Model` have one order, and the tag 0.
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
    """The times that a kernel can read, with NEVER for the others, and a mask of empty values."""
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
            _read_texts(spelled.offsets, spelled.data, values)
            empty = spelled.lengths == 0
    return values, empty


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
def _read_texts(offsets: Array, text: Array, values: Array) -> None:
    for i in range(len(values)):
        start, end = offsets[i], offsets[i + 1]
        if end - start >= 10 and text[start + 4] == ord("-"):
            values[i] = _from_rfc_3339(text, start, end)
        elif 0 < end - start <= 19:
            values[i] = _from_integer(_digits(text, start, end - start, LATEST))


@kernel
def _digits(text: Array, at: int, count: int, most: int) -> int:
    """The number that up to 19 digits spell. Negative if it is over `most`, or if one is no digit."""
    value = 0
    for i in range(at, at + count):
        if not ord("0") <= text[i] <= ord("9"):
            return -1
        value = value * 10 + (text[i] - ord("0"))
    return value if value <= most else -1


@kernel
def _days_before(year: int, month: int) -> int:
    """Days from 1970 to the first of a month, where 13 is the next January."""
    if month < 3:  # years that start in March have their leap day last
        year, month = year - 1, month + 12
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * (month - 3) + 2) // 5 - 719_468


@kernel
def _from_rfc_3339(text: Array, at: int, end: int) -> int:
    """A date, or a date and time with seconds. NEVER leaves the verdict to `_parse`."""
    year, month, day = _digits(text, at, 4, 2261), _digits(text, at + 5, 2, 12), _digits(text, at + 8, 2, 31)
    days = _days_before(year, month) + day - 1
    if (
        year < 1970
        or month < 1
        or day < 1
        or text[at + 7] != ord("-")
        or days >= _days_before(year, month + 1)
    ):
        return NEVER
    if end == at + 10:
        return days * DAY
    if end < at + 19 or text[at + 10] not in (ord("T"), ord(" ")) or text[at + 16] != ord(":"):
        return NEVER
    minutes, seconds = _minutes(text, at + 11), _digits(text, at + 17, 2, 59)
    if minutes < 0 or seconds < 0:
        return NEVER
    moment, at = days * DAY + (minutes * 60 + seconds) * SECOND, at + 19
    if at + 1 < end and text[at] == ord(".") and _digits(text, at + 1, 1, 9) >= 0:
        at, worth = at + 1, SECOND
        while at < end and ord("0") <= text[at] <= ord("9"):
            worth //= 10
            moment += worth * (text[at] - ord("0"))
            at += 1
    if at == end or (at + 1 == end and text[at] == ord("Z")):
        return moment
    if at + 6 != end or text[at] not in (ord("+"), ord("-")) or _minutes(text, at + 1) < 0:
        return NEVER
    offset = _minutes(text, at + 1) * 60 * SECOND
    return moment - offset if text[at] == ord("+") else moment + offset


@kernel
def _minutes(text: Array, at: int) -> int:
    """HH:MM in minutes, or negative."""
    hours, minutes = _digits(text, at, 2, 23), _digits(text, at + 3, 2, 59)
    return hours * 60 + minutes if hours >= 0 and minutes >= 0 and text[at + 2] == ord(":") else -1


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
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return _from_integer(int(value)) if 0 <= int(value) <= LATEST else NEVER
    return _from_float(number(value))
