"""Protobuf records, read by the descriptors in the registry, so that no generated code is needed."""

import base64
import io
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import cache, lru_cache
from importlib import import_module
from operator import attrgetter
from typing import Any

from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from sketchcf.events import SECOND
from stream.input.decoded import DecoderUnavailable
from stream.input.formats.settings import path_of

_LONGEST_HEADER = 256
# Registries have these files built in, so schemas import them without references.
_STANDARD_FILE = re.compile(r"(google/(protobuf|type)|confluent(/types?)?)/\w+\.proto")


class ProtobufReader:
    """The messages of one schema."""

    def __init__(
        self, schema: Any, referenced: Callable[[Any], Any], fields: Mapping[str, str] | None
    ) -> None:
        self._referenced = referenced
        self._wanted = fields and {step for name in fields.values() for step in path_of(name)}
        self._time_field = path_of((fields or {}).get("timestamp", ""))[-1]
        self._pool = descriptor_pool.DescriptorPool()
        self._added: set[str] = set()
        self._file = self._add("<record>", schema)
        self._parser = lru_cache(maxsize=256)(self._make_parser)
        self._readers = cache(self._make_readers)

    def read(self, value: bytes) -> dict[str, Any]:
        # After the schema ID comes the message's place in the schema. Zero is short for the first.
        place, start = ([0], 6) if value[5] == 0 else _place(value)
        return self._fields(self._parser(*place)(value[start:]))

    def _make_parser(self, *place: int) -> Any:
        names, messages = [self._file.package] if self._file.package else [], self._file.message_type
        for index in place:
            if not 0 <= index < len(messages):
                raise ValueError(f"it has no message at {list(place[:8])}")
            names.append(messages[index].name)
            messages = messages[index].nested_type
        descriptor = self._pool.FindMessageTypeByName(".".join(names))
        return message_factory.GetMessageClass(descriptor).FromString

    def _add(self, name: str, schema: Any) -> Any:
        """Put a file in the pool, after those that it imports. Without a schema, it is a standard one."""
        content = _standard_file(name) if schema is None else _compiled_file(schema)
        file = descriptor_pb2.FileDescriptorProto.FromString(content)
        if name not in self._added:
            file.name = name
            references = {each.name: each for each in (schema and schema.references) or []}
            for imported in file.dependency:
                reference = references.get(imported)
                self._add(imported, reference and self._referenced(reference))
            self._pool.Add(file)
            self._added.add(name)
        return file

    def _fields(self, message: Any) -> dict[str, Any]:
        return {name: read(message) for name, read in self._readers(message.DESCRIPTOR)}

    def _make_readers(self, descriptor: Any) -> list[tuple[str, Callable[[Any], Any]]]:
        fields = [field for field in descriptor.fields if self._wanted is None or field.name in self._wanted]
        return [(field.name, self._field_reader(field)) for field in fields]

    def _field_reader(self, field: Any) -> Callable[[Any], Any]:
        name, get = field.name, attrgetter(field.name)
        if not field.has_presence and field.default_value == []:  # repeated
            return lambda message: list(get(message))
        convert = self._converter(field)
        if field.has_presence:
            return lambda message: convert(get(message)) if message.HasField(name) else None
        if name == self._time_field:  # without presence, a time that was never set reads as zero
            return lambda message: get(message) or None
        return lambda message: convert(get(message))

    def _converter(self, field: Any) -> Callable[[Any], Any]:
        if field.enum_type:
            names = {each.number: each.name for each in field.enum_type.values}
            return lambda number: names.get(number, number)
        if not field.message_type:
            return lambda value: value
        if field.message_type.full_name == "google.protobuf.Timestamp":
            return _unix_time
        if field.message_type.full_name == "confluent.type.Decimal":
            return lambda number: Decimal(
                f"{int.from_bytes(number.value, 'big', signed=True)}e{-number.scale}"
            )
        if field.message_type.full_name == "google.type.Decimal":
            return lambda number: number.value or "0"
        if field.message_type.file.name == "google/protobuf/wrappers.proto":
            return attrgetter("value")
        return self._fields


def _standard_file(name: str) -> bytes:
    if not _STANDARD_FILE.fullmatch(name):
        raise ValueError(f"it imports {name!r} without a reference")
    package = "confluent_kafka.schema_registry." if name.startswith("confluent") else ""
    return import_module(
        f"{package}{name.removesuffix('.proto').replace('/', '.')}_pb2"
    ).DESCRIPTOR.serialized_pb


def _compiled_file(schema: Any) -> bytes:
    try:
        return base64.b64decode(schema.schema_str, validate=True)
    except ValueError:
        raise DecoderUnavailable(
            "the Schema Registry does not give Protobuf schemas as base64 descriptors (format=serialized)"
        ) from None


def _unix_time(moment: Any) -> int:
    """In nanoseconds, unless that number would be small enough to pass for another unit."""
    return moment.seconds * SECOND + moment.nanos if moment.seconds >= 10**8 else moment.seconds


def _place(value: bytes) -> tuple[list[int], int]:
    """The message's place, and where its data starts."""
    header = SchemaId("PROTOBUF")
    start = header.from_bytes(io.BytesIO(value[:_LONGEST_HEADER])).tell()
    return header.message_indexes or [0], start
