"""A table's columns as Debezium encodes them, in change events or in flattened rows."""

import base64
import math
import re
from collections.abc import Callable, Mapping
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from sketchcf.events import Reason, number
from sketchcf.kernels import Array
from stream.input.decoded import Rejection

_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4}){0,10}[A-Za-z0-9+/]{2}(?:==|[A-Za-z0-9+/]=|[A-Za-z0-9+/]{2})")
# Up to 8 bytes. Without padding it could be any word, and a longer one is likelier a UUID.
_BASE64_ID = re.compile(r"(?:[A-Za-z0-9+/]{4}){0,2}[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=")
# As seconds, a smaller number would be in the first two days of 1970.
_MOST_DAYS = 100_000


def read_bare(
    raw: dict[str, list[Any]], positions: Array, names: Mapping[str, str], is_bare: Callable[[int], bool]
) -> list[Rejection]:
    """Read the values that need no schema, and refuse those that do. `is_bare` tells if a row has none."""
    if times := raw.get("timestamp"):
        raw["timestamp"] = [day(it) if type(it) is int and 0 < it < _MOST_DAYS else it for it in times]
    rejections = []
    for role, reason in ("user", Reason.BAD_USER), ("item", Reason.BAD_ITEM), ("rating", Reason.BAD_RATING):
        kinds = set(map(type, raw[role])) if role in names else set()
        if dict in kinds:
            raw[role] = list(map(scaled_decimal, raw[role]))
        if str not in kinds:
            continue
        values = raw[role]
        if role == "rating":
            rows = [row for row, it in enumerate(values) if _is_base64(it) and raw["op"][row] != "unrate"]
        else:
            padded = [row for row, it in enumerate(values) if type(it) is str and it[-1:] == "="]
            rows = [row for row in padded if _BASE64_ID.fullmatch(values[row]) and is_bare(row)]
        message = (
            f"{names[role]} is a base64 decimal, whose scale is only in the schema wrapper; set "
            f"decimal.handling.mode={'double' if role == 'rating' else 'string'} in the connector"
        )
        for row in rows:
            values[row] = math.inf  # so that the rules drop the row
            rejections.append(Rejection(int(positions[row]), reason, message))
    return rejections


def read_flattened(
    raw: dict[str, list[Any]], deleted: list[Any], positions: Array, names: Mapping[str, str], is_json: bool
) -> list[Rejection]:
    """Take rows that have `__deleted`, which Debezium's ExtractNewRecordState adds, as changes to a table."""
    rows = [row for row, flag in enumerate(deleted) if flag is not None]
    raw.setdefault("op", [None] * len(deleted))
    for row in rows:
        if str(deleted[row]).lower() == "true":
            # Its time is the old row's, or a placeholder.
            raw["op"][row], raw["timestamp"][row] = "unrate", None
    part = {role: [column[row] for row in rows] for role, column in raw.items()}
    rejections = read_bare(part, positions[rows], names, lambda row: is_json)
    for role, column in part.items():
        for row, value in zip(rows, column, strict=True):
            raw[role][row] = value
    raw["in_order"] = [flag is not None for flag in deleted]
    return rejections


def _is_base64(text: Any) -> bool:
    return isinstance(text, str) and bool(_BASE64.fullmatch(text)) and math.isnan(number(text))


def decimal(value: Any, scale: int) -> Any:
    """A number from base64 two's complement. Anything else is left for the rules to judge."""
    if not isinstance(value, str) or not _BASE64.fullmatch(value):
        return value
    return Decimal(f"{int.from_bytes(base64.b64decode(value), 'big', signed=True)}e{-scale}")


def scaled_decimal(value: Any) -> Any:
    if not isinstance(value, dict) or type(value.get("scale")) is not int or abs(value["scale"]) > 999:
        return value
    digits = value.get("value")
    # Avro gives the bytes themselves.
    return decimal(base64.b64encode(digits).decode() if isinstance(digits, bytes) else digits, value["scale"])


def day(days: Any) -> Any:
    return date(1970, 1, 1) + timedelta(days) if type(days) is int and abs(days) < 500_000 else days
