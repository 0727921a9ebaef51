"""Shards on a real broker. `tests/steps` checks their logic, and `tests/faults` their failures."""

import os

import httpx
import pytest

from sketchcf import Model
from sketchcf.synthetic import generate
from stream.api.client import RemoteQueries
from tests.support import datasets
from tests.support.checks import (
    assert_same_answers,
    assert_same_lists,
    every_answer,
    lists_of,
    model_of,
    rate,
    rating_events,
)
from tests.support.pipeline import run_cli, wait_until

OPTIONS = "--min-change", 0, "--api-port", 0, "--threads", 1
# Each takes about a minute for every number of shards, so CI runs only the smallest.
REAL_SETS = datasets.NAMES if os.environ.get("SKETCHCF_ALL_SHARDINGS") else ["ml-100k"]


def stop(workers):
    for worker in workers:
        worker.process.terminate()
    assert [worker.wait() for worker in workers] == [0] * len(workers)


def assert_answers_as(model, worker, users, items):
    with RemoteQueries(worker.url("api")) as remote:
        assert_same_answers(every_answer(remote, users, items), every_answer(model, users, items))


@pytest.mark.parametrize("name", REAL_SETS)
def test_real_ratings_give_one_answer_as_the_shards_change(name, pipeline, data_dir):
    data, model = datasets.load(data_dir, name), Model()
    path = datasets.path(data_dir, name)
    assert run_cli("produce", path, "--brokers", pipeline.brokers, "--input", pipeline.input).returncode == 0
    model.update(*data)
    expected, users = lists_of(model), sorted(model.users())[:: len(model) // 8]
    items, published = [*data.items[[0, 500, 9000]].tolist(), "unrated"], None
    for shards in 4, 2, 1:
        workers = pipeline.start_shards(shards, *OPTIONS)
        pipeline.settle(timeout=600)
        assert_same_lists(pipeline.lists(), expected)
        published = published or len(pipeline.read(pipeline.output))
        assert len(pipeline.read(pipeline.output)) == published
        held = [worker.metrics()["users"] for worker in workers]
        assert sum(held) == len(model)
        assert max(held) < 1.2 * len(model) / shards
        if shards < 4:
            assert not any(it.metrics()["events_forwarded_total"] for it in workers)
            assert sum(it.metrics()["lists_searched_total"] for it in workers) < 0.05 * len(model)
        if data.timestamps is not None:  # undated ratings have the times at which they were read
            assert_answers_as(model, workers[-1], users, items)
        stop(workers)
        assert pipeline.reshard(max(1, shards // 2)).returncode == 0
    assert not [
        it for it in pipeline.admin.list_topics().topics if it.startswith(f"{pipeline.name}-exchange")
    ]


def test_lists_and_queries_wait_for_a_shard_that_is_down(pipeline):
    events = rating_events(*generate(300, 100, 8, seed=1))
    pipeline.send(events)
    options = *OPTIONS, "--output-form", "pairs", "--window", "100s"
    first, second = pipeline.start_shards(2, *options)
    pipeline.settle()
    assert "a worker is still running" in pipeline.reshard(3).stderr
    assert "ask any worker with --url" in run_cli("neighbors", "1", "--state", first.state).stderr

    stop([second])
    wait_until(lambda: first.metrics()["shard_up:1"] == 0, "the news")
    refused = httpx.get(first.url("api") + "/v1/neighbors?user=1", trust_env=False)
    assert refused.status_code == 503
    assert "shard 1 has no ready worker" in refused.text
    published, applied = len(pipeline.read(pipeline.output)), first.metrics()["events_applied_total"]
    later = [rate(user, user % 3, 5, 1_700_000_060) for user in range(40)]
    later += [{"op": "erase", "user": user, "timestamp": 1_700_000_061} for user in range(40, 50)]
    pipeline.send(later)
    wait_until(lambda: first.metrics()["events_applied_total"] > applied, "the first shard's sketches")
    wait_until(lambda: first.metrics()["oldest_waiting_list_age_seconds"] > 1, "lists to wait")
    assert len(pipeline.read(pipeline.output)) == published

    wrong = pipeline.start("--shards", 3, "--shard", 1, *options)
    pipeline.start("--shards", 2, "--shard", 1, *options, state=second.state.name)
    assert wrong.wait() == 1
    assert "has --shards 2, and this worker was given 3" in wrong.log()
    pipeline.settle()
    assert_same_lists(pipeline.lists_from_pairs(), lists_of(model_of(events + later, window="100s")))

    # Three users move the window's time, though no shard has three of them.
    latest = [rate(user, 1, 4, 1_700_000_130) for user in ("0", "1", "2")]
    pipeline.send(latest)
    expected = lists_of(model_of(events + later + latest, window="100s"))
    assert len(expected) == 40
    wait_until(lambda: pipeline.lists_from_pairs().keys() == expected.keys(), "the old ratings to expire")
    pipeline.settle()
    assert_same_lists(pipeline.lists_from_pairs(), expected)
