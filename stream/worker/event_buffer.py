"""Reading the events topic into a pile for each partition.

A batch rewrites every sketch that it touches, so a backlog is best applied in few, large batches.
It waits in Kafka, and only one partition's share of it is read at a time.
"""

import logging
from collections.abc import Callable, Collection
from contextlib import suppress

from confluent_kafka import Message

from sketchcf.events import LATEST, Events, Reason
from sketchcf.sketch import Batch, FormatError, NewerFormatError
from stream.errors import StreamError
from stream.kafka.cluster import Cluster, Offsets, Unreachable
from stream.kafka.reader import Reader, has_reached, offset_of, partition_of
from stream.steps.intake import rejected_record
from stream.steps.packing import MOST_BYTES, unpack

log = logging.getLogger(__name__)

# A pile's weight is the bytes of its events, and this much for the sketch of each user.
_USER_WEIGHT = 400
# For one transaction. The limit shrinks when the sketches take too long to send.
_HEAVIEST, _LIGHTEST = 128 * 2**20, 2**16
_ROOM = 48 * 2**20
# With this many events, and so many for each user, a larger batch would save little.
_AMPLE_EVENTS, _AMPLE_FOR_A_USER = 500_000, 160
# A change of partitions waits for the fetch under way.
_TUNING = {"fetch.wait.max.ms": 50}
_ASKING_SECONDS, _PATIENCE = 1.0, 0.05


class PartitionBuffer:
    """What has been read from one partition, and not yet applied."""

    def __init__(self, start: int) -> None:
        self.start = self.end = start
        self.batch = Batch()
        self.first_events: Events | None = None
        self.arrived = LATEST  # of the oldest event
        self.rejected: list[bytes] = []
        self._nbytes = 0

    @property
    def weight(self) -> int:
        return self._nbytes + _USER_WEIGHT * self.batch.users.size

    def add(self, message: Message) -> None:
        if (value := message.value()) is None:  # an empty record is there only to close a segment
            return
        self._nbytes += len(value)
        partition, offset = partition_of(message), offset_of(message)
        try:
            events, arrived = unpack(value)
        except NewerFormatError as error:
            raise StreamError(f"in the topic {partition[0]}, {error}") from None
        except FormatError as error:
            log.error("setting aside a damaged record", extra={"topic": partition[0], "offset": offset})
            self.rejected.append(rejected_record(Reason.MALFORMED, str(error), partition, offset, value))
            return
        self.batch.add(events)
        self.first_events, self.arrived = self.first_events or events, min(self.arrived, arrived)


class EventBuffer:
    def __init__(self, cluster: Cluster, topic: str, group: str, remedy: str) -> None:
        self._cluster, self._topic = cluster, topic
        self._reader = Reader(cluster, group, remedy, _TUNING)
        self._known_ends: Offsets = {}  # the reader hears only of the partitions that it reads
        self._awaited: Offsets = {}
        self.piles: dict[int, PartitionBuffer] = {}
        self._weight_limit = _HEAVIEST

    @property
    def room(self) -> int:
        """The most weight for several piles together."""
        return min(_ROOM, self._weight_limit)

    @property
    def is_at_end(self) -> bool:
        positions = self._reader.positions
        known = {it: end for it, end in self._known_ends.items() if it[1] in self.piles}
        return (
            len(positions) == len(self.piles) and has_reached(positions, known) and self._reader.is_at_end()
        )

    def lag(self) -> int:
        ends = self._known_ends | {
            it: max(self._reader.end(it), self._known_ends.get(it, 0)) for it in self._reader.positions
        }
        return sum(
            max(ends.get((self._topic, it), 0), pile.end) - pile.start for it, pile in self.piles.items()
        )

    def start(self, starts: dict[int, int]) -> None:
        """Read these partitions from these offsets, and drop what was read of them."""
        self.stop(starts)
        self.piles.update((number, PartitionBuffer(start)) for number, start in starts.items())

    def stop(self, numbers: Collection[int]) -> None:
        self._reader.stop((self._topic, number) for number in numbers)
        for number in numbers:
            self.piles.pop(number, None)

    def close(self) -> None:
        self._reader.close()

    def take(self, number: int) -> PartitionBuffer:
        """Hand over a pile that has been applied, and begin the next."""
        pile = self.piles[number]
        self.piles[number] = PartitionBuffer(pile.end)
        return pile

    def resize(self, slow: bool) -> None:
        limit = self._weight_limit // 2 if slow else self._weight_limit * 5 // 4
        self._weight_limit = min(_HEAVIEST, max(_LIGHTEST, limit))

    def expect(self, forwarded: Offsets) -> None:
        """Kafka shows a commit on one partition after another, so reading waits a moment for these ends."""
        ends = {partition: end for partition, end in forwarded.items() if partition[0] == self._topic}
        self._known_ends |= ends
        self._awaited |= ends

    def read_all(self) -> bool:
        """Read every partition. True if the room ran out."""
        awaited, self._awaited = self._awaited, {}

        def is_full() -> bool:
            return sum(pile.weight for pile in self.piles.values()) >= self.room

        return self._read(list(self.piles), is_full, awaited, _PATIENCE)

    def ask_for_ends(self) -> None:
        """Learn how far `read_one` is to read."""
        with suppress(Unreachable):
            partitions = [(self._topic, number) for number in self.piles]
            ends = self._cluster.ends(partitions, stable=True, timeout=_ASKING_SECONDS)
            self._known_ends |= {it: end - 1 for it, end in ends.items()}  # the last is a marker

    def read_one(self, number: int, patience: float = _PATIENCE) -> bool:
        """Read this partition alone, as far as it is known to go. True if its pile filled up."""
        pile = self.piles[number]

        def is_full() -> bool:
            ample = max(_AMPLE_EVENTS, _AMPLE_FOR_A_USER * pile.batch.users.size)
            return pile.batch.size >= ample or pile.weight >= self._weight_limit

        return self._read([number], is_full, self._known_ends, patience)

    def fetch_only(self, numbers: Collection[int]) -> None:
        """The client fetches these partitions in the background, until its queue is full."""
        wanted = {(self._topic, number): self.piles[number].end for number in numbers}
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
                self.piles[partition_of(message)[1]].add(message)
            if is_full():
                break
        for (_, number), position in self._reader.positions.items():
            self.piles[number].end = position
        return is_full()
