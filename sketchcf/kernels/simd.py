"""512 bits as one value in a kernel. LLVM fits it to whatever vector registers the processor has."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from sketchcf.kernels.arrays import address

WORDS = 8
BITS = 64 * WORDS
_WORD = ir.IntType(64)
_VECTOR = ir.VectorType(_WORD, WORDS)


class _LanesType(types.Type):
    pass


_LANES = _LanesType("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _define(operation: Any, instruction: str) -> None:
    @type_callable(operation)
    def result_type(context: Any) -> Any:
        return lambda left, right: _LANES if left == right == _LANES else None

    @lower_builtin(operation, _LanesType, _LanesType)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments)


_define(operator.and_, "and_")
_define(operator.or_, "or_")
_define(operator.xor, "xor")


@intrinsic
def load(typing: Any, words: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(address(context, builder, words, arguments[0], arguments[1], _VECTOR), align=8)

    return _LANES(words, types.intp), generate


@intrinsic
def store(typing: Any, words: Any, at: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = address(context, builder, words, arguments[0], arguments[1], _VECTOR)
        builder.store(arguments[2], pointer, align=8)

    return types.void(words, types.intp, _LANES), generate


@intrinsic
def repeated(typing: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(ir.Constant(_VECTOR, None), arguments[0], ir.Constant(_WORD, 0))
        return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), WORDS), None))

    return _LANES(types.int64), generate


@intrinsic
def filled_words(typing: Any, lanes: Any) -> Any:
    """A bit for each of the words that is not zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        filled = builder.icmp_unsigned("!=", arguments[0], ir.Constant(_VECTOR, None))
        return builder.zext(builder.bitcast(filled, ir.IntType(WORDS)), _WORD)

    return types.int64(_LANES), generate


@intrinsic
def lowest_bit(typing: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.Constant(ir.IntType(1), 0))

    return types.int64(types.int64), generate


@intrinsic
def bit_count(typing: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), generate
