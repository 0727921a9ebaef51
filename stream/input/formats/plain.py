"""Records that each hold one event: JSON, or a format of the Schema Registry."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from sketchcf.kernels import Array
from stream.input.decoded import Decoded
from stream.input.formats.keys import key_reader
from stream.input.formats.records import Parsed, load_json, parse_each, require_value
from stream.input.formats.rules import FieldRules
from stream.input.formats.settings import REGISTRY_FORMATS, FormatSettings, path_of
from stream.input.formats.shape import Shape
from stream.input.formats.table_rows import read_flattened


def _with_deleted(settings: FormatSettings) -> dict[str, str]:
    """The fields, and the one beside the item that marks a delete in Debezium's flattened rows."""
    fields, path = settings.fields, (*path_of(settings.item_field)[:-1], "__deleted")
    if any(path_of(name)[: len(path)] == path for name in fields.values()):
        return fields
    return fields | {"deleted": ".".join(step.replace(".", "\\.") for step in path)}


class PlainDecoder:
    def __init__(self, settings: FormatSettings) -> None:
        self.needs_keys = settings.user_from_key
        self._fields, self._is_json = settings.fields, settings.format == "json"
        fields = _with_deleted(settings)
        self._shape = Shape(fields)
        self._rules = FieldRules(settings)
        self._read_key = key_reader(settings)
        self._load: Callable[[bytes], Any] = load_json
        self._quick: Callable[[bytes], Any] = msgspec.json.Decoder(self._shape.struct).decode
        self._together = None
        if settings.format in REGISTRY_FORMATS:
            from stream.input.formats.registry import Registry

            registry = Registry(settings, fields, settings.format)
            self._load, self._quick = registry.load, registry.quick_loader(self._shape.struct)
            self._together = partial(registry.load_together, struct=self._shape.struct)

    def decode(self, values: list[bytes | None], keys: list[bytes | None] | None, received: Array) -> Decoded:
        parsed = parse_each(values, self._row, self._quick, self._together)
        users = {}
        if self.needs_keys:
            parsed, users["user"] = self._with_users(parsed, keys or [None] * len(values))
        rows, positions, rejections, ignored = parsed
        received = received if len(rows) == len(values) else received[positions]
        raw = self._shape.columns(rows) | users
        deleted = raw.pop("deleted", [])
        if deleted.count(None) < len(deleted):
            rejections += read_flattened(raw, deleted, positions, self._fields, self._is_json)
        return self._rules.apply(raw, received, positions, rejections, ignored)

    def _row(self, value: bytes | None) -> Any:
        return self._shape.row(self._load(require_value(value)))

    def _with_users(self, parsed: Parsed, keys: list[bytes | None]) -> tuple[Parsed, list[Any]]:
        """The rows whose keys can be read, and their users."""
        rows, positions, rejections, ignored = parsed
        if len(rows) < len(keys):
            keys = [keys[position] for position in positions.tolist()]
        users, kept, bad_keys, _ = parse_each(keys, self._read_key)
        if bad_keys:
            rejections += [replace(bad, position=int(positions[bad.position])) for bad in bad_keys]
            rows, positions = [rows[row] for row in kept.tolist()], positions[kept]
        return Parsed(rows, positions, rejections, ignored), users
