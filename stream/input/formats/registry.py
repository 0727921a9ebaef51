"""Avro, Protobuf and JSON Schema in the Schema Registry's wire format: a zero byte, a schema ID, the data."""

import re
from collections.abc import Callable, Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec

from stream.errors import StreamError
from stream.input.decoded import DecoderUnavailable
from stream.input.formats.records import Refused, load_json
from stream.input.formats.settings import FormatSettings

try:
    from cachetools import TTLCache
    from confluent_kafka.schema_registry import SchemaRegistryClient
    from confluent_kafka.schema_registry.error import SchemaRegistryError

    from stream.input.formats.avro import HEADER_BYTES, AvroReader
    from stream.input.formats.protobuf import ProtobufReader
except ImportError as error:
    raise StreamError(
        f"the Schema Registry's formats need sketchcf's registry extra, pip install '.[registry]' ({error})"
    ) from None

_FORMATS = {"AVRO": "avro", "PROTOBUF": "protobuf", "JSON": "json-schema"}
# The worker offers the records again, so a request fails quickly and is not retried here.
_CLIENT_DEFAULTS = {"timeout": 2, "max.retries": 0}
_UNKNOWN_SCHEMA_SECONDS = 10


class Registry:
    """Reads records by the schemas that they name."""

    def __init__(self, settings: FormatSettings, fields: Mapping[str, str] | None, only: str | None) -> None:
        """`fields` are those that will be looked at, or None for all. `only` is the one format allowed."""
        self._schemas = _Schemas(settings)
        self._fields = fields
        self._only = only
        self._readers: dict[bytes, Callable[[bytes], Any]] = {}
        self._unknown: Any = TTLCache(10_000, _UNKNOWN_SCHEMA_SECONDS)

    def load(self, value: bytes) -> Any:
        """A record's fields. Raises `Refused` if it is bad, and DecoderUnavailable if that cannot be told."""
        header = value[:HEADER_BYTES]
        try:
            return (self._readers.get(header) or self._reader(header))(value)
        except DecoderUnavailable, Refused:
            raise
        except Exception as error:  # on damaged bytes, the parsers raise errors of every kind
            cause = str(error)[:200] or type(error).__name__
            raise Refused(f"the record does not fit its schema, {_schema_id(value)}: {cause}") from None

    def quick_loader(self, struct: Any) -> Callable[[bytes], Any]:
        """From a record of a schema met before to a Struct. It raises ValueError where `load` is needed."""
        readers, convert = self._readers, msgspec.convert

        def load(value: bytes) -> Any:
            try:
                return convert(readers[value[:HEADER_BYTES]](value), struct)
            except Exception as error:
                raise ValueError from error

        return load

    def load_together(self, values: list[Any], struct: Any) -> list[Any] | None:
        """Structs for Avro records of schemas met before, if all are good."""
        rows: list[Any] = []
        try:
            for header, run in groupby(values, itemgetter(slice(HEADER_BYTES))):
                if not isinstance(reader := self._readers.get(header), AvroReader):
                    return None
                rows += reader.read_together(list(run))
            return msgspec.convert(rows, list[struct])
        except Exception:  # each record is then read by itself, which names the cause
            return None

    def _reader(self, header: bytes) -> Callable[[bytes], Any]:
        if len(header) < HEADER_BYTES or header[0] != 0:
            raise Refused("the record does not start with the Schema Registry's zero byte and schema ID")
        number = _schema_id(header)
        schema = None if number in self._unknown else self._schemas.find(number)
        if schema is None:
            self._unknown.setdefault(number, True)
            raise Refused(f"the record names schema {number}, which the registry does not have")
        kind = _FORMATS.get(schema.schema_type or "AVRO")
        if kind is None or self._only not in (None, kind):
            raise Refused(f"the record's schema, {number}, is {kind or 'unknown'}, not {self._only}")
        read: Callable[[bytes], Any]
        if kind == "avro":
            read = AvroReader(schema, self._schemas.referenced)
        elif kind == "protobuf":
            read = ProtobufReader(
                self._schemas.descriptor(number), self._schemas.referenced, self._fields
            ).read
        else:
            read = _read_json
        self._readers[header] = read
        return read


def _read_json(value: bytes) -> Any:
    # The event rules judge the fields. Validation could also fetch any URL that a schema names.
    return load_json(value[HEADER_BYTES:])


def _schema_id(value: bytes) -> int:
    return int.from_bytes(value[1:HEADER_BYTES], "big")


class _Schemas:
    """The registry's client, with every failure to answer made an outage."""

    def __init__(self, settings: FormatSettings) -> None:
        self._address = re.sub(r"//[^,]*@", "//", str(settings.registry_url))
        # A client keeps what it has fetched by ID, whatever the format, so descriptors have their own.
        self._client, self._descriptor_client = _connect(settings), _connect(settings)

    def find(self, number: int) -> Any:
        """A schema, or None if the registry says that it has none of this ID."""
        return self._ask(self._schema_or_none, number)

    def descriptor(self, number: int, subject: str | None = None) -> Any:
        """A Protobuf schema in compiled form. Many servers refuse this request for other kinds of schema."""
        return self._ask(self._descriptor_client.get_schema, number, subject, "serialized")

    def referenced(self, reference: Any) -> Any:
        found = self._ask(self._client.get_version, reference.subject, reference.version, deleted=True)
        if found.schema.schema_type == "PROTOBUF":  # older servers give descriptors only by ID
            return self.descriptor(found.schema_id, found.subject)
        return found.schema

    def _schema_or_none(self, number: int) -> Any:
        try:
            return self._client.get_schema(number)
        except SchemaRegistryError as error:
            # A bare 404 comes from a wrong URL, and says nothing about the record.
            if error.error_code in range(40400, 40500):
                return None
            raise

    def _ask(self, question: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            return question(*arguments, **options)
        except SchemaRegistryError as error:
            status = error.http_status_code
            cause = f"answers with HTTP {status}"
            if status in (401, 403):
                cause += "; check --registry-user and --registry-password"
            elif status == 404:
                cause += "; check --registry-url"
        except Exception as error:  # the network, TLS, or an answer that is not a registry's
            cause = f"does not answer ({type(error).__name__}: {error})"
        raise DecoderUnavailable(f"the Schema Registry at {self._address} {cause}")


def _connect(settings: FormatSettings) -> Any:
    config: dict[str, Any] = {**_CLIENT_DEFAULTS, "url": settings.registry_url}
    if settings.registry_user is not None:
        config["basic.auth.user.info"] = f"{settings.registry_user}:{settings.registry_password}"
    for key, _, value in (option.partition("=") for option in settings.registry_option):
        counts = key in _CLIENT_DEFAULTS or key.endswith((".ms", ".sec", ".capacity"))
        config[key] = int(value) if counts and value.isdecimal() else value
    try:
        return SchemaRegistryClient.new_client(config)
    except (ValueError, TypeError, OSError) as error:
        raise StreamError(f"the Schema Registry's client refuses its settings: {error}") from None
