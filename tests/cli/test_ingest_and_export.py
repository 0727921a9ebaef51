"""`ingest`, `export`, `demo`, and options from the environment and a file."""

import json
import os
import re

import pyarrow.parquet as pq
import pytest
from confluent_kafka.admin import AdminClient

from sketchcf import Model
from sketchcf.synthetic import generate
from tests.support.checks import lists_in, lists_of, rate
from tests.support.pipeline import run_cli


def write_events(path, events):
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return path


def test_later_runs_append_only_changes(tmp_path):
    output = tmp_path / "lists.jsonl"

    def ingest(events):
        before = len(output.read_text().splitlines()) if output.exists() else 0
        path = write_events(tmp_path / "events.jsonl", events)
        assert run_cli("ingest", path, "--state", tmp_path / "state", "--output", output).returncode == 0
        return {
            it["user"]: it["neighbors"] for it in map(json.loads, output.read_text().splitlines()[before:])
        }

    events = [rate("a", 1), rate("b", 1), rate("c", 2), rate("d", 2), rate("alone", 3)]
    assert set(ingest(events)) == {"a", "b", "c", "d"}
    assert ingest(events) == {}
    assert ingest([{"op": "erase", "user": "a"}]) == {"a": [], "b": []}


def test_bad_rows_are_reported_and_good_ones_applied(tmp_path):
    path = tmp_path / "ratings.csv"
    path.write_text("user,item,rating\na,1,5\na,2,oops\nb,1,4\n")
    ended = run_cli("ingest", path, "--state", tmp_path / "state", "--output", "-")
    assert ended.returncode == 1
    assert f"{path}:3: " in ended.stderr and "1 of 3 rows were rejected" in ended.stderr
    assert [json.loads(line)["user"] for line in ended.stdout.splitlines()] == ["a", "b"]


def test_a_dry_run_or_a_file_that_is_mostly_rejected_changes_nothing(tmp_path):
    path, state = tmp_path / "ratings.csv", tmp_path / "state"
    path.write_text("user,item,rating\na,1,5\n")
    assert "dry run: 1 events" in run_cli("ingest", path, "--state", state, "--dry-run").stderr
    assert not state.exists()
    path.write_text("user,item,rating\na,1,5\nb,1,x\nc,1,x\n")
    assert "nothing was used" in run_cli("ingest", path, "--state", state).stderr
    assert "unknown user" in run_cli("neighbors", "a", "--state", state).stderr


def test_options_come_from_flags_then_environment_then_file(tmp_path):
    path = write_events(tmp_path / "events.jsonl", [rate(user, 1) for user in range(9)])
    config = tmp_path / "sketchcf.toml"
    config.write_text('neighbors = 2\nmin_change = 0\nbrokers = "for other commands"\n')

    def length(name, *flags, **variables):
        options = "--state", tmp_path / name, "--output", "-", "--config", config
        ended = run_cli("ingest", path, *options, *flags, env=os.environ | variables)
        return len(json.loads(ended.stdout.splitlines()[0])["neighbors"])

    assert length("file") == 2
    assert length("variable", SKETCHCF_NEIGHBORS="3") == 3
    assert length("flag", "--neighbors", 4, SKETCHCF_NEIGHBORS="3") == 4
    config.write_text("neighbours = 2\n")
    assert "unknown key, 'neighbours'" in run_cli("ingest", path, "--config", config).stderr
    assert (
        "k is 256 there and 8 here" in run_cli("ingest", path, "--state", tmp_path / "file", "--k", 8).stderr
    )


def test_export_writes_every_current_list(tmp_path):
    columns, model = generate(200, 300, 10, seed=6), Model()
    model.update(*columns)
    path = tmp_path / "ratings.csv"
    path.write_text(
        "user,item,rating\n" + "".join(f"{u},{i},{r}\n" for u, i, r in zip(*columns, strict=True))
    )
    assert run_cli("ingest", path, "--state", tmp_path / "state").returncode == 0
    for name in "lists.jsonl", "lists.parquet":
        assert run_cli("export", tmp_path / name, "--state", tmp_path / "state").returncode == 0
    assert lists_in(tmp_path / "lists.jsonl") == lists_of(model)
    rebuilt = {}
    for row in pq.read_table(tmp_path / "lists.parquet").to_pylist():
        neighbors = rebuilt.setdefault(row.pop("user"), [])
        assert row.pop("rank") == len(neighbors) + 1
        neighbors.append({"user": row.pop("neighbor"), **row})
    assert rebuilt == lists_of(model)
    assert (
        "cannot tell the format"
        in run_cli("export", tmp_path / "x.csv", "--state", tmp_path / "state").stderr
    )


@pytest.mark.parametrize("through_kafka", [False, True])
def test_the_demo_shows_a_list_following_its_user(through_kafka, request):
    options = ["--brokers", request.getfixturevalue("brokers")] if through_kafka else []
    ended = run_cli("demo", *options)
    assert ended.returncode == 0, ended.stderr
    assert re.findall(r"exact\n(\w+)-fan", ended.stdout) == ["horror", "comedy", "western"]
    assert "again.\n0 of 4,001 lists changed" in ended.stdout
    if through_kafka:
        topics = AdminClient({"bootstrap.servers": options[1]}).list_topics(timeout=10).topics
        assert not [name for name in topics if name.startswith("sketchcf-demo-")]
