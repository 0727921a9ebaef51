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
        every = _flat(pa.Table.from_batches([], file.schema_arrow)).column_names
        names = {role: every[at] for role, at in require_columns(every, formats).items()}
        if "timestamp" not in names:
            refuse_unread_dates(_first_values(file, set(every) - set(names.values())), files)
        table, done = Table(names, formats, files, clock), 0
        for batch in file.iter_batches(BATCH_ROWS, columns=list(names.values()), use_threads=False):
            leaves = _flat(pa.Table.from_batches([batch]))
            cells = {role: _column(leaves[name].chunk(0), role) for role, name in names.items()}
            rows = np.arange(done + 1, done + 1 + batch.num_rows)
            done += batch.num_rows
            yield table.decode(cells, rows), done / max(file.metadata.num_rows, 1)
    except (pa.ArrowException, UnicodeDecodeError) as error:
        raise StreamError(f"its Parquet data is damaged or cut short ({error})") from None


def _flat(table: Any) -> Any:
    """A column such as `a.b` for each field of a struct."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _first_values(file: Any, names: set[str]) -> dict[str, list[Any]]:
    start = next(file.iter_batches(100, use_threads=False), None) if names else None
    if start is None:
        return {}
    leaves = _flat(pa.Table.from_batches([start]))
    return {
        name: (leaf.cast(pa.string()) if _is_moment(leaf.type) else leaf).to_pylist()
        for name, leaf in zip(leaves.column_names, leaves.columns, strict=True)
        if name in names
    }


def _is_moment(kind: Any) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def _column(column: Any, role: str) -> Any:
    if pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type):
        return column.cast(pa.large_string())  # older writers do not mark text as such
    if role in ("user", "item") and pa.types.is_float64(column.type):
        # pandas makes floats of integer IDs as soon as one is missing. Those that kept their digits count.
        return [
            int(value) if value is not None and value.is_integer() and abs(value) < 2**53 else value
            for value in column.to_pylist()
        ]
    column.validate(full=True)  # Arrow does not check that text is UTF-8 as it reads
    return column
