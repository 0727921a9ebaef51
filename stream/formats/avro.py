"""Avro records of one schema."""

import json
import secrets
from collections.abc import Callable
from io import BytesIO
from typing import Any

from fastavro import parse_schema, schemaless_reader

HEADER_BYTES = 5
# Records read in one call. Secret keys part them, so that no record can pass for two or borrow from the next.
_AT_ONCE = 256
_KEYS = [secrets.token_urlsafe(9) for _ in range(_AT_ONCE)]


def _count(number: int) -> bytes:
    """As Avro writes a number under 8,192."""
    return bytes([2 * number] if number < 64 else [2 * number & 0x7F | 0x80, number >> 6])


_WRITTEN_KEYS = [_count(len(key)) + key.encode() for key in _KEYS]


class AvroReader:
    def __init__(self, schema: Any, referenced: Callable[[Any], Any]) -> None:
        named: dict[str, Any] = {}
        self._one = _parse(schema, referenced, named)
        self._many = _boxed({"type": "map", "values": _load(schema)}, named)

    def __call__(self, value: bytes) -> Any:
        return _read(value[HEADER_BYTES:], self._one)

    def read_together(self, values: list[bytes]) -> list[Any]:
        """Much of a call's time goes to setting up, so many records are read as the values of one map."""
        rows: list[Any] = []
        for first in range(0, len(values), _AT_ONCE):
            some = values[first : first + _AT_ONCE]
            entries = [key + value[HEADER_BYTES:] for key, value in zip(_WRITTEN_KEYS, some, strict=False)]
            found = _read(b"".join([_count(len(some)), *entries, _count(0)]), self._many)
            if list(found) != _KEYS[: len(some)]:
                raise ValueError("a record is shorter or longer than its schema says")
            rows += found.values()
        return rows


def _parse(schema: Any, referenced: Callable[[Any], Any], named: dict[str, Any]) -> Any:
    for reference in schema.references or []:
        _parse(referenced(reference), referenced, named)
    return _boxed(_load(schema), named)


def _load(schema: Any) -> Any:
    # Reading needs no defaults, and registries hold ill-typed ones that fastavro refuses.
    return json.loads(schema.schema_str, object_hook=lambda it: {k: it[k] for k in it if k != "default"})


def _boxed(kind: Any, named: dict[str, Any]) -> Any:
    """A record of one field has the field's bytes, and only a record keeps the `named` types once parsed."""
    box = {"type": "record", "name": "SketchcfBox", "fields": [{"name": "value", "type": kind}]}
    return parse_schema(box, named)


def _read(data: bytes, box: Any) -> Any:
    return schemaless_reader(BytesIO(data), box, None)["value"]
