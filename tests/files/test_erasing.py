"""After `ingest` erases a user, the directory has no trace of the ID, and later output is still true."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from sketchcf import SearchSettings, SketchSettings
from stream.cli.ingest import ingest
from stream.state.opening import open_for_ingest
from stream.state.store import LISTS, Store
from tests.releases.write_fixtures import K

# It sorts last among the keys and repeats nothing, so neither prefixes nor compression can hide it.
USER = "zQ7vX2mK9pLw4RtY"
RATINGS = f"user,item,rating\n{USER},1,5\nb,1,4\n{USER},2,5\nc,2,4\nc,3,1\nd,3,1\ne,4,1\nf,4,1\n"
ERASE, NOTHING = f"op,user\nerase,{USER}\n", "user,item,rating\n"
CHANGES = {USER: [], "b": [], "c": ["d"]}


@pytest.fixture
def run(tmp_path):
    def run(content, output=None, *options):
        """The lists that a run appends, by user."""
        (tmp_path / "input").write_text(content)
        path = tmp_path / (output or "none")
        before = len(path.read_text()) if path.exists() else 0
        options += ("--output", path) if output else ()
        arguments = tmp_path / "input", "--state", tmp_path / "state", *options
        run.said = CliRunner().invoke(ingest, list(map(str, arguments)), catch_exceptions=False).output
        lists = map(json.loads, path.read_text()[before:].splitlines() if output else [])
        return {it["user"]: [neighbor["user"] for neighbor in it["neighbors"]] for it in lists}

    return run


def traces(directory, user=USER):
    """The files that hold the ID, plainly or in hexadecimal as RocksDB logs keys."""
    forms = user.encode(), user.encode().hex().encode(), user.encode().hex().upper().encode()
    files = filter(Path.is_file, (directory / "state").rglob("*"))
    return [path.name for path in files if any(form in path.read_bytes() for form in forms)]


@pytest.mark.parametrize("output", ["lists", None])
def test_the_erasing_run_leaves_no_trace(run, tmp_path, output):
    run(RATINGS, "lists")
    run(NOTHING)  # which moves the lists from the log to a table
    assert traces(tmp_path)
    written = run(ERASE, output)
    assert traces(tmp_path) == []
    assert written | run(NOTHING, "lists") == CHANGES
    assert traces(tmp_path) == []
    assert run(NOTHING, "lists") == {} and "not yet emptied" not in run.said


def test_another_output_gets_the_empty_list_once_the_id_is_given(run, tmp_path):
    run(RATINGS, "first")
    run(ERASE)
    assert run(NOTHING, "second") == {"b": [], "c": ["d"]} and "not yet emptied: 1" in run.said
    assert run(ERASE, "second") == {USER: []} and "not yet emptied" not in run.said
    assert traces(tmp_path) == []


@pytest.mark.parametrize(("item", "neighbors"), [(1, ["b"]), (9, [])])
def test_a_user_who_returns(run, item, neighbors):
    run(RATINGS, "first")
    run(ERASE)
    assert run(f"{NOTHING}{USER},{item},5\n", "second")[USER] == neighbors


def test_late_events_of_an_erased_user_count_as_ignored(run, tmp_path):
    run(ERASE)
    run(f"user,item,rating,ts\n{USER},1,5,1700000000\nb,1,5,1700000000\n")
    assert "1 events applied, 1 ignored" in run.said and traces(tmp_path) == []


def test_a_neighbor_who_is_erased_later_leaves_no_trace_either(run, tmp_path):
    run(RATINGS, "lists")
    run("op,user\nerase,b\n")
    run(ERASE)
    assert traces(tmp_path) == []
    assert run(NOTHING, "lists") == CHANGES


def test_the_next_run_finishes_an_erasure_that_was_cut_short(run, tmp_path, monkeypatch):
    run(RATINGS, "lists")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Store, "scrub", lambda store: 1 / 0)
        run(ERASE)
    assert traces(tmp_path)
    assert run(NOTHING, "lists") == CHANGES
    assert traces(tmp_path) == []


def test_a_directory_of_the_first_release(run, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "releases" / "format-1" / "ingest", tmp_path / "state")
    # That release kept the list of a user whom it had erased, as it has `gone`, until a run with output.
    with closing(open_for_ingest(tmp_path / "state", SketchSettings(K), SearchSettings())) as state:
        (stored,) = state.store.scan(LISTS, 1000)
        state.store.write(LISTS, {b"gone": stored[b"busy"].replace(b"busy", b"gone")})
    assert traces(tmp_path, "gone") and traces(tmp_path, "busy")
    assert run(NOTHING, "lists", "--k", K) == {"gone": []}
    assert traces(tmp_path, "gone") == []
    run("op,user\nerase,busy\n", None, "--k", K)
    assert traces(tmp_path, "busy") == []
    changed = {user.decode() for user, value in stored.items() if b'"busy"' in value}
    assert run(NOTHING, "lists", "--k", K).keys() == changed - {"busy"} != set()
