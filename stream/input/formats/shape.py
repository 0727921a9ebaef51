"""The few fields that are wanted of a record, as a Struct that msgspec fills while it skips the rest."""

from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any

import msgspec

from sketchcf.events import shown
from stream.input.formats.records import Refused
from stream.input.formats.settings import path_of

# Field names, each leading to more of them or to the role of its value.
type _Tree = dict[str, _Tree | str]

# Spelled out, because `attrgetter` takes 125 ns more a record, which is 8% of a worker's time.
_COLUMNS: dict[str, Callable[[Iterable[Any]], list[Any]]] = {
    "user": lambda rows: [row.user for row in rows],
    "item": lambda rows: [row.item for row in rows],
    "rating": lambda rows: [row.rating for row in rows],
    "timestamp": lambda rows: [row.timestamp for row in rows],
    "op": lambda rows: [row.op for row in rows],
    "event": lambda rows: [row.event for row in rows],
    "deleted": lambda rows: [row.deleted for row in rows],
}


class Shape:
    def __init__(self, fields: Mapping[str, str]) -> None:
        self._tree: _Tree = {}
        self._parents: dict[str, attrgetter[Any] | None] = {}
        self.getters: dict[str, attrgetter[Any]] = {}
        for role, name in fields.items():
            node: Any = self._tree
            *parents, leaf = path_of(name)
            attributes = []
            for step in parents:
                node.setdefault(step, {})
                attributes.append(f"part{list(node).index(step)}")
                node = node[step]
            node[leaf] = role
            self._parents[role] = attrgetter(".".join(attributes)) if attributes else None
            self.getters[role] = attrgetter(".".join([*attributes, role]))
        self.struct = _struct(self._tree)

    def row(self, record: Any) -> Any:
        """The Struct of a record that is already decoded."""
        if not isinstance(record, dict):
            raise Refused(f"the record is not an object with fields: {shown(record)}")
        try:
            return msgspec.convert(record, self.struct)
        except msgspec.ValidationError, UnicodeError:
            return msgspec.convert(_pruned(record, self._tree), self.struct)

    def columns(self, rows: list[Any]) -> dict[str, Any]:
        return {role: _COLUMNS[role](map(get, rows) if get else rows) for role, get in self._parents.items()}


def _struct(tree: _Tree) -> Any:
    fields: list[Any] = []
    for index, (name, below) in enumerate(tree.items()):
        if isinstance(below, str):
            fields.append((below, Any, msgspec.field(default=None, name=name)))
        else:
            part = _struct(below)
            fields.append((f"part{index}", part, msgspec.field(default=part(), name=name)))
    return msgspec.defstruct("Fields", fields, frozen=True, gc=False)


def _pruned(record: Any, tree: _Tree) -> dict[str, Any]:
    """Only the wanted fields. Those under a null, or under anything else without fields, are missing."""
    record = record if isinstance(record, dict) else {}
    return {
        name: record.get(name) if isinstance(below, str) else _pruned(record.get(name), below)
        for name, below in tree.items()
    }
