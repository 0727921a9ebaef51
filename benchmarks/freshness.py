"""How long an event takes to show in its user's published list, under a steady load."""

import math
import time
import uuid

import numpy as np
from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.inputs import Dataset
from benchmarks.topics import plain_json

EVENTS_PER_SECOND = 1_000
PROBE_EVERY = 20
LIGHT_USER_RATINGS = 100
PATIENCE_SECONDS = 30


def delays(brokers: str, source: str, output: str, dataset: Dataset, seconds: int, seed: int) -> list[float]:
    """Seconds from sending each probe to reading its list; infinite if the list never came.

    An ordinary event may rightly publish nothing, so a probe is a new user's first rating, which must.
    The other events are further ratings by the users of `dataset`.
    """
    count = seconds * EVENTS_PER_SECOND
    random = np.random.default_rng(seed)
    all_users, all_items, _ = columns = dataset.columns()
    users, items, ratings = (random.choice(column, count) for column in columns)
    # An item that only heavy users rated may be in no sketch, and would give its probe no neighbor.
    kept_items = all_items[(np.bincount(all_users) <= LIGHT_USER_RATINGS)[all_users]]
    items[::PROBE_EVERY] = random.choice(kept_items, count // PROBE_EVERY)
    users[::PROBE_EVERY] = dataset.users + np.arange(count // PROBE_EVERY)
    events = list(zip(users.tolist(), items.tolist(), ratings.tolist(), strict=True))
    producer = Producer({"bootstrap.servers": brokers, "linger.ms": 1})
    producer.list_topics(source, 30)  # connects before the clock starts
    consumer = _tail(brokers, output)

    awaited: dict[bytes, float] = {}
    measured, sent, start = [], 0, time.perf_counter()
    while (sent < count or awaited) and (elapsed := time.perf_counter() - start) < seconds + PATIENCE_SECONDS:
        while sent < min(count, elapsed * EVENTS_PER_SECOND):
            producer.produce(source, plain_json(events[sent]))
            if sent % PROBE_EVERY == 0:
                # Timed from when it was due, so that a stalled sender hides nothing.
                awaited[b"%d" % events[sent][0]] = start + sent / EVENTS_PER_SECOND
            sent += 1
        for message in consumer.consume(1_000, 0.005):
            if message.key() in awaited:
                measured.append(time.perf_counter() - awaited.pop(message.key()))
    producer.flush(30)
    consumer.close()
    return measured + [math.inf] * len(awaited)


def _tail(brokers: str, topic: str) -> Consumer:
    """A reader of the committed records that the topic gets from now on."""
    consumer = Consumer(
        {
            "bootstrap.servers": brokers,
            "group.id": uuid.uuid4().hex,
            "enable.auto.commit": False,
            "fetch.queue.backoff.ms": 5,
        }
    )
    ends = [
        TopicPartition(topic, number) for number in consumer.list_topics(topic, 30).topics[topic].partitions
    ]
    for end in ends:
        end.offset = consumer.get_watermark_offsets(end, 30)[1]
    consumer.assign(ends)
    return consumer
