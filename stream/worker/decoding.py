"""From Kafka messages to a batch of checked events."""

import time
import zlib
from collections.abc import Sequence
from operator import itemgetter

import numpy as np
from confluent_kafka import Message

from sketchcf.events import TAGS
from sketchcf.kernels import Array
from stream.input.decoded import Decoder
from stream.kafka.reader import offset_of, partition_of
from stream.observability.metrics import Metrics
from stream.steps.intake import IntakeBatch, rejected_record


def decode_into(batch: IntakeBatch, messages: list[Message], decoder: Decoder) -> None:
    if not messages:
        return
    values = list(map(Message.value, messages))
    keys = list(map(Message.key, messages)) if decoder.needs_keys else None
    received = _arrivals(messages)
    decoded = decoder.decode(values, keys, received)
    rejected = []
    for rejection in decoded.rejections:
        message = messages[rejection.position]
        source = partition_of(message), offset_of(message), message.value()
        arrived = int(received[rejection.position]) // 10**6
        rejected.append(rejected_record(rejection.reason, rejection.message, *source, arrived))
    batch.add(decoded, len(messages), int(received.min()), rejected)


def _arrivals(messages: list[Message]) -> Array:
    """The records' times, each tagged with its partition."""
    now, count = time.time_ns() // 10**6, len(messages)
    millis = np.fromiter(map(itemgetter(1), map(Message.timestamp, messages)), np.int64, count)
    sources = np.fromiter(map(Message.partition, messages), np.int64, count)
    topics = list(map(Message.topic, messages))
    if topics.count(topics[0]) == count:
        topics = topics[:1]
    # A record without a time, or from a clock that is ahead, counts as arriving now.
    return np.where((millis < 0) | (millis > now), now, millis) * 10**6 + tags_of(topics, sources)


def tags_of(topics: Sequence[str | None], partitions: Array) -> Array:
    """For each input partition, what marks its times of arrival. One topic may stand for all."""
    return 1 + (partitions + [zlib.crc32(str(topic).encode()) for topic in topics]) % (TAGS - 1)


def count_outcomes(batch: IntakeBatch, metrics: Metrics) -> None:
    """Count a batch that has been committed."""
    metrics.settled.set(0)  # before the counts, so that nobody reads both as done
    metrics.forwarded.inc(batch.accepted)  # only the sketch step can tell if an erase mark drops them
    metrics.events.labels("rejected").inc(len(batch.rejected))
    metrics.events.labels("ignored").inc(batch.ignored)
    for reason, count in batch.reasons.items():
        metrics.rejections.labels(reason.name.lower()).inc(count)
