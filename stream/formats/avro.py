"""Avro records of one schema, through confluent-kafka's deserializer."""

import io
import secrets
from typing import Any

from confluent_kafka.schema_registry import Schema
from confluent_kafka.schema_registry.avro import AvroDeserializer

HEADER_BYTES = 5
# Records read in one call. Secret keys part them, so that no record can pass for two or borrow from the next.
_AT_ONCE = 256
_KEYS = [secrets.token_urlsafe(9) for _ in range(_AT_ONCE)]


def _count(number: int) -> bytes:
    """As Avro writes a number under 8,192."""
    return bytes([2 * number] if number < 64 else [2 * number & 0x7F | 0x80, number >> 6])


_WRITTEN_KEYS = [_count(len(key)) + key.encode() for key in _KEYS]


class AvroReader:
    def __init__(self, schema: Any, schemas: Any) -> None:
        self._one = _Deserializer(schemas, schema)
        as_map = f'{{"type": "map", "values": {schema.schema_str}}}'
        self._many = _Deserializer(schemas, Schema(as_map, "AVRO", schema.references))

    def __call__(self, value: bytes) -> Any:
        return self._one(value)

    def read_together(self, values: list[bytes]) -> list[Any]:
        """Most of a call's time goes to setting up, so many records are read as the values of one map."""
        rows: list[Any] = []
        for first in range(0, len(values), _AT_ONCE):
            some = values[first : first + _AT_ONCE]
            entries = [key + value[HEADER_BYTES:] for key, value in zip(_WRITTEN_KEYS, some, strict=False)]
            found: Any = self._many(b"".join([bytes(HEADER_BYTES), _count(len(some)), *entries, _count(0)]))
            if list(found) != _KEYS[: len(some)]:
                raise ValueError("a record is shorter or longer than its schema says")
            rows += found.values()
        return rows


class _Deserializer(AvroDeserializer):
    """Reads by a given schema, whatever the header says."""

    def __init__(self, schemas: Any, schema: Any) -> None:
        super().__init__(schemas, conf={"schema.id.deserializer": _after_header})
        self._only = schema

    def _get_writer_schema(self, *_: Any, **__: Any) -> Any:
        return self._only


def _after_header(value: bytes, *_: Any) -> io.BytesIO:
    return io.BytesIO(value[HEADER_BYTES:])
