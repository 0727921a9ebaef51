import json
import subprocess
import sys
import time
import uuid

import numpy as np
import pytest
from confluent_kafka import Consumer, TopicPartition

from sketchcf.events.checks import check
from stream.errors import StreamError
from stream.kafka.cluster import Cluster, TopicPlan
from stream.kafka.produce import send_events
from stream.kafka.settings import ClusterSettings
from tests.support.pipeline import run_cli


@pytest.fixture
def topic():
    return f"produce-{uuid.uuid4().hex}"


def events(users):
    ones = np.ones(len(users), np.int64)
    return check(users, np.arange(len(users)), ones, received=ones)[0]


def records_of(brokers, topic):
    cluster = Cluster(ClusterSettings(brokers))
    partitions = [(topic, number) for number in range(cluster.describe([topic])[topic].partitions)]
    count = sum(cluster.ends(partitions, stable=True).values())
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": topic, "fetch.queue.backoff.ms": 5})
    consumer.assign([TopicPartition(*partition, 0) for partition in partitions])
    try:
        return consumer.consume(count, 60)
    finally:
        consumer.close()


def test_the_command_makes_the_topic_sends_good_rows_and_reports_bad_ones(brokers, topic):
    command = [sys.executable, "-m", "stream", "produce", "-", "--brokers", brokers, "--input", topic]
    content = "userId;movieId;rating;op\n21;007;4,5;\n21;8;;\n21;;;erase\n"
    done = subprocess.run(command, input=content, text=True, capture_output=True, timeout=120)
    assert done.returncode == 1
    for said in "made the input topic", '"partitions": 6', "<stdin>:3: rating is missing", "2 events sent":
        assert said in done.stderr
    rating, erase = records = records_of(brokers, topic)
    first, second = (json.loads(record.value()) for record in records)
    assert (first, second) == ({"user": "21", "item": "007", "rating": 4.5}, {"user": "21", "op": "erase"})
    # Java's murmur2 of "21" is -973932308.
    assert (rating.key(), rating.partition(), erase.partition()) == (
        b"21",
        *[(-973932308 & 0x7FFFFFFF) % 6] * 2,
    )


def test_a_file_that_is_mostly_rejected_or_a_dry_run_sends_nothing(brokers, topic, tmp_path):
    (tmp_path / "good").write_text("user,item,rating,ts\n" + "a,1,5,1700000000\n" * 9)
    (tmp_path / "bad").write_text("user,item,rating\na,1,5\na,2,x\na,3,x\n")
    target = "--brokers", brokers, "--input", topic
    ended = run_cli("produce", tmp_path / "good", tmp_path / "bad", *target)
    assert ended.returncode == 1 and "2 of 3 rows" in ended.stderr
    ended = run_cli("produce", tmp_path / "good", *target, "--dry-run")
    assert ended.returncode == 0 and "9 events (9 rate, 0 unrate, 0 erase), dated 2023-11-14" in ended.stderr
    assert not Cluster(ClusterSettings(brokers)).describe([topic])


def test_undated_ratings_do_not_overrule_a_topic_unasked(brokers, topic, tmp_path):
    (tmp_path / "file").write_text("user,item,rating\na,1,5\n")
    command = "produce", tmp_path / "file", "--brokers", brokers, "--input", topic
    assert run_cli(*command).returncode == 0
    assert "1 ratings have no time" in run_cli(*command).stderr
    assert run_cli(*command, "--undated").returncode == 0
    assert len(records_of(brokers, topic)) == 2


def test_a_full_queue_loses_nothing_and_keeps_order(brokers, topic):
    cluster = ClusterSettings(brokers, kafka_option=("queue.buffering.max.messages=2000",))
    assert send_events(cluster, topic, [events(["u"] * 25_000)], partitions=2) == 25_000
    records = records_of(brokers, topic)
    assert [json.loads(record.value())["item"] for record in records] == list(map(str, range(25_000)))
    # Dated 1970 as the events are, they would be deleted by retention.
    assert records[0].timestamp()[1] > 1000 * (time.time() - 3600)


def test_unkeyed(brokers, topic):
    send_events(ClusterSettings(brokers), topic, [events(["a"]), events([]), events(["b"])], keyed=False)
    assert [record.key() for record in records_of(brokers, topic)] == [None, None]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"max.message.bytes": 70}, "confirmed only 0 events.*too large"),
        ({"cleanup.policy": "compact"}, "compacted"),
    ],
)
def test_a_topic_that_would_lose_events_is_an_error(brokers, topic, config, cause):
    Cluster(ClusterSettings(brokers)).create([TopicPlan(topic, 1, config)])
    with pytest.raises(StreamError, match=cause):
        send_events(ClusterSettings(brokers), topic, [events(["a", "b"])])


@pytest.mark.parametrize("good", [0, 1])
def test_a_file_that_fails_says_what_was_sent(brokers, topic, good):
    def batches():
        yield from [events(["a", "b"])] * good
        raise StreamError("cannot read it")

    with pytest.raises(StreamError, match="2 events before this were sent" if good else "^cannot read it$"):
        send_events(ClusterSettings(brokers), topic, batches())
    assert len(Cluster(ClusterSettings(brokers)).describe([topic])) == good
