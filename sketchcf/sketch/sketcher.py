"""From events and stored records to new records. `Model` and the worker both sketch through this."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sketchcf.events.id_column import IdColumn
from sketchcf.events.times import NEVER
from sketchcf.kernels.compiled import Array
from sketchcf.settings import SketchSettings
from sketchcf.sketch import records
from sketchcf.sketch.grouping import Batch, UserEvents
from sketchcf.sketch.hashing import NO_ITEM, Items, keyed_digests
from sketchcf.sketch.profiles import Profiles
from sketchcf.sketch.sketches import Rules, Sketches, latest_ratings
from sketchcf.sketch.update import updated

type Fetch = Callable[[list[bytes]], Sequence[bytes | None]]

KEY_BYTES = 16
# Users worked on at once: few enough for the processor's cache.
SLICE = 2048


def fetch_nothing(keys: list[bytes]) -> list[bytes | None]:
    """The `Fetch` of an empty store."""
    return [None] * len(keys)


class Change(NamedTuple):
    """Some users' sketches as they now stand. Its item numbers last until the population is tidied."""

    records: dict[bytes, bytes | None]  # by key, only those that changed; None deletes
    users: IdColumn
    profiles: Profiles  # a row for each of `users`
    ages: dict[bytes, tuple[int, int]]  # in a window: each changed record's oldest and newest time
    latest: Array  # their ratings that are late enough for the trend
    ignored: int = 0  # events that an erase mark dropped


class Stored(Sketches):
    """As queries read them. An item that is not in use has no number, so only this tells its ID."""

    item_ids: IdColumn  # one for each entry


class Sketcher:
    def __init__(self, settings: SketchSettings) -> None:
        self.rules = Rules.of(settings)
        self.items = Items(settings)
        self.trend_floor = NEVER  # it only rises, so a change made earlier holds all that is needed
        # Held to change, or from another thread to read, the items and all that is numbered by them.
        self.lock = threading.RLock()
        # Records are keyed by a digest, so that an erased user's marker does not name them.
        self.keys_of = keyed_digests(settings, b"user", KEY_BYTES)

    def apply(self, batch: Batch, fetch: Fetch, horizon: int = NEVER) -> Iterator[Change]:
        """What the events do to the records that `fetch` finds. No user is in two changes."""
        for names, events in self.slices(batch):
            yield self._rewrite(self.keys_of(names.to_bytes()), names, events, fetch, horizon)

    def slices(self, batch: Batch) -> Iterator[tuple[IdColumn, UserEvents]]:
        """The batch's users, some at a time, with their events."""
        users, items = batch.users, self._number(batch.items.ids)
        offsets, steps = batch.by_user(items, self.items.hashes, self.rules.windowed)
        for first in range(0, users.size, SLICE):
            names = users.ids.take(np.arange(first, min(first + SLICE, users.size)))
            yield names, UserEvents(offsets[first : first + names.size + 1], steps)

    def updated(self, old: Sketches, users: IdColumn, events: UserEvents, horizon: int) -> Sketches:
        return updated(old, users, events, self.items, self.rules, horizon)[0]

    def expire(self, keys: list[bytes], fetch: Fetch, horizon: int) -> Iterator[Change]:
        """These records without their entries dated at or before the horizon."""
        for first in range(0, len(keys), SLICE):
            some = keys[first : first + SLICE]
            yield self._rewrite(some, None, UserEvents.none(len(some)), fetch, horizon)

    def read(self, stored: dict[bytes, bytes | None], fetch: Fetch) -> Change:
        """The change that records made elsewhere stand for. `fetch` finds the ones they replace."""
        sketches = self.decode(list(stored.values()))
        users = sketches.users
        if not users.lengths.all():
            names = users.to_bytes()
            nameless = [key for key, name in zip(stored, names, strict=True) if not name]
            earlier = map(records.user_of, fetch(nameless))
            users = IdColumn.of_bytes([name or next(earlier) for name in names])
        return self.change(list(stored), stored, sketches._replace(users=users))

    def profiles_of(self, stored: Sequence[bytes | None]) -> tuple[IdColumn, Profiles]:
        """For records that are not to be kept. The ID of a user who is gone is empty."""
        sketches = self.decode(stored)
        return sketches.users, Profiles.of(sketches, self.items.family, self.rules)

    def decode(self, stored: Sequence[bytes | None]) -> Sketches:
        return records.decode(stored, self.items, self._number, self.rules)

    def stored(self, users: IdColumn, fetch: Fetch) -> Stored:
        """For queries, which must not add to the items. An item that is not in use is NO_ITEM."""
        sketches, names = records.unpack(fetch(self.keys_of(users.to_bytes())), self.rules)
        numbers = self.items.find(names)
        hashes, unknown = self.items.hashes[numbers], np.flatnonzero(numbers == NO_ITEM)
        if len(unknown):
            hashes[unknown] = self.items.hash(names.take(unknown).to_bytes())
        records.attach_items(sketches, numbers, hashes)
        stored = Stored(*sketches)
        stored.item_ids = names
        return stored

    def _number(self, names: IdColumn) -> Array:
        with self.lock:
            return self.items.add(names)

    def _rewrite(
        self, keys: list[bytes], users: IdColumn | None, events: UserEvents, fetch: Fetch, horizon: int
    ) -> Change:
        before = fetch(keys)
        old = self.decode(before)
        users = old.users if users is None else users
        new, ignored = updated(old, users, events, self.items, self.rules, horizon)
        after: list[bytes | None] = list(records.encode(new, self.items))
        for row in np.flatnonzero((np.diff(new.offsets) == 0) & (new.heads["mark"] <= horizon)):
            after[row] = None
        changed = {key: now for key, was, now in zip(keys, before, after, strict=True) if now != was}
        return self.change(keys, changed, new)._replace(ignored=ignored)

    def change(self, keys: list[bytes], changed: dict[bytes, bytes | None], sketches: Sketches) -> Change:
        ages = {}
        if self.rules.windowed:
            oldest, filled = sketches.heads["mark"].copy(), np.diff(sketches.offsets) > 0
            stamps = sketches.entries["stamp"][: sketches.offsets[-1]]
            oldest[filled] = np.minimum.reduceat(np.maximum(stamps, ~stamps), sketches.offsets[:-1][filled])
            spans = zip(oldest.tolist(), sketches.heads["newest"].tolist(), strict=True)
            ages = {key: span for key, span in zip(keys, spans, strict=True) if changed.get(key)}
        profiles = Profiles.of(sketches, self.items.family, self.rules)
        latest = latest_ratings(sketches, profiles.heads["priority"].astype(np.uint64), self.trend_floor)
        return Change(changed, sketches.users, profiles, ages, latest)
