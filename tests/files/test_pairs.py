"""`ingest --output-form pairs`"""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from sketchcf.synthetic import generate
from stream.cli.export import export
from stream.cli.ingest import ingest
from stream.errors import StreamError
from stream.state.store import Store
from tests.files.test_erasing import USER, traces
from tests.releases.write_fixtures import K
from tests.support.checks import assert_same_lists, lists_of, lists_of_pairs, model_of, rate, rating_events

RATINGS = [rate(USER, 1), rate("b", 1), rate(USER, 2), rate("c", 2), rate("e", 4), rate("f", 4)]
ERASE = [{"op": "erase", "user": USER}]
REMOVALS = {(USER, "b"), ("b", USER), (USER, "c"), ("c", USER)}


@pytest.fixture
def run(tmp_path):
    def run(events, *options, form="pairs"):
        """The lines that a run appends. With `form=None` it has no output."""
        (tmp_path / "input.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
        (output := tmp_path / "output").touch()
        before = len(output.read_text())
        options += ("--output", output, "--output-form", form) if form else ()
        arguments = tmp_path / "input.jsonl", "--state", tmp_path / "state", *options
        ended = CliRunner().invoke(ingest, list(map(str, arguments)), catch_exceptions=False)
        assert ended.exit_code == 0, ended.output
        return list(map(json.loads, output.read_text()[before:].splitlines()))

    return run


def removed(lines):
    assert all(line.keys() == {"user", "neighbor", "removed"} and line["removed"] is True for line in lines)
    return {(line["user"], line["neighbor"]) for line in lines}


def test_a_table_that_follows_the_lines_holds_the_lists(run):
    ratings, table, applied = rating_events(*generate(120, 200, 12, seed=5)), {}, []
    erasures = [{"op": "erase", "user": user} for user in range(10)]
    for events, n in (ratings[::2], 5), (ratings[1::2], 5), (erasures, 5), ([], 3), ([], 6):
        for line in run(events, "--neighbors", n, "--min-change", 0):
            pair = line["user"], line["neighbor"]
            if line.get("removed"):
                del table[pair]
            else:
                assert table.get(pair) != line or n == 3  # a shorter list may repeat a pair that it keeps
                table[pair] = line
        applied += events
        assert_same_lists(lists_of_pairs(table.values()), lists_of(model_of(applied), n))
        assert run([], "--neighbors", n, "--min-change", 0) == []


def test_an_erase_removes_the_pairs_and_leaves_no_trace(run, tmp_path):
    run(RATINGS)
    run([])  # which moves the pairs from the log to a table
    assert traces(tmp_path)
    assert removed(run(ERASE)) == REMOVALS
    assert traces(tmp_path) == []
    assert run([]) == [] and traces(tmp_path) == []


def test_an_erase_without_output_is_refused_once_pairs_are_written(run):
    run([rate("x", 1), {"op": "erase", "user": "x"}], form=None)
    run(RATINGS)
    with pytest.raises(StreamError, match="give --output and --output-form pairs"):
        run([rate("new", 4), *ERASE], form=None)
    assert run([]) == []
    run([rate("new", 4)], form=None)
    assert len(run([])) == 4


@pytest.mark.parametrize("failing", ["sync", "scrub"])  # before and after the removals are written
def test_the_next_run_finishes_an_erasure_that_was_cut_short(run, tmp_path, monkeypatch, failing):
    written = len(run(RATINGS))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Store, failing, lambda store: 1 / 0)
        run(ERASE)
    with pytest.raises(StreamError, match="give --output"):
        run([], form=None)
    run([])
    lines = (tmp_path / "output").read_text().splitlines()[written:]
    assert removed(list(map(json.loads, lines))) == REMOVALS
    assert traces(tmp_path) == []


@pytest.mark.parametrize(("first", "other"), [("lists", "pairs"), ("pairs", "lists")])
def test_the_first_output_fixes_the_form(run, first, other):
    assert run([rate("alone", 9)], form=other) == []
    assert run(RATINGS, form=first)
    with pytest.raises(StreamError, match=f"as {first}, not {other}; give --output-form {first}"):
        run([rate("new", 4)], form=other)
    assert run([], form=first) == []


def test_a_directory_of_the_first_release_has_written_lists(run, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "releases" / "format-1" / "ingest", tmp_path / "state")
    with pytest.raises(StreamError, match="as lists, not pairs"):
        run([], "--k", K)


@pytest.mark.parametrize(
    ("command", "flag"), [(ingest, "--min-interval"), (export, "--min-interval"), (export, "--output-form")]
)
def test_an_option_that_would_do_nothing_is_not_offered(command, flag):
    ended = CliRunner().invoke(command, [flag, "1"])
    assert ended.exit_code == 2 and "No such option" in ended.output
