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
# Each starts a block of one entry. Avro writes a small number as one byte of twice its value.
_WRITTEN_KEYS = [bytes([2, 2 * len(key)]) + key.encode() for key in _KEYS]


class AvroReader:
    def __init__(self, schema: Any, referenced: Callable[[Any], Any]) -> None:
        named: dict[str, Any] = {}
        kind = _load(schema, referenced, named)
        self._one, self._many = _boxed(kind, named), _boxed({"type": "map", "values": kind}, named)

    def __call__(self, value: bytes) -> Any:
        return schemaless_reader(BytesIO(value[HEADER_BYTES:]), self._one)["value"]

    def read_together(self, values: list[bytes]) -> list[Any]:
        """Each call takes time to set up, so many records are read as the values of one map."""
        rows: list[Any] = []
        for first in range(0, len(values), _AT_ONCE):
            some = values[first : first + _AT_ONCE]
            entries = [key + value[HEADER_BYTES:] for key, value in zip(_WRITTEN_KEYS, some, strict=False)]
            found = schemaless_reader(BytesIO(b"".join([*entries, b"\0"])), self._many)["value"]
            if list(found) != _KEYS[: len(some)]:
                raise ValueError("a record is shorter or longer than its schema says")
            rows += found.values()
        return rows


def _load(schema: Any, referenced: Callable[[Any], Any], named: dict[str, Any]) -> Any:
    """A schema's JSON. The types that it refers to are added to `named`."""
    for reference in schema.references or []:
        parse_schema(_load(referenced(reference), referenced, named), named)
    # Reading needs no defaults, and registries hold ill-typed ones that fastavro refuses.
    return json.loads(schema.schema_str, object_hook=lambda it: {k: it[k] for k in it if k != "default"})


def _boxed(kind: Any, named: dict[str, Any]) -> Any:
    """A record of one field has the field's bytes, and only a record keeps the `named` types once parsed."""
    box = {"type": "record", "name": "SketchcfBox", "fields": [{"name": "value", "type": kind}]}
    return parse_schema(box, named)
