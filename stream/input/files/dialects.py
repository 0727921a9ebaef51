"""How delimited text parts and quotes its cells."""

import re
from dataclasses import dataclass
from functools import cached_property

# Arrow splits at one byte, so a longer separator is replaced with this one.
_UNIT_SEPARATOR = "\x1f"
_QUOTED = r'"[^"]*+(?:""[^"]*+)*+"'


@dataclass(frozen=True)
class Dialect:
    separator: str

    @cached_property
    def delimiter(self) -> str:
        return self.separator if len(self.separator.encode()) == 1 else _UNIT_SEPARATOR

    def prepare(self, text: str) -> str:
        """The text with one `delimiter` between cells."""
        if self.separator != " ":
            return text.replace(self.separator, self.delimiter)
        if text.startswith(" ") or any(gap in text for gap in ("  ", "\t", " \n", "\n ")):
            return re.sub(r'(?m)((?<!\S)"[^"\n]*")|^[ \t]+|[ \t]++$|[ \t]*([ \t])', r"\1\2", text).expandtabs(
                1
            )
        return text

    @cached_property
    def tidy_line(self) -> str:
        """An RE2 pattern for a line that Arrow may read as it is: its quotes enclose whole cells."""
        mark = f"\\x{ord(self.delimiter):02x}"
        within = r'[^"\t]' if self.delimiter == "\t" else '[^"]'
        padding = "" if self.delimiter == " " else " *"
        cell = f'(?:"(?:{within}|"")*"|{padding}(?:[^" {mark}][^{mark}]*)?)'
        return f"^{cell}(?:{mark}{cell})*\\n$"

    @cached_property
    def _cell(self) -> re.Pattern[str]:
        mark, padding = re.escape(self.delimiter), "" if self.delimiter == " " else " *+"
        return re.compile(f"{padding}({_QUOTED}|[^{mark}\\n]*+){padding}({mark}|\\n|\\Z)")

    def written_cells(self, text: str, start: int = 0, limit: int | None = None) -> tuple[list[str], int]:
        """The cells of the row at `start` with their quotes, and where it ends."""
        cells = []
        for match in self._cell.finditer(text, start, len(text) if limit is None else limit):
            cells.append(match[1])
            if match[2] != self.delimiter:
                break
        return cells, match.end()

    def cells(self, text: str) -> list[str]:
        """The trimmed values of a first row, to find a file's layout by."""
        return [
            (cell[1:-1].replace('""', '"') if is_quoted(cell) else cell).strip()
            for cell in self.written_cells(self.prepare(text))[0]
        ]


def is_quoted(cell: str) -> bool:
    return cell.startswith('"') and bool(re.fullmatch(_QUOTED, cell))
