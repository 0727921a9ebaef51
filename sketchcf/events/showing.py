"""Users' values in messages."""

import reprlib
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from sketchcf.events.columns import Column, as_list, plain
from sketchcf.events.reasons import Reason

_MISSING = (Reason.MISSING_USER, Reason.MISSING_ITEM, Reason.MISSING_RATING)
_SHORT = reprlib.Repr()
_SHORT.maxlevel, _SHORT.maxstring, _SHORT.maxother = 2, 60, 60


def shown(value: Any) -> str:
    """A user's value for a message: short, and on one line."""
    return str(value)[:60] if isinstance(value, Decimal) else _SHORT.repr(value)


def with_value(message: str, reason: Reason, by_role: Mapping[str, Column], row: int) -> str:
    """The message about a bad row, followed by the value at fault if there is one."""
    column = by_role.get(reason.text.partition(" ")[0])
    if reason in _MISSING or column is None:
        return message
    return f"{message}: {shown(as_list(plain(column[row : row + 1]))[0])}"
