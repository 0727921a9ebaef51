"""A sketch as bytes: the record in RocksDB, in the sketches topic and in a saved model.

docs/formats.md has the layout. Decoding checks every length, since kernels do not check bounds.
"""

import struct
import zlib
from collections.abc import Callable, Sequence

import numpy as np

from sketchcf.events.id_column import MAX_ID_BYTES, IdColumn, copy_name
from sketchcf.events.times import NEVER
from sketchcf.kernels.arrays import move, read, signed, write
from sketchcf.kernels.compiled import Array, inlined, kernel
from sketchcf.sketch import seen
from sketchcf.sketch.hashing import Items
from sketchcf.sketch.sketches import NONE_DROPPED, Rules, Sketches

# Version 2 added inverted stamps. A record without one is still written as version 1.
VERSION = 2
_USER_LENGTH, _ENTRIES, _SEEN_WORDS, _THRESHOLD, _NEWEST, _MARK, _HEADER = 1, 3, 5, 7, 15, 23, 31
_ENTRY_BYTES = 2 + 4 + 8  # besides the item's name
_CHECKSUM = struct.Struct("<I")
_INTACT = zlib.crc32(_CHECKSUM.pack(0))  # the CRC of any bytes followed by their own CRC


class FormatError(ValueError):
    """Stored bytes cannot be read."""


class NewerFormatError(FormatError):
    """Stored bytes come from a later release."""

    def __init__(self, what: str, version: object, known: int) -> None:
        super().__init__(
            f"{what} has format version {version}, and this release reads up to {known}; upgrade sketchcf"
        )


def sealed(body: bytes) -> bytes:
    return body + _CHECKSUM.pack(zlib.crc32(body))


def is_intact(record: bytes) -> bool:
    return len(record) > 4 and zlib.crc32(record) == _INTACT


def check_seal(record: bytes, what: str, known_version: int) -> None:
    """Every binary format starts with its version and ends with its checksum."""
    if not is_intact(record) or not record[0]:
        raise FormatError(f"{what} is damaged: its checksum does not match")
    if record[0] > known_version:
        raise NewerFormatError(what, record[0], known_version)


def largest_record(rules: Rules) -> int:
    return _HEADER + MAX_ID_BYTES + rules.most_entries * (_ENTRY_BYTES + MAX_ID_BYTES) + 4 * seen.FULL + 4


def user_of(record: bytes | None) -> bytes:
    """The user's ID. It is empty in the marker that an erased user leaves."""
    if record is None:
        return b""
    return record[_HEADER : _HEADER + int.from_bytes(record[_USER_LENGTH:_ENTRIES], "little")]


def encode(sketches: Sketches, items: Items) -> list[bytes]:
    offsets = np.zeros(len(sketches.heads) + 1, np.int64)
    _measure(sketches, items.ids.offsets, offsets)
    bodies = IdColumn(offsets, np.empty(offsets[-1], np.uint8))
    _encode(sketches, items.ids, bodies)
    return [sealed(body) for body in bodies.to_bytes()]


def decode(
    records: Sequence[bytes | None], items: Items, number: Callable[[IdColumn], Array], rules: Rules
) -> Sketches:
    """Sketches from records, where None is a user without one. `number` adds names to `items`."""
    sketches, names = unpack(records, rules)
    numbers = number(names)
    attach_items(sketches, numbers, items.hashes[numbers])
    return sketches


def unpack(records: Sequence[bytes | None], rules: Rules) -> tuple[Sketches, IdColumn]:
    """Sketches whose entries still lack their items, and each entry's item ID."""
    for record in records:
        if record is not None and (zlib.crc32(record) != _INTACT or not 0 < record[0] <= VERSION):
            check_seal(record, "a sketch record", VERSION)
    packed = IdColumn.of_bytes([record or b"" for record in records])
    # These sizes hold for any bytes that pass the checks in the kernel.
    size, most_entries = len(packed.data), len(packed.data) // _ENTRY_BYTES
    users = IdColumn(np.zeros(len(records) + 1, np.int64), np.empty(size, np.uint8))
    sketches = Sketches.with_room(users, most_entries, size // 4)
    names = IdColumn(np.empty(most_entries + 1, np.int64), np.empty(size, np.uint8))
    if not _decode(packed, rules.most_entries, sketches, names):
        raise FormatError("a sketch record is damaged: its parts do not add up")
    users = IdColumn(users.offsets, users.data[: users.offsets[-1]].copy())
    return sketches._replace(users=users), IdColumn(names.offsets[: sketches.offsets[-1] + 1], names.data)


def attach_items(sketches: Sketches, numbers: Array, hashes: Array) -> None:
    """Give each entry its item's number and hash."""
    if not _attach_items(sketches, numbers, hashes):
        raise FormatError("a sketch record is out of order: it was made with another hash key, or damaged")


@inlined
def _user_length(sketches: Sketches, row: int) -> int:
    has_entries = sketches.offsets[row + 1] > sketches.offsets[row]
    return (sketches.users.offsets[row + 1] - sketches.users.offsets[row]) * has_entries


@kernel
def _measure(sketches: Sketches, name_offsets: Array, offsets: Array) -> None:
    for row in range(len(sketches.heads)):
        words = sketches.seen_offsets[row + 1] - sketches.seen_offsets[row]
        size = _HEADER + _user_length(sketches, row) + 4 * words
        for entry in sketches.entries[sketches.offsets[row] : sketches.offsets[row + 1]]:
            size += _ENTRY_BYTES + name_offsets[entry.item + 1] - name_offsets[entry.item]
        offsets[row + 1] = offsets[row] + size


@kernel
def _encode(sketches: Sketches, names: IdColumn, bodies: IdColumn) -> None:
    for row in range(len(sketches.heads)):
        body, head = bodies.data[bodies.offsets[row] : bodies.offsets[row + 1]], sketches.heads[row]
        entries = sketches.entries[sketches.offsets[row] : sketches.offsets[row + 1]]
        words = sketches.seen[sketches.seen_offsets[row] : sketches.seen_offsets[row + 1]]
        count, user_length = len(entries), _user_length(sketches, row)
        signs = 0
        write(body, _USER_LENGTH, np.uint16(user_length))
        write(body, _ENTRIES, np.uint16(count))
        write(body, _SEEN_WORDS, np.uint16(len(words)))
        write(body, _THRESHOLD, head.threshold)
        write(body, _NEWEST, head.newest)
        write(body, _MARK, head.mark)
        move(body, _HEADER, sketches.users.data, sketches.users.offsets[row], user_length)
        times = _HEADER + user_length
        ratings, lengths, filter_start = times + 8 * count, times + 12 * count, times + 14 * count
        move(body, filter_start, words, 0, len(words))
        at = filter_start + 4 * len(words)
        for i in range(count):
            start = names.offsets[entries[i].item]
            length = names.offsets[entries[i].item + 1] - start
            write(body, times + 8 * i, entries[i].stamp)
            signs |= entries[i].stamp
            write(body, ratings + 4 * i, entries[i].rating)
            write(body, lengths + 2 * i, np.uint16(length))
            copy_name(body, at, names.data, start, length)
            at += length
        body[0] = VERSION if signs < 0 else 1


@kernel
def _decode(packed: IdColumn, most_entries: int, sketches: Sketches, names: IdColumn) -> bool:
    names.offsets[0] = 0
    for row in range(len(sketches.heads)):
        record, head = packed.data[packed.offsets[row] : packed.offsets[row + 1]], sketches.heads[row]
        first, user_length, count, words = sketches.offsets[row], 0, 0, 0
        head.threshold, head.newest, head.mark = NONE_DROPPED, NEVER, NEVER
        if len(record):
            if len(record) < _HEADER + 4:
                return False
            user_length = signed(read(record, _USER_LENGTH, np.uint16))
            count = signed(read(record, _ENTRIES, np.uint16))
            words = signed(read(record, _SEEN_WORDS, np.uint16))
            head.threshold = read(record, _THRESHOLD, np.uint64)
            head.newest, head.mark = read(record, _NEWEST, np.int64), read(record, _MARK, np.int64)
            times = _HEADER + user_length
            ratings, lengths, filter_start = times + 8 * count, times + 12 * count, times + 14 * count
            name_start = filter_start + 4 * words
            name_bytes = len(record) - 4 - name_start
            if name_bytes < 0 or count > most_entries or words > seen.FULL or user_length > MAX_ID_BYTES:
                return False
            if (count == 0) != (user_length == 0) or min(head.newest, head.mark) < NEVER:
                return False
            for i in range(count):
                entry, length = sketches.entries[first + i], read(record, lengths + 2 * i, np.uint16)
                entry.stamp = read(record, times + 8 * i, np.int64)
                entry.rating = read(record, ratings + 4 * i, np.float32)
                names.offsets[first + i + 1] = names.offsets[first + i] + length
                if not 0 < length <= MAX_ID_BYTES or np.isinf(entry.rating):
                    return False
                if entry.stamp < 0 and record[0] == 1:
                    return False
            if names.offsets[first + count] - names.offsets[first] != name_bytes:
                return False
            move(sketches.users.data, sketches.users.offsets[row], record, _HEADER, user_length)
            move(sketches.seen, sketches.seen_offsets[row], record, filter_start, 4 * words)
            move(names.data, names.offsets[first], record, name_start, name_bytes)
        sketches.users.offsets[row + 1] = sketches.users.offsets[row] + user_length
        sketches.offsets[row + 1] = first + count
        sketches.seen_offsets[row + 1] = sketches.seen_offsets[row] + words
    return True


@kernel
def _attach_items(sketches: Sketches, numbers: Array, hashes: Array) -> bool:
    """False unless hashes ascend and stay below the threshold."""
    ordered = True
    for row in range(len(sketches.heads)):
        above = sketches.heads[row].threshold
        for i in range(sketches.offsets[row + 1] - 1, sketches.offsets[row] - 1, -1):
            entry = sketches.entries[i]
            entry.item, entry.hash = numbers[i], hashes[i]
            ordered &= entry.hash < above
            above = entry.hash
    return ordered
