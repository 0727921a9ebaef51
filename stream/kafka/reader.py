"""Reading committed records from given offsets, outside any consumer group."""

import sys
import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import suppress

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from stream.errors import StreamError
from stream.kafka.cluster import Cluster, Offsets, Partition, Unreachable, refuse_if_denied, topic_partitions

_CONFIG = {
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,  # the only news of transaction markers, which take offsets
    "auto.offset.reset": "error",
    "fetch.queue.backoff.ms": 5,  # at the default, a full queue stalls reading for a second
    "fetch.error.backoff.ms": 100,
    "queued.max.messages.kbytes": 16_384,
    "fetch.wait.max.ms": 200,
    "topic.metadata.refresh.interval.ms": 10_000,
}
# Records a call: enough to spread the fixed cost of decoding, and few enough for the cache.
CHUNK = 4000
PATIENCE = 0.05  # seconds for records that are known to be on their way
_SILENT_SECONDS = 30.0  # by then a crashed worker's transaction has been aborted


class OffsetGone(StreamError):
    """The next record to read is no longer in its partition."""


class Reader:
    def __init__(
        self, cluster: Cluster, group: str, remedy: str, fetching: Mapping[str, int] | None = None
    ) -> None:
        """`group` is never joined. `remedy` says what to do when an offset is gone."""
        self._cluster = cluster
        self._consumer = cluster.consumer({"group.id": group, **_CONFIG, **(fetching or {})})
        self._remedy = remedy
        self.positions: Offsets = {}  # the next offset of each partition being read
        self._topics: set[str] = set()
        self._peeked: list[Message] = []

    def start(self, offsets: Offsets) -> None:
        for topic in {topic for topic, _ in offsets} - self._topics:
            self._topics.add(topic)
            with suppress(KafkaException):  # unasked, librdkafka looks a new topic up only once a second
                self._consumer.list_topics(topic, 0.5)
        if offsets:
            self._consumer.incremental_assign(topic_partitions(offsets))
            self.positions.update(offsets)

    def stop(self, partitions: Iterable[Partition]) -> None:
        if stopped := {it: self.positions.pop(it) for it in list(partitions) if it in self.positions}:
            self._consumer.incremental_unassign(topic_partitions(stopped))
            self._peeked = [it for it in self._peeked if partition_of(it) not in stopped]

    def close(self) -> None:
        self._consumer.close()

    def lag(self) -> int:
        """Offsets between the positions and the ends last heard of."""
        return sum(max(0, self.end(partition) - at) for partition, at in self.positions.items())

    def is_at_end(self) -> bool:
        return all(0 <= self.end(partition) <= at for partition, at in self.positions.items())

    def end(self, partition: Partition) -> int:
        return self._consumer.get_watermark_offsets(TopicPartition(*partition), cached=True)[1]

    def wait(self, seconds: float) -> None:
        """Pause, but only until a record comes. If one is waiting already, its reader is in no hurry."""
        if self._peeked:
            time.sleep(seconds)
        else:
            self._peeked = self._consumer.consume(1, seconds)

    def chunks(
        self, slack: int = 0, size: int = CHUNK, until: Offsets | None = None, patience: float = PATIENCE
    ) -> Iterator[list[Message]]:
        """The records that are waiting.

        While the lag is over `slack`, or a position is short of `until`, wait `patience` seconds for more.
        """
        messages, heard = self._take(size, 0), time.monotonic()
        while messages or (self._is_behind(slack, until or {}) and time.monotonic() - heard < patience):
            if messages:
                yield messages
                heard = time.monotonic()
            messages = self._take(size, 0 if messages else 0.002)

    def between(self, partition: Partition, start: int, end: int) -> Generator[Message]:
        """One partition's records from `start` up to `end`, while no other is read. Raises Unreachable."""
        if start >= end:
            return
        self.start({partition: start})
        try:
            for chunk in self.chunks(sys.maxsize, until={partition: end}, patience=_SILENT_SECONDS):
                yield from (it for it in chunk if offset_of(it) < end)
                if self.positions[partition] >= end:
                    break
            if self.positions[partition] < end:
                raise Unreachable(f"Kafka did not send the records of {partition[0]}")
        finally:
            self.stop([partition])

    def _is_behind(self, slack: int, until: Offsets) -> bool:
        return self.lag() > slack or not has_reached(self.positions, until)

    def _take(self, count: int, wait: float) -> list[Message]:
        messages = self._consumer.consume(count, wait)
        if self._peeked:
            messages, self._peeked = self._peeked + messages, []
        if any(map(Message.error, messages)):
            records = [message for message in messages if not message.error()]
            self._advance(records)
            for message in messages:
                if error := message.error():
                    self._handle(message, error)
            return records
        self._advance(messages)
        return messages

    def _advance(self, records: list[Message]) -> None:
        numbers = list(map(Message.partition, records))
        if len(self._topics) == 1 and numbers and numbers.count(numbers[0]) == len(numbers):
            records, numbers = records[-1:], numbers[-1:]  # as is usual, since they come in runs
        keys = numbers if len(self._topics) == 1 else zip(map(Message.topic, records), numbers, strict=True)
        for last in dict(zip(keys, records, strict=True)).values():
            self.positions[partition_of(last)] = offset_of(last) + 1

    def _handle(self, message: Message, error: KafkaError) -> None:
        partition = partition_of(message)
        ended, reset = (
            error.code() == KafkaError._PARTITION_EOF,
            error.code() == KafkaError._AUTO_OFFSET_RESET,
        )
        if (ended or reset) and partition not in self.positions:
            return  # news of a partition that is no longer read
        if ended:
            self.positions[partition] = max(self.positions[partition], offset_of(message))
        elif reset:
            raise OffsetGone(
                f"offset {self.positions[partition]} of {partition[0]} partition {partition[1]}, "
                f"the next to read, is not in the topic; {self._remedy}"
            )
        else:
            refuse_if_denied(error, f"read the topic {partition[0]}")
            self._cluster.note(error)


def partition_of(message: Message) -> Partition:
    return message.topic() or "", message.partition() or 0


def offset_of(message: Message) -> int:
    return message.offset() or 0


def has_reached(positions: Offsets, targets: Offsets) -> bool:
    return all(positions.get(partition, 0) >= target for partition, target in targets.items())
