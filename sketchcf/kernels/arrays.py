"""Small tools for flat arrays."""

import math
import mmap
from contextlib import suppress
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from sketchcf.kernels.compiled import Array, inlined, kernel

# In a kernel: any whole number as a plain `int`, which there has 64 bits and a sign.
signed: Any = np.int64
_OWN_PAGES_FROM, _HUGE_PAGES_FROM = 2**20, 2**22  # bytes


def reserved(shape: tuple[int, ...], dtype: Any) -> Array:
    """Zeroes that take no memory until they are written. `np.zeros` would reuse freed memory and clear it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < _OWN_PAGES_FROM or np.dtype(dtype).hasobject:
        return np.zeros(shape, dtype)
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    if size >= _HUGE_PAGES_FROM:
        with suppress(AttributeError, OSError):  # only some kernels of Linux have them
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, dtype).reshape(shape)


def _whole(array: Array) -> Array:
    """The same memory without fields, which NumPy would copy one by one."""
    return array.view(f"V{array.itemsize}") if array.dtype.names else array


def take_rows(array: Array, index: Any) -> Array:
    """A contiguous `array[index]`, at the speed of an array without fields."""
    return np.ascontiguousarray(_whole(array)[index]).view(array.dtype)


def grown(array: Array, length: int, fill: Any = 0) -> Array:
    """The array itself if it has `length` rows, else a longer copy with room to spare."""
    if length <= len(array):
        return array
    larger = reserved((max(length, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    np.copyto(_whole(larger[: len(array)]), _whole(array))
    if fill:
        larger[len(array) :] = fill
    return larger


def offsets_of(lengths: Array) -> Array:
    """Where each of consecutive pieces starts, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def group_by(groups: Array, count: int) -> tuple[Array, Array]:
    """Positions ordered by group, each group in its old order, and the groups' offsets."""
    offsets = offsets_of(np.bincount(groups, minlength=count))
    order = np.empty(len(groups), np.int64)
    _place(groups, offsets[:-1].copy(), order)
    return order, offsets


@kernel
def _place(groups: Array, next_place: Array, order: Array) -> None:
    for position in range(len(groups)):
        order[next_place[groups[position]]] = position
        next_place[groups[position]] += 1


@inlined
def mix(value: Any) -> Any:
    """Scramble 64 bits, one to one (the SplitMix64 finalizer)."""
    bits = np.uint64(value)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inlined
def first_at_least(values: Array, wanted: Any) -> int:
    """Binary search in ascending values, without branches to mispredict."""
    low, span = 0, len(values)
    while span > 1:
        half = span >> 1
        low = choose(values[low + half - 1] < wanted, low + half, low)
        span -= half
    return low + (span == 1 and values[low] < wanted)


def address(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any, pointee: Any, size: Any = None
) -> Any:
    """For intrinsics: a pointer to an element of a contiguous array.

    Under NUMBA_BOUNDSCHECK, the pointee, or else the `size` bytes from there, must lie within the array.
    """
    fields = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        size = index.type(context.get_abi_sizeof(pointee)) if size is None else size
        start, end = builder.mul(index, fields.itemsize), builder.mul(fields.nitems, fields.itemsize)
        # Without a sign, a negative start or size is far too large.
        starts_past = builder.icmp_unsigned(">", start, end)
        outside = builder.or_(starts_past, builder.icmp_unsigned(">", size, builder.sub(end, start)))
        with builder.if_then(builder.and_(outside, builder.icmp_unsigned("!=", size, size.type(0)))):
            context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))
    return builder.bitcast(builder.gep(fields.data, [index]), pointee.as_pointer())


@intrinsic
def move(typing: Any, target: Any, to: Any, source: Any, start: Any, count: Any) -> Any:
    """In a kernel: `target[to : to + count] = source[start : start + count]`, overlapping or not."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        byte = ir.IntType(8)
        width = context.get_abi_sizeof(context.get_data_type(source.dtype))
        size = builder.mul(arguments[4], ir.Constant(arguments[4].type, width))
        destination = address(context, builder, target, arguments[0], arguments[1], byte, size)
        origin = address(context, builder, source, arguments[2], arguments[3], byte, size)
        memmove = builder.module.declare_intrinsic("llvm.memmove", [origin.type, origin.type, size.type])
        builder.call(memmove, [destination, origin, size, ir.Constant(ir.IntType(1), 0)])

    return types.void(target, types.intp, source, types.intp, types.intp), generate


@intrinsic
def read(typing: Any, data: Any, at: Any, kind: Any) -> Any:
    """In a kernel: the number of type `kind` that starts at a byte, aligned or not."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointee = context.get_value_type(kind.instance_type)
        return builder.load(address(context, builder, data, arguments[0], arguments[1], pointee), align=1)

    return kind.instance_type(data, types.intp, kind), generate


@intrinsic
def write(typing: Any, data: Any, at: Any, value: Any) -> Any:
    """In a kernel: put a number at a byte, aligned or not."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = address(context, builder, data, arguments[0], arguments[1], arguments[2].type)
        builder.store(arguments[2], pointer, align=1)

    return types.void(data, types.intp, value), generate


@intrinsic
def choose(typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """In a kernel: one of two whole numbers. The compiler would turn a plain choice into a branch."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        chosen = builder.select(*arguments)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.intp(types.boolean, types.intp, types.intp), generate


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """In a kernel: start to fetch an element into the cache. An index out of bounds does no harm."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = address(
            context, builder, array, arguments[0], arguments[1], ir.IntType(8), arguments[1].type(0)
        )
        number = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, number, number, number])
        fetch = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind)
        builder.call(fetch, [pointer, number(0), number(3), number(1)])  # to read, to keep, as data

    return types.void(array, types.intp), generate
