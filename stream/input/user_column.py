"""The users in one column of a CSV export, read by the rules for files of ratings."""

import sys
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain

from sketchcf.events import ReadingClock, shown
from sketchcf.results import MAX_SEEDS
from stream.errors import StreamError
from stream.input.files.blocks import Block, read_blocks
from stream.input.files.delimited import read_delimited
from stream.input.files.dialects import Dialect
from stream.input.files.headers import roles_named
from stream.input.files.layout import MAX_TITLE_LINES
from stream.input.files.settings import FileSettings
from stream.input.formats.settings import FormatSettings


class _OneColumn(FormatSettings):
    """Each row counts as a rating whose user and item are the same cell."""

    def __init__(self, column: str) -> None:
        # Fields other than the defaults are matched by their own name, not by the usual ones.
        super().__init__(user_field="seed", item_field="same", constant_rating=1, skip_anonymous=True)
        object.__setattr__(self, "column", column)

    column = ""

    @property
    def fields(self) -> dict[str, str]:
        return {"user": self.column, "item": self.column} if self.column else super().fields


def read_user_column(path: str, column: str, encoding: str) -> list[str]:
    """Each user once. Blank cells are passed over, and any bad row refuses the file."""
    users: dict[str, None] = {}
    try:
        formats, files = _OneColumn(column), FileSettings(encoding=encoding, undated=True)
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as content:
            blocks = read_blocks(content, encoding)
            first = next(blocks, Block(1, "\n"))
            files = replace(files, separator=_separator(first, formats))
            for batch in read_delimited(chain([first], blocks), formats, files, ReadingClock()):
                for rejection in batch.rejections:
                    raise StreamError(f"line {rejection.position}: {rejection.message}")
                users |= dict.fromkeys(batch.events.users.to_text())
                if len(users) > MAX_SEEDS:
                    raise StreamError(f"it has more than {MAX_SEEDS:,} users")
    except (StreamError, ValueError) as error:
        cause = str(error).replace("--encoding", "--seeds-encoding").replace("--user-field", "--seeds-column")
        raise StreamError(f"cannot read {path}: {cause}") from None
    return list(users)


def _separator(start: Block, formats: _OneColumn) -> str:
    """That of the header, which there must be. A lone column's spaces or tabs would pass for one."""
    lines = [line[: 2**16] for line in start.head(MAX_TITLE_LINES)]
    rows = [(dialect.first_row(line)[0], dialect) for dialect in map(Dialect, ",;\t|") for line in lines]
    headers = [(row, dialect) for row, dialect in rows if formats.column and roles_named(row, formats)]
    if not headers:
        raise StreamError(f"it has no column {formats.column!r}; its first line is {shown(lines[0])}")
    return max(headers, key=lambda header: len(header[0]))[1].separator
