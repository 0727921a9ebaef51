"""The catalog, from a topic on a real broker and from a file."""

import json
import time

import httpx
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewPartitions

from sketchcf import Model
from stream.api.client import RemoteQueries
from stream.errors import StreamError
from stream.input.catalog import read_catalog
from tests.api.support import CATALOG, ingest, rating_events, serving, write_catalog
from tests.support.pipeline import Pipeline, run_cli, wait_until

HIDDEN, SHOWN = {"hidden": True}, {"hidden": False}


def send(pipeline, topic, records, producer=None, **options):
    producer = producer or Producer(pipeline.client)
    for key, value in records:
        producer.produce(topic, json.dumps(value) if isinstance(value, dict) else value, key, **options)
    assert producer.flush(60) == 0


def offered(remote, **narrowing):
    return {it.item for it in remote.recommend("nobody", 1000, **narrowing)}


def test_a_worker_follows_its_topic(brokers, tmp_path):
    events, model = rating_events(), Model()
    model.update(*([it[role] for it in events] for role in ("user", "item", "rating")))
    model.update_catalog(CATALOG)
    with Pipeline(brokers, tmp_path) as pipeline:
        pipeline.create_topic(topic := f"{pipeline.name}-items", 2, cleanup_policy="compact")
        pipeline.send(events)
        send(pipeline, topic, CATALOG.items())
        worker = pipeline.start("--items", topic, "--api-port", 0, "--partitions", 2)
        pipeline.settle()
        with RemoteQueries(worker.wait_ready().url("api")) as remote:

            def wait_for(*items):
                wait_until(lambda: offered(remote, only=range(6)) == set(items), f"the items {items}", 60)

            assert offered(remote, tags=["even"]) == offered(model, tags=["even"])
            wait_for("0", "1", "2", "3", "5")

            bad = [(b"", HIDDEN), (b"\xff", HIDDEN), ("x" * 1025, HIDDEN), ("1", {"tags": "even"})]
            bad += [("deep", b'{"a":' + b"[" * 100_000), ("many", {"tags": ["a"] * 257}), ("empty", b"")]
            send(pipeline, topic, [*bad, ("4", None), ("0", HIDDEN)])
            wait_for("2", "3", "4", "5")
            wait_until(lambda: worker.metrics()["catalog_rejections_total"] == len(bad), "the count", 30)
            assert sum("bad catalog record" in line for line in worker.log().splitlines()) == len(bad)

            pipeline.admin.create_partitions([NewPartitions(topic, 3)])[topic].result()
            wait_until(lambda: len(pipeline.partitions(topic)) == 3, "the new partition")
            an_hour_ago = int(1000 * (time.time() - 3600))
            send(pipeline, topic, [("0", SHOWN)], partition=2, timestamp=an_hour_ago)
            send(pipeline, topic, [("2", HIDDEN)], partition=2)
            wait_for("3", "4", "5")

            pipeline.admin.delete_topics([topic])[topic].result()
            wait_until(lambda: f"{topic} does not exist" in worker.log(), "the loss to be noticed", 60)
            assert worker.metrics()["catalog_up"] == 0
            pipeline.create_topic(topic, 1, cleanup_policy="compact")
            send(pipeline, topic, [("1", SHOWN)])
            wait_for("1", "3", "4", "5")
            assert "was made again" in worker.log()
            wait_until(lambda: worker.metrics()["catalog_up"], "the gauge", 30)
        assert worker.stop() == 0


def test_no_answer_comes_before_the_catalog_is_read(brokers, tmp_path):
    with Pipeline(brokers, tmp_path) as pipeline, httpx.Client(trust_env=False, timeout=120) as http:
        pipeline.create_topic(topic := f"{pipeline.name}-items", 1, cleanup_policy="compact")
        pipeline.send([{"user": "a", "item": item, "rating": 1} for item in ("kept", "gone")])
        # An open transaction keeps every reader from the committed record behind it.
        blocker = Producer({**pipeline.client, "transactional.id": topic, "transaction.timeout.ms": 600_000})
        blocker.init_transactions(60)
        blocker.begin_transaction()
        send(pipeline, topic, [("kept", HIDDEN)], blocker)
        send(pipeline, topic, [("gone", HIDDEN)])
        worker = pipeline.start("--items", topic, "--api-port", 0, "--partitions", 1)
        pipeline.settle()
        refusal = http.get(worker.url("api") + "/v1/recommend?user=b")
        assert (refusal.status_code, worker.get("/readyz").text) == (503, "reading the catalog\n")
        assert "reading the catalog" in refusal.text
        blocker.abort_transaction(60)
        with RemoteQueries(worker.wait_ready().url("api")) as remote:
            assert offered(remote) == {"kept"}


@pytest.mark.parametrize(
    ("policy", "cause"),
    [(None, "does not exist"), ("delete", "policy=delete"), ("compact,delete", "set cleanup.policy=compact")],
)
def test_a_topic_that_cannot_serve_is_refused(brokers, tmp_path, policy, cause):
    with Pipeline(brokers, tmp_path) as pipeline:
        topic = f"{pipeline.name}-items"
        if policy:
            pipeline.create_topic(topic, 1, cleanup_policy=policy)
        result = run_cli(
            "worker", *pipeline.options(), "--state", tmp_path, "--items", topic, "--api-port", 0
        )
        (line,) = result.stderr.splitlines()
        assert result.returncode == 1
        assert topic in line
        assert cause in line


def test_serve_follows_its_file(tmp_path):
    state, path = tmp_path / "state", write_catalog(tmp_path / "catalog.jsonl", {"x": HIDDEN})
    ingest(state, [{"user": "a", "item": item, "rating": 1} for item in "xy"])
    with (
        serving(state, tmp_path / "log", "--items", path) as server,
        RemoteQueries(server.url("api")) as remote,
    ):
        assert offered(remote) == {"y"}
        write_catalog(path, {"y": HIDDEN})
        wait_until(lambda: offered(remote) == {"x"}, "the new catalog", 30)

        path.write_text('{"item": "x", "hidden": true}\n{"item": ')
        wait_until(lambda: "catalog.jsonl:2" in server.log(), "the fault to be noticed", 30)
        assert server.metrics()["catalog_up"] == 0
        ingest(state, [{"user": "a", "item": "z", "rating": 1}])
        wait_until(lambda: "z" in offered(remote), "the new rating", 30)
        assert offered(remote) == {"x", "z"}


def test_a_file_is_read_as_people_save_it(tmp_path):
    lines = [
        '\ufeff{"item": 7, "hidden": true, "price": 3}',
        "",
        '{"item": "x", "hidden": true}',
        '{"item": "x"}',
    ]
    (path := tmp_path / "catalog.jsonl").write_bytes("\r\n".join(lines).encode())
    model = Model()
    model.update(["a", "a"], ["7", "x"], [1, 1])
    model.use_catalog(read_catalog(path))
    assert offered(model) == {"x"}


@pytest.mark.parametrize(
    "line",
    [b"item,tags", b'{"hidden": true}', b'{"item": ""}', b'{"item": 1, "hidden": "yes"}', b" " * 2**23],
    ids=range(5),
)
def test_a_bad_line_refuses_the_file(tmp_path, line):
    (path := tmp_path / "catalog.jsonl").write_bytes(b'{"item": 1}\n' + line)
    with pytest.raises(StreamError, match=r"catalog\.jsonl:2: "):
        read_catalog(path)
