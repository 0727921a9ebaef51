"""Lines with untidy quotes, rewritten so that Arrow reads one row from each.

Arrow would let one stray quote swallow the rest of a file, and cannot tell a row's line.
"""

from itertools import accumulate

from stream.input.decoded import Rejection
from stream.input.files.blocks import Block
from stream.input.files.dialects import is_quoted
from stream.input.files.layout import Layout
from stream.input.formats.records import Refused
from stream.input.formats.settings import MAX_RECORD_BYTES

MAX_ROW_LINES = 1000


def tidied(
    block: Block, untidy: list[int], layout: Layout, last: bool
) -> tuple[list[str], list[Rejection], Block | None]:
    """A row for each line, blank where a line is rejected or part of an earlier row.

    Also the rejections, and the end of the block if the next one may close a quote in it.
    """
    dialect, delimiter = layout.dialect, layout.dialect.delimiter
    rows = [line + "\n" for line in block.lines]
    starts, rejections = [0, *accumulate(map(len, rows))], list[Rejection]()
    for at in untidy:
        line, start = rows[at], starts[at]
        if line == "\n" or line.startswith("# ") or len(line) > MAX_RECORD_BYTES:
            continue
        limit = min(starts[min(at + MAX_ROW_LINES, len(rows))], start + MAX_RECORD_BYTES)
        cells, end = dialect.written_cells(block.text, start, limit)
        if not last and limit == len(block.text) and any(map(_is_stray, cells)):
            return rows[:at], rejections, Block(block.line + at, block.text[start:])
        span = block.text.count("\n", start, end)
        if block.text[end - 1] != "\n" or _swallows_rows(cells, rows[at : at + span], layout):
            cells, span = line[:-1].split("\t") if delimiter == "\t" else dialect.written_cells(line)[0], 1
        # Tab-separated dumps quote nothing, so an open quote there is part of the value.
        if delimiter != "\t" and any(_is_stray(cell) and cell.count('"') % 2 for cell in cells):
            rejections.append(Refused("the row opens a quote that is not closed").at(block.line + at))
            cells, span = [], 1
        quoted = ('"' + cell.replace('"', '""') + '"' if _is_stray(cell) else cell for cell in cells)
        rows[at : at + span] = [delimiter.join(quoted) + "\n", *["\n"] * (span - 1)]
    return rows, rejections, None


def _is_stray(cell: str) -> bool:
    return cell.startswith('"') and not is_quoted(cell)


def _swallows_rows(cells: list[str], lines: list[str], layout: Layout) -> bool:
    """Whether two stray quotes have joined what are cells, or rows, of their own."""
    delimiter, width = layout.dialect.delimiter, len(layout.names)
    if len(lines) == 1 and delimiter != "\t":
        return False
    read = (cells[at] for at in layout.columns.values() if at < len(cells))
    return all(line.count(delimiter) == width - 1 for line in lines) or any(
        "\n" in cell and delimiter in cell for cell in (cells if delimiter == "\t" else read)
    )
