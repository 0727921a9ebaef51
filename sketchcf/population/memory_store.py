"""Where a `Model` keeps its sketches.

A sketch is kept either as a sealed record, or open: as its arrays, by user number.

1. A batch opens the sketches of its users, and they stay open for later batches.
2. Saving encodes the open ones.
3. Open sketches hold item and user numbers, so all are sealed before either are renumbered.

With records alone, a `Model` of 6,000 users that is queried after every 10,000 events takes 2.3 times
as long to update. In a window all sketches stay sealed, since expiry finds them by their record's key.
"""

from collections.abc import Iterator

import numpy as np

from sketchcf.events.id_column import IdColumn
from sketchcf.events.times import NEVER
from sketchcf.kernels.arrays import grown
from sketchcf.kernels.compiled import Array
from sketchcf.population.population import Population
from sketchcf.population.sketching import sketch_batch
from sketchcf.sketch import records
from sketchcf.sketch.grouping import Batch
from sketchcf.sketch.sketcher import SLICE, Change
from sketchcf.sketch.sketches import ENTRY, NONE_DROPPED, SKETCH_HEAD, Sketches


class MemoryStore:
    def __init__(self, population: Population) -> None:
        self._population, self._sketcher = population, population.sketcher
        self._sealed: dict[bytes, bytes] = {}
        self._clear_open()

    def fetch(self, keys: list[bytes]) -> list[bytes | None]:
        """Sealed records."""
        return [*map(self._sealed.get, keys)]

    def put(self, change: Change) -> None:
        """Take in changed records, whose sketches are not open."""
        for key, record in change.records.items():
            if record is None:
                del self._sealed[key]
            else:
                self._sealed[key] = record
        self._population.load(change)

    def apply(self, batch: Batch, horizon: int) -> None:
        if self._population.window:
            for change in sketch_batch(self._population, batch, self.fetch, horizon):
                self.put(change)
            return
        for names, events in self._sketcher.slices(batch):
            users = self._opened(names)
            new = self._sketcher.updated(self._gather(users, names), names, events, horizon)
            self._keep_open(users, new)
            self._population.load(self._sketcher.change([], {}, new))

    def sketches_of(self, names: IdColumn) -> Sketches:
        """With every item numbered, which a signature needs. Whoever holds a `Model`'s lock is its writer."""
        users = self._population.users.find(names)
        is_open = (users >= 0) & (users < len(self._is_open))
        is_open[is_open] = self._is_open[users[is_open]]
        if is_open.all():
            return self._gather(users, names)
        closed, opened = np.flatnonzero(~is_open), users[is_open]
        sealed = self._sketcher.decode(self.fetch(self._sketcher.keys_of(names.take(closed).to_bytes())))
        if not len(opened):
            return sealed
        heads, (entries, seen) = np.empty(names.size, SKETCH_HEAD), np.empty((2, names.size), object)
        heads[is_open], heads[closed] = self._heads[opened], sealed.heads
        entries[is_open], entries[closed] = self._entries[opened], _pieces(sealed.offsets, sealed.entries)
        seen[is_open], seen[closed] = self._seen[opened], _pieces(sealed.seen_offsets, sealed.seen)
        return _joined(names, heads, entries, seen)

    def records(self) -> dict[bytes, bytes]:
        return self._sealed | dict(self._open_records())

    def seal(self) -> None:
        self._sealed.update(self._open_records())
        self._clear_open()

    def _clear_open(self) -> None:
        self._is_open, self._heads = np.zeros(0, bool), np.zeros(0, SKETCH_HEAD)
        self._entries, self._seen = np.zeros((2, 0), object)  # the bytes of each user's

    def _opened(self, names: IdColumn) -> Array:
        """The users' numbers, once all their sketches are open."""
        users, size = self._population.number(names), self._population.users.size
        self._is_open, self._heads = grown(self._is_open, size), grown(self._heads, size)
        self._entries, self._seen = grown(self._entries, size), grown(self._seen, size)
        closed = np.flatnonzero(~self._is_open[users])
        if len(closed) and self._sealed:
            keys = self._sketcher.keys_of(names.take(closed).to_bytes())
            self._keep_open(users[closed], self._sketcher.decode(self.fetch(keys)))
            for key in keys:
                self._sealed.pop(key, None)
        elif len(closed):
            self._heads[users[closed]] = NONE_DROPPED, NEVER, NEVER
            self._entries[users[closed]] = self._seen[users[closed]] = b""
        return users

    def _gather(self, users: Array, names: IdColumn) -> Sketches:
        return _joined(names, self._heads[users], self._entries[users], self._seen[users])

    def _keep_open(self, users: Array, sketches: Sketches) -> None:
        self._is_open[users], self._heads[users] = True, sketches.heads
        self._entries[users] = _pieces(sketches.offsets, sketches.entries)
        self._seen[users] = _pieces(sketches.seen_offsets, sketches.seen)

    def _open_records(self) -> Iterator[tuple[bytes, bytes]]:
        everyone = np.flatnonzero(self._is_open)
        for first in range(0, len(everyone), SLICE):
            users = everyone[first : first + SLICE]
            names = self._population.users.ids.take(users)
            encoded = records.encode(self._gather(users, names), self._sketcher.items)
            yield from zip(self._sketcher.keys_of(names.to_bytes()), encoded, strict=True)


def _joined(names: IdColumn, heads: Array, entry_pieces: Array, seen_pieces: Array) -> Sketches:
    entries, seen = IdColumn.of_bytes(entry_pieces.tolist()), IdColumn.of_bytes(seen_pieces.tolist())
    return Sketches(
        names,
        heads,
        entries.offsets // ENTRY.itemsize,
        entries.data.view(ENTRY),
        seen.offsets // 4,
        seen.data.view(np.uint32),
    )


def _pieces(offsets: Array, values: Array) -> Array:
    """The bytes of each user's values. Most seen filters are empty, so empty pieces are not cut out."""
    pieces, filled = np.empty(len(offsets) - 1, object), np.flatnonzero(np.diff(offsets))
    pieces.fill(b"")
    bounds = np.append(offsets[filled], offsets[-1]) * values.itemsize
    pieces[filled] = np.fromiter(IdColumn(bounds, values.view(np.uint8)).to_bytes(), object, len(filled))
    return pieces
