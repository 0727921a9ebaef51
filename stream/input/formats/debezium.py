"""Debezium's change events from a table of ratings.

1. Parse each record into its change, with or without the schema wrapper.
2. A write rates its new row. A delete, or an update of the user or item, unrates the old row.
3. Turn decimals and dates into plain values, by the wrapper's schema if there is one.
4. Date each event by its own time, or else by its commit.
"""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import msgspec
import numpy as np

from sketchcf.events import Reason, shown
from sketchcf.kernels import Array
from stream.input.decoded import Decoded
from stream.input.formats.records import JSON_ERRORS, Parsed, Refused, load_json, parse_each
from stream.input.formats.rules import FieldRules
from stream.input.formats.settings import FormatSettings
from stream.input.formats.shape import Shape
from stream.input.formats.table_rows import day, decimal, read_bare, scaled_decimal

_WRITES = frozenset("cru")  # create, read in a snapshot, update
_BLANK = (None, "")
# What a delete holds in the columns that the database did not log.
_PLACEHOLDERS = (*_BLANK, 0, "AA==", "00000000-0000-0000-0000-000000000000", "1970-01-01T00:00:00.000000Z")
_NO_SCHEMA = msgspec.Raw()


class _Source(msgspec.Struct, frozen=True, gc=False):
    ts_ms: Any = None
    ts_us: Any = None


class _Field(msgspec.Struct):
    """A node of the schema in the wrapper."""

    field: str = ""
    name: str | None = None
    parameters: dict[str, str] = {}
    fields: list[_Field] = []


class DebeziumDecoder:
    needs_keys = False

    def __init__(self, settings: FormatSettings) -> None:
        self._fields = settings.fields
        self._shape = Shape(self._fields)
        self._rules = FieldRules(settings, {"timestamp": settings.timestamp_field or "source.ts_ms"})
        row = self._shape.struct | None
        fields = [
            ("op", str, ""),
            ("before", row, None),
            ("after", row, None),
            ("source", _Source, _Source()),
        ]
        change = msgspec.defstruct("Change", fields, gc=False)
        wrapper = [("payload", change | None, None), ("schema", msgspec.Raw, _NO_SCHEMA)]
        self._record = msgspec.defstruct("Record", wrapper, bases=(change,), gc=False)
        self._parse_json = msgspec.json.Decoder(self._record).decode
        self._converters = lru_cache(maxsize=64)(self._find_converters)
        self._registry = None
        if settings.registry_url:
            from stream.input.formats.registry import Registry

            self._registry = Registry(settings, fields=None, only=None)

    def decode(self, values: list[bytes | None], keys: list[bytes | None] | None, received: Array) -> Decoded:
        if self._registry:
            together = partial(self._registry.load_together, struct=self._record)
            parsed = parse_each(values, self._parse_carefully, together=together)
        else:
            parsed = parse_each(values, self._parse_carefully, self._parse_json)
        records, positions, rejections, ignored = parsed
        changes = [record.payload or record for record in records]
        rows = [change.after for change in changes]
        ops: list[str | None] = [None] * len(rows)
        unusual = [
            index
            for index, change in enumerate(changes)
            if change.before is not None or change.after is None or change.op not in _WRITES
        ]
        if unusual:
            rows, ops, origins, skipped = self._with_removals(parsed, changes, unusual, values)
            records, changes = [records[i] for i in origins], [changes[i] for i in origins]
            positions, ignored = positions[origins], ignored + skipped
        raw = self._shape.columns(rows) | {"op": ops}
        committed = [change.source.ts_us or change.source.ts_ms or None for change in changes]
        self._convert(raw, records)

        def is_bare(row: int) -> bool:
            return records[row].payload is None and not (values[positions[row]] or b"").startswith(b"\0")

        rejections += read_bare(raw, positions, self._fields, is_bare)
        if "timestamp" in raw:
            dated = zip(raw["timestamp"], committed, ops, strict=True)
            raw["timestamp"] = [commit if op or own is None else own for own, commit, op in dated]
        else:
            raw["timestamp"] = committed
        raw["in_order"] = np.ones(len(positions), bool)
        return self._rules.apply(raw, received[positions], positions, rejections, ignored)

    def _parse_carefully(self, value: bytes | None) -> Any:
        if value is None or value == b"null":  # the tombstone that follows a delete
            return None
        try:
            if self._registry and value[:1] == b"\0":
                return msgspec.convert(self._registry.load(value), self._record)
            return self._parse_json(value)
        except msgspec.ValidationError as error:
            raise Refused(f"the record is not a Debezium change event: {error}") from None
        except JSON_ERRORS as error:
            if value[:1] == b"\0":
                raise Refused("the record is not JSON; for Avro, give --registry-url") from None
            load_json(value)  # for its clearer messages
            raise Refused(f"the record is not valid JSON: {error}") from None

    def _with_removals(
        self, parsed: Parsed, changes: list[Any], unusual: list[int], values: list[Any]
    ) -> tuple[list[Any], list[str | None], list[int], int]:
        """Rows and their ops, the change that each came from, and the number of changes without an event."""
        removed, skipped, written = {}, 0, np.ones(len(changes), bool)
        for index in unusual:
            change, position = changes[index], int(parsed.positions[index])
            written[index] = change.op in _WRITES and change.after is not None
            if written[index]:
                old = self._pair(change.before)
                if old != self._pair(change.after) and not any(name in _BLANK for name in old):
                    removed[index] = change.before
            elif change.op == "m" or (not change.op and parsed.rows[index].schema == msgspec.Raw(b"null")):
                skipped += 1  # a logical message, or a tombstone in a wrapper
            else:
                try:
                    removed[index] = self._deleted_row(change, values[position])
                except Refused as refusal:
                    parsed.rejections.append(refusal.at(position))
        # Even slots hold the removals, so that each comes before the write of its own change.
        used = np.zeros(2 * len(changes), bool)
        used[1::2], used[[2 * index for index in removed]] = written, True
        slots = np.flatnonzero(used).tolist()
        rows = [changes[slot >> 1].after if slot & 1 else removed[slot >> 1] for slot in slots]
        ops = [None if slot & 1 else "unrate" for slot in slots]
        return rows, ops, [slot >> 1 for slot in slots], skipped

    def _pair(self, row: Any) -> tuple[Any, Any]:
        return self._shape.getters["user"](row), self._shape.getters["item"](row)

    def _deleted_row(self, change: Any, value: bytes) -> Any:
        if not change.op:
            raise Refused(
                "the record has no op, so it is no change event; for flattened rows, use --format json, "
                "and set delete.tombstone.handling.mode=rewrite in the transform"
            )
        if change.op in _WRITES:
            raise Refused(f"the change event has op {change.op!r} but no row in after")
        if change.op == "t":
            raise Refused("a truncate names no rows to unrate; delete them, or start anew", Reason.BAD_OP)
        if change.op != "d":
            raise Refused(f"op is not c, r, u or d: {shown(change.op)}", Reason.BAD_OP)
        if change.before is None or self._is_placeholder(change.before, value):
            raise Refused(
                f"the delete does not name its {self._fields['user']} and {self._fields['item']}; "
                "make them the table's primary key, or set REPLICA IDENTITY FULL",
                Reason.MISSING_ITEM,
            )
        return change.before

    def _is_placeholder(self, before: Any, value: bytes) -> bool:
        pair = self._pair(before)
        if any(name in _BLANK for name in pair):
            return True
        if not all(getter(before) in _PLACEHOLDERS for getter in self._shape.getters.values()):
            return False
        # User 0 may have rated item 0. They are placeholders if some other column is the key.
        whole = self._registry.load(value) if self._registry and value[0] == 0 else load_json(value)
        return any(cell not in _PLACEHOLDERS for cell in (whole.get("payload") or whole)["before"].values())

    def _convert(self, raw: dict[str, list[Any]], records: list[Any]) -> None:
        """Turn the values that only the wrapper's schema explains into plain ones."""
        schema, converters = _NO_SCHEMA, {}
        for index in [index for index, record in enumerate(records) if record.payload is not None]:
            if records[index].schema != schema:
                schema = records[index].schema
                converters = self._converters(bytes(schema))
            for role, convert in converters.items():
                raw[role][index] = convert(raw[role][index])

    def _find_converters(self, schema: bytes) -> dict[str, Callable[[Any], Any]]:
        try:
            parts = msgspec.json.decode(schema, type=_Field).fields
        except JSON_ERRORS:
            return {}
        table = {column.field: column for part in parts if part.field == "after" for column in part.fields}
        converters: dict[str, Callable[[Any], Any]] = {}
        for role, name in self._fields.items():
            column = table.get(name, _Field())
            scale = column.parameters.get("scale", "")
            if column.name == "org.apache.kafka.connect.data.Decimal" and re.fullmatch(r"-?\d{1,3}", scale):
                converters[role] = partial(decimal, scale=int(scale))
            elif column.name == "io.debezium.data.VariableScaleDecimal":
                converters[role] = scaled_decimal
            elif column.name in ("io.debezium.time.Date", "org.apache.kafka.connect.data.Date"):
                converters[role] = day
        return converters
