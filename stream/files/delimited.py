"""CSV and its kin.

Arrow reads a block in which every line is one whole row. Any other block goes through the `csv`
module, which is slower but can tell the line of each row.
"""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sketchcf.compiled import Array
from sketchcf.reasons import Reason
from sketchcf.times import ReadingClock
from stream.batches import Decoded, Rejection
from stream.files.blocks import Block
from stream.files.ids import Ids
from stream.files.layout import Layout, find_layout
from stream.files.settings import FileSettings
from stream.files.tables import Table, text_column
from stream.formats.records import Refused, too_large
from stream.formats.settings import MAX_RECORD_BYTES, FormatSettings

MAX_ROW_LINES = 1000
_UNDECODED = re.compile("[\ud800-\udfff]")


class _Rows(NamedTuple):
    cells: dict[str, Any]  # Arrow text, by role
    lines: Array
    rejections: list[Rejection]
    unfinished: Block | None = None  # a last row whose quote is still open


def read_delimited(
    blocks: Iterator[Block], formats: FormatSettings, files: FileSettings, clock: ReadingClock
) -> Iterator[Decoded]:
    first = next(blocks)
    layout = find_layout(first, formats, files)
    first = Block(first.line + layout.skipped, first.text.split("\n", layout.skipped)[-1])
    names = {role: layout.names[at] for role, at in layout.columns.items()}
    table = Table(names, formats, files, clock, commas_likely=layout.dialect.separator == ";")
    ids = {"user": Ids(), "item": Ids()}
    unfinished = None
    for block, following in pairwise(chain([first], blocks, [None])):
        assert block is not None
        block = Block(block.line, layout.dialect.prepare(block.text))
        if unfinished:
            block = Block(unfinished.line, unfinished.text + block.text)
        rows = _read_regular(block, layout) or _read_irregular(block, layout, last=following is None)
        unfinished = rows.unfinished
        cells = rows.cells | {role: column.restored(rows.cells[role]) for role, column in ids.items()}
        yield table.decode(*_without_rounded_ids(rows._replace(cells=cells), names)[:3])


def _without_rounded_ids(rows: _Rows, names: dict[str, str]) -> _Rows:
    for role in "user", "item":
        rounded = Ids.rounded(rows.cells[role])
        if len(rounded):
            cause = "lost digits in a spreadsheet; save the column as text"
            reason = Reason[f"BAD_{role.upper()}"]
            rejections = [
                Rejection(int(rows.lines[row]), reason, f"{names[role]} {rows.cells[role][row]} {cause}")
                for row in rounded.tolist()
            ]
            kept = np.delete(np.arange(len(rows.lines)), rounded)
            cells = {role: column.take(kept) for role, column in rows.cells.items()}
            rows = _Rows(cells, rows.lines[kept], rows.rejections + rejections)
    return rows


def _read_regular(block: Block, layout: Layout) -> _Rows | None:
    text, delimiter = block.text.rstrip("\n"), layout.dialect.delimiter
    if '"' in text and (
        text.count('"', text.rfind("\n") + 1) % 2 or (delimiter != " " and f'{delimiter} "' in text)
    ):
        return None
    wanted = {str(at): pa.large_string() for at in layout.columns.values()}
    try:
        content = text.encode()
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(len(layout.names)))),
                use_threads=False,
                # Arrow refuses a row that spans three blocks, so none over the size limit passes.
                block_size=MAX_RECORD_BYTES // 2,
            ),
            pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values='"' in text),
            pyarrow.csv.ConvertOptions(column_types=wanted, include_columns=list(wanted), check_utf8=False),
        )
    except (pa.ArrowInvalid, UnicodeEncodeError):
        return None
    if table.num_rows != np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n")) + 1:
        return None
    cells = {role: table[str(at)].combine_chunks() for role, at in layout.columns.items()}
    if not text.isascii() or any(space in text for space in {" ", "\t"} - {delimiter}):
        cells = {role: pc.utf8_trim_whitespace(column) for role, column in cells.items()}
    # A row without a user may be blank, and a user named like the column may be the header again.
    marks = ["", layout.names[layout.columns["user"]]]
    if pc.any(pc.is_in(cells["user"], text_column(marks))).as_py() or ("#" in text and _has_comment(text)):
        return None
    return _Rows(cells, np.arange(block.line, block.line + table.num_rows), [])


def _has_comment(text: str) -> bool:
    return text.startswith("# ") or "\n# " in text


def _read_irregular(block: Block, layout: Layout, last: bool) -> _Rows:
    lines = [line + "\n" for line in block.lines]
    # Only an op, and columns that are not read, may be left off the end of a row.
    fewest = 1 + max(at for role, at in layout.columns.items() if role != "op")
    width, user = len(layout.names), layout.columns["user"]
    suspect = not block.text.isascii() and _UNDECODED.search(block.text)
    cells: list[str] = []
    numbers, rejections, unfinished = [], [], None
    for at, row in _split(lines, layout, last):
        if row is None:
            unfinished = Block(block.line + at, "".join(lines[at:]))
            break
        try:
            if isinstance(row, Refused):
                raise row
            if len(row) != width or row[user].strip() in ("", layout.names[user]) or lines[at][0] == "#":
                if _holds_no_event(row, lines[at], layout):
                    continue
                if len(row) < fewest or "".join(row[width:]).strip():
                    raise Refused(f"the row has {len(row)} cells, but the file has {width} columns")
                row = (row + [""] * width)[:width]
            if suspect and any(_UNDECODED.search(row[column]) for column in layout.columns.values()):
                raise Refused("the row is not text in the file's encoding; give --encoding, such as cp1252")
        except Refused as refusal:
            rejections.append(refusal.at(block.line + at))
        else:
            cells += row
            numbers.append(block.line + at)
    by_role = {
        role: pc.utf8_trim_whitespace(text_column(cells[at::width])) for role, at in layout.columns.items()
    }
    return _Rows(by_role, np.array(numbers, np.int64), rejections, unfinished)


def _holds_no_event(row: list[str], line: str, layout: Layout) -> bool:
    """Whether a row is blank, a comment, or the header again, as in files that were joined."""
    cells = [cell.strip() for cell in row]
    return not any(cells) or line.startswith("# ") or cells[: len(layout.names)] == layout.names


def _split(lines: list[str], layout: Layout, last: bool) -> Iterator[tuple[int, list[str] | Refused | None]]:
    """Each row with the index of its first line. None is a row that the next block may finish."""
    dialect, at = layout.dialect, 0
    while at < len(lines):
        line = lines[at]
        if len(line) > MAX_RECORD_BYTES:
            yield at, too_large()
        elif '"' not in line and dialect.separator != " ":
            yield at, line[:-1].split(dialect.delimiter)
        else:
            try:
                row, span = _quoted_row(lines, at, layout)
            except csv.Error:
                if line.count('"') % 2 == 0:
                    yield at, dialect.cells(line)
                elif not last and len(lines) - at < MAX_ROW_LINES and _fit_a_row(lines[at:]):
                    yield at, None
                else:
                    yield at, Refused("the row opens a quote that is not closed")
            else:
                yield at, row
                at += span - 1
        at += 1


def _fit_a_row(lines: list[str]) -> bool:
    return sum(map(len, lines)) <= MAX_RECORD_BYTES


def _quoted_row(lines: list[str], at: int, layout: Layout) -> tuple[list[str], int]:
    """The row that starts at a line, and how many lines it takes."""
    following = (lines[index] for index in range(at, len(lines)))
    reader: Any = layout.dialect.rows(islice(following, MAX_ROW_LINES), strict=True)
    row = next(reader)
    # Two stray quotes would swallow the rows between them into one value.
    values = (row[column] for column in layout.columns.values() if column < len(row))
    if reader.line_num > 1 and any("\n" in value and layout.dialect.delimiter in value for value in values):
        raise csv.Error("rows within a value")
    return row, reader.line_num
