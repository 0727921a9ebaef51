"""Keeping the state in step with the sketches topic."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import islice

from sketchcf.sketch import KEY_BYTES, SLICE, Change, FormatError
from stream.deployment.deployment import Deployment
from stream.deployment.settings_topic import START_ANEW
from stream.errors import StreamError
from stream.kafka.cluster import Offsets
from stream.kafka.reader import Reader
from stream.state.state import State
from stream.steps.match import Matcher

_BATCH_SECONDS = 0.25
_BATCH_RECORDS = 20_000


class Follower:
    """Reads every partition except those that this worker writes, whose commits it is handed."""

    def __init__(self, deployment: Deployment, state: State, matcher: Matcher) -> None:
        self._state, self._matcher = state, matcher
        self._topic = deployment.names.sketches
        remedy = (
            f"Kafka has lost sketches. Keep {state.directory}, which may hold their last copy. "
            f"Bring back the broker's disk, or {START_ANEW}"
        )
        self.reader = Reader(deployment.cluster, deployment.names.owner_group, remedy)
        stored = state.store.positions()
        self.positions: Offsets = {it: stored.get(it[1], 0) for it in deployment.partitions_of(self._topic)}
        self.reader.start(self.positions)
        self.has_backlog = False

    def pause(self, partitions: Collection[int]) -> None:
        self.reader.stop((self._topic, number) for number in partitions)

    def resume(self, partitions: Collection[int]) -> None:
        paused = {(self._topic, number) for number in partitions} - self.reader.positions.keys()
        self.reader.start({partition: self.positions[partition] for partition in paused})

    def step(self) -> bool:
        """Take in what other workers have committed. Returns whether there was anything."""
        latest: dict[int, dict[bytes, bytes | None]] = defaultdict(dict)
        deadline, count, self.has_backlog = time.monotonic() + _BATCH_SECONDS, 0, False
        for chunk in self.reader.chunks(slack=SLICE):
            for message in chunk:
                # Any other record is there only to close a segment.
                if len(key := message.key() or b"") == KEY_BYTES:
                    latest[message.partition() or 0][key] = message.value()
            count += len(chunk)
            if count >= _BATCH_RECORDS or time.monotonic() > deadline:
                self.has_backlog = True
                break
        for (_, number), position in self.reader.positions.items():
            if position != self.positions[self._topic, number]:
                self.commit(number, self._changes(number, latest[number]), position)
        return count > 0

    def commit(
        self, partition: int, changes: Iterable[Change], position: int | None, event_time: float = 0
    ) -> None:
        """Apply committed changes, which end just before `position`."""
        for change in changes:
            self._matcher.note(self._state.commit(change, partition), event_time)
        if position is not None:
            self._state.store.set_position(partition, position)
            self.positions[self._topic, partition] = position

    def _changes(self, partition: int, records: dict[bytes, bytes | None]) -> Iterable[Change]:
        rest = iter(records.items())
        while some := dict(islice(rest, SLICE)):
            try:
                yield self._state.population.sketcher.read(some, self._state.fetcher(partition))
            except FormatError as error:
                raise StreamError(f"in partition {partition} of {self._topic}, {error}") from None
