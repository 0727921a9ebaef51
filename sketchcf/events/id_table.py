"""Dense numbers for IDs: a hash table with linear probing.

1. Make a 64-bit tag for the ID. Up to 7 bytes it is the ID itself, and otherwise a seeded hash.
2. Probe from the tag's slot until the tag matches or a slot is empty. For a long ID, compare the bytes too.
3. Give a new ID the next number. When the arrays are full, leave the kernel, grow them and resume.
"""

import secrets
from typing import Any, NamedTuple

import numpy as np

from sketchcf.events.id_column import IdColumn, copy_name
from sketchcf.kernels.arrays import grown, mix, read, signed
from sketchcf.kernels.compiled import Array, inlined, kernel

_SHORT = 7


class _Table(NamedTuple):
    slots: Array  # open addressing; a name's number plus one, or zero
    tags: Array  # a short name itself, or a long one's hash
    offsets: Array
    data: Array
    seed: Any


class IdTable:
    """Numbers names from 0, in order of first appearance."""

    def __init__(self) -> None:
        self.size = 0
        # Secret, so that nobody can choose IDs that collide. Numbers do not depend on it.
        seed = np.uint64(secrets.randbits(64))
        self._table = _Table(np.zeros(64, np.uint32), np.zeros(0, np.uint64), *IdColumn.blank(0), seed)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._table[:4])

    def add(self, names: IdColumn) -> Array:
        """The number of each name, new or not."""
        numbers = np.empty(names.size, np.int64)
        done = 0
        while True:
            done, self.size = _number(self._table, self.size, names, done, numbers)
            if done == names.size:
                return numbers
            self._make_room(int(names.offsets[done + 1] - names.offsets[done]))

    def find(self, names: IdColumn) -> Array:
        """The number of each name, or -1 for one that was never added."""
        numbers = np.empty(names.size, np.int64)
        _find(self._table, names, numbers)
        return numbers

    @property
    def ids(self) -> IdColumn:
        return IdColumn(self._table.offsets[: self.size + 1], self._table.data)

    def _make_room(self, length: int) -> None:
        slots, tags, offsets, data, seed = self._table
        tags = grown(tags, self.size + 256)
        if len(slots) < 2 * len(tags):
            slots = np.zeros(1 << (2 * len(tags) - 1).bit_length(), np.uint32)
            _rehash(slots, tags[: self.size], seed)
        data = grown(data, int(offsets[self.size]) + length + 1024)
        self._table = _Table(slots, tags, grown(offsets, len(tags) + 1), data, seed)


@inlined
def _tag(data: Array, start: int, length: int, seed: Any) -> Any:
    if length <= _SHORT and start + 8 <= len(data):
        kept = (np.uint64(1) << np.uint64(8 * length)) - np.uint64(1)
        return (read(data, start, np.uint64) & kept) | np.uint64(length << 56)
    if length <= _SHORT:
        tag = np.uint64(length << 56)
        for i in range(length):
            tag |= np.uint64(data[start + i]) << np.uint64(8 * i)
        return tag
    tag = mix(seed + np.uint64(length))
    for at in range(start, start + length - 8, 8):
        tag = mix(tag ^ read(data, at, np.uint64))
    return mix(tag ^ read(data, start + length - 8, np.uint64)) | np.uint64(1 << 63)


@inlined
def _home(slots: Array, tag: Any, seed: Any) -> Any:
    return mix(tag ^ seed) & np.uint64(len(slots) - 1)


@inlined
def _same_long_name(table: _Table, number: int, data: Array, start: int, length: int) -> bool:
    known = table.offsets[number]
    if table.offsets[number + 1] - known != length:
        return False
    difference = read(data, start + length - 8, np.uint64) ^ read(table.data, known + length - 8, np.uint64)
    for at in range(0, length - 8, 8):
        difference |= read(data, start + at, np.uint64) ^ read(table.data, known + at, np.uint64)
    return difference == 0


@inlined
def _probe(table: _Table, tag: Any, data: Array, start: int, length: int) -> Any:
    """The slot that holds a name, or the empty one where it belongs."""
    slot = _home(table.slots, tag, table.seed)
    while table.slots[slot]:
        number = signed(table.slots[slot]) - 1
        if table.tags[number] == tag and (
            length <= _SHORT or _same_long_name(table, number, data, start, length)
        ):
            break
        slot = (slot + np.uint64(1)) & np.uint64(len(table.slots) - 1)
    return slot


@kernel
def _number(table: _Table, size: int, names: IdColumn, first: int, numbers: Array) -> tuple[int, int]:
    """Number names until the table is full. Returns how many are done, and the table's size."""
    for i in range(first, len(numbers)):
        start, length = names.offsets[i], names.offsets[i + 1] - names.offsets[i]
        tag = _tag(names.data, start, length, table.seed)
        slot = _probe(table, tag, names.data, start, length)
        if not table.slots[slot]:
            end = table.offsets[size]
            if size == len(table.tags) or end + length > len(table.data):
                return i, size
            copy_name(table.data, end, names.data, start, length)
            table.offsets[size + 1] = end + length
            table.tags[size] = tag
            size += 1
            table.slots[slot] = size
        numbers[i] = signed(table.slots[slot]) - 1
    return len(numbers), size


@kernel
def _find(table: _Table, names: IdColumn, numbers: Array) -> None:
    for i in range(len(numbers)):
        start, length = names.offsets[i], names.offsets[i + 1] - names.offsets[i]
        tag = _tag(names.data, start, length, table.seed)
        numbers[i] = signed(table.slots[_probe(table, tag, names.data, start, length)]) - 1


@kernel
def _rehash(slots: Array, tags: Array, seed: Any) -> None:
    for number in range(len(tags)):
        slot = _home(slots, tags[number], seed)
        while slots[slot]:
            slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
        slots[slot] = number + 1
