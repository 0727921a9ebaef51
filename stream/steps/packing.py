"""Events as packed columns: the records of the events topic. docs/formats.md has the layout."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sketchcf.events import CODES, ERASE, IN_ORDER, MAX_ID_BYTES, OP_BITS, UNDATED, Events, IdColumn
from sketchcf.kernels import offsets_of
from sketchcf.sketch import FormatError, check_seal, sealed

# Version 2 added flags to the ops. A record without any is still written as version 1.
VERSION = 2
_HEADER = struct.Struct("<BIq")
_COLUMNS = "<i8", "<f4", "u1", "<u2", "<u2"  # times, ratings, ops, and the lengths of users and items
_ROW_BYTES = 17
MOST_BYTES = 400_000
_WHAT = "a record of packed events"
_IS_CODE = np.isin(np.arange(256), [it | more for it in CODES.values() for more in (0, UNDATED | IN_ORDER)])


class Packed(NamedTuple):
    events: Events
    arrived: int  # the oldest record time in the batch of input that they came from


def pack(events: Events, first: int, last: int, arrived: int) -> Iterator[bytes]:
    """Records, each well under Kafka's usual size limit, that hold the rows from `first` up to `last`."""
    users, items, codes = events.users, events.items, events.codes
    while first < last:
        rows = slice(first, min(last, first + MOST_BYTES // _ROW_BYTES) + 1)
        sizes = users.offsets[rows] + items.offsets[rows] + _ROW_BYTES * np.arange(rows.stop - first)
        end = first + int(np.searchsorted(sizes, sizes[0] + MOST_BYTES, "right")) - 1
        numbers = (column[first:end] for column in (events.times, events.ratings, codes))
        lengths = (np.diff(names.offsets[first : end + 1]).astype("<u2") for names in (users, items))
        text = (names.data[names.offsets[first] : names.offsets[end]] for names in (users, items))
        header = _HEADER.pack(VERSION if codes[first:end].max() > OP_BITS else 1, end - first, arrived)
        yield sealed(b"".join([header, *(part.data for part in (*numbers, *lengths, *text))]))
        first = end


def unpack(record: bytes) -> Packed:
    """Raises FormatError for anything that `pack` could not have written from checked events."""
    check_seal(record, _WHAT, VERSION)
    damaged = FormatError(f"{_WHAT} is damaged: its parts do not add up")
    if len(record) < _HEADER.size + 4:
        raise damaged
    _, count, arrived = _HEADER.unpack_from(record)
    at, columns = _HEADER.size, []
    if at + count * _ROW_BYTES > len(record) - 4:
        raise damaged
    for kind in _COLUMNS:
        columns.append(np.frombuffer(record, kind, count, at).copy())
        at += columns[-1].nbytes
    times, ratings, codes, user_lengths, item_lengths = columns
    user_offsets, item_offsets = offsets_of(user_lengths), offsets_of(item_lengths)
    text = np.frombuffer(record, np.uint8, len(record) - 4 - at, at).copy()
    valid = (times >= 0) & np.isfinite(ratings) & _IS_CODE.take(codes)
    valid &= (item_lengths == 0) == (codes & OP_BITS == ERASE)
    valid &= (user_lengths > 0) & (np.maximum(user_lengths, item_lengths) <= MAX_ID_BYTES)
    if user_offsets[-1] + item_offsets[-1] != len(text) or not valid.all():
        raise damaged
    users, items = (
        IdColumn(user_offsets, text[: user_offsets[-1]]),
        IdColumn(item_offsets, text[user_offsets[-1] :]),
    )
    if count and text.max() > 127:
        try:
            users.to_text(), items.to_text()
        except UnicodeDecodeError:
            raise damaged from None
    return Packed(Events.coded(users, items, codes, ratings, times), arrived)
