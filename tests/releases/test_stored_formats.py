"""What each release stored opens whole in this one."""

import base64
import json
import math
import shutil
from pathlib import Path

import pytest
import rocksdict
from confluent_kafka import Producer, TopicCollection, TopicPartition

from sketchcf import Model, SearchSettings, SketchSettings
from sketchcf.sketch.records import sealed
from stream.errors import StreamError
from stream.state.manifest import read_manifest
from stream.state.opening import open_for_queries, open_for_worker
from stream.steps.packing import unpack
from tests.releases.write_fixtures import EVENTS, START, K
from tests.support.checks import assert_same_lists, lists_of, rate
from tests.support.oracle import Event, Store
from tests.support.pipeline import Pipeline, run_cli

RELEASES = ["format-1"]


@pytest.fixture(params=RELEASES)
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).parent / request.param, tmp_path / "stored")


def expected(stored, which="stored"):
    return json.loads((stored / "lists.json").read_text())[which]


def assert_stored_lists(queries, stored):
    """Neighbors of equal score may come in another order."""

    def ordered(lists):
        return {user: sorted(own, key=lambda it: (-it["jaccard"], it["user"])) for user, own in lists.items()}

    assert_same_lists(lists_of(queries), expected(stored))
    assert ordered(lists_of(queries)) == ordered(expected(stored))


def test_a_saved_model(stored):
    model = Model.load(stored / "model.sketchcf")
    assert_stored_lists(model, stored)
    assert model.recommend("busy") != [] == model.recommend("heavy")  # who has rated everything
    model.update(["gone"], [1], [5], [START])
    assert "gone" not in model


def test_an_ingest_directory(stored):
    again = stored / "again.jsonl"
    again.write_text("".join(json.dumps(event) + "\n" for event in EVENTS[:-1]))
    ended = run_cli("ingest", again, "--state", stored / "ingest", "--output", "-", "--k", K)
    assert (ended.returncode, ended.stdout) == (0, "")
    state = open_for_queries(stored / "ingest", SketchSettings.hash_key, SearchSettings())
    assert_stored_lists(state.queries, stored)


def open_as_worker(directory):
    settings = SketchSettings(K), SearchSettings()
    return open_for_worker(directory, read_manifest(directory), *settings, math.inf, lambda done: None)


def test_a_worker_directory(stored):
    state = open_as_worker(stored / "worker")
    assert_stored_lists(state.queries, stored)
    assert state.store.positions().keys() == {0, 1}
    state.close()


@pytest.mark.parametrize("shards", [1, 2])
def test_topics(stored, brokers, shards):
    dump = json.loads((stored / "topics.json").read_text())
    with Pipeline(brokers, stored, input_partitions=1) as pipeline:
        names = "--name", pipeline.name, "--output", pipeline.output, "--k", K, "--partitions", 2
        for plan in json.loads(run_cli("topics", *names, "--json").stdout):
            if not plan["name"].endswith("-progress"):  # which format 1 did not have
                pipeline.create_topic(plan["name"], plan["partitions"], **plan["config"])

        def id_of(topic):
            return str(pipeline.admin.describe_topics(TopicCollection([topic]))[topic].result().topic_id)

        producer = Producer(pipeline.client)
        for topic, records in dump["records"].items():
            for partition, *parts in records:
                key, value = (part and base64.b64decode(part) for part in parts)
                if topic == "settings":  # which names the topics, and these have new names and IDs
                    record = json.loads(value.replace(dump["name"].encode(), pipeline.name.encode()))
                    record |= {"id": id_of(record["topic"])} if "id" in record else {}
                    for name in record.get("topic_ids", ()):
                        record["topic_ids"][name] = id_of(name)
                    value = json.dumps(record)
                producer.produce(f"{pipeline.name}-{topic}", value, key, partition)
        assert producer.flush(30) == 0
        group = pipeline.consumer(f"{pipeline.name}-intake")  # where format 1 kept its progress
        group.commit(offsets=[TopicPartition(pipeline.input, 0, 0)], asynchronous=False)
        group.close()

        pipeline.send([rate("gone", 1, 5, START)])
        if shards > 1:
            assert "in place of 1" in pipeline.reshard(shards).stdout
        pipeline.start_shards(shards, "--k", K, "--min-change", 0)
        pipeline.settle()
        assert_same_lists(pipeline.lists(), expected(stored, "with_unapplied"))
        assert [(it["format"], it["value"]) for it in pipeline.rejected()] == [(1, "junk")]


def test_a_sketch_record_and_packed_events_of_version_2():
    folder = Path(__file__).parent / "format-2"
    record, packed = ((folder / name).read_bytes() for name in ("sketch.bin", "events.bin"))
    assert record[0] == packed[0] == 2
    store, applied = Store(SketchSettings(K)), Store(SketchSettings(K))
    store.records = {store.sketcher.keys_of([b"ann"])[0]: record}
    applied.apply(unpack(packed).events)
    for each in store, applied:
        each.apply([Event("raise", "ann", item, 4, 1500) for item in "abc"])
        assert each.entries("ann") == {"a": (2000, 4), "b": (3007, 2), "c": (2000, None)}


def test_newer_directories_and_records_are_refused_by_name_and_left_alone(stored):
    database = rocksdict.Rdict(str(stored / "worker" / "rocksdb"), rocksdict.Options(raw_mode=True))
    key = next(key for key in database.keys() if key.startswith(b"s"))  # noqa: SIM118
    database[key] = sealed(b"\x07" + database[key][1:-4])
    database.close()
    with pytest.raises(StreamError, match="a sketch record has format version 7"):
        open_as_worker(stored / "worker")
    assert any((stored / "worker" / "rocksdb").glob("*.sst"))

    (stored / "ingest" / "sketchcf-ingest.json").write_text('{"format": 7}')
    assert "has format version 7" in run_cli("neighbors", "ann", "--state", stored / "ingest").stderr
