"""Arrow columns of a file, turned into checked events."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchcf.events import IdColumn, ReadingClock, as_list, plain, timestamps
from sketchcf.kernels import Array
from stream.errors import StreamError
from stream.input.decoded import Decoded, Rejection
from stream.input.files.settings import FileSettings
from stream.input.files.spellings import Ambiguous, Dates, Numbers
from stream.input.formats.rules import FieldRules
from stream.input.formats.settings import FormatSettings


def text_column(cells: list[str]) -> Any:
    # `pyarrow.array` imports pandas, which takes longer than reading a million ratings.
    names = IdColumn.of_list(cells)
    assert names is not None, "rows that are not text are rejected first"
    return pa.LargeStringArray.from_buffers(len(cells), pa.py_buffer(names.offsets), pa.py_buffer(names.data))


def taken(column: Any, rows: Array) -> Any:
    return column.take(pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows)]))


def flags(column: Any) -> Array:
    """An Arrow column of truth values as a mask, in which null is false."""
    found = pc.and_kleene(column, column.is_valid()).cast(pa.uint8())
    return np.frombuffer(found.buffers()[1] or b"", bool, len(found))


def matching(column: Any, pattern: str) -> Array:
    return flags(pc.match_substring_regex(column, pattern))


class Table:
    """One file's columns. It remembers how the file spells numbers and dates."""

    def __init__(
        self,
        names: Mapping[str, str],
        formats: FormatSettings,
        files: FileSettings,
        clock: ReadingClock,
        commas_likely: bool = False,
    ) -> None:
        self._names, self._clock = names, clock
        self._left_out = formats.fields.keys() - names.keys()
        self._rules = FieldRules(formats, names)
        self._numbers = Numbers(files.decimal_mark, commas_likely)
        self._dates = Dates(files.date_order, files.date_numbers)

    def decode(self, cells: Mapping[str, Any], lines: Array, rejections: Iterable[Rejection] = ()) -> Decoded:
        raw = {role: plain(column) for role, column in cells.items()}
        for role in {"item", "rating"} & self._left_out:
            raw[role] = [None] * len(lines)
        if isinstance(raw.get("rating"), pa.Array):
            raw["rating"] = self._respelled("rating", raw["rating"], self._numbers.respell, lines)
        if "timestamp" in raw and self._needs_respelling(raw["timestamp"]):
            text = cells["timestamp"].cast(pa.large_string())
            raw["timestamp"] = self._respelled("timestamp", plain(text), self._dates.respell, lines)
        return self._rules.apply(raw, self._clock.advance(len(lines)), lines, rejections)

    def _needs_respelling(self, column: Any) -> bool:
        first = next(filter(None, as_list(column[:100])), "")
        if isinstance(first, str | int | float) and self._dates.may_be_numbered(str(first)):
            return True
        return isinstance(column, pa.Array) and bool(timestamps(column).bad.any())

    def _respelled(
        self, role: str, column: Any, respell: Callable[[list[str]], list[str]], lines: Array
    ) -> Any:
        coded = column.dictionary_encode(null_encoding="encode")
        spellings = [text or "" for text in coded.dictionary.to_pylist()]
        try:
            respelled = respell(spellings)
        except Ambiguous as doubt:
            line = lines[np.argmax(plain(coded.indices) == spellings.index(doubt.value))]
            raise StreamError(f"{self._names[role]} {doubt.value!r} on line {line} {doubt}") from None
        return column if respelled == spellings else text_column(respelled).take(coded.indices)
