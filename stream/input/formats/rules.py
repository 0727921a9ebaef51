"""Where every format ends: columns of raw values become checked events, and messages for the rest."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from sketchcf.events import CODES, RATE, Reason, as_list, check, is_blank, plain, shown, with_value
from sketchcf.kernels import Array
from stream.input.decoded import Decoded, Rejection
from stream.input.formats.settings import FormatSettings, Meaning

_OP_CODES = {None: RATE, "": RATE} | CODES


class FieldRules:
    def __init__(self, settings: FormatSettings, names: Mapping[str, str] | None = None) -> None:
        """`names` says what messages call each role, where that is not the field in the settings."""
        self._constant = settings.constant_rating
        self._table = settings.event_table
        self._bounds, self._skip_anonymous = settings.rating_bounds, settings.skip_anonymous
        self._names = {"user": "the key", **settings.fields, **(names or {})}

    def apply(
        self,
        raw: Mapping[str, Any],
        received: Array,
        positions: Array,
        rejections: Iterable[Rejection] = (),
        ignored: int = 0,
    ) -> Decoded:
        """Check columns, given by role. Rejections and ignored records from parsing join the result.

        The role "in_order" marks changes to a table.
        """
        rejections = list(rejections)
        if self._table:
            raw, kept, unknown = self._by_event_type(raw, positions)
            ignored += len(positions) - len(kept) - len(unknown)
            received, positions = received[kept], positions[kept]
            rejections += unknown
        ratings = raw.get("rating") if self._constant is None else np.full(len(received), self._constant)
        events, reasons = check(
            raw["user"],
            raw["item"],
            ratings,
            raw.get("timestamp"),
            _coded(raw.get("op")),
            received=received,
            in_order=np.asarray(raw["in_order"], bool) if "in_order" in raw else None,
            rating_range=self._bounds,
        )
        if events.size < len(reasons):
            if self._skip_anonymous:
                guests = _guests(reasons, raw.get("op"))
                reasons[guests] = 0
                ignored += len(np.unique(positions[guests]))
            for row in np.flatnonzero(reasons).tolist():
                reason = Reason(reasons[row])
                rejections.append(Rejection(int(positions[row]), reason, self._explain(reason, raw, row)))
        # A record can give two rows, or fail twice. The first cause stands.
        first = {rejection.position: rejection for rejection in reversed(rejections)}
        return Decoded(events, [first[position] for position in sorted(first)], ignored)

    def _explain(self, reason: Reason, raw: Mapping[str, Any], row: int) -> str:
        role, _, fault = reason.text.partition(" ")
        if reason == Reason.BAD_RATING and self._bounds:
            low, high = self._bounds
            fault = f"is not a number within --rating-range {low:g}..{high:g}"
        return with_value(f"{self._names.get(role, role)} {fault}", reason, raw, row)

    def _by_event_type(
        self, raw: Mapping[str, Any], positions: Array
    ) -> tuple[dict[str, Any], Array, list[Rejection]]:
        """Columns with the table's ratings and ops, the rows that they keep, and those of unknown types."""
        listed = {role: as_list(plain(column)) for role, column in raw.items()}
        ratings, ops = (list(listed.get(role) or [None] * len(positions)) for role in ("rating", "op"))
        kept, unknown = [], []
        for row, kind in enumerate(listed.pop("event")):
            # An op of the record's own, such as an erase, needs no type.
            if is_blank(ops[row]) or str(ops[row]).strip().lower() == "rate":
                meaning = self._meaning(kind)
                if meaning is None:
                    fault = "missing" if is_blank(kind) else f"not in --event-rating: {shown(kind)}"
                    message = f"{self._names['event']} is {fault}"
                    unknown.append(Rejection(int(positions[row]), Reason.UNKNOWN_EVENT, message))
                    continue
                ops[row], rating = meaning
                if ops[row] == "ignore":
                    continue
                if rating is not None:
                    ratings[row] = rating
            kept.append(row)
        listed |= {"rating": ratings, "op": ops}
        if len(kept) < len(positions):
            listed = {role: [column[row] for row in kept] for role, column in listed.items()}
        return listed, np.array(kept, np.int64), unknown

    def _meaning(self, kind: Any) -> Meaning | None:
        if is_blank(kind) or not isinstance(kind, str | int):
            return None
        return self._table.get(str(kind).strip().lower(), self._table.get("*"))


def _guests(reasons: Array, ops: Any) -> list[int]:
    """Rows without a user. An erase is not among them, since somebody is waiting for it."""
    rows: list[int] = np.flatnonzero(reasons == Reason.MISSING_USER).tolist()
    if ops is None:
        return rows
    listed = as_list(plain(ops))
    return [row for row in rows if str(listed[row]).strip().lower() != "erase"]


def _coded(ops: Any) -> Any:
    """Ops as codes if all are spelled exactly, which saves 210 ns a record, or 13% of a worker's time."""
    if ops is None:
        return None
    listed = as_list(plain(ops))
    if listed.count(None) == len(listed):
        return None
    try:
        return np.frombuffer(bytearray(map(_OP_CODES.__getitem__, listed)), np.uint8)
    except KeyError, TypeError:
        return listed
