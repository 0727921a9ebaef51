"""Input topics, and the events that fill them."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import closing

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.inputs import Dataset
from scripts.broker import Broker

type Encoder = Callable[[tuple[int, int, float]], bytes]

PARTITIONS = 6
CHUNK = 50_000
SILENCE_SECONDS = 2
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


def reader(brokers: str, topic: str, from_start: bool = False) -> Consumer:
    """A reader of the committed records that the topic gets from now on, or of all."""
    consumer = Consumer(
        {
            "bootstrap.servers": brokers,
            "group.id": uuid.uuid4().hex,
            "enable.auto.commit": False,
            "fetch.queue.backoff.ms": 5,
        }
    )
    places = [
        TopicPartition(topic, number) for number in consumer.list_topics(topic, 30).topics[topic].partitions
    ]
    for place in places:
        place.offset = consumer.get_watermark_offsets(place, 30)[0 if from_start else 1]
    consumer.assign(places)
    return consumer


def read_to_end(consumer: Consumer) -> Iterator[tuple[bytes, bytes | None]]:
    """Keys and values from a topic that nobody writes to any more. Closes the reader."""
    with closing(consumer):
        while messages := consumer.consume(10_000, SILENCE_SECONDS):
            for message in messages:
                if message.error():
                    raise KafkaException(message.error())
                yield message.key(), message.value()


def bytes_by_role(broker: Broker, topic: str) -> dict[str, int]:
    """The size of an input topic and of its worker's topics: compressed, with Kafka's own framing."""
    sizes = {}
    for role in "input", "events", "sketches", "output", "progress":
        name = topic if role == "input" else f"{topic}-{role}"
        sizes[role] = sum(log.stat().st_size for log in broker.directory.glob(f"data/{name}-[0-9]*/*.log"))
    exchange = broker.directory.glob(f"data/{topic}-exchange-*/*.log")
    return sizes | {"exchange": sum(log.stat().st_size for log in exchange)}
