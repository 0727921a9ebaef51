"""Lists, NumPy arrays, and pandas, Polars or Arrow columns, turned into flat arrays.

Each converter has a quick path for a uniform column, and looks at single values otherwise.
"""

import math
import numbers
import struct
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from types import NoneType
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
import numpy as np

from sketchcf.events.id_column import MAX_ID_BYTES, IdColumn
from sketchcf.kernels.compiled import Array

type Column = Any


class Converted(NamedTuple):
    """Values, and masks of the rows that have none or an unusable one."""

    values: Any
    missing: Array
    bad: Array


def plain(column: Column) -> Any:
    """A column as a list, a NumPy array, or an Arrow array of text."""
    if isinstance(column, str | bytes | Mapping) or not hasattr(column, "__iter__"):
        raise TypeError(f"expected a list, array or column, not a single {type(column).__name__}")
    if isinstance(column, np.ndarray):
        if column.ndim != 1:
            raise TypeError(f"expected a column, not an array of shape {column.shape}")
        return column if column.dtype.kind in "iufM" else column.tolist()
    if hasattr(column, "__arrow_c_stream__") or hasattr(column, "__arrow_c_array__"):
        return _from_arrow(column)
    return column if isinstance(column, list) else list(column)


def _from_arrow(column: Column) -> Any:
    import pyarrow as pa

    try:
        chunks = pa.chunked_array([column] if isinstance(column, pa.Array) else column)
    except pa.ArrowException, OverflowError:  # a pandas column of mixed objects
        return list(column)
    if pa.types.is_dictionary(chunks.type):
        values = chunks.type.value_type
        values = pa.large_string() if pa.types.is_string_view(values) else values
        chunks = chunks.cast(pa.dictionary(pa.int64(), values)).cast(values)
    kind = chunks.type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return chunks.cast(pa.large_string()).combine_chunks()
    if pa.types.is_timestamp(kind):
        moments = arrow_values(chunks.combine_chunks(), f"datetime64[{kind.unit}]")
        return np.where(_arrow_nulls(chunks.combine_chunks()), np.datetime64("NaT", kind.unit), moments)
    if (pa.types.is_integer(kind) or pa.types.is_floating(kind)) and not chunks.null_count:
        family = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
        return arrow_values(chunks.combine_chunks(), f"{family}{kind.byte_width}")
    return chunks.to_pylist()


def arrow_values(column: Any, dtype: str) -> Array:
    # Arrow's own `to_numpy` imports pandas, which takes longer than reading a million ratings.
    values = np.frombuffer(column.buffers()[1] or b"", dtype, column.offset + len(column))
    return values[column.offset :]


def _arrow_nulls(column: Any) -> Array:
    if not column.null_count:
        return np.zeros(len(column), bool)
    return arrow_values(column.is_null().cast("uint8"), "bool")


def as_list(column: Any) -> list[Any]:
    """The values of a plain column."""
    if isinstance(column, list):
        return column
    return column.tolist() if isinstance(column, np.ndarray) else column.to_pylist()


def ids(column: Column) -> Converted:
    """IDs as names: an integer is its decimal digits, and text stays as it is."""
    column = plain(column)
    bad = np.zeros(len(column), bool)
    if isinstance(column, np.ndarray) and np.can_cast(column.dtype, np.int64):
        return Converted(IdColumn.of_integers(column), bad, bad)
    names = spelled_plainly(column)
    if names is None:
        spelled = [_id_bytes(value) for value in as_list(column)]
        bad = np.array([value is None for value in spelled], bool)
        names = IdColumn.of_bytes([value or b"" for value in spelled])
    lengths = names.lengths
    return Converted(names, (lengths == 0) & ~bad, bad | (lengths > MAX_ID_BYTES))


def spelled_plainly(column: Any) -> IdColumn | None:
    """A plain column of text, integers and nulls as IDs, or None if it holds anything else."""
    if not isinstance(column, list | np.ndarray):
        return _arrow_names(column)
    listed = as_list(column)
    return IdColumn.of_list(listed) or IdColumn.of_list(["" if value is None else value for value in listed])


def _arrow_names(text: Any) -> IdColumn:
    if not len(text):
        return IdColumn.blank(0)
    text = text.fill_null("") if text.null_count else text
    _, offsets, data = text.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)
    return IdColumn(
        offsets - offsets[0], np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]].copy()
    )


def _id_bytes(value: Any) -> bytes | None:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return b""
    if isinstance(value, Decimal) and value.as_tuple().exponent == 0:
        return str(value).encode()
    try:
        if isinstance(value, str):
            return value.encode()
        if isinstance(value, numbers.Integral) and not isinstance(value, bool):
            return b"%d" % int(value)
    except ValueError:  # a lone surrogate, or thousands of digits
        return None
    return str(value).encode() if isinstance(value, UUID) else None


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def number(value: Any) -> float:
    """A number or its spelling as a float; NaN for anything else."""
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real | Decimal):
        return math.nan
    try:
        return math.nan if isinstance(value, str) and "_" in value else float(value)
    except ValueError, OverflowError:
        return math.nan


def names_of(column: Column, what: str) -> IdColumn:
    """The IDs in a question. Raises ValueError for one that no event could hold."""
    names, missing, bad = ids(column)
    if missing.any() or bad.any():
        raise ValueError(f"{what} IDs are integers or strings of 1 to {MAX_ID_BYTES:,} bytes")
    return names


def ratings(column: Column) -> Converted:
    """Ratings as 32-bit floats. Numbers may be spelled as text."""
    values, missing = _numbers(plain(column))
    with np.errstate(over="ignore", invalid="ignore"):
        # Adding zero makes -0.0 the same rating as 0.0.
        values = values.astype(np.float32) + np.float32(0)
    return Converted(values, missing, ~np.isfinite(values) & ~missing)


def _numbers(column: Any) -> tuple[Array, Array]:
    """A plain column's numbers, with NaN for whatever is none, and a mask of its blanks."""
    if isinstance(column, np.ndarray):
        values = column if column.dtype.kind in "iuf" else np.full(len(column), np.nan)
        return values, np.zeros(len(column), bool)
    if not isinstance(column, list):
        # Ratings repeat, so each spelling is read once.
        coded = column.dictionary_encode(null_encoding="encode")
        values, missing = _numbers(coded.dictionary.to_pylist())
        rows = arrow_values(coded.indices, "int32")
        return values[rows], missing[rows]
    with suppress(msgspec.ValidationError, struct.error):
        packed = struct.pack(f"{len(column)}d", *msgspec.convert(column, list[int | float]))
        return np.frombuffer(packed), np.zeros(len(column), bool)
    kinds = set(map(type, column))
    try:
        if not kinds <= {float, int, str, NoneType} or (str in kinds and "_" in "".join(map(str, column))):
            raise ValueError("not all that NumPy would read are numbers")
        values = np.array(column, np.float64)
    except ValueError, OverflowError:
        values = np.array([number(value) for value in column], np.float64)
    missing = np.isnan(values)
    missing[missing] = [is_blank(column[row]) for row in np.flatnonzero(missing).tolist()]
    return values, missing
