"""Reading the sketches that other workers commit."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from sketchcf.sketch import KEY_BYTES, SLICE, Change, FormatError
from stream.deployment.deployment import Deployment
from stream.deployment.settings_topic import START_ANEW
from stream.errors import StreamError
from stream.kafka.cluster import Offsets
from stream.state.state import State
from stream.worker.scheduler import Timer

_BATCH_RECORDS = 20_000


class Committed(NamedTuple):
    """Changes that one partition of the sketches topic holds, and the state is still to take in."""

    partition: int
    changes: Iterable[Change]
    position: int | None  # just after them, if any was written
    events: int = 0  # that this worker applied to make them
    arrived: float = math.nan  # the Unix time of the oldest of those, or else of the first record


class Follower:
    """Reads every partition of this shard except those that this worker writes."""

    def __init__(self, deployment: Deployment, state: State) -> None:
        self._state, self._topic = state, deployment.names.sketches
        self._reader = deployment.reader(
            f"Kafka has lost sketches. Keep {state.directory}, which may hold their last copy. "
            f"Bring back the broker's disk, or {START_ANEW}"
        )
        self.was_cut_short = False
        self.release(deployment.sharding.kept)

    @property
    def is_settled(self) -> bool:
        return self._reader.is_at_end()

    def has_reached(self, ends: Offsets) -> bool:
        """A partition that this worker writes has no committed record that it lacks."""
        return all(self._reader.positions.get(partition, end) >= end for partition, end in ends.items())

    def lag(self) -> int:
        return self._reader.lag()

    def adopt(self, numbers: Iterable[int]) -> None:
        self._reader.stop((self._topic, number) for number in numbers)

    def release(self, numbers: Collection[int]) -> None:
        stored = {(self._topic, number): self._state.positions[number] for number in numbers}
        self._reader.start({it: at for it, at in stored.items() if it not in self._reader.positions})

    def close(self) -> None:
        self._reader.close()

    def step(self, is_time_up: Timer) -> list[Committed]:
        latest: dict[int, dict[bytes, bytes | None]] = defaultdict(dict)
        written: dict[int, float] = {}
        count, self.was_cut_short = 0, False
        for chunk in self._reader.chunks(slack=SLICE):
            for message in chunk:
                # Any other record is there only to close a segment.
                if len(key := message.key() or b"") == KEY_BYTES:
                    records = latest[number := message.partition() or 0]
                    if not records:
                        written[number] = message.timestamp()[1] / 1000
                    records[key] = message.value()
            count += len(chunk)
            if count >= _BATCH_RECORDS or is_time_up():
                self.was_cut_short = True
                break
        return [
            Committed(
                number, self._changes(number, latest[number]), position, 0, written.get(number, math.nan)
            )
            for (_, number), position in self._reader.positions.items()
            if position != self._state.positions[number]
        ]

    def _changes(self, partition: int, records: dict[bytes, bytes | None]) -> Iterator[Change]:
        rest = iter(records.items())
        while some := dict(islice(rest, SLICE)):
            try:
                yield self._state.read(some, partition)
            except FormatError as error:
                raise StreamError(f"in partition {partition} of {self._topic}, {error}") from None
