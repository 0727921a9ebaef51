"""512 small counters at once, bit-sliced: plane p holds bit p of every counter.

They count to 255. A last plane marks those that went past, which then pass every test.
"""

from typing import Any

import numpy as np

from sketchcf.kernels.compiled import Array, inlined, kernel
from sketchcf.kernels.simd import WORDS, load, repeated, store

PLANES = 8
ROWS_AT_ONCE = 8
OVERFLOW = 1 << PLANES


@inlined
def _add_three(a: Any, b: Any, c: Any) -> tuple[Any, Any]:
    """A carry-save adder: the carry and the sum."""
    return (a & b) | (c & (a ^ b)), a ^ b ^ c


@inlined
def _add_two(a: Any, b: Any) -> tuple[Any, Any]:
    return a & b, a ^ b


@kernel
def count_rows(bitmaps: Array, rows: Array, planes: Array) -> None:
    """Add up the bitmaps that start at the words `rows`, whose length is a multiple of ROWS_AT_ONCE."""
    p0 = p1 = p2 = p3 = p4 = p5 = p6 = p7 = past = repeated(0)
    for step in range(np.uint64(len(rows)) // np.uint64(ROWS_AT_ONCE)):
        at = rows[ROWS_AT_ONCE * np.int64(step) :]
        two, p0 = _add_three(p0, load(bitmaps, at[0]), load(bitmaps, at[1]))
        other_two, p0 = _add_three(p0, load(bitmaps, at[2]), load(bitmaps, at[3]))
        four, p1 = _add_three(p1, two, other_two)
        two, p0 = _add_three(p0, load(bitmaps, at[4]), load(bitmaps, at[5]))
        other_two, p0 = _add_three(p0, load(bitmaps, at[6]), load(bitmaps, at[7]))
        other_four, p1 = _add_three(p1, two, other_two)
        carry, p2 = _add_three(p2, four, other_four)
        carry, p3 = _add_two(p3, carry)
        carry, p4 = _add_two(p4, carry)
        carry, p5 = _add_two(p5, carry)
        carry, p6 = _add_two(p6, carry)
        carry, p7 = _add_two(p7, carry)
        past = past | carry
    store(planes, 0 * WORDS, p0)
    store(planes, 1 * WORDS, p1)
    store(planes, 2 * WORDS, p2)
    store(planes, 3 * WORDS, p3)
    store(planes, 4 * WORDS, p4)
    store(planes, 5 * WORDS, p5)
    store(planes, 6 * WORDS, p6)
    store(planes, 7 * WORDS, p7)
    store(planes, PLANES * WORDS, past)


@inlined
def at_least(planes: Array, wanted: int) -> Any:
    """The counters that reach a number from 1 up: those that carry out when 256 minus it is added."""
    addend, carry = max(OVERFLOW - wanted, 0), repeated(0)
    for plane in range(PLANES):
        carry, _ = _add_three(load(planes, plane * WORDS), repeated(-(addend >> plane & 1)), carry)
    return carry | load(planes, PLANES * WORDS)


@inlined
def counter(planes: Array, word: int, bit: int) -> int:
    """One counter's value. OVERFLOW or more says only that it went past 255."""
    value = 0
    for plane in range(PLANES + 1):
        value |= (planes[plane * WORDS + word] >> bit & 1) << plane
    return value
