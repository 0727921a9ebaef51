"""The ceiling for a Python consumer: read a topic and decode it into columns, and do nothing else."""

import gc
import time
import uuid

import msgspec
from confluent_kafka import Consumer

BATCH = 2_000


class Event(msgspec.Struct, gc=False):
    user: str
    item: str
    rating: float


def consume_seconds(brokers: str, topic: str, events: int) -> float:
    """From the first record read to the last one decoded."""
    gc.disable()
    consumer = Consumer(
        {
            "bootstrap.servers": brokers,
            "group.id": uuid.uuid4().hex,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "fetch.queue.backoff.ms": 1,
            "fetch.wait.max.ms": 10,
            "queued.min.messages": 30_000,
            "fetch.max.bytes": 2**20,
        }
    )
    consumer.subscribe([topic])
    decode = msgspec.json.Decoder(Event).decode
    messages = consumer.consume(1, 60)
    start = time.perf_counter()
    while messages:
        batch = [decode(message.value()) for message in messages]
        columns = [e.user for e in batch], [e.item for e in batch], [e.rating for e in batch]
        events -= len(columns[0])
        if events <= 0:
            seconds = time.perf_counter() - start
            consumer.close()
            return seconds
        messages = consumer.consume(min(BATCH, events), 60)
    raise TimeoutError(f"{events:,} events did not arrive")
