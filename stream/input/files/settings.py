"""How files are read. The text beside each field is also its help on the command line."""

import io
from dataclasses import dataclass
from typing import Annotated, Literal

from sketchcf.settings import require_choice

DateOrder = Literal["day-first", "month-first"]
DateNumbers = Literal["unix", "spreadsheet"]
DecimalMark = Literal["point", "comma"]

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class FileSettings:
    """What a file cannot always tell by itself. None means that it is found from the file."""

    separator: Annotated[str | None, "What parts the columns, such as ';', '::', tab or space."] = None
    columns: Annotated[
        str | None, "Names for the columns of a file without a header, such as item,user,-,rating."
    ] = None
    encoding: Annotated[str, "Encoding of text files, such as cp1252 or utf-16."] = "utf-8-sig"
    decimal_mark: Annotated[DecimalMark | None, "Whether 1,234 is about one (comma) or not (point)."] = None
    date_order: Annotated[DateOrder | None, "How to read a date such as 01/02/2024."] = None
    date_numbers: Annotated[DateNumbers | None, "Whether 45000 counts seconds, or a spreadsheet's days."] = (
        None
    )
    undated: Annotated[bool, "Date rows without a timestamp now, even where that looks like a mistake."] = (
        False
    )

    def __post_init__(self) -> None:
        if self.separator is not None:
            object.__setattr__(self, "separator", _SEPARATOR_NAMES.get(self.separator, self.separator))
            if not self.separator or set(self.separator) & set('"\r\n'):
                raise ValueError("--separator cannot be empty, or hold a quote or a line break")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise ValueError(f"--encoding {self.encoding} is not a known text encoding") from None
        choices = {"decimal_mark": DecimalMark, "date_order": DateOrder, "date_numbers": DateNumbers}
        for name, kind in choices.items():
            if getattr(self, name) is not None:
                require_choice(name, getattr(self, name), kind)
