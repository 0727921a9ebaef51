"""Parquet files, a batch of rows at a time."""

from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from sketchcf.events import ReadingClock
from stream.errors import StreamError
from stream.input.decoded import Decoded
from stream.input.files.headers import refuse_unread_dates, require_columns
from stream.input.files.settings import FileSettings
from stream.input.files.tables import Table
from stream.input.formats.settings import FormatSettings

BATCH_ROWS = 2**18


def read_parquet(
    content: IO[bytes], formats: FormatSettings, files: FileSettings, clock: ReadingClock
) -> Iterator[tuple[Decoded, float]]:
    """Batches, each with the share of the file that is done. Rows are numbered from 1."""
    if formats.format == "debezium":
        raise StreamError("it is Parquet, but --format debezium reads JSON Lines")
    try:
        file = pyarrow.parquet.ParquetFile(content, buffer_size=2**20, pre_buffer=False)
        paths = [path for field in file.schema_arrow for path in _leaves(field)]
        dotted = [".".join(path) for path in paths]
        found = require_columns(dotted, formats)
        names = {role: dotted[at] for role, at in found.items()}
        if "timestamp" not in found:
            unread = [path for at, path in enumerate(paths) if at not in found.values()]
            refuse_unread_dates(_first_values(file, unread), files)
        table, done = Table(names, formats, files, clock), 0
        for batch in file.iter_batches(BATCH_ROWS, columns=list(names.values()), use_threads=False):
            cells = {role: _column(batch, paths[at], role) for role, at in found.items()}
            rows = np.arange(done + 1, done + 1 + batch.num_rows)
            done += batch.num_rows
            yield table.decode(cells, rows), done / max(file.metadata.num_rows, 1)
    except (pa.ArrowException, UnicodeDecodeError) as error:
        raise StreamError(f"its Parquet data is damaged or cut short ({error})") from None


def _leaves(field: Any) -> list[tuple[str, ...]]:
    if not pa.types.is_struct(field.type):
        return [(field.name,)]
    return [(field.name, *path) for child in field.type for path in _leaves(child)]


def _first_values(file: Any, paths: list[tuple[str, ...]]) -> dict[str, list[Any]]:
    start = next(file.iter_batches(100, use_threads=False), None) if paths else None
    leaves = {".".join(path): _leaf(start, path) for path in paths} if start else {}
    return {
        name: (leaf.cast(pa.string()) if _is_moment(leaf.type) else leaf).to_pylist()
        for name, leaf in leaves.items()
    }


def _is_moment(kind: Any) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def _leaf(batch: Any, path: tuple[str, ...]) -> Any:
    column = batch[path[0]]
    for step in path[1:]:
        column = column.flatten()[column.type.get_field_index(step)]
    return column


def _column(batch: Any, path: tuple[str, ...], role: str) -> Any:
    column = _leaf(batch, path)
    if pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type):
        return column.cast(pa.large_string())  # older writers do not mark text as such
    if role in ("user", "item") and pa.types.is_float64(column.type):
        return _whole_numbers(column)
    column.validate(full=True)  # Arrow does not check that text is UTF-8 as it reads
    return column


def _whole_numbers(column: Any) -> list[Any]:
    """pandas makes floats of integer IDs as soon as one is missing. Those that kept their digits count."""
    return [
        int(value) if value is not None and value.is_integer() and abs(value) < 2**53 else value
        for value in column.to_pylist()
    ]
