"""Input topics, and the events that fill them."""

import uuid
from collections.abc import Callable, Iterator
from typing import TypeAlias

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.inputs import Dataset
from scripts.broker import Broker

Encoder: TypeAlias = Callable[[tuple[int, int, float]], bytes]

PARTITIONS = 6
CHUNK = 50_000
plain_json: Encoder = b'{"user":"%d","item":"%d","rating":%g}'.__mod__


def new_topic(brokers: str, partitions: int = PARTITIONS) -> str:
    name = f"ratings-{uuid.uuid4().hex[:8]}"
    admin = AdminClient({"bootstrap.servers": brokers, "log_level": 3})
    admin.create_topics([NewTopic(name, partitions)])[name].result()
    return name


def event_chunks(dataset: Dataset) -> Iterator[list[tuple[int, int, float]]]:
    columns = dataset.columns()
    for first in range(0, dataset.events, CHUNK):
        yield list(zip(*(column[first : first + CHUNK].tolist() for column in columns), strict=True))


def fill(
    brokers: str, topic: str, dataset: Dataset, encode: Encoder = plain_json, keyed: bool = False
) -> None:
    """Write the events in one transaction, so that readers meet all of them at the moment of return."""
    producer = Producer(
        {
            "bootstrap.servers": brokers,
            "transactional.id": uuid.uuid4().hex,
            "transaction.timeout.ms": 900_000,
            "compression.type": "lz4",
            "queue.buffering.max.messages": 4 * CHUNK,
            "log_level": 3,
        }
    )
    producer.init_transactions(60)
    producer.begin_transaction()
    for chunk in event_chunks(dataset):
        while len(producer) > 2 * CHUNK:
            producer.poll(0.01)
        for event in chunk:
            producer.produce(topic, encode(event), b"%d" % event[0] if keyed else None)
    producer.commit_transaction(120)


def bytes_written(broker: Broker, topic: str) -> int:
    """After compression, with Kafka's own framing."""
    folders = (broker.directory / "data").glob(f"{topic}-[0-9]*")
    return sum(segment.stat().st_size for folder in folders for segment in folder.glob("*.log"))
