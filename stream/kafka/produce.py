"""Sending events to an input topic."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain, repeat
from typing import Any

import numpy as np
from confluent_kafka import KafkaError, KafkaException

from sketchcf.events import Events
from stream.errors import StreamError
from stream.input.formats.canonical import encode_events
from stream.kafka.cluster import Cluster, TopicPlan, refuse_if_denied
from stream.kafka.settings import ClusterSettings

log = logging.getLogger(__name__)

DEFAULT_INPUT_PARTITIONS = 6
# Encoded a slice at a time, so that the client sends while the next is encoded.
_SLICE_EVENTS = 20_000
_PRODUCER = {
    "enable.idempotence": True,  # keeps order through retries
    "partitioner": "murmur2_random",  # as Java's clients do, which send most live events
    "compression.type": "lz4",
    "linger.ms": 20,
    "queue.buffering.max.messages": 200_000,
    "message.timeout.ms": 60_000,
    # Every record is acknowledged or reported, at no cost for the good ones.
    "delivery.report.only.error": True,
}


def send_events(
    cluster: ClusterSettings,
    topic: str,
    batches: Iterable[Events],
    *,
    keyed: bool = True,
    partitions: int | None = None,
) -> int:
    """Send events as JSON, and return their number once all are acknowledged.

    `partitions` is for the topic if it has to be made. Raises StreamError if any is not delivered.
    """
    connected = Cluster(cluster)
    batches = iter(batches)
    first = next(batches, Events.none())  # a file that cannot be read leaves no topic behind
    _prepare(connected, topic, partitions or DEFAULT_INPUT_PARTITIONS)
    sender = _Sender(connected, topic)
    try:
        for events in chain([first], batches):
            for start in range(0, events.size, _SLICE_EVENTS):
                sender.send(events.take(np.arange(start, min(start + _SLICE_EVENTS, events.size))), keyed)
    except StreamError as error:
        sender.finish()
        raise StreamError(f"{error} ({sender.sent:,} events before this were sent)") from None
    sender.finish()
    return sender.sent


def refuse_if_in_use(cluster: ClusterSettings, topic: str, undated: int) -> None:
    """Undated history would count as newer than every event that the topic has had."""
    connected = Cluster(cluster)
    if found := connected.describe([topic]):
        partitions = [(topic, number) for number in range(found[topic].partitions)]
        if any(connected.ends(partitions, stable=False).values()):
            raise StreamError(
                f"{undated:,} ratings have no time, and would overrule the ratings and erases already in "
                f"{topic}; date them, or give --undated if they are new. Nothing was sent"
            )


def _prepare(cluster: Cluster, topic: str, partitions: int) -> None:
    if not cluster.describe([topic]):
        made = cluster.create([TopicPlan(topic, partitions, {"cleanup.policy": "delete"})])[topic]
        log.info("made the input topic", extra={"topic": topic, "partitions": made.partitions})
        return
    policy = ""
    with suppress(StreamError):  # a user who may write need not be allowed to read settings
        policy = cluster.configs([topic])[topic]["cleanup.policy"]
    if "compact" in policy:
        raise StreamError(
            f"the topic {topic} is compacted, and would keep one event for each user; name another --input"
        )


class _Sender:
    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._topic = topic
        self._failure: KafkaError | None = None
        self._failed = self.sent = 0
        self._producer = cluster.producer({**_PRODUCER, "on_delivery": self._note_failure})

    def send(self, events: Events, keyed: bool) -> None:
        produce: Any = self._producer.produce
        topic, keys = self._topic, events.users.to_bytes() if keyed else repeat(None)
        try:
            for value, key in zip(encode_events(events), keys, strict=False):
                while True:
                    try:
                        produce(topic, value, key)
                        break
                    except BufferError:
                        self._serve_reports(0.02)
                self.sent += 1
        except KafkaException as error:
            self.sent += 1
            self._note_failure(error.args[0], None)
        self._serve_reports(0)

    def finish(self) -> None:
        """Wait for every record's fate."""
        while self._producer.flush(0.2):  # short waits, so that Ctrl-C is heard
            if self._failure:
                self._producer.purge()
        if self._failure:
            refuse_if_denied(self._failure, f"write to the topic {self._topic}")
            raise StreamError(
                f"Kafka confirmed only {self.sent - self._failed:,} events on {self._topic}: "
                f"{self._failure.str()}. Dated events can safely be sent again"
            )

    def _serve_reports(self, timeout: float) -> None:
        self._producer.poll(timeout)
        if self._failure:
            raise StreamError("a delivery failed")  # `finish` gives the cause and the count

    def _note_failure(self, error: KafkaError | None, _: Any) -> None:
        if error is not None:
            self._failure = self._failure or error
            self._failed += 1
