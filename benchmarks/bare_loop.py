"""The ceiling for a Python consumer: read a topic and decode it into columns, and do nothing else."""

import gc
import time
import uuid

import msgspec
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

BATCH = 2_000


class Event(msgspec.Struct, gc=False):
    user: str
    item: str
    rating: float


def consume(brokers: str, topic: str, events: int) -> float:
    """Wait for the events, and give the Unix time at which the last one was decoded."""
    gc.disable()
    consumer = Consumer(
        {
            "bootstrap.servers": brokers,
            "group.id": uuid.uuid4().hex,
            "enable.auto.commit": False,
            "fetch.queue.backoff.ms": 1,
            "fetch.wait.max.ms": 10,
            "queued.min.messages": 30_000,
            "fetch.max.bytes": 2**20,
        }
    )
    partitions = consumer.list_topics(topic, 60).topics[topic].partitions
    consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in partitions])
    decode = msgspec.json.Decoder(Event).decode
    messages = consumer.consume(1, 900)
    while messages:
        batch = [decode(message.value()) for message in messages]
        columns = [e.user for e in batch], [e.item for e in batch], [e.rating for e in batch]
        events -= len(columns[0])
        if events <= 0:
            finished = time.time()
            consumer.close()
            return finished
        messages = consumer.consume(min(BATCH, events), 60)
    raise TimeoutError(f"{events:,} events did not arrive")
