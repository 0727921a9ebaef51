"""What the sketches should hold and say, in plain Python that keeps every rating."""

import functools
import hashlib
import hmac
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from sketchcf import Model, SketchSettings
from sketchcf.events.checks import CODES, IN_ORDER, UNDATED, Events
from sketchcf.events.id_column import IdColumn
from sketchcf.events.times import NEVER
from sketchcf.sketch.grouping import Batch
from sketchcf.sketch.sketcher import Sketcher

_WORD = 2**64 - 1
_PRIME = 2**31 - 1


class Event(NamedTuple):
    op: str
    user: str
    item: str
    rating: float
    time: int
    undated: bool = False  # then `time` is that of its arrival


class Entry(NamedTuple):
    time: int
    rating: float | None  # None once unrated


def as_events(events: Sequence[Event]) -> Events:
    """The library's columns, with each time taken as nanoseconds."""
    return Events.coded(
        IdColumn.of_bytes([event.user.encode() for event in events]),
        IdColumn.of_bytes([event.item.encode() for event in events]),
        np.array([CODES[event.op] | event.undated * (UNDATED | IN_ORDER) for event in events], np.uint8),
        np.array([event.rating for event in events], np.float32),
        np.array([event.time for event in events], np.int64),
    )


def feed(model: Model, events: Iterable[Event]) -> Model:
    """Send events one at a time, with each time taken as seconds."""
    for op, user, item, rating, time, _ in events:
        if op == "rate":
            model.update([user], [item], [rating], [time])
        elif op == "unrate":
            model.unrate([user], [item], [time])
        else:
            model.erase([user], [time])
    return model


class Store:
    """A sketcher with its records in a dictionary."""

    def __init__(self, settings: SketchSettings) -> None:
        self.sketcher = Sketcher(settings)
        self.records: dict[bytes, bytes] = {}

    def apply(self, events: Sequence[Event] | Events, horizon: int = NEVER) -> int:
        """Returns how many records changed."""
        batch = Batch(events if isinstance(events, Events) else as_events(events))
        return self._keep(self.sketcher.apply(batch, self._fetch, horizon))

    def expire(self, horizon: int) -> int:
        return self._keep(self.sketcher.expire(list(self.records), self._fetch, horizon))

    def sketch(self, user: str):
        return self.sketcher.decode(self._fetch(self.sketcher.keys_of([user.encode()])))

    def entries(self, user: str) -> dict[str, Entry]:
        sketch = self.sketch(user)
        entries = sketch.entries[: sketch.offsets[-1]]
        items = self.sketcher.items.ids.take(entries["item"]).to_text()
        ratings = [None if math.isnan(rating) else rating for rating in entries["rating"].tolist()]
        times = [max(stamp, ~stamp) for stamp in entries["stamp"].tolist()]
        return dict(zip(items, map(Entry, times, ratings, strict=True), strict=True))

    def _fetch(self, keys):
        return [self.records.get(key) for key in keys]

    def _keep(self, changes) -> int:
        changed = {key: record for change in changes for key, record in change.records.items()}
        self.records = {key: record for key, record in (self.records | changed).items() if record}
        return len(changed)


def _blake(settings: SketchSettings, purpose: bytes, size: int, text: str) -> bytes:
    key = hashlib.blake2b(settings.hash_key.encode(), digest_size=32).digest()
    return hashlib.blake2b(text.encode(), key=key, person=purpose, digest_size=size).digest()


@functools.cache
def item_hash(settings: SketchSettings, item: str) -> int:
    if settings.hash_family == "hmac":
        return int.from_bytes(hmac.digest(settings.hash_key.encode(), item.encode(), "sha256")[:8])
    return int.from_bytes(_blake(settings, b"item", 8, item))


@functools.cache
def position_value(settings: SketchSettings, position: int, item: str) -> int:
    key, digest = _blake(settings, b"position", 32, str(position)), item_hash(settings, item)
    factor, term = int.from_bytes(key[:8]), int.from_bytes(key[8:16])
    if settings.hash_family == "hmac":
        return int.from_bytes(hmac.digest(key, item.encode(), "sha256")[:4]) >> 1
    if settings.hash_family == "linear":
        return ((factor % (_PRIME - 1) + 1) * digest + term) % _PRIME
    bits = digest ^ factor
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & _WORD
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & _WORD
    return (bits ^ bits >> 31) >> 33


def replayed(events: Iterable[Event]) -> list[Event]:
    """The rates and unrates that stand if events simply apply one after another, whatever their times."""
    users: dict[str, dict[str, Event]] = {}
    for event in events:
        standing = users.setdefault(event.user, {})
        before = standing.get(event.item)
        if event.op == "erase":
            standing.clear()
        elif event.op == "raise":
            least = before.rating if before and before.op == "rate" else -math.inf
            standing[event.item] = event._replace(op="rate", rating=max(event.rating, least))
        else:
            standing[event.item] = event
    return [event for standing in users.values() for event in standing.values()]


class Oracle:
    """Every user's whole history of dated events without raises. All else is worked out on demand."""

    def __init__(self, settings: SketchSettings, events: Iterable[Event], horizon: int = NEVER) -> None:
        self.settings = settings
        self.marks: dict[str, int] = {}
        histories: dict[str, dict[str, Entry]] = {}
        for op, user, item, rating, time, _ in events:
            history = histories.setdefault(user, {})
            if time <= self.marks.get(user, NEVER):
                continue
            if op == "erase":
                self.marks[user] = max([time, *(entry.time for entry in history.values())])
                history.clear()
            elif item not in history or time >= history[item].time:
                history[item] = Entry(time, rating if op == "rate" else None)
        self.histories = {
            user: {item: entry for item, entry in history.items() if entry.time > horizon}
            for user, history in histories.items()
        }

    def sample(self, user: str) -> dict[str, Entry]:
        """The entries that estimates rest on."""
        history = self.histories[user]
        return {item: history[item] for item in self._sampled(list(history))}

    def stored(self, user: str) -> dict[str, Entry]:
        """The entries of the record. In a window: all that will be needed at some later horizon."""
        history = self.histories[user]
        if self.settings.window is None:
            return self.sample(user)
        needed = set()
        for time in {entry.time for entry in history.values()}:
            needed.update(self._sampled([item for item in history if history[item].time >= time], spare=1))
        return {item: history[item] for item in needed}

    def ratings(self, user: str) -> dict[str, float]:
        return {item: entry.rating for item, entry in self.sample(user).items() if entry.rating is not None}

    def users(self) -> list[str]:
        return sorted(user for user in self.histories if self.ratings(user))

    def theta(self, user: str) -> float:
        hashes = sorted(item_hash(self.settings, item) for item in self.histories[user])
        return hashes[self.settings.k] / 2**64 if len(hashes) > self.settings.k else 1.0

    def shared(self, user: str, other: str) -> tuple[list[float], list[float]]:
        """Both users' ratings of the items that both samples hold."""
        own, theirs = self.ratings(user), self.ratings(other)
        items = sorted(own.keys() & theirs.keys())
        return [own[item] for item in items], [theirs[item] for item in items]

    def jaccard(self, user: str, other: str) -> float:
        own, theirs = self.ratings(user), self.ratings(other)
        if self.settings.scheme == "bottom-k":
            thetas = self.theta(user), self.theta(other)
            sizes = len(own) / thetas[0], len(theirs) / thetas[1]
            overlap = min(len(own.keys() & theirs.keys()) / min(thetas), *sizes)
            return overlap / (sum(sizes) - overlap)
        holders = self.holders([*self.histories[user], *self.histories[other]])
        counted = [item for item in holders if item in own or item in theirs]
        return sum(item in own and item in theirs for item in counted) / max(len(counted), 1)

    def holders(self, items: list[str]) -> list[str]:
        """Under k-hash, the item with each position's minimum."""
        return [
            min(items, key=functools.partial(position_value, self.settings, position))
            for position in range(self.settings.k if items else 0)
        ]

    def _sampled(self, items: list[str], spare: int = 0) -> list[str]:
        if self.settings.scheme == "k-hash":
            return self.holders(items)
        return sorted(items, key=functools.partial(item_hash, self.settings))[: self.settings.k + spare]


def standing(*batches: Events) -> dict[tuple[str, str], float]:
    """The rating of each user and item, as the sketches hold them after these batches."""
    store = Store(SketchSettings())
    for events in batches:
        store.apply(events)
    users = {user for events in batches for user in events.users.to_text()}
    entries = {(user, item): entry for user in users for item, entry in store.entries(user).items()}
    return {pair: entry.rating for pair, entry in entries.items() if entry.rating is not None}
