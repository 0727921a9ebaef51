"""CSV and its kin. For each block:

1. Cut it into rows, one for each line, and mend those with odd quotes.
2. Leave out blank rows, comments and rows over the size limit.
3. Let Arrow split the rows into cells. Those of another width are read again by themselves, or rejected.
4. Leave out repeats of the header, and reject values that were damaged when the file was saved.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sketchcf.events import ReadingClock, Reason
from sketchcf.kernels import Array
from stream.errors import StreamError
from stream.input.decoded import Decoded, Rejection
from stream.input.files.blocks import Block
from stream.input.files.layout import Layout, find_layout
from stream.input.files.settings import FileSettings
from stream.input.files.tables import Table, flags, matching, taken, text_column
from stream.input.formats.records import Refused, too_large
from stream.input.formats.settings import MAX_RECORD_BYTES, FormatSettings

# Arrow takes only UTF-8, so bytes that are not text become a code point that is no character.
_NO_CHARACTER = "\uffff"
_WHOLE_WITH_POINT = r"^(-?\d{1,15}\.0)?$"
_ROUNDED = r"^\d([.,]\d+)?[Ee]\+\d\d$"


class _Rows(NamedTuple):
    cells: dict[str, Any]  # Arrow text, by role
    lines: Array

    def take(self, rows: Array) -> _Rows:
        return _Rows({role: taken(column, rows) for role, column in self.cells.items()}, self.lines[rows])

    def without(self, rows: Array) -> _Rows:
        return self.take(np.delete(np.arange(len(self.lines)), rows)) if len(rows) else self


def read_delimited(
    blocks: Iterator[Block], formats: FormatSettings, files: FileSettings, clock: ReadingClock
) -> Iterator[Decoded]:
    first = next(blocks)
    layout = find_layout(first, formats, files)
    first = Block(first.line + layout.skipped, first.text.split("\n", layout.skipped)[-1])
    names = {role: layout.names[at] for role, at in layout.columns.items()}
    table = Table(names, formats, files, clock, commas_likely=layout.dialect.separator == ";")
    saved_as_floats: dict[str, bool] = {}
    unfinished = None
    for block, following in pairwise(chain([first], blocks, [None])):
        assert block is not None
        text = layout.dialect.prepare(block.text)
        text = text if text.isascii() else re.sub("[\ud800-\udfff]", _NO_CHARACTER, text)
        block = Block(unfinished.line, unfinished.text + text) if unfinished else Block(block.line, text)
        texts, rejections, unfinished = _cut(block, layout, last=following is None)
        kept = _worth_reading(texts, block.line, layout, rejections)
        texts = texts if len(kept) == len(texts) else taken(texts, kept)
        rows = _split(texts, block.line + kept, len(layout.names), layout, rejections)
        rows = _without_headers(rows, names)
        if _NO_CHARACTER in block.text:
            rows = _without_undecoded(rows, rejections)
        for role in ("user", "item") if "item" in names else ("user",):
            rows = _with_whole_ids(rows, role, names[role], saved_as_floats, rejections)
        yield table.decode(*rows, rejections)


def _cut(block: Block, layout: Layout, last: bool) -> tuple[Any, list[Rejection], Block | None]:
    content = block.text.encode()
    offsets = np.append(0, np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n")) + 1)
    lines = pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(content))
    if untidy := layout.dialect.untidy(content, lines):
        rows, rejections, unfinished = layout.dialect.mended(
            block, untidy, len(layout.names), layout.columns.values(), last
        )
        return text_column(rows), rejections, unfinished
    return lines, [], None


def _buffers(texts: Any) -> tuple[Array, Array]:
    offsets = np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1)
    return offsets, np.frombuffer(texts.buffers()[2] or b"", np.uint8, offsets[-1])


def _worth_reading(texts: Any, line: int, layout: Layout, rejections: list[Rejection]) -> Array:
    offsets, content = _buffers(texts)
    wanted = np.diff(offsets) <= MAX_RECORD_BYTES
    rejections += [too_large().at(line + at) for at in np.flatnonzero(~wanted).tolist()]
    # Most rows start with a letter or a digit, perhaps in quotes. Passing them by saves 5% of `ingest`.
    initials = content[offsets[:-1] + (content[offsets[:-1]] == ord('"'))]
    delimiter = ord(layout.dialect.delimiter)
    doubtful = np.flatnonzero((initials <= ord("#")) | (initials == delimiter) | (initials > 127))
    empty = matching(taken(texts, doubtful), rf'^# |^[\s\pZ"\x{delimiter:02x}]*$')
    wanted[doubtful[empty]] = False
    return np.flatnonzero(wanted)


def _split(texts: Any, lines: Array, width: int, layout: Layout, rejections: list[Rejection]) -> _Rows:
    """The cells of rows, most of which have `width`."""
    if not len(lines):
        return _Rows({role: text_column([]) for role in layout.columns}, lines)
    delimiter = layout.dialect.delimiter
    # Only an op, and columns that are not read, may be left off the end of a row.
    fewest = 1 + max(at for role, at in layout.columns.items() if role != "op")
    skipped: list[int] = []
    again: dict[int, dict[int, str]] = defaultdict(dict)  # by width and line

    def set_aside(row: Any) -> str:
        skipped.append(row.number - 1)
        line, count = int(lines[row.number - 1]), row.actual_columns
        text, *extra = row.text.rsplit(delimiter, max(count - width, 0))
        if count < fewest or any(cell.strip() not in ("", '""') for cell in extra):
            rejections.append(
                Refused(f"the row has {count} cells, but the file has {width} columns").at(line)
            )
        else:
            again[min(count, width)][line] = text + "\n"
        return "skip"

    content = _buffers(texts)[1]
    wanted = {str(at): pa.large_string() for at in layout.columns.values()}
    table = pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(content)),
        pyarrow.csv.ReadOptions(
            column_names=list(map(str, range(width))), use_threads=False, block_size=len(content) + 1
        ),
        pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, invalid_row_handler=set_aside),
        pyarrow.csv.ConvertOptions(
            column_types=wanted, include_columns=list(wanted), include_missing_columns=True, check_utf8=False
        ),
    )
    if table.num_rows + len(skipped) != len(lines):
        raise StreamError(f"its rows from line {lines[0]} on cannot be told apart; check its --encoding")
    cells = {
        role: pc.utf8_trim_whitespace(table[str(at)].chunk(0)) if table.num_rows else text_column([])
        for role, at in layout.columns.items()
    }
    parts = [_Rows(cells, np.delete(lines, skipped))]
    for count, rows in again.items():
        parts.append(
            _split(text_column(list(rows.values())), np.array(list(rows)), count, layout, rejections)
        )
    if not again:
        return parts[0]
    cells = {role: pa.concat_arrays([part.cells[role] for part in parts]) for role in cells}
    lines = np.concatenate([part.lines for part in parts])
    return _Rows(cells, lines).take(np.argsort(lines))


def _without_headers(rows: _Rows, names: dict[str, str]) -> _Rows:
    """Files that were joined have the header again."""
    found = np.flatnonzero(flags(pc.ends_with(rows.cells["user"], names["user"])))
    for role, name in names.items():
        values = taken(rows.cells[role], found).to_pylist()
        found = found[np.array([(value or name).lstrip("\ufeff") == name for value in values], bool)]
    return rows.without(found)


def _without_undecoded(rows: _Rows, rejections: list[Rejection]) -> _Rows:
    found = np.flatnonzero(
        np.any([matching(column, _NO_CHARACTER) for column in rows.cells.values()], axis=0)
    )
    refusal = Refused("the row is not text in the file's encoding; give --encoding, such as cp1252")
    rejections += map(refusal.at, rows.lines[found].tolist())
    return rows.without(found)


def _with_whole_ids(
    rows: _Rows, role: str, name: str, saved_as_floats: dict[str, bool], rejections: list[Rejection]
) -> _Rows:
    """Undo, or reject, what a program did to IDs that it took for numbers."""
    column = rows.cells[role]
    characters = bytes(column.buffers()[2] or b"")
    # pandas writes 42 as 42.0 once one ID is missing. Only a whole column of those is changed back.
    if characters and role not in saved_as_floats:
        saved_as_floats[role] = b"." in characters and bool(matching(column, _WHOLE_WITH_POINT).all())
    if saved_as_floats.get(role):
        rows.cells[role] = pc.replace_substring_regex(column, r"^(-?\d+)\.0$", r"\1")
    if b"+" not in characters:
        return rows
    rounded = np.flatnonzero(matching(column, _ROUNDED))  # such as 1.23457E+18, which may stand for many
    for row in rounded.tolist():
        message = f"{name} {column[row]} lost digits in a spreadsheet; save the column as text"
        reason = Reason.BAD_USER if role == "user" else Reason.BAD_ITEM
        rejections.append(Rejection(int(rows.lines[row]), reason, message))
    return rows.without(rounded)
