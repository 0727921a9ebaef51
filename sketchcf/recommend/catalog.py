"""What a shop says of its items: their tags, and which are hidden."""

import threading
from collections import deque
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from sketchcf.events import columns
from sketchcf.index.derived import Maintained
from sketchcf.kernels.arrays import grown
from sketchcf.kernels.compiled import Array
from sketchcf.population.population import Population
from sketchcf.results import CatalogEntry

# An item's labels are its tags, and this if it is hidden.
type _Label = str | None
_HIDDEN: _Label = None
# Masks follow this many changes one by one. After more, they are made anew.
_CHANGES_KEPT = 20_000
_MASKS_KEPT = 64


class Catalog:
    """Any thread may use it. It holds IDs, so it outlasts a population, and may name unrated items."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._labels: dict[str, tuple[_Label, ...]] = {}  # by item
        self._items: dict[_Label, set[str]] = {}  # by label
        self._changed: deque[str] = deque(maxlen=_CHANGES_KEPT)
        self._changes = 0

    def __len__(self) -> int:
        """The number of items that are tagged or hidden."""
        return len(self._labels)

    def update(self, entries: Mapping[Any, CatalogEntry | Mapping[str, Any] | None]) -> None:
        """Replace these items' entries. None removes one. After a ValueError, none is applied."""
        if not isinstance(entries, Mapping):
            raise TypeError(f"expected a mapping of items to entries, not a {type(entries).__name__}")
        items = columns.names_of(list(entries), "item").to_text()
        labels = list(map(_labels_of, items, entries.values(), strict=True))
        with self._lock:
            for item, own in zip(items, labels, strict=True):
                self._relabel(item, own)

    def allowed(self, population: Population, tags: Iterable[str]) -> Array:
        """By item number: whether it has all these tags, and is not hidden. Hold the population's lock."""
        allowed = np.ones(population.items.size, bool)
        with self._lock:
            masks = self._current_masks(population)
            if _HIDDEN in self._items:
                allowed &= ~masks.of(_HIDDEN, self._items[_HIDDEN])
            for tag in tags:
                allowed &= masks.of(tag, self._items[tag]) if tag in self._items else False
        return allowed

    def _relabel(self, item: str, labels: tuple[_Label, ...]) -> None:
        old = self._labels.pop(item, ())
        for label in old:
            self._items[label].remove(item)
            if not self._items[label]:
                del self._items[label]
        for label in labels:
            self._items.setdefault(label, set()).add(item)
        if labels:
            self._labels[item] = labels
        if labels != old:
            self._changed.append(item)
            self._changes += 1

    def _current_masks(self, population: Population) -> _Masks:
        masks = population.derived(_Masks)
        missed, new = self._changes - masks.changes, np.arange(masks.known, population.items.size)
        if masks.catalog is not self or missed + len(new) > _CHANGES_KEPT:
            masks.by_label.clear()
        elif masks.by_label and (missed or len(new)):
            items = [*islice(reversed(self._changed), missed), *population.items.ids.take(new).to_text()]
            masks.mend(items, [self._labels.get(item, ()) for item in items])
        masks.catalog, masks.changes, masks.known = self, self._changes, population.items.size
        return masks


def _labels_of(item: str, entry: Any) -> tuple[_Label, ...]:
    try:
        entry = msgspec.convert(msgspec.to_builtins(entry), CatalogEntry | None) or CatalogEntry()
    except (msgspec.ValidationError, TypeError) as error:
        raise ValueError(f"catalog entry {item!r}: {error}; no entry was applied") from None
    return (*dict.fromkeys(entry.tags or ()), *[_HIDDEN] * bool(entry.hidden))


class _Masks(Maintained):
    """For the labels last asked about, which item numbers have them. It is dropped when numbers change."""

    def __init__(self, population: Population) -> None:
        self._items = population.items
        self.by_label: dict[_Label, Array] = {}  # the last used comes last
        self.catalog: Catalog | None = None
        self.changes = self.known = 0  # the catalog's changes, and the items, that the masks cover

    @property
    def nbytes(self) -> int:
        return sum(mask.nbytes for mask in list(self.by_label.values()))

    def remove(self, users: Array) -> None:
        """Ratings do not matter here."""

    def add(self, users: Array) -> None:
        """Ratings do not matter here."""

    def of(self, label: _Label, items: set[str]) -> Array:
        mask = self.by_label.pop(label, None)
        if mask is None:
            mask = np.zeros(self._items.size, bool)
            mask[self._numbers(items)] = True
        if len(self.by_label) == _MASKS_KEPT:
            del self.by_label[next(iter(self.by_label))]
        self.by_label[label] = mask
        return mask[: self._items.size]

    def mend(self, items: list[str], labels: list[tuple[_Label, ...]]) -> None:
        numbers = self._numbers(items)
        for label, mask in self.by_label.items():
            self.by_label[label] = mask = grown(mask, self._items.size)
            mask[numbers] = False
        for number, own in zip(numbers.tolist(), labels, strict=True):
            for label in self.by_label.keys() & own:
                self.by_label[label][number] = True

    def _numbers(self, items: Iterable[str]) -> Array:
        return self._items.find(columns.ids(list(items)).values)
