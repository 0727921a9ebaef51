"""An erased user leaves every copy, down to the files."""

import shutil
import time
from contextlib import closing

import rocksdict
from confluent_kafka import Consumer, TopicPartition

from stream.kafka.cluster import Cluster
from stream.kafka.settings import ClusterSettings
from tests.support.checks import rate
from tests.support.pipeline import Pipeline, run_cli, wait_until

# Text that compression cannot hide, since nothing else resembles it.
USER, ITEM = "Qz7XkV2pWb9J", "Hm4RtY8cNf3L"


def files_holding(text, *directories):
    found = []
    for path in (path for directory in directories for path in directory.rglob("*")):
        try:
            if path.is_file() and text.encode() in path.read_bytes():
                found.append(path)
        except FileNotFoundError:  # cleaned meanwhile
            found.append(path)
    return found


def live_records(state, scratch):
    copy = shutil.copytree(state / "rocksdb", scratch)
    database = rocksdict.Rdict(str(copy), rocksdict.Options(raw_mode=True))
    return b"".join(key + value for key, value in database.items())


def test_erase_reaches_lists_queries_stores_and_topic_files(own_broker, tmp_path):
    broker = own_broker()
    with Pipeline(broker.address, tmp_path) as pipeline:
        options = "--partitions", 2, "--compaction-lag", "6s"
        pipeline.send([rate(user, item) for user in (USER, "a", "b", "c", "d") for item in range(5)])
        pipeline.send([rate(USER, ITEM)])
        away = pipeline.start(*options, state="away")
        pipeline.settle()
        assert USER in pipeline.lists()
        own = [
            path for path in (broker.directory / "data").glob(f"{pipeline.name}-*") if "-in-" not in path.name
        ]
        assert files_holding(ITEM, *own) and files_holding(ITEM, away.state)
        assert away.stop() == 0
        Cluster(ClusterSettings(broker.address)).set_config(pipeline.output, "delete.retention.ms", 8000)

        worker = pipeline.start(*options)
        pipeline.send([{"op": "erase", "user": USER, "timestamp": 1_700_000_001}])
        pipeline.settle()
        assert USER not in str(pipeline.lists()) and len(pipeline.lists()) == 4
        assert pipeline.history()[USER][-1] is None
        assert f"unknown user '{USER}'" in run_cli("neighbors", USER, "--state", worker.state).stderr
        recommended = run_cli("recommend", "--rated", "0=3", "--state", worker.state)
        assert recommended.returncode == 0 and ITEM not in recommended.stdout

        # Nothing more is sent, so only the worker's own doing can get quiet partitions cleaned.
        wait_until(lambda: not files_holding(ITEM, *own, worker.state), "the ratings to go", timeout=90)
        assert not files_holding(USER, worker.state)
        assert USER not in str([message.value() for message in pipeline.read(pipeline.output)])
        wait_until(lambda: not files_holding(USER, *own), "the ID to go", timeout=90)
        # A sink sees nothing of that, or an ordinary tombstone if it reads aborted records.
        assert {message.key() for message in pipeline.read(pipeline.output)} == {b"a", b"b", b"c", b"d"}
        uncommitted = {"group.id": "sink", "isolation.level": "read_uncommitted"}
        with closing(Consumer(pipeline.client | uncommitted)) as sink:
            sink.assign([TopicPartition(pipeline.output, number, -1) for number in range(2)])
            (aborted,) = wait_until(lambda: sink.consume(1, 1), "a segment to be closed")
            assert aborted.key().decode() and aborted.value() is None

        # A worker that was away learns of it from the marker, which also outlasts a late event.
        assert worker.stop() == 0
        back = pipeline.start(*options, state="away")
        pipeline.send([rate(USER, 1)])
        pipeline.settle()
        assert back.metrics()["users"] == 4
        assert back.stop() == 0
        stored = live_records(back.state, tmp_path / "copy")
        assert stored and USER.encode() not in stored and ITEM.encode() not in stored


def test_a_store_is_rewritten_at_start_and_then_only_after_an_erase(pipeline):
    worker = pipeline.start("--partitions", 1, "--compaction-lag", "2s")

    def rewrites():
        return worker.log().count("rewriting the store")

    wait_until(rewrites, "the first rewrite")
    pipeline.send([rate(USER, 1), rate("a", 1)])
    pipeline.settle()
    time.sleep(2)  # some periods, in which it must not happen
    assert rewrites() == 1
    # In one batch, so that no marker is ever stored.
    erase = {"op": "erase", "user": USER, "timestamp": 1_700_000_001}
    pipeline.send([erase, rate(USER, 2, timestamp=1_700_000_002)], partition=0)
    wait_until(lambda: rewrites() == 2, "the second rewrite")


def test_events_that_cannot_be_deleted_are_reported_and_tried_again(pipeline):
    pipeline.send([rate("a", 1)])
    events, cluster = f"{pipeline.name}-events", Cluster(ClusterSettings(pipeline.brokers))
    worker = pipeline.start("--partitions", 1)
    wait_until(lambda: worker.metrics()["events_applied_total"], "the event")
    # Kafka refuses to delete records from a compacted topic, which takes only those with keys.
    cluster.set_config(events, "cleanup.policy", "compact")
    producer = cluster.producer({})
    producer.produce(events, None, b"key")
    assert producer.flush(30) == 0
    wait_until(lambda: worker.metrics()["event_deletion_failing"], "the report")
    assert "applied events are not being deleted" in worker.log()
    cluster.set_config(events, "cleanup.policy", "delete")
    wait_until(lambda: not worker.metrics()["event_deletion_failing"], "the recovery")
    assert cluster.starts([(events, 0)]) == cluster.ends([(events, 0)], stable=False)
