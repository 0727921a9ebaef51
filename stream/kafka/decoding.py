"""From Kafka messages to a batch of checked events."""

import time
from operator import itemgetter

import numpy as np
from confluent_kafka import Message

from sketchcf.times import DAY
from stream.batches import Decoder
from stream.kafka.reader import offset_of, partition_of
from stream.metrics import Metrics
from stream.steps.intake import IntakeBatch, rejected_record


def decode_into(batch: IntakeBatch, messages: list[Message], decoder: Decoder) -> None:
    if not messages:
        return
    now = time.time_ns()
    values = list(map(Message.value, messages))
    keys = list(map(Message.key, messages)) if decoder.needs_keys else None
    millis = np.fromiter(map(itemgetter(1), map(Message.timestamp, messages)), np.int64, len(messages))
    # A record without a time, or from a clock that is days ahead, counts as arriving now.
    received = np.where((millis < 0) | (millis > (now + DAY) // 10**6), now, millis * 10**6)
    decoded = decoder.decode(values, keys, received)
    rejected = []
    for rejection in decoded.rejections:
        message = messages[rejection.position]
        source = partition_of(message), offset_of(message), message.value()
        rejected.append(rejected_record(rejection.reason, rejection.message, *source))
    batch.add(decoded, len(messages), int(received.min()), rejected)


def count_outcomes(batch: IntakeBatch, metrics: Metrics) -> None:
    """Count a batch that has been committed."""
    metrics.settled.set(0)  # before the counts, so that nobody reads both as done
    counts = {"accepted": batch.accepted, "rejected": len(batch.rejected), "ignored": batch.ignored}
    for outcome, count in counts.items():
        metrics.events.labels(outcome).inc(count)
    for reason, count in batch.reasons.items():
        metrics.rejections.labels(reason.name.lower()).inc(count)
