"""How delimited text parts and quotes its cells, and how lines that Arrow would misread are mended.

Arrow lets one stray quote swallow the rest of a file, and cannot tell a row's line. So it gets one row
for each line:

1. Find the lines whose quotes do not simply enclose whole cells. Most files have none.
2. From each, follow a quoted cell onto later lines, unless it would swallow rows of their own.
3. Reject a row whose quote stays open. Escape other stray quotes, and drop the spaces around quoted cells.
"""

import re
from collections.abc import Collection
from itertools import accumulate
from typing import Any

import numpy as np

from sketchcf.kernels import Array
from stream.input.decoded import Rejection
from stream.input.files.blocks import Block
from stream.input.files.tables import matching
from stream.input.formats.records import Refused
from stream.input.formats.settings import MAX_RECORD_BYTES

MAX_ROW_LINES = 1000
# Arrow splits at one byte, so a longer separator is replaced with this one.
_UNIT_SEPARATOR = "\x1f"
_QUOTED = r'"[^"]*+(?:""[^"]*+)*+"'
_SPARE_SPACES = re.compile(r'(?m)((?<!\S)"[^"\n]*")|^[ \t]+|[ \t]++$|[ \t]*([ \t])')


class Dialect:
    def __init__(self, separator: str) -> None:
        self.separator = separator
        self.delimiter = separator if len(separator.encode()) == 1 else _UNIT_SEPARATOR
        mark = f"\\x{ord(self.delimiter):02x}"
        padding = "" if separator == " " else " *"
        within = r'[^"\t]' if separator == "\t" else '[^"]'
        tidy = f'(?:"(?:{within}|"")*"|{padding}(?:[^" {mark}][^{mark}]*)?)'
        self._tidy_line = f"^{tidy}(?:{mark}{tidy})*\\n$"
        self._cell = re.compile(f"(?>{padding})({_QUOTED}|[^{mark}\\n]*+)(?>{padding})({mark}|\\n|\\Z)")

    def prepare(self, text: str) -> str:
        """The text with one `delimiter` between cells."""
        if self.separator != " ":
            return text.replace(self.separator, self.delimiter)
        if text.startswith(" ") or any(gap in text for gap in ("  ", "\t", " \n", "\n ")):
            return _SPARE_SPACES.sub(r"\1\2", text).expandtabs(1)
        return text

    def first_row(self, text: str) -> tuple[list[str], int]:
        """The values of a row of unknown width, to find a file's layout by, and the lines that it takes."""
        cells, _ = self._written_cells(self.prepare(text))
        values = [cell[1:-1].replace('""', '"') if _is_quoted(cell) else cell for cell in cells]
        return [value.strip() for value in values], 1 + "".join(cells).count("\n")

    def untidy(self, content: bytes, lines: Any) -> list[int]:
        """Which of the lines, an Arrow column of the content, need mending."""
        if b'"' not in content or self._all_quoted(np.frombuffer(content, np.uint8)):
            return []
        return np.flatnonzero(~matching(lines, self._tidy_line)).tolist()

    def _all_quoted(self, content: Array) -> bool:
        """Whether quotes stand at both ends of every cell, and nowhere else.

        This spares such a file the pattern, which takes 70 ns a row, or 9% of `ingest`.
        """
        ends = ((content == ord(self.delimiter)) | (content == ord("\n"))).view(np.uint8)
        quotes = (content == ord('"')).view(np.uint8)
        return bool(quotes[0] > ends[1]) and np.array_equal(quotes[1:-1], ends[:-2] + ends[2:])

    def mended(
        self, block: Block, untidy: list[int], width: int, read: Collection[int], last: bool
    ) -> tuple[list[str], list[Rejection], Block | None]:
        """A row for each line, blank where a line is rejected or part of an earlier row.

        Also the rejections, and the end of the block if the next one may close a quote in it.
        """
        # Tab-separated dumps quote nothing, so an open quote there is part of the value.
        is_dump = self.delimiter == "\t"
        rows = [line + "\n" for line in block.text.split("\n")[:-1]]
        starts = [0, *accumulate(map(len, rows))]
        rejections: list[Rejection] = []
        for at in untidy:
            line, start = rows[at], starts[at]
            if line == "\n" or line.startswith("# ") or len(line) > MAX_RECORD_BYTES:
                continue
            limit = min(starts[min(at + MAX_ROW_LINES, len(rows))], start + MAX_RECORD_BYTES)
            cells, end = self._written_cells(block.text, start, limit)
            if not last and limit == len(block.text) and any(map(_is_stray, cells)):
                return rows[:at], rejections, Block(block.line + at, block.text[start:])
            span = block.text.count("\n", start, end)
            if block.text[end - 1] != "\n" or self._swallows(cells, rows[at : at + span], width, read):
                cells = line[:-1].split("\t") if is_dump else self._written_cells(line)[0]
                span = 1
            if not is_dump and any(_is_stray(cell) and cell.count('"') % 2 for cell in cells):
                rejections.append(Refused("the row opens a quote that is not closed").at(block.line + at))
                cells, span = [], 1
            quoted = ('"' + cell.replace('"', '""') + '"' if _is_stray(cell) else cell for cell in cells)
            rows[at : at + span] = [self.delimiter.join(quoted) + "\n", *["\n"] * (span - 1)]
        return rows, rejections, None

    def _written_cells(self, text: str, start: int = 0, limit: int | None = None) -> tuple[list[str], int]:
        """The cells of the row at `start` with their quotes, and where it ends."""
        cells = []
        for match in self._cell.finditer(text, start, len(text) if limit is None else limit):
            cells.append(match[1])
            if match[2] != self.delimiter:
                break
        return cells, match.end()

    def _swallows(self, cells: list[str], lines: list[str], width: int, read: Collection[int]) -> bool:
        """Whether two stray quotes have joined what are cells, or rows, of their own."""
        if self.delimiter != "\t":
            if len(lines) == 1:
                return False
            cells = [cells[at] for at in read if at < len(cells)]
        whole_rows = all(line.count(self.delimiter) == width - 1 for line in lines)
        return whole_rows or any("\n" in cell and self.delimiter in cell for cell in cells)


def _is_quoted(cell: str) -> bool:
    return cell.startswith('"') and bool(re.fullmatch(_QUOTED, cell))


def _is_stray(cell: str) -> bool:
    return cell.startswith('"') and not _is_quoted(cell)
