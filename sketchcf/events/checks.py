"""Checked events. Ratings from every source pass through `check`."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from sketchcf.events import columns, times
from sketchcf.events.columns import Column
from sketchcf.events.id_column import IdColumn
from sketchcf.events.reasons import Reason
from sketchcf.kernels.compiled import Array

RATE, UNRATE, ERASE = range(3)
OPS = {"rate": RATE, "unrate": UNRATE, "erase": ERASE}
# Flags, which share a byte with the op wherever events are packed.
OP_BITS = 3
RAISES = 4  # the rating never lowers the one that stands
IN_ORDER = 8  # it replaces what came before it in its partition, whatever their times
UNDATED = 16  # its time is that of its arrival, and it follows an erase too; always with IN_ORDER
# What a record's op may say.
CODES = OPS | {"raise": RATE | RAISES}
CODES |= {f"{name}-in-order": code | IN_ORDER for name, code in CODES.items() if code != ERASE}
_UNKNOWN_OP = 255


class Events(NamedTuple):
    """Events in order of arrival. A rating counts only for RATE, and an item not for ERASE."""

    users: IdColumn
    items: IdColumn
    ops: Array  # uint8
    ratings: Array  # float32
    times: Array  # int64 nanoseconds
    flags: Array = np.zeros(0, np.uint8)  # may be empty if no event has any

    @property
    def codes(self) -> Array:
        """Each event's op and flags in one byte."""
        return self.ops | self.flags if len(self.flags) else self.ops

    @classmethod
    def coded(cls, users: IdColumn, items: IdColumn, codes: Array, ratings: Array, times: Array) -> Self:
        if codes.max(initial=0) <= OP_BITS:
            return cls(users, items, codes, ratings, times)
        ops = codes & OP_BITS
        return cls(users, items, ops, ratings, times, codes ^ ops)

    @property
    def size(self) -> int:
        return len(self.ops)

    @classmethod
    def none(cls) -> Self:
        empty = (np.zeros(0, kind) for kind in (np.uint8, np.float32, np.int64))
        return cls(IdColumn.blank(0), IdColumn.blank(0), *empty)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        if len(parts) <= 1:
            return parts[0] if parts else cls.none()
        users, items, *numbers = zip(
            *((it.users, it.items, it.codes, it.ratings, it.times) for it in parts), strict=True
        )
        return cls.coded(IdColumn.concat(users), IdColumn.concat(items), *map(np.concatenate, numbers))

    def take(self, rows: Array) -> Self:
        numbers = self.codes[rows], self.ratings[rows], self.times[rows]
        return self.coded(self.users.take(rows), self.items.take(rows), *numbers)


def check(
    users: Column,
    items: Column | None,
    ratings: Column | None,
    timestamps: Column | None = None,
    ops: Column | None = None,
    *,
    received: Array,
    in_order: Array | None = None,
    rating_range: tuple[float, float] | None = None,
) -> tuple[Events, Array]:
    """The good rows as events, and for every row its `Reason`, or zero if it is good.

    `received` holds each row's time of arrival, in nanoseconds. It dates rows that have no timestamp,
    or one in the future. `ops` holds names, where None is "rate", or is an array of uint8 `CODES`.
    `in_order` marks the rows that are changes to a table.
    """
    size = len(received)
    nothing = np.ones(size, bool), np.zeros(size, bool)
    user = columns.ids(users)
    item = columns.Converted(IdColumn.blank(size), *nothing) if items is None else columns.ids(items)
    rating = (
        columns.Converted(np.zeros(size, np.float32), *nothing)
        if ratings is None
        else columns.ratings(ratings)
    )
    time = columns.Converted(received, *nothing) if timestamps is None else times.timestamps(timestamps)
    codes = _op_codes(ops, size)
    op = codes & OP_BITS
    given = {"users": user.bad, "items": item.bad, "ratings": rating.bad, "timestamps": time.bad, "ops": op}
    for name, column in given.items():
        if len(column) != size:
            raise ValueError(f"columns differ in length: {size:,} rows, but {len(column):,} {name}")

    when = np.where(time.missing, received, time.values) if time.missing.any() else time.values
    ahead = too_far = nothing[1]
    if size and when.max() - times.SLACK > received.min():
        ahead, too_far = when - times.SLACK > received, when - times.DAY > received
    rates, has_item = op == RATE, op != ERASE
    bad_rating = rating.bad
    if rating_range:
        low, high = np.array(rating_range, np.float32)
        bad_rating = bad_rating | (rating.values < low) | (rating.values > high)
    faults = {
        Reason.BAD_OP: op > ERASE,
        Reason.MISSING_USER: user.missing,
        Reason.BAD_USER: user.bad,
        Reason.MISSING_ITEM: item.missing & has_item,
        Reason.BAD_ITEM: item.bad & has_item,
        Reason.MISSING_RATING: rating.missing & rates,
        Reason.BAD_RATING: bad_rating & rates,
        Reason.BAD_TIMESTAMP: time.bad,
        Reason.FUTURE_TIMESTAMP: too_far,
    }
    reasons = np.zeros(size, np.uint8)
    for reason, rows in reversed(faults.items()):  # the first fault of a row is the one reported
        if rows.any():
            reasons[rows] = reason
    item_names, values = item.values, rating.values
    if not rates.all():
        values = np.where(rates, values, np.float32(0))
        padded = IdColumn(np.append(item_names.offsets, item_names.offsets[-1]), item_names.data)
        item_names = padded.take(np.where(has_item, np.arange(size), size))
    if in_order is not None:
        codes = codes | (in_order & has_item) * np.uint8(IN_ORDER)
    if (ordered := codes & IN_ORDER).any():
        when = np.where(ordered, when - when % times.TAGS + received % times.TAGS, when)
    if ahead.any():
        when = np.where(ahead, received, when)
    codes = codes | (time.missing | ahead).view(np.uint8) * np.uint8(UNDATED | IN_ORDER)
    events = Events.coded(user.values, item_names, codes, values, when)
    return events.take(np.flatnonzero(reasons == 0)) if reasons.any() else events, reasons


def _op_codes(ops: Column | None, size: int) -> Array:
    if isinstance(ops, np.ndarray) and ops.dtype == np.uint8:
        return ops
    listed = [] if ops is None else columns.as_list(columns.plain(ops))
    if ops is None or listed.count(None) == size:
        return np.zeros(size, np.uint8)
    return np.array([_op_code(op) for op in listed], np.uint8)


def _op_code(op: Any) -> int:
    if columns.is_blank(op):
        return RATE
    return CODES.get(op.strip().lower(), _UNKNOWN_OP) if isinstance(op, str) else _UNKNOWN_OP
