"""The file runner: the worker's steps and store, driven by batches in place of Kafka."""

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from sketchcf.events import Events
from sketchcf.results import NeighborList
from sketchcf.sketch.grouping import Batch
from sketchcf.sketch.sketcher import SLICE, Change
from sketchcf.times import NEVER
from stream.settings import ListSettings
from stream.state.state import State
from stream.state.store import LISTS
from stream.steps.match import Matcher

_PARTITION = 0
_ROUND = 8192
# A batch rewrites every sketch that it touches, so take this many events at once,
# or so many for each user if that is more.
_BATCH, _FOR_A_USER = 4_000_000, 64


class Publication(NamedTuple):
    searched: int
    lines: list[bytes]  # the lists that changed, as JSON


class FileRunner:
    def __init__(self, state: State, lists: ListSettings) -> None:
        self._state, self._population, self._lists = state, state.population, lists
        self._matcher: Matcher | None = None
        self._waiting = Batch()
        self._horizon = NEVER
        self._has_erased = False

    def add(self, events: Events) -> None:
        self._waiting.add(events)
        if self._waiting.size >= max(_BATCH, _FOR_A_USER * self._population.size):
            self._apply()

    def finish(self) -> None:
        """Apply all that was added, and make it durable."""
        self._apply()
        # Only now, because a file may hold a user's newer ratings anywhere.
        if window := self._population.window:
            self._horizon = window.horizon()
            while due := window.due(self._horizon, _PARTITION, _BATCH):
                self._commit(
                    self._population.sketcher.expire(due, self._state.fetcher(_PARTITION), self._horizon)
                )
        self._state.store.sync()
        if self._has_erased:
            self._state.store.purge()
            self._has_erased = False

    def publish(self) -> Iterator[Publication]:
        """The lists that changed, in rounds. A round counts as published when the next is asked for."""
        matcher = self._matcher = self._matcher or self._new_matcher()
        while not matcher.is_settled:
            if (done := matcher.search(_ROUND)) is None:
                time.sleep(0.01)  # some list was published a moment ago
                continue
            lists = dict(zip(done.keys, done.values, strict=True))
            lines = [
                value or msgspec.json.encode(NeighborList(key.decode(), [])) for key, value in lists.items()
            ]
            yield Publication(len(done.searched), lines)
            self._state.store.write(LISTS, lists)
            matcher.commit(done)

    def _new_matcher(self) -> Matcher:
        matcher = Matcher(self._population, self._lists, partitions=1)
        for published in self._state.store.scan(LISTS, SLICE):
            matcher.remember(published)
        matcher.adopt([_PARTITION])
        return matcher

    def _apply(self) -> None:
        batch, self._waiting = self._waiting, Batch()
        self._has_erased |= batch.has_erase
        self._commit(self._population.sketcher.apply(batch, self._state.fetcher(_PARTITION), self._horizon))
        self._population.tidy_items()

    def _commit(self, changes: Iterable[Change]) -> None:
        for change in changes:
            changed = self._state.commit(change, _PARTITION)
            if self._matcher:
                self._matcher.note(changed)
