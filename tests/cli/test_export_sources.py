"""`export` from the output topic and from an API, beside what a state directory gives."""

import json
from itertools import count

import click
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from confluent_kafka import Producer

from sketchcf.similarity.estimates import HALF_TRUST
from sketchcf.synthetic import generate
from stream import exporting
from stream.cli import sketchcf
from stream.deployment import output_topic
from stream.deployment.settings_topic import VERSION, DeploymentRecord, SettingsTopic
from stream.errors import StreamError
from stream.kafka.cluster import Cluster
from stream.kafka.reader import Reader
from stream.kafka.settings import ClusterSettings, TopicSettings
from tests.support.checks import assert_same_answers, lists_in, rate, rating_events
from tests.support.pipeline import Pipeline

EVENTS = [*rating_events(*generate(40, 60, 12, seed=3)), rate('é"\n', 1), rate('é"\n', 2)]
LATER = [{"op": "erase", "user": 7}, rate(3, 59, 1)]
EVERYONE = 50  # neighbors, so that no tie decides who is listed


def run(*arguments):
    result = CliRunner().invoke(
        sketchcf, list(map(str, arguments)), catch_exceptions=False, standalone_mode=False
    )
    return result.stderr


def score_of(row, rank_by):
    """What the rank goes by. Neighbors who are tied in it may come in any order."""
    if rank_by == "jaccard" or row[rank_by] is None:
        return row[rank_by]
    return round(row[rank_by] * row["shared"] / (row["shared"] + HALF_TRUST), 6)


def rows_of(path, rank_by):
    """A Parquet file's schema, its scores in the order of the ranks, and its rows without those."""
    table = pq.read_table(path)
    rows = table.to_pylist()
    ranks = {(it["user"], it.pop("rank")): score_of(it, rank_by) for it in rows}
    return table.schema, ranks, sorted(rows, key=lambda it: (it["user"], it["neighbor"]))


@pytest.fixture
def pipeline(brokers, tmp_path):
    with Pipeline(brokers, tmp_path) as made:
        yield made


@pytest.mark.parametrize(("form", "rank_by", "shards"), [("lists", "jaccard", 2), ("pairs", "kendall", 1)])
def test_every_source_gives_the_same_files(pipeline, tmp_path, monkeypatch, form, rank_by, shards):
    monkeypatch.setattr(exporting, "_PUBLISHED_AT_ONCE", 300)
    config, whole = tmp_path / "worker.toml", tmp_path / "whole"
    settings = {"brokers": pipeline.brokers, "name": pipeline.name, "shards": shards, "partitions": 2}
    settings |= {"output-form": form, "rank-by": rank_by, "neighbors": EVERYONE, "min-change": 0}
    settings |= {"state": str(tmp_path / f"{pipeline.name}-shard-0")}
    config.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))
    pipeline.send(EVENTS)
    workers = pipeline.start_shards(shards, "--config", config, "--api-port", 0)
    (tmp_path / "events.jsonl").write_text("".join(json.dumps(it) + "\n" for it in EVENTS + LATER))
    run("ingest", tmp_path / "events.jsonl", "--state", whole)
    pipeline.settle()
    pipeline.send(LATER)
    pipeline.settle()

    def export(name, *options):
        assert run("export", tmp_path / name, "--config", config, *options).endswith("40 lists written\n")
        return tmp_path / name

    # The config file's directory is passed over if it is one shard's.
    topic = () if shards > 1 else ("--brokers", pipeline.brokers)
    assert rows_of(export("a.parquet", *topic), rank_by) == rows_of(
        export("b.parquet", "--state", whole), rank_by
    )
    found, expected = lists_in(export("a.jsonl", *topic)), lists_in(export("b.jsonl", "--state", whole))
    assert {user: sorted(map(str, it)) for user, it in found.items()} == {
        user: sorted(map(str, it)) for user, it in expected.items()
    }

    def recommended(*source):
        lines = export("items.jsonl", "--recommendations", "-n", 3, *source).read_text().splitlines()
        return {it["user"]: it for it in map(json.loads, lines)}

    assert_same_answers(recommended("--url", workers[0].url("api")), recommended("--state", whole))
    for options, remedy in [([], "--brokers"), (["--recommendations"], "--url")] if shards > 1 else []:
        with pytest.raises(StreamError, match=f"only shard 1 of 2; export with {remedy}"):
            run("export", tmp_path / "c.jsonl", "--state", workers[1].state, *options)


class Output:
    """An output topic of one partition, which the test writes as a worker would."""

    def __init__(self, pipeline):
        self.pipeline, self.path, self._ids = pipeline, pipeline.directory / "lists.jsonl", count()
        names = TopicSettings(name=pipeline.name)
        for topic in names.settings, pipeline.output:
            pipeline.create_topic(topic, 1)
        settings = SettingsTopic(
            Cluster(ClusterSettings(pipeline.brokers)), names.settings, names.owner_group
        )
        settings.append(DeploymentRecord({}, pipeline.output, 1, {}, format=VERSION))

    def begin(self, user, shared):
        """The producer, with the list in an open transaction."""
        own = {"transactional.id": f"{self.pipeline.name}-{next(self._ids)}", "retry.backoff.ms": 5}
        producer = Producer(self.pipeline.client | own)
        producer.list_topics(self.pipeline.output, 10)
        producer.init_transactions(30)
        producer.begin_transaction()
        neighbor = {"user": "n", "jaccard": 1, "kendall": None, "spearman": None, "shared": shared}
        value = json.dumps({"user": user, "neighbors": [neighbor | {"exact": True}]})
        producer.produce(self.pipeline.output, value, user)
        assert producer.flush(30) == 0
        return producer

    def export(self, *options):
        run("export", self.path, "--brokers", self.pipeline.brokers, "--name", self.pipeline.name, *options)
        return {user: neighbors[0]["shared"] for user, neighbors in lists_in(self.path).items()}


def test_only_committed_lists_count_and_none_is_passed_over(pipeline, monkeypatch):
    output = Output(pipeline)
    assert output.export() == {}
    output.begin("a", 1).commit_transaction()
    crashed = output.begin("a", 2)
    output.begin("behind", 3).commit_transaction()
    with monkeypatch.context() as patch, pytest.raises(StreamError, match="a transaction stays open"):
        patch.setattr(output_topic, "_STALLED_SECONDS", 0.2)
        output.export()
    crashed.abort_transaction()
    assert output.export() == {"a": 1, "behind": 3}

    # What comes during a long read may have replaced an unread record.
    between, arrivals = Reader.between, ["late"]

    def read_slowly(*arguments):
        while arrivals:
            output.begin(arrivals.pop(), 4).commit_transaction()
        return between(*arguments)

    monkeypatch.setattr(Reader, "between", read_slowly)
    monkeypatch.setattr(output_topic, "_TOO_BRIEF_FOR_CLEANING_SECONDS", 0)
    assert output.export() == {"a": 1, "behind": 3, "late": 4}

    with pytest.raises(click.UsageError, match="--rank-by goes with --state"):
        output.export("--rank-by", "kendall")
    for shared in -1, "many":
        output.begin("a", shared).commit_transaction()
        with pytest.raises(StreamError, match="a record that no worker wrote"):
            output.export()
    assert len(lists_in(output.path)) == 3
    with pytest.raises(StreamError, match="no worker has run under the name"):
        output.export("--name", f"{pipeline.name}-other")


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ("", "give --state DIR or --brokers"),
        ("--recommendations", "give --state DIR or --url"),
        ("--state st --brokers {}", "two sources"),
        ("--brokers {} --recommendations", "for recommendations, give --url"),
        ("--brokers {} --neighbors 5", "--neighbors goes with --state"),
        ("--url {}", "--url goes with --recommendations"),
    ],
)
def test_a_source_that_cannot_give_what_is_asked_is_refused(brokers, options, error):
    with pytest.raises(click.UsageError, match=error):
        run("export", "-", *options.format(brokers).split())
