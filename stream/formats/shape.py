"""The few fields that are wanted of a record, as a Struct that msgspec fills while it skips the rest."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any, TypeAlias

import msgspec

from stream.formats.records import Refused
from stream.formats.rules import shown
from stream.formats.settings import path_of

# Field names, each leading to more of them or to None.
_Tree: TypeAlias = dict[str, "_Tree | None"]


class Shape:
    def __init__(self, fields: Mapping[str, str]) -> None:
        self._tree: _Tree = {}
        self.getters: dict[str, attrgetter[Any]] = {}
        for role, name in fields.items():
            node: Any = self._tree
            *parents, leaf = path_of(name)
            attributes = []
            for step in parents:
                node.setdefault(step, {})
                attributes.append(f"f{list(node).index(step)}")
                node = node[step]
            self.getters[role] = attrgetter(".".join([*attributes, f"f{len(node)}"]))
            node[leaf] = None
        self.struct = _struct(self._tree)

    def row(self, record: Any) -> Any:
        """The Struct of a record that is already decoded."""
        if not isinstance(record, dict):
            raise Refused(f"the record is not an object with fields: {shown(record)}")
        try:
            return msgspec.convert(record, self.struct)
        except (msgspec.ValidationError, UnicodeError):
            return msgspec.convert(_pruned(record, self._tree), self.struct)

    def columns(self, rows: list[Any]) -> dict[str, Any]:
        return {role: list(map(getter, rows)) for role, getter in self.getters.items()}


def _struct(tree: _Tree) -> Any:
    fields = []
    for index, (name, below) in enumerate(tree.items()):
        kind = Any if below is None else _struct(below)
        fields.append((f"f{index}", kind, msgspec.field(default=below and kind(), name=name)))
    return msgspec.defstruct("Fields", fields, frozen=True, gc=False)


def _pruned(record: Any, tree: _Tree) -> dict[str, Any]:
    """Only the wanted fields. Those under a null, or under anything else without fields, are missing."""
    record = record if isinstance(record, dict) else {}
    return {
        name: record.get(name) if below is None else _pruned(record.get(name), below)
        for name, below in tree.items()
    }
