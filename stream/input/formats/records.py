"""Parsing each record of a batch by itself, so that a bad one spoils no other."""

import json
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
import numpy as np

from sketchcf.events import Reason
from sketchcf.kernels import Array
from stream.input.decoded import Rejection
from stream.input.formats.settings import MAX_RECORD_BYTES

# What msgspec raises for a record that it cannot take. TypeError is for a null value.
JSON_ERRORS = (msgspec.DecodeError, ValueError, TypeError, RecursionError)


class Refused(Exception):
    """One record is bad."""

    def __init__(self, message: str, reason: Reason = Reason.MALFORMED) -> None:
        super().__init__(message)
        self.reason = reason

    def at(self, position: int) -> Rejection:
        return Rejection(position, self.reason, str(self))


class Parsed(NamedTuple):
    rows: list[Any]
    positions: Array  # the record that each row came from
    rejections: list[Rejection]
    ignored: int


def too_large() -> Refused:
    return Refused(f"the record is over the limit of {MAX_RECORD_BYTES:,} bytes", Reason.TOO_LARGE)


def parse_each(
    values: list[Any],
    careful: Callable[[Any], Any],
    quick: Callable[[Any], Any] | None = None,
    together: Callable[[list[Any]], list[Any] | None] | None = None,
) -> Parsed:
    """A row for each record, from `quick` where that msgspec decoder takes it.

    `careful` gets the others. It returns a row, or None for a record to ignore, or raises `Refused`.
    `together` is tried first, and gives the rows of all the records or None.
    """
    if (quick or together) and _has_oversized(values):
        quick = together = None
    rows: list[Any] = (together and together(values)) or []
    left_out: list[int] = []
    rejections: list[Rejection] = []
    unread = iter(values)
    while len(rows) + len(left_out) < len(values):
        if quick:
            try:
                rows.extend(map(quick, unread))  # on an error, the rows before it are kept
                break
            except JSON_ERRORS:
                pass
        position = len(rows) + len(left_out)
        value = values[position]
        try:
            if value and len(value) > MAX_RECORD_BYTES:
                raise too_large()
            row = careful(value)
        except Refused as refusal:
            rejections.append(refusal.at(position))
            row = None
        if row is None:
            left_out.append(position)
        else:
            rows.append(row)
    positions = np.delete(np.arange(len(values)), left_out) if left_out else np.arange(len(values))
    return Parsed(rows, positions, rejections, len(left_out) - len(rejections))


def _has_oversized(values: list[Any]) -> bool:
    # Adding up is quicker than finding the largest, and mostly settles it. It saves 60 to 110 ns a record.
    return sum(map(len, filter(None, values))) > MAX_RECORD_BYTES < max(map(len, filter(None, values)))


def require_value(value: bytes | None) -> bytes:
    if value is None:
        raise Refused("the record has no value; to delete, send op unrate or erase")
    if not value:
        raise Refused("the record is empty")
    return value


def load_json(value: bytes) -> Any:
    with suppress(*JSON_ERRORS):
        return msgspec.json.decode(value)
    # The standard parser takes NaN and 1e999, so that the field at fault can be named.
    if value[:1] == b"\0":
        raise Refused("the record is not JSON; if it is from a Schema Registry client, give its --format")
    try:
        return json.loads(value.decode("utf-8-sig"), parse_constant=Decimal)
    except UnicodeDecodeError as error:
        raise Refused(f"the record is not UTF-8 text (byte {error.start})") from None
    except json.JSONDecodeError as error:
        raise Refused(f"the record is not valid JSON: {error.msg} (character {error.pos})") from None
    except RecursionError:
        raise Refused("the record is nested too deeply") from None
    except ValueError:
        raise Refused("the record holds a number with thousands of digits") from None
