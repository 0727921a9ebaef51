"""The separator, header and columns of delimited text, found from its first lines.

1. Part the lines with each usual separator, and prefer the one that gives most of them the same width.
2. The header is the first line that names the most roles. Lines above it are titles.
3. Without a header, the columns are in the usual order, unless their number or values speak against it.
"""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import takewhile

from sketchcf.events import number, shown
from stream.errors import StreamError
from stream.input.files.blocks import Block
from stream.input.files.dialects import Dialect
from stream.input.files.headers import refuse_unread_dates, require_columns, roles_named
from stream.input.files.settings import FileSettings
from stream.input.formats.settings import FormatSettings

MAX_TITLE_LINES = 50
_SAMPLE_LINES = 250
_SAMPLE_WIDTH = 2**16
_SEPARATORS = ("\t", "::", ";", "|", ",", " ")
_SMALLEST_LIKELY_TIME = 10**8  # 1973


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    names: list[str]
    columns: dict[str, int]  # by role
    skipped: int  # lines before the first row


def find_layout(start: Block, formats: FormatSettings, files: FileSettings) -> Layout:
    lines = [line[:_SAMPLE_WIDTH] for line in start.head(_SAMPLE_LINES)]
    dialects = [Dialect(separator) for separator in ([files.separator] if files.separator else _SEPARATORS)]
    samples = {dialect: [dialect.first_row(line)[0] for line in lines] for dialect in dialects}
    # Almost any text has spaces, so they part the columns only where nothing else does.
    dialect = max(dialects, key=lambda each: _fit(samples[each]) / (4 if each.separator == " " else 1))
    rows = samples[dialect]
    if header := _find_header(samples, dialect, formats):
        dialect, at = header
        names, span = dialect.first_row("\n".join(lines[at:]))  # a spreadsheet's heading may wrap
        names = _trimmed(names) if files.columns is None else _given_names(files.columns)
        columns = require_columns(names, formats)
        for line, row in enumerate(samples[dialect][:at], start.line):
            if len(row) == len(names) and all(row) and _is_number(row[columns.get("rating", 0)]):
                raise StreamError(f"line {line} looks like a rating, but the header is below it; remove one")
        below = [row for row in samples[dialect][at + span :] if len(row) >= len(names)]
        unread = {
            name: [row[n] for row in below] for n, name in enumerate(names) if n not in columns.values()
        }
        if "timestamp" not in columns and files.columns is None:
            refuse_unread_dates(unread, files)
        return Layout(dialect, names, columns, at + span)
    titles = len(list(takewhile(_is_title, rows)))
    if titles == len(rows) or titles > MAX_TITLE_LINES:
        raise StreamError(f"found no columns in {shown(lines[0])}; give the --separator")
    if files.columns is None:
        names = _usual_order(rows[titles:], start.line + titles, formats)
    else:
        names = _given_names(files.columns)
    return Layout(dialect, names, require_columns(names, formats), titles)


def _given_names(columns: str) -> list[str]:
    return [name.strip() for name in columns.split(",")]


def _trimmed(row: list[str]) -> list[str]:
    return row[: max((at + 1 for at, cell in enumerate(row) if cell), default=0)]


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """The commonest number of cells, if over one, and how many rows have it."""
    widths = Counter(width for row in rows if (width := len(_trimmed(row))) > 1)
    return widths.most_common(1)[0] if widths else (0, 0)


def _fit(rows: list[list[str]]) -> float:
    """How well a separator parts the rows. A decimal comma alone would make two columns."""
    width, count = _usual_width(rows)
    return count / (2 if width == 2 else 1)


def _find_header(
    samples: dict[Dialect, list[list[str]]], likely: Dialect, formats: FormatSettings
) -> tuple[Dialect, int] | None:
    """The first of the lines that name the most roles."""
    best, most = None, 1
    for dialect in sorted(samples, key=lambda each: each != likely):
        if dialect.separator == " " and dialect != likely:
            continue
        for at, row in enumerate(samples[dialect][:MAX_TITLE_LINES]):
            if (named := roles_named(row, formats)) > most:
                best, most = (dialect, at), named
    return best


def _is_title(row: list[str]) -> bool:
    return sum(map(bool, row)) < 2 or row[0].startswith("# ")


def _is_number(cell: str) -> bool:
    return not math.isnan(number(cell.replace(",", ".")))


def _has_digits(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _usual_order(rows: list[list[str]], line: int, formats: FormatSettings) -> list[str]:
    """Names for the columns of a file that seems to have no header."""
    width, _ = _usual_width(rows)
    first = next(row for row in rows if len(_trimmed(row)) == width)
    below = [row for row in rows[1:] if len(row) >= width]
    # Words above numbers are a header. A row with one bad cell still has digits in some other.
    digits_below = any(_has_digits(cell) for row in below for cell in row[:width])
    named = roles_named(first, formats) and not any(map(_is_number, first))
    if named or (digits_below and not any(map(_has_digits, first))):
        try:
            require_columns(_trimmed(first), formats)
        except StreamError as error:
            raise StreamError(f"{error}; or, if line {line} is no header, give --columns") from None
    fields = formats.fields
    order = [formats.user_field, fields["item"], fields.get("event") or fields.get("rating", "-")]
    order.append(fields["timestamp"])
    remedy = "name them in order with --columns, such as user,item,-,timestamp"
    if width > len(order):
        raise StreamError(f"it has {width} columns and no header; {remedy}")
    if width == 3 and all(number(row[2]) >= _SMALLEST_LIKELY_TIME for row in [first, *below]):
        if order[2] != "-":
            raise StreamError(f"its third column looks like times, not ratings; {remedy}")
        del order[2]
    if width == 2 and order[2] != "-":
        raise StreamError("it has two columns, so no ratings; give --constant-rating, or the --separator")
    return order[:width]
