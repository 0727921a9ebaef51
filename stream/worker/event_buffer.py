"""Reading the events topic into a buffer for each partition.

A batch rewrites every sketch that it touches, so a backlog is best applied in few, large batches.
It waits in Kafka, and only one partition's share of it is read at a time.
"""

import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from confluent_kafka import Message

from sketchcf.events import Reason
from sketchcf.population import is_ample
from sketchcf.sketch import FormatError, NewerFormatError
from stream.deployment.deployment import Deployment
from stream.errors import StreamError
from stream.kafka.cluster import Offsets, Unreachable
from stream.kafka.reader import PATIENCE, has_reached, offset_of, partition_of
from stream.steps.intake import rejected_record
from stream.steps.packing import MOST_BYTES
from stream.steps.sketch import PartitionBuffer
from stream.worker.ownership import EVENTS_GONE
from stream.worker.scheduler import Tuning

log = logging.getLogger(__name__)

_LEAST_BYTES = 2**16
_FETCHING = {"fetch.wait.max.ms": 50}  # a change of partitions waits for the fetch under way


class EventBuffer:
    def __init__(self, deployment: Deployment, tuning: Tuning) -> None:
        self._deployment, self._topic, self._tuning = deployment, deployment.names.events, tuning
        self._reader = deployment.reader(EVENTS_GONE, _FETCHING)
        self._known_ends: Offsets = {}  # the reader hears only of the partitions that it reads
        self._awaited: Offsets = {}
        self._weight_limit = tuning.partition_bytes  # for one transaction
        self.buffers: dict[int, PartitionBuffer] = {}

    @property
    def room(self) -> int:
        """The most weight for several partitions together."""
        return min(self._tuning.buffer_bytes, self._weight_limit)

    @property
    def is_at_end(self) -> bool:
        positions = self._reader.positions
        known = {it: end for it, end in self._known_ends.items() if it[1] in self.buffers}
        reads_all = len(positions) == len(self.buffers)
        return reads_all and has_reached(positions, known) and self._reader.is_at_end()

    def lag(self) -> int:
        heard = {it[1]: self._reader.end(it) for it in self._reader.positions}
        return sum(
            max(heard.get(number, 0), self._known_ends.get((self._topic, number), 0), it.end) - it.start
            for number, it in self.buffers.items()
        )

    def start(self, starts: Mapping[int, int]) -> None:
        """Read these partitions from these offsets, and drop what was read of them."""
        self.stop(starts)
        self.buffers |= {number: PartitionBuffer(number, start) for number, start in starts.items()}

    def stop(self, numbers: Collection[int]) -> None:
        self._reader.stop((self._topic, number) for number in numbers)
        for number in numbers:
            self.buffers.pop(number, None)

    def close(self) -> None:
        self._reader.close()

    def take(self, number: int) -> PartitionBuffer:
        """Hand over a buffer that has been applied, and begin the next."""
        applied = self.buffers[number]
        self.buffers[number] = PartitionBuffer(number, applied.end)
        return applied

    def resize(self, slow: bool) -> None:
        """The limit shrinks when sketches take too long to send."""
        limit = self._weight_limit // 2 if slow else self._weight_limit * 5 // 4
        self._weight_limit = min(self._tuning.partition_bytes, max(_LEAST_BYTES, limit))

    def expect(self, forwarded: Offsets) -> None:
        """Kafka shows a commit on one partition after another, so reading waits a moment for these ends."""
        ends = {partition: end for partition, end in forwarded.items() if partition[0] == self._topic}
        self._known_ends |= ends
        self._awaited |= ends

    def read_all(self) -> bool:
        """Read every partition. True if the room ran out."""
        awaited, self._awaited = self._awaited, {}

        def is_full() -> bool:
            return sum(it.weight for it in self.buffers.values()) >= self.room

        return self._read(list(self.buffers), is_full, awaited, PATIENCE)

    def ask_for_ends(self) -> None:
        """Learn how far `read_one` is to read."""
        with suppress(Unreachable):
            ends = self._deployment.ends(self._topic, stable=True)
            self._known_ends |= {it: end - 1 for it, end in ends.items()}  # the last is a marker

    def read_one(self, number: int, patience: float = PATIENCE) -> bool:
        """Read this partition alone, as far as it is known to go. True if its buffer filled up."""
        buffer = self.buffers[number]

        def is_full() -> bool:
            return is_ample(buffer.batch) or buffer.weight >= self._weight_limit

        return self._read([number], is_full, self._known_ends, patience)

    def fetch_only(self, numbers: Collection[int]) -> None:
        """The client fetches these partitions in the background, until its queue is full."""
        wanted = {(self._topic, number): self.buffers[number].end for number in numbers}
        self._reader.stop(self._reader.positions.keys() - wanted.keys())
        self._reader.start({it: at for it, at in wanted.items() if it not in self._reader.positions})

    def _read(self, numbers: list[int], is_full: Callable[[], bool], ends: Offsets, patience: float) -> bool:
        if is_full():
            return True
        self.fetch_only(numbers)
        until = {it: end for it, end in ends.items() if it in self._reader.positions}
        size = max(1, min(16, self._weight_limit // MOST_BYTES))
        # The last transaction's marker is a lag of one on each partition.
        for chunk in self._reader.chunks(slack=len(numbers), size=size, until=until, patience=patience):
            for message in chunk:
                self._add(message)
            if is_full():
                break
        for (_, number), position in self._reader.positions.items():
            self.buffers[number].end = position
        return is_full()

    def _add(self, message: Message) -> None:
        if (value := message.value()) is None:  # an empty record is there only to close a segment
            return
        partition, offset = partition_of(message), offset_of(message)
        buffer = self.buffers[partition[1]]
        try:
            buffer.add(value)
        except NewerFormatError as error:
            raise StreamError(f"in the topic {self._topic}, {error}") from None
        except FormatError as error:
            log.error("setting aside a damaged record", extra={"topic": self._topic, "offset": offset})
            buffer.rejected.append(rejected_record(Reason.MALFORMED, str(error), partition, offset, value))
