"""Messages of any size between shards. Each shard reads its own partition of the exchange topic.

There are no transactions, and a worker starts at the end. So a message may be lost, or come twice.
"""

import itertools
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

import msgspec
from confluent_kafka import OFFSET_END, KafkaError, KafkaException, Message, TopicPartition

from stream.deployment.deployment import Deployment
from stream.kafka.cluster import refuse_if_denied
from stream.observability.metrics import Metrics

Kind = Literal["report", "question", "answer", "failure"]

_PRODUCER = {
    "acks": 1,
    "linger.ms": 0,
    "compression.type": "lz4",
    "message.timeout.ms": 5000,  # by then the question has been asked again
    "queue.buffering.max.kbytes": 262_144,
    "topic.metadata.refresh.interval.ms": 10_000,
    "delivery.report.only.error": True,
}
_CONSUMER = {
    "enable.auto.commit": False,
    "auto.offset.reset": "latest",
    "isolation.level": "read_uncommitted",
    "fetch.queue.backoff.ms": 5,
    "fetch.error.backoff.ms": 100,
    "queued.max.messages.kbytes": 16_384,
    "topic.metadata.refresh.interval.ms": 10_000,
}
_PART_BYTES = 900_000  # under a broker's usual limit
_UNFINISHED_SECONDS = 60.0
_ROOM_SECONDS = 10.0


class Envelope(msgspec.Struct, array_like=True, frozen=True):
    """A record's key."""

    sharding: str  # a worker from before a resharding is not heard
    kind: Kind
    sender: str
    shard: int  # the sender's
    to: str  # empty for all workers of the shard
    question: int
    serial: int  # of the message, among the sender's
    part: int
    parts: int


class _Unfinished(NamedTuple):
    since: float
    parts: dict[int, bytes]


class Exchange:
    """Any thread may send, and one receives."""

    def __init__(self, deployment: Deployment, metrics: Metrics) -> None:
        self.name = secrets.token_hex(6)
        self._cluster, self._topic, self._metrics = deployment.cluster, deployment.names.exchange, metrics
        self._sharding, self._shard = deployment.settings_topic.owner_group(0), deployment.sharding.own
        self._serials = itertools.count()
        self._unfinished: dict[tuple[str, int], _Unfinished] = {}
        self._producer = self._cluster.producer(_PRODUCER)
        self._consumer = self._cluster.consumer({"group.id": deployment.owner_group, **_CONSUMER})
        self._consumer.assign([TopicPartition(self._topic, self._shard, OFFSET_END)])

    def send(self, kind: Kind, shard: int, content: bytes, to: str = "", question: int = 0) -> None:
        serial, starts = next(self._serials), range(0, max(1, len(content)), _PART_BYTES)
        for part, start in enumerate(starts):
            envelope = Envelope(
                self._sharding, kind, self.name, self._shard, to, question, serial, part, len(starts)
            )
            self._produce(shard, msgspec.msgpack.encode(envelope), content[start : start + _PART_BYTES])
        self._metrics.count_written(self._topic, len(content))

    def receive(self, seconds: float) -> Iterator[tuple[Envelope, bytes]]:
        """The next message for this worker, if one is complete within that time."""
        self._producer.poll(0)
        message = self._consumer.poll(seconds)
        if message is not None and (error := message.error()):
            self._note(error, "read")
        elif message is not None and (envelope := self._envelope_of(message)):
            now, key = time.monotonic(), (envelope.sender, envelope.serial)
            self._unfinished = {
                k: it for k, it in self._unfinished.items() if now - it.since < _UNFINISHED_SECONDS
            }
            parts = self._unfinished.setdefault(key, _Unfinished(now, {})).parts
            parts[envelope.part] = message.value() or b""
            if len(parts) == envelope.parts:
                del self._unfinished[key]
                yield envelope, b"".join(parts[part] for part in sorted(parts))

    def close(self) -> None:
        self._producer.flush(0.5)
        self._consumer.close()

    def _envelope_of(self, message: Message) -> Envelope | None:
        with suppress(msgspec.DecodeError, UnicodeDecodeError):  # of another release, or not ours
            envelope = msgspec.msgpack.decode(message.key() or b"", type=Envelope)
            if envelope.sharding == self._sharding and envelope.to in ("", self.name):
                return envelope
        return None

    def _produce(self, shard: int, key: bytes, value: bytes) -> None:
        deadline = time.monotonic() + _ROOM_SECONDS
        while time.monotonic() < deadline:
            try:
                self._producer.produce(self._topic, value, key, shard, on_delivery=self._undelivered)
                return
            except BufferError:
                self._producer.poll(0.05)
            except KafkaException as failure:
                self._note(failure.args[0], "write to")
                return

    def _undelivered(self, error: KafkaError | None, _: Message) -> None:
        if error:
            self._note(error, "write to")

    def _note(self, error: KafkaError, action: str) -> None:
        refuse_if_denied(error, f"{action} the topic {self._topic}")
        self._cluster.note(error)
