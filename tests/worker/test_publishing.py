"""What a worker publishes, and what it leaves alone."""

import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from confluent_kafka import Producer

from sketchcf.events.id_column import IdColumn
from sketchcf.synthetic import generate
from stream.steps.partitioning import partitions_of
from tests.support.checks import assert_same_lists, lists_of, model_of, rate, rating_events
from tests.support.pipeline import run_cli, wait_until

EVENTS = rating_events(*generate(300, 400, 15, seed=3))


def test_repeats_and_restarts_publish_nothing_and_one_rating_only_what_it_changed(pipeline):
    pipeline.send(EVENTS)
    worker = pipeline.start("--min-change", 0, state="kept")
    pipeline.settle()
    first = pipeline.history()
    sketches = len(pipeline.read(f"{pipeline.name}-sketches"))

    pipeline.send(EVENTS)
    pipeline.settle()
    assert worker.metrics()["events_applied_total"] == 2 * len(EVENTS)
    for state in "kept", "empty":
        assert worker.stop() == 0
        worker = pipeline.start("--min-change", 0, state=state)
        pipeline.settle()
        assert worker.metrics()["lists_searched_total"] == 0  # it resumed from the marks
    assert pipeline.history() == first
    assert len(pipeline.read(f"{pipeline.name}-sketches")) == sketches

    new = rate(7, "never rated before")
    pipeline.send([new])
    pipeline.settle()
    second = pipeline.history()
    republished = {user for user in second if second[user] != first[user]}
    assert "7" in republished and len(republished) < 100
    for user in republished:
        assert len(second[user]) == len(first[user]) + 1
        assert second[user][-1] != first[user][-1]
    assert_same_lists(pipeline.lists(), lists_of(model_of([*EVENTS, new])))

    asked = run_cli("neighbors", 7, "--state", worker.state, "--json")  # while the worker holds the lock
    assert_same_lists({"7": json.loads(asked.stdout)["neighbors"]}, {"7": pipeline.lists()["7"]})


def test_the_time_of_settling_follows_the_last_list_and_stands_while_idle(pipeline):
    worker = pipeline.start()
    pipeline.settle()
    pipeline.send(EVENTS)
    pipeline.settle()
    settled_at = worker.metrics()["settled_timestamp_seconds"]
    last_list = max(message.timestamp()[1] for message in pipeline.read(pipeline.output)) / 1000
    assert last_list <= settled_at <= time.time()
    time.sleep(1)
    assert worker.metrics()["settled_timestamp_seconds"] == settled_at


def test_a_busy_user_is_published_at_most_twice_a_second(pipeline):
    pipeline.send(rate("still", item) for item in range(400))
    pipeline.start("--min-change", 0).wait_ready()
    producer = Producer(pipeline.client | {"linger.ms": 0})
    for item in range(150):
        producer.produce(pipeline.input, json.dumps(rate("busy", item)))
        time.sleep(0.02)
    producer.flush()
    pipeline.settle()
    times = [message.timestamp()[1] for message in pipeline.read(pipeline.output) if message.key() == b"busy"]
    assert len(times) > 1
    assert min(later - earlier for earlier, later in itertools.pairwise(times)) >= 499


@pytest.mark.parametrize(
    ("options", "settings", "rank_by"),
    [
        (["--scheme", "k-hash", "--k", 64], {"scheme": "k-hash", "k": 64}, "jaccard"),
        (["--search", "lsh", "--lsh-threshold", 0.2], {"search": "lsh", "lsh_threshold": 0.2}, "jaccard"),
        (["--rank-by", "kendall", "--neighbors", 5, "--k", 16], {"k": 16}, "kendall"),
    ],
)
def test_other_settings_give_the_models_answer(pipeline, options, settings, rank_by):
    pipeline.start("--min-change", 0, *options)
    for half in EVENTS[::2], EVENTS[1::2]:
        pipeline.send(half)
        pipeline.settle()
    expected = lists_of(model_of(EVENTS, **settings), 20 if rank_by == "jaccard" else 5, rank_by)
    assert len(expected) > 100
    if rank_by == "jaccard":
        assert_same_lists(pipeline.lists(), expected)
    else:
        assert pipeline.lists() == expected


def test_several_inputs_and_odd_ids(pipeline):
    users = ["a/b c", "é☃", 'quote"\n', "x" * 1024, "\x00", "42"]
    pipeline.create_topic(second := f"{pipeline.name}-more", 2)
    pipeline.send(rate(user, "one") for user in users)
    pipeline.send([*(rate(user, 2) for user in users[:-1]), rate(42, "2")], topic=second)
    worker = pipeline.start("--input", second)
    pipeline.settle()
    assert worker.metrics()["events_total:accepted"] == 12
    lists = pipeline.lists()
    assert set(lists) == set(users)
    assert {(it["jaccard"], it["shared"], it["kendall"]) for each in lists.values() for it in each} == {
        (1, 2, None)
    }


def test_users_go_where_kafkas_java_clients_would_put_them(pipeline):
    random = np.random.default_rng(0)
    keys = [random.bytes(length) for length in range(1, 20) for _ in range(5)]
    producer = Producer(pipeline.client | {"partitioner": "murmur2_random"})
    for key in keys:
        producer.produce(pipeline.input, b"", key)
    producer.flush()
    placed = {message.key(): message.partition() for message in pipeline.read(pipeline.input)}
    assert [placed[key] for key in keys] == partitions_of(IdColumn.of_bytes(keys), 6).tolist()


def test_a_flooding_user_and_an_item_that_everyone_rates_starve_no_one(pipeline):
    worker = pipeline.start("--partitions", 2).wait_ready()
    flooding = threading.Event()

    def flood():
        for first in itertools.count(0, 2000):
            if not flooding.is_set():
                return
            pairs = ((rate("loud", f"own-{n}"), rate(n % 3000, "hit")) for n in range(first, first + 2000))
            pipeline.send(itertools.chain.from_iterable(pairs))

    def published(*users):
        return wait_until(
            lambda: set(users) <= pipeline.lists().keys(), f"the lists of {users[:3]}", pause=0.5
        )

    with ThreadPoolExecutor(1) as pool:
        flooding.set()
        running = pool.submit(flood)
        try:
            published(*map(str, range(3000)))
            pipeline.send([rate("quiet", "hit"), rate("quiet", "rare"), rate(5, "rare")])
            published("quiet")
            assert not running.done()
        finally:
            flooding.clear()
    pipeline.settle()
    assert pipeline.lists()["5"][0]["user"] == "quiet"
    assert worker.metrics()["events_applied_total"] > 8000


def test_history_comes_in_the_default_format_beside_a_mapped_topic(pipeline, tmp_path):
    history, topic = tmp_path / "history.csv", f"{pipeline.name}-history"
    history.write_text("userId,movieId,rating,timestamp\na,1,1,100\na,2,2,100\nb,1,1,100\nb,2,2,100\n")
    assert run_cli("produce", history, "--brokers", pipeline.brokers, "--input", topic).returncode == 0
    pipeline.send([{"who": "b", "item": 1, "rating": 5}])
    pipeline.start("--user-field", "who", "--backfill", topic)
    pipeline.settle()
    assert pipeline.lists()["a"][0]["kendall"] == -1
    assert pipeline.rejected() == []
