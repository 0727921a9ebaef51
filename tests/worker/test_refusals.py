"""A worker that cannot run says why, in one line."""

import json
import socket

import pytest

from scripts.broker import free_port
from stream.kafka.cluster import Cluster
from stream.kafka.settings import ClusterSettings
from tests.support.checks import rate
from tests.support.pipeline import run_cli, wait_until


def error_of(ended):
    """The one line that a command or a worker ended with."""
    status, text = (ended.wait(), ended.log()) if hasattr(ended, "log") else (ended.returncode, ended.stderr)
    assert status not in (0, None), text
    (line,) = [line for line in text.splitlines() if not line.startswith("{")]
    assert line.startswith("error: ")
    return line


def test_unreachable_broker(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    ended = run_cli("worker", "--brokers", address, "--state", tmp_path / "state", "--metrics-port", 0)
    assert f"cannot reach a Kafka broker at {address}" in error_of(ended)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--k", 0], "k must be"),
        (["--k", "many"], "--k"),
        (["--neighbours", 3], "--neighbours"),
        (["--min-change", "nan"], "min_change"),
        (["--window", "90"], "duration"),
        (["--output", "ratings"], "must all differ"),
        (
            ["--scheme", "k-hash", "--k", 8, "--search", "lsh", "--lsh-bands", 9, "--lsh-rows", 1],
            "needs k of 9",
        ),
        (["--name", "a b"], "--name"),
        (["--config", "missing.toml"], "missing.toml"),
    ],
)
def test_wrong_option(tmp_path, options, cause):
    assert cause in error_of(run_cli("worker", "--brokers", "127.0.0.1:1", "--state", tmp_path, *options))


def test_missing_input_makes_no_topics(pipeline):
    assert f"{pipeline.name}-nope does not exist" in error_of(
        pipeline.start("--input", f"{pipeline.name}-nope")
    )
    assert [name for name in pipeline.admin.list_topics(timeout=10).topics if pipeline.name in name] == [
        pipeline.input
    ]


def test_port_in_use(pipeline):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--metrics-port" in error_of(pipeline.start("--metrics-port", taken.getsockname()[1]))


def test_locked_and_foreign_directories(pipeline, tmp_path):
    ratings = tmp_path / "ratings.csv"
    ratings.write_text("user,item,rating\n1,2,3\n")
    running = pipeline.start(state="shared").wait_ready()
    assert "in use by another process" in error_of(pipeline.start(state="shared"))
    assert "belongs to a worker" in error_of(run_cli("ingest", ratings, "--state", running.state))
    assert run_cli("ingest", ratings, "--state", tmp_path / "files").returncode == 0
    assert "made by `sketchcf ingest`" in error_of(pipeline.start(state="files"))
    assert "not sketchcf's" in error_of(pipeline.start(state="."))
    assert running.stop() == 0
    other = "--name", f"{pipeline.name}-other", "--output", f"{pipeline.name}-other-out"
    assert "mirrors another topic" in error_of(pipeline.start(*other, state="shared"))


def test_other_settings_are_named(pipeline):
    pipeline.send([rate(1, 1), rate(2, 1)])
    first = pipeline.start("--hash-key", "hunter2")
    pipeline.settle()
    assert first.stop() == 0
    line = error_of(pipeline.start("--k", 64, "--scheme", "k-hash", "--hash-key", "hunter3"))
    assert "k is 256 there and 64 here; scheme is bottom-k there and k-hash here; hash-key differs" in line
    assert "hunter" not in line
    assert b"hunter" not in b"".join(it.value() for it in pipeline.read(f"{pipeline.name}-settings"))
    assert "hash-key differs" in error_of(run_cli("neighbors", 1, "--state", first.state))
    assert run_cli("neighbors", 1, "--state", first.state, "--hash-key", "hunter2").returncode == 0
    # A second name on the same output would delete the first one's lists.
    assert "does not account for" in error_of(pipeline.start("--name", f"{pipeline.name}-second"))


def test_of_two_that_start_at_once_with_other_settings_one_runs(pipeline):
    workers = {k: pipeline.start("--k", k) for k in (64, 128)}
    (loser,) = wait_until(lambda: [k for k, worker in workers.items() if not worker.running], "one to end")
    (winner,) = workers.keys() - {loser}
    assert f"k is {winner} there and {loser} here" in error_of(workers[loser])
    workers[winner].wait_ready()


def test_a_newer_format_is_refused_by_name(pipeline):
    pipeline.create_topic(f"{pipeline.name}-settings", 1, retention_ms=-1)
    pipeline.send(
        [json.dumps({"type": "founding", "format": 99}).encode()], topic=f"{pipeline.name}-settings"
    )
    assert "has format version 99" in error_of(pipeline.start())


def test_an_output_topic_that_is_not_compacted(pipeline):
    pipeline.create_topic(pipeline.output, 3)
    assert "cleanup.policy=delete; set it to compact" in error_of(pipeline.start())


def test_more_neighbors_make_room_in_the_output_topic(pipeline):
    assert pipeline.start().wait_ready().stop() == 0
    pipeline.send(rate(n, "i") for n in range(30))
    pipeline.start("--neighbors", 200)
    pipeline.settle()
    assert {len(it) for it in pipeline.lists().values()} == {29}
    config = Cluster(ClusterSettings(pipeline.brokers)).configs([pipeline.output])[pipeline.output]
    assert int(config["max.message.bytes"]) > 200 * 6 * 1024
