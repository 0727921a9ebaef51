"""Columns of IDs as UTF-8 bytes, with no Python object for each."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from sketchcf.kernels.arrays import move, offsets_of, write
from sketchcf.kernels.compiled import Array, inlined, kernel

MAX_ID_BYTES = 1024


class IdColumn(NamedTuple):
    """ID i is `data[offsets[i] : offsets[i + 1]]`."""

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
    def of_terminated(cls, text: bytes, terminator: bytes) -> Self:
        """The pieces of `text`, each of which is followed by the terminator."""
        data = np.frombuffer(text, np.uint8)
        is_end = data == ord(terminator)
        ends = np.flatnonzero(is_end)
        return cls(np.append(0, ends - np.arange(len(ends))), data[~is_end])

    @classmethod
    def of_list(cls, values: list[Any]) -> Self | None:
        """The IDs of strings and integers, or None if the list holds anything else."""
        with suppress(TypeError, UnicodeEncodeError):
            ids = cls.of_terminated(("\0".join(values) + "\0").encode(), b"\0")
            # The count is off if an ID itself holds a NUL.
            return ids if ids.size == len(values) else cls.of_bytes([value.encode() for value in values])
        with suppress(msgspec.ValidationError, struct.error, UnicodeEncodeError):
            packed = struct.pack(f"{len(values)}q", *msgspec.convert(values, list[int]))
            return cls.of_integers(np.frombuffer(packed, np.int64))
        with suppress(msgspec.ValidationError, ValueError):
            mixed = msgspec.convert(values, list[str | int])
            return cls.of_bytes([it.encode() if isinstance(it, str) else b"%d" % it for it in mixed])
        return None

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
        data = self.data[: self.offsets[-1]].tobytes()
        return [data[start:end] for start, end in pairwise(self.offsets.tolist())]

    def to_text(self) -> list[str]:
        """Raises UnicodeDecodeError for an ID that is not UTF-8."""
        joined = np.empty(self.offsets[-1] - self.offsets[0] + self.size, np.uint8)
        _terminate(self, joined)
        texts = str(joined.data, "utf-8").split("\0")
        texts.pop()
        return texts if len(texts) == self.size else [name.decode() for name in self.to_bytes()]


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


@kernel
def _terminate(names: IdColumn, joined: Array) -> None:
    """Write each ID with a NUL after it."""
    at = 0
    for i in range(len(names.offsets) - 1):
        length = names.offsets[i + 1] - names.offsets[i]
        copy_name(joined, at, names.data, names.offsets[i], length)
        joined[at + length] = 0
        at += length + 1
