"""Sketches in memory, for use as a library."""

import dataclasses
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from sketchcf.events import checks, columns
from sketchcf.events.columns import Column, names_of
from sketchcf.events.reasons import Reason
from sketchcf.events.times import NEVER, ReadingClock
from sketchcf.population.memory_store import MemoryStore
from sketchcf.population.population import Population
from sketchcf.population.sketching import is_ample
from sketchcf.queries import Id, Queries, known_users
from sketchcf.results import CatalogEntry
from sketchcf.settings import SearchSettings, SketchSettings
from sketchcf.similarity.signatures import Collisions, Score, Signature, general_correlation
from sketchcf.sketch import archive
from sketchcf.sketch.grouping import Batch
from sketchcf.sketch.records import FormatError
from sketchcf.sketch.sketcher import SLICE


class Model(Queries):
    """Each user's k running minimum hashes with their ratings, and the answers that they give.

    Takes the fields of `SketchSettings` and `SearchSettings` as keywords. IDs are strings or
    integers, and 42 is "42". Columns are lists, arrays, or pandas, Polars or Arrow columns.
    """

    def __init__(self, k: int = SketchSettings.k, **settings: Any) -> None:
        searching = {field.name for field in dataclasses.fields(SearchSettings)} & settings.keys()
        search = SearchSettings(**{name: settings.pop(name) for name in searching})
        population = Population(SketchSettings(k, **settings), search)
        self._store = MemoryStore(population)
        super().__init__(population, self._store.sketches_of)
        self._clock = ReadingClock()
        self._horizon = NEVER
        self._waiting = Batch()

    def update(self, users: Column, items: Column, ratings: Column, timestamps: Column | None = None) -> None:
        """Rate items. For one user and item the newest timestamp wins, and on a tie the later row.

        A row without a timestamp, or with one in the future, comes after all that came before it.
        Raises ValueError for a bad row, and then applies none.
        """
        self._accept(checks.RATE, users, items, ratings, timestamps)

    def unrate(self, users: Column, items: Column, timestamps: Column | None = None) -> None:
        """Take ratings back."""
        self._accept(checks.UNRATE, users, items, None, timestamps)

    def erase(self, users: Column, timestamps: Column | None = None) -> None:
        """Drop all that is known of these users. Events dated no later than the erase stay ignored.

        Without a timestamp it always erases. With one, a repeat of it does nothing.
        """
        self._accept(checks.ERASE, users, None, None, timestamps)
        self.flush()

    def update_catalog(self, entries: Mapping[Any, CatalogEntry | Mapping[str, Any] | None]) -> None:
        """Give items an entry such as `{"tags": ["shoes"], "hidden": True}`, in place of their last one.

        None removes an entry. Raises ValueError for a bad one, and then applies none.
        """
        self._catalog.update(entries)

    def flush(self) -> None:
        """Apply the events that are waiting. Every query does this first."""
        population, store = self._population, self._store
        with population.lock:
            if self._waiting.size:
                store.apply(self._waiting, self._horizon)
                self._waiting = Batch()
                population.tidy_items(beforehand=store.seal)
            if population.window:
                self._horizon = max(self._horizon, population.horizon())
                store.apply(self._waiting, self._horizon)  # no events, so this only expires
            if population.has_many_departed():
                store.seal()
                population.forget_departed()

    def signature(self, user: Id) -> Signature:
        """A user's minimum hashes, with their items and ratings. Raises KeyError for an unknown user."""
        with self._reading() as population:
            name, sketcher = names_of([user], "user"), population.sketcher
            known_users(self._population, name)
            sketch = self._store.sketches_of(name)
            return Signature.of(sketch.entries[: sketch.offsets[-1]], sketcher.items, sketcher.rules)

    def collisions(self, user: Id, other: Id) -> Collisions:
        """Where two k-hash sketches agree. Its `kendall` and `spearman` are the published estimators."""
        with self._reading() as population:
            if population.sketch_settings.scheme != "k-hash":
                raise ValueError("collisions need the k-hash scheme")
            return Collisions.of(self.signature(user), self.signature(other))

    def rank_correlation(self, user: Id, other: Id, score: Score, *, ranks: bool = True) -> float | None:
        """The general correlation over pairs of shared items, or None if it is undefined.

        `score(x, y)` takes arrays of one user's midranks, or ratings without `ranks`, and must equal
        `-score(y, x)`. The sign of `x - y` gives Kendall's tau-b, and `x - y` itself Spearman's rho.
        """
        with self._reading():
            return general_correlation(self.signature(user), self.signature(other), score, ranks)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the sketches to one file. A secret hash key is not written."""
        with self._reading() as population:
            archive.write(path, population.sketch_settings, self._store.records())

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], hash_key: str = SketchSettings.hash_key, **search: Any
    ) -> Self:
        """Read what `save` wrote. Takes the hash key, if one was set, and `SearchSettings` as keywords."""
        settings, stored = archive.read(path, hash_key)
        model = cls(**vars(settings), **search)
        for first in range(0, len(stored), SLICE):
            model._restore(dict(stored[first : first + SLICE]))
        try:
            model._population.items.ids.to_text()
            model._population.users.ids.to_text()
        except UnicodeDecodeError:
            raise FormatError("a sketch record is damaged: an ID is not UTF-8") from None
        return model

    @contextmanager
    def _reading(self) -> Iterator[Population]:
        with self._population.lock:
            self.flush()
            yield self._population

    def _accept(
        self, op: int, users: Column, items: Column | None, ratings: Column | None, timestamps: Column | None
    ) -> None:
        users = columns.plain(users)
        with self._population.lock:
            ops, received = np.full(len(users), op, np.uint8), self._clock.advance(len(users))
            checked, reasons = checks.check(users, items, ratings, timestamps, ops, received=received)
            if checked.size < len(users):
                row = int(np.flatnonzero(reasons)[0])
                raise ValueError(f"row {row}: {Reason(int(reasons[row])).text}; no row was applied")
            self._waiting.add(checked)
            if is_ample(self._waiting):
                self.flush()

    def _restore(self, stored: dict[bytes, bytes | None]) -> None:
        sketcher = self._population.sketcher
        change = sketcher.read(stored, self._store.fetch)
        names = change.users.to_bytes()
        owners = zip(names, sketcher.keys_of(names), stored, strict=True)
        if any(name and due != key for name, due, key in owners):
            raise FormatError("a sketch record is damaged: it is stored under another user's key")
        self._store.put(change)
