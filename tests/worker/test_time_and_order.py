"""The rules of time and order hold on a broker as they do for `ingest`."""

import json
import time

from confluent_kafka import Producer

from sketchcf import SearchSettings, SketchSettings
from stream.state.opening import open_for_queries
from tests.support.checks import assert_same_lists, lists_of
from tests.support.pipeline import Pipeline, run_cli


def rate(user, item, timestamp=None):
    return {"user": user, "item": item, "rating": 3, "timestamp": timestamp}


def erase(user):
    return {"op": "erase", "user": user}


def send(pipeline, events, seconds_ahead, partition=0):
    producer = Producer({**pipeline.client, "enable.idempotence": True})
    for event in events:
        millis = int(1000 * (time.time() + seconds_ahead))
        producer.produce(pipeline.input, json.dumps(event), partition=partition, timestamp=millis)
    assert producer.flush(30) == 0


def test_order_holds_across_record_times_and_restarts(brokers, tmp_path):
    users, fast = [f"u{number}" for number in range(200)], time.time() + 600
    with Pipeline(brokers, tmp_path, input_partitions=2) as pipeline:
        send(pipeline, [it for user in users for it in (rate(user, "old"), erase(user), rate(user, "a"))], 0)
        send(pipeline, [rate("gone", "a", fast), erase("gone"), rate("gone", "b", fast + 1)], 600)
        send(pipeline, [rate("back", "old", fast), erase("back"), erase("lagging")], 0)
        worker = pipeline.start("--partitions", 2)
        pipeline.settle()
        assert worker.metrics()["users"] == 201
        assert worker.stop() == 0

        send(pipeline, [erase("gone"), erase("u0"), erase("u1"), rate("u1", "a")], -3600)
        send(pipeline, [rate("back", "a", time.time()), rate("u2", "old", 1_700_000_000)], 0)
        send(pipeline, [rate("lagging", "a"), rate(None, "a")], -3600, partition=1)
        worker = pipeline.start("--partitions", 2, "--skip-anonymous")
        pipeline.settle()
        lists, metrics = pipeline.lists(), worker.metrics()
        assert lists.keys() == {*users[1:], "back"}
        assert {neighbor["jaccard"] for listed in lists.values() for neighbor in listed} == {1}
        assert [metrics[f"events_total:{it}"] for it in ("accepted", "ignored", "rejected")] == [5, 3, 0]


def test_produce_keeps_the_meaning_of_undated_rows_and_raises(brokers, tmp_path):
    rows = ["ann,x,view", "ann,,leave", "ann,a,buy", "ann,a,view", "ann,b,view", "ann,c,cart"]
    rows += ["bo,a,buy", "bo,b,buy", "bo,b,return", "bo,b,view", "bo,c,cart", ",a,view"]
    (source := tmp_path / "shop.csv").write_text("\n".join(["user,item,event", *rows]))
    table = "view=1", "cart=3", "buy=5", "return=unrate", "leave=erase"
    options = ["--skip-anonymous", "--rating-range=1..5", *(f"--event-rating={it}" for it in table)]
    run_cli("ingest", source, "--state", tmp_path / "ingest", *options, check=True)
    queries = open_for_queries(tmp_path / "ingest", SketchSettings.hash_key, SearchSettings()).queries
    found = queries.similarity("ann", "bo")
    assert (found.jaccard, found.kendall) == (1, 1)
    with Pipeline(brokers, tmp_path) as pipeline:
        run_cli("produce", source, "--brokers", brokers, "--input", pipeline.input, *options, check=True)
        pipeline.start("--partitions", 2)
        pipeline.settle()
        assert_same_lists(pipeline.lists(), lists_of(queries))
