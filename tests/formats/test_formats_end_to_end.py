"""Real commands and workers, from each format to the settled lists."""

import gzip
import json
import random
import subprocess
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet
import pytest

from stream.input.formats.settings import REGISTRY_FORMATS
from tests.formats.support import change, writer
from tests.support.checks import assert_same_lists, lists_in, lists_of, model_of, rate
from tests.support.pipeline import SKETCHCF, Pipeline, run_cli, wait_until

K = 16  # small enough that sketches drop items
EXACTLY = "--k", K, "--min-change", 0


def ratings(count, seed, start=1_700_000_000):
    """With many re-ratings, and out of order, so that the timestamps must be read too."""
    rng = random.Random(seed)
    return [
        rate(rng.randrange(40), f"{rng.randrange(60):03}", rng.randrange(-2, 11) / 2, start + second)
        for second in rng.sample(range(count), count)
    ]


RATINGS = ratings(1500, seed=1)


@pytest.fixture(scope="module")
def expected():
    lists = lists_of(model_of(RATINGS, k=K))
    assert len(lists) == 40
    return lists


@pytest.fixture
def pipeline(brokers, tmp_path):
    with Pipeline(brokers, tmp_path) as made:
        yield made


def rfc_3339(event):
    return datetime.fromtimestamp(event["timestamp"], UTC).isoformat()


def records_and_options(kind, registry):
    if kind in REGISTRY_FORMATS:
        write = writer(registry.client, kind)
        records = [write(event | {"user": str(event["user"])}) for event in RATINGS]
        return records, ["--format", kind, "--registry-url", registry.url]
    if kind == "debezium":
        # As a database logs them. They are spread over partitions, so their times must still be read.
        logged = sorted(RATINGS, key=lambda event: event["timestamp"])
        return [change("u", it, seconds=it["timestamp"]) for it in logged] + [None], ["--format", kind]
    records = [
        {"user": it["user"], "vote": {"sku": it["item"], "stars": str(it["rating"])}, "at": rfc_3339(it)}
        for it in RATINGS
    ]
    options = "--user-from-key --item-field vote.sku --rating-field vote.stars --timestamp-field at"
    return records, options.split()


@pytest.mark.parametrize("kind", ["mapped json", "debezium", *REGISTRY_FORMATS])
def test_each_topic_format_settles_to_the_same_lists(pipeline, registry, expected, kind):
    records, options = records_and_options(kind, registry)
    pipeline.send(records, keyed="--user-from-key" in options)
    pipeline.start(*EXACTLY, *options)
    pipeline.settle()
    assert_same_lists(pipeline.lists(), expected)
    assert pipeline.rejected() == []


def as_text(events, separator):
    return "".join(separator.join(map(str, event.values())) + "\n" for event in events)


def write_file(path, events):
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pa.Table.from_pylist(events), path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(event) + "\n" for event in events))
    elif path.suffix == ".gz":
        path.write_bytes(gzip.compress(as_text(events, "::").encode()))
    else:
        path.write_text("userId,movieId,rating,timestamp\n" + as_text(events, ","))
    return path


@pytest.mark.parametrize("name", ["ratings.csv", "ratings.dat.gz", "ratings.jsonl", "ratings.parquet"])
def test_each_file_format_settles_to_the_same_lists(tmp_path, expected, name):
    file, output = write_file(tmp_path / name, RATINGS), tmp_path / "lists"
    done = run_cli("ingest", file, "--state", tmp_path / "state", "--output", output, *EXACTLY)
    assert done.returncode == 0, done.stderr
    assert_same_lists(lists_in(output), expected)


def test_a_registry_outage_pauses_intake_and_rejects_nothing(pipeline, own_registry, expected):
    records, options = records_and_options("avro", own_registry)
    own_registry.failure = 503
    pipeline.send(records)
    worker = pipeline.start(*EXACTLY, *options)
    wait_until(lambda: len(own_registry.authorizations) > 1, lambda: f"a second try:\n{worker.log()}")
    assert "answers with HTTP 503" in worker.log()
    assert pipeline.unread("intake", pipeline.input) == len(records)
    own_registry.failure = None
    pipeline.settle()
    assert_same_lists(pipeline.lists(), expected)
    assert pipeline.rejected() == []


def test_a_backfill_among_live_events_gives_the_same_lists_in_few_records(pipeline, tmp_path):
    history, live = ratings(6000, seed=2), ratings(300, seed=3, start=1_710_000_000)
    live[::10] = [event | {"op": "unrate"} for event in live[::10]]
    pipeline.start(*EXACTLY).wait_ready()
    pipeline.send(live[:100], keyed=True)  # these are applied before the older ratings that they replace
    pipeline.settle()
    command = [*SKETCHCF, "produce", "-", "--brokers", pipeline.brokers, "--input", pipeline.input]
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as backfill:
        # This is more than a pipe holds, so the command is running when the live events go on.
        backfill.stdin.write(as_text(history, "\t"))
        backfill.stdin.close()
        for start in range(100, 300, 50):
            pipeline.send(live[start : start + 50], keyed=True)
    assert backfill.returncode == 0
    pipeline.settle()
    assert_same_lists(pipeline.lists(), lists_of(model_of(history + live, k=K)))
    # Each user has 150 events.
    assert max(map(len, pipeline.history().values())) <= 15
