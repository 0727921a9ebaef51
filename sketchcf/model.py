"""Sketches in memory, for use as a library."""

import dataclasses
import numbers
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np

from sketchcf.events import checks, columns
from sketchcf.events.columns import Column, names_of
from sketchcf.events.reasons import Reason
from sketchcf.events.showing import with_value
from sketchcf.events.times import NEVER, ReadingClock
from sketchcf.population.memory_store import MemoryStore
from sketchcf.population.population import Population
from sketchcf.population.sketching import is_ample
from sketchcf.queries import Id, Queries, known_users
from sketchcf.results import CatalogEntry, columns_of
from sketchcf.settings import HashFamily, LinearFunctions, Scheme, Search, SearchSettings, SketchSettings
from sketchcf.similarity.signatures import Collisions, Score, Signature, general_correlation
from sketchcf.sketch import archive
from sketchcf.sketch.grouping import Batch
from sketchcf.sketch.records import FormatError
from sketchcf.sketch.sketcher import SLICE


class Model(Queries):
    """Each user's k running minimum hashes with their ratings, and the answers that they give.

    The keywords are the fields of `SketchSettings` and `SearchSettings`. IDs are strings or
    integers, and 42 is "42". Columns are lists, arrays, or pandas, Polars or Arrow columns.
    """

    def __init__(
        self,
        k: int = SketchSettings.k,
        *,
        scheme: Scheme = SketchSettings.scheme,
        hash_family: HashFamily = SketchSettings.hash_family,
        hash_key: str = SketchSettings.hash_key,
        seen_filter: bool = SketchSettings.seen_filter,
        window: str | None = None,
        linear: LinearFunctions | None = None,
        search: Search = SearchSettings.search,
        lsh_threshold: float = SearchSettings.lsh_threshold,
        lsh_bands: int | None = None,
        lsh_rows: int | None = None,
        threads: int | None = None,
    ) -> None:
        population = Population(
            SketchSettings(k, scheme, hash_family, hash_key, seen_filter, window, linear),
            SearchSettings(search, lsh_threshold, lsh_bands, lsh_rows, threads),
        )
        self._store = MemoryStore(population)
        super().__init__(population, self._store.sketches_of)
        self._clock = ReadingClock()
        self._horizon = NEVER
        self._waiting = Batch()

    def __repr__(self) -> str:
        chosen = [
            f"{it.name}={value!r}"
            for settings in (self._population.sketch_settings, self._population.search_settings)
            for it in dataclasses.fields(settings)
            if it.repr and ((value := getattr(settings, it.name)) != it.default or it.name == "k")
        ]
        return f"<{type(self).__name__} of {len(self):,} users: {', '.join(chosen)}>"

    def update(
        self,
        users: Column,
        items: Column | None = None,
        ratings: Column | float | None = None,
        timestamps: Column | None = None,
    ) -> None:
        """Rate items. For one user and item the newest timestamp wins, and on a tie the later row.

        Takes columns, or one dataframe with `user`, `item`, `rating`, and perhaps `timestamp` and `op`.
        One number as `ratings` rates every row, as for clicks.
        A row without a timestamp, or with one in the future, comes after all that came before it.
        Raises ValueError for a bad row, and then applies none.
        """
        given = _by_role(users, items, rating=ratings, timestamp=timestamps, op=None)
        if given["rating"] is None:
            raise ValueError("give ratings, as a column or one number, or in the dataframe's column 'rating'")
        self._accept(checks.RATE, given)

    def unrate(self, users: Column, items: Column | None = None, timestamps: Column | None = None) -> None:
        """Take ratings back. Takes columns, or one dataframe with `user`, `item` and perhaps `timestamp`."""
        self._accept(checks.UNRATE, _by_role(users, items, timestamp=timestamps))

    def erase(self, users: Column, timestamps: Column | None = None) -> None:
        """Drop all that is known of these users. Events dated no later than the erase stay ignored.

        Without a timestamp it always erases. With one, a repeat of it does nothing.
        """
        self._accept(checks.ERASE, {"user": users, "timestamp": timestamps})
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
        cls,
        path: str | os.PathLike[str],
        hash_key: str = SketchSettings.hash_key,
        *,
        search: Search = SearchSettings.search,
        lsh_threshold: float = SearchSettings.lsh_threshold,
        lsh_bands: int | None = None,
        lsh_rows: int | None = None,
        threads: int | None = None,
    ) -> Self:
        """Read what `save` wrote, or copy a state directory's sketches. Takes the hash key, if any."""
        searching = SearchSettings(search, lsh_threshold, lsh_bands, lsh_rows, threads)
        read = _directory_reader() if Path(path).is_dir() else archive.read
        settings, stored = read(Path(path), hash_key)
        model = cls(**vars(settings), **vars(searching))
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

    def _accept(self, op: int, given: dict[str, Column | None]) -> None:
        """`op` is for all rows, unless they are given ops of their own."""
        users = columns.plain(given.pop("user"))
        if isinstance(given.get("rating"), numbers.Number):
            given["rating"] = np.full(len(users), columns.number(given["rating"]))
        raw = {"user": users} | {role: columns.plain(it) for role, it in given.items() if it is not None}
        ops = columns.as_list(raw["op"]) if "op" in raw else np.full(len(users), op, np.uint8)
        items, ratings, timestamps = map(raw.get, ("item", "rating", "timestamp"))
        with self._population.lock:
            received = self._clock.advance(len(users))
            checked, reasons = checks.check(users, items, ratings, timestamps, ops, received=received)
            if checked.size < len(users):
                row = int(np.flatnonzero(reasons)[0])
                reason = Reason(int(reasons[row]))
                fault = with_value(reason.text, reason, raw, row)
                raise ValueError(f"row {row}: {fault}; no row was applied")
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


def _by_role(users: Column, items: Column | None, **more: Column | None) -> dict[str, Column | None]:
    """The columns that were given. Without items, `users` is a dataframe, which supplies the others."""
    if items is not None:
        return {"user": users, "item": items, **more}
    if (named := columns_of(users, "user", "item")) is None:
        raise TypeError("expected a dataframe, or columns of users and items")
    given = {"user": None, "item": None, **more}
    return {role: named.get(role) if column is None else column for role, column in given.items()}


def _directory_reader() -> Any:
    """The library knows nothing of RocksDB, so the service offers this as an entry point."""
    from importlib.metadata import entry_points

    for offered in entry_points(group="sketchcf.readers", name="directory"):
        return offered.load()
    raise ImportError("a state directory can be read only where sketchcf is installed; pip install it again")
