"""Columns of IDs as UTF-8 bytes, with no Python object for each."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from sketchcf.kernels.arrays import move, offsets_of, signed, write
from sketchcf.kernels.compiled import Array, inlined, kernel

MAX_ID_BYTES = 1024


class IdColumn(NamedTuple):
    """Name i is `data[offsets[i] : offsets[i + 1]]`."""

    offsets: Array
    data: Array

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    @classmethod
    def blank(cls, size: int) -> Self:
        return cls(np.zeros(size + 1, np.int64), np.zeros(0, np.uint8))

    @classmethod
    def of_bytes(cls, values: Sequence[bytes]) -> Self:
        lengths = np.fromiter(map(len, values), np.int64, len(values))
        return cls(offsets_of(lengths), np.frombuffer(bytearray().join(values), np.uint8))

    @classmethod
    def of_integers(cls, values: Array) -> Self:
        """Signed 64-bit integers, in decimal."""
        names = cls(np.zeros(len(values) + 1, np.int64), np.empty(20 * len(values), np.uint8))
        _spell_integers(np.require(values, np.int64, ["C", "W"]), names)
        return cls(names.offsets, names.data[: names.offsets[-1]])

    @classmethod
    def of_list(cls, values: list[Any]) -> Self | None:
        """The names of plain strings and 64-bit integers, or None if the list holds anything else."""
        # MessagePack is the quickest way from a list of Python objects to flat bytes.
        packed = bytearray()
        try:
            _PACKER.encode_into(msgspec.convert(values, list[str | int]), packed)
        except (msgspec.ValidationError, TypeError, OverflowError, UnicodeEncodeError):
            return None
        names = cls(np.zeros(len(values) + 1, np.int64), np.empty(3 * len(packed), np.uint8))
        _unpack(np.frombuffer(packed, np.uint8), names)
        return cls(names.offsets, names.data[: names.offsets[-1]])

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        return cls(
            offsets_of(np.concatenate([part.lengths for part in parts])),
            np.concatenate([part.data[part.offsets[0] : part.offsets[-1]] for part in parts]),
        )

    def take(self, rows: Array) -> Self:
        rows = np.require(rows, np.int64, ["C", "W"])
        offsets = np.zeros(len(rows) + 1, np.int64)
        _measure(self.offsets, rows, offsets)
        taken = type(self)(offsets, np.empty(offsets[-1], np.uint8))
        _gather(self, rows, taken)
        return taken

    def to_bytes(self) -> list[bytes]:
        return self._to_list(_BINARY_32)

    def to_text(self) -> list[str]:
        """Raises UnicodeDecodeError for a name that is not UTF-8."""
        try:
            return self._to_list(_TEXT_32)
        except msgspec.DecodeError:  # what some of its releases raise instead
            return [name.decode() for name in self.to_bytes()]

    def _to_list(self, tag: int) -> list[Any]:
        packed = np.empty(5 + 5 * self.size + self.offsets[-1] - self.offsets[0], np.uint8)
        _pack(self, tag, packed)
        return msgspec.msgpack.decode(packed.data)


_PACKER = msgspec.msgpack.Encoder()
_BINARY_32, _TEXT_32, _LIST_32 = 0xC6, 0xDB, 0xDD


@inlined
def copy_name(target: Array, to: int, source: Array, start: int, length: int) -> None:
    if length <= 8 and to + 8 <= len(target) and start + 8 <= len(source):
        # One register's worth. The caller writes names in order, so the excess is overwritten.
        move(target, to, source, start, 8)
    else:
        move(target, to, source, start, length)


@kernel
def _measure(offsets: Array, rows: Array, taken: Array) -> None:
    for i in range(len(rows)):
        taken[i + 1] = taken[i] + offsets[rows[i] + 1] - offsets[rows[i]]


@kernel
def _gather(names: IdColumn, rows: Array, taken: IdColumn) -> None:
    for i in range(len(rows)):
        to = taken.offsets[i]
        copy_name(taken.data, to, names.data, names.offsets[rows[i]], taken.offsets[i + 1] - to)


@kernel
def spell(magnitude: Any, negative: bool, data: Array, at: int) -> int:
    """Write a whole number in decimal. Returns where it ends."""
    if negative:
        data[at] = ord("-")
        at += 1
    ten, digits, limit = np.uint64(10), 1, np.uint64(10)
    while digits < 20 and magnitude >= limit:
        digits += 1
        limit *= ten
    for place in range(digits - 1, -1, -1):
        data[at + place] = np.uint64(ord("0")) + magnitude % ten
        magnitude //= ten
    return at + digits


@inlined
def _eight_digits(value: int) -> int:
    """A byte for each digit, the first lowest. Each step divides all parts of the word at once."""
    fours = value // 10_000 | value % 10_000 << 32
    upper = fours * 5243 >> 19 & 0x7F_0000007F  # by 100
    twos = upper | (fours - 100 * upper) << 16
    upper = twos * 103 >> 10 & 0x000F_000F_000F_000F  # by 10
    return upper | (twos - 10 * upper) << 8 | 0x30303030_30303030


@kernel
def _spell_integers(values: Array, names: IdColumn) -> None:
    at = 0
    for i in range(len(values)):
        if 0 <= values[i] < 10**8:
            # Without branches, since IDs of mixed lengths would be mispredicted.
            digits = 1
            for limit in 10, 10**2, 10**3, 10**4, 10**5, 10**6, 10**7:
                digits += values[i] >= limit
            write(names.data, at, _eight_digits(values[i]) >> 64 - 8 * digits)
            at += digits
        else:
            at = spell(np.uint64(abs(values[i])), values[i] < 0, names.data, at)
        names.offsets[i + 1] = at


@inlined
def _big_endian(data: Array, at: int, width: int) -> Any:
    value = np.uint64(0)
    for i in range(width):
        value = (value << np.uint64(8)) | np.uint64(data[at + i])
    return value


@kernel
def _unpack(packed: Array, names: IdColumn) -> None:
    """Read a MessagePack list of strings and integers."""
    at = 1 if packed[0] < 0xA0 else 3 if packed[0] == 0xDC else 5
    for i in range(len(names.offsets) - 1):
        tag, to = signed(packed[at]), names.offsets[i]
        at += 1
        if 0xA0 <= tag < 0xC0 or 0xD9 <= tag <= 0xDB:
            width = 0 if tag < 0xC0 else 1 << (tag - 0xD9)
            length = tag - 0xA0 if tag < 0xC0 else signed(_big_endian(packed, at, width))
            copy_name(names.data, to, packed, at + width, length)
            at += width + length
            to += length
        elif tag < 0x80 or tag >= 0xE0:
            to = spell(np.uint64(tag if tag < 0x80 else 256 - tag), tag >= 0xE0, names.data, to)
        else:
            width = 1 << (tag & 3)
            value = _big_endian(packed, at, width)
            negative = tag >= 0xD0 and packed[at] >= 0x80
            if negative:
                value = (~value & (~np.uint64(0) >> np.uint64(64 - 8 * width))) + np.uint64(1)
            to = spell(value, negative, names.data, to)
            at += width
        names.offsets[i + 1] = to


@inlined
def _pack_header(packed: Array, at: int, tag: int, length: int) -> int:
    packed[at] = tag
    for i in range(4):
        packed[at + 1 + i] = length >> (24 - 8 * i) & 0xFF
    return at + 5


@kernel
def _pack(names: IdColumn, tag: int, packed: Array) -> None:
    at = _pack_header(packed, 0, _LIST_32, len(names.offsets) - 1)
    for i in range(len(names.offsets) - 1):
        length = names.offsets[i + 1] - names.offsets[i]
        at = _pack_header(packed, at, tag, length)
        copy_name(packed, at, names.data, names.offsets[i], length)
        at += length
