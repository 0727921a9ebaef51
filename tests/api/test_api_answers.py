"""Over HTTP, every query answers as it does from the state directory."""

import json
import subprocess
import sys
from contextlib import closing
from datetime import datetime

import httpx
import msgspec
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from scripts.broker import free_port
from sketchcf import Model
from sketchcf.results import UnknownUserError
from sketchcf.settings import SearchSettings, SketchSettings
from stream.api import routes
from stream.api.client import RemoteQueries
from stream.cli import sketchcf
from stream.input.catalog import read_catalog
from stream.state.opening import open_for_queries
from tests.api.support import ODD_IDS, TOKEN, ingest, serving, with_token
from tests.support.pipeline import run_cli, wait_until


@pytest.fixture(scope="module")
def local(served_state, catalog_file):
    with closing(open_for_queries(served_state, SketchSettings.hash_key, SearchSettings())) as state:
        state.queries.use_catalog(read_catalog(catalog_file))
        yield state.queries


@pytest.fixture
def remote(server):
    with RemoteQueries(server.url("api"), TOKEN) as queries:
        yield queries


QUESTIONS = {
    "size": len,
    "users": lambda it: sorted(it.users()),
    "membership": lambda it: [user in it for user in (1, "a/b", "nobody", "")],
    "similarity": lambda it: [it.similarity(name, 3) for name in ODD_IDS],
    "neighbors": lambda it: it.neighbors(7, 5, "kendall"),
    "more users than one request holds": lambda it: it.neighbors_many(np.arange(200), 1000),
    "records": lambda it: it.neighbor_records(ODD_IDS, 3),
    "show": lambda it: [it.show(name, 3, "kendall") for name in [*ODD_IDS, 7]],
    "predict": lambda it: [it.predict(name, name, "spearman") for name in [*ODD_IDS, "nobody"]],
    "more pairs than one request holds": lambda it: it.predict_many(
        np.arange(1200) % 210, np.arange(1200) % 310
    ),
    "recommend": lambda it: it.recommend(5, 7, by="rating", exclude=[0, "1", "a/b"]),
    "recommend to a stranger": lambda it: it.recommend("nobody"),
    "history": lambda it: it.recommend(history=[(1, 5), ("a/b", 4.5), (1, 2), ("new", 1)]),
    "recent, for a user and a history in its order": lambda it: it.recommend(
        5, by="recent", history=[(30, 5), (2, 4), (11, 5), (30, 3)], because=True
    ),
    "a Series as the history": lambda it: it.recommend(history=pd.Series({30: 5, 2: 4.5})),
    "tags": lambda it: it.recommend(5, tags=np.array(["even", "a/b &c"])),
    "only": lambda it: [it.recommend(5, only=only) for only in (range(100, 140), [])],
    "recommend to more users than one request holds": lambda it: it.recommend_many(
        np.arange(210), 500, tags=["even"], exclude=[2]
    ),
    "many, with reasons": lambda it: it.recommend_many([1, "a/b"], by="recent", only=range(50), because=True),
    "similar items": lambda it: [it.similar_items(name, 5) for name in [*ODD_IDS, 1, "nothing"]],
    "similar items, narrowed": lambda it: it.similar_items(1, tags=["even"], only=range(40), exclude=[2]),
    "fit": lambda it: [it.predict(1, 7, "fit"), it.predict_many([1, 2], [8, 9], "fit")],
    "a share of all users": lambda it: it.lookalikes(range(20), "10%", by="nearest"),
    "lift": lambda it: [it.lookalike_lift(seeds, "50%") for seeds in (range(40), [1])],
    "lookalikes": lambda it: it.lookalikes([1, "名前", "nobody"], 30, skip_unknown=True),
}


@pytest.mark.parametrize("ask", QUESTIONS.values(), ids=QUESTIONS)
def test_the_client_answers_as_the_state_does(local, remote, ask):
    assert ask(remote) == ask(local)
    assert ask(local)


def test_the_client_has_every_query(local, remote):
    assert {name for name in dir(local) if not name.startswith("_")} - set(dir(remote)) == {"use_catalog"}


def test_a_model_copies_a_state_directory_that_is_in_use(local, server, served_state, tmp_path):
    model = Model.load(served_state, threads=1)
    assert sorted(model.users()) == sorted(local.users())
    assert model.neighbor_records(ODD_IDS) == local.neighbor_records(ODD_IDS)
    model.erase([1])
    assert (1 in model, 1 in Model.load(served_state)) == (False, True)
    with pytest.raises(ValueError, match="hash-key differs"):
        Model.load(served_state, "another key")
    with pytest.raises(ValueError, match="is not a state directory"):
        Model.load(tmp_path)


def test_a_url_narrows_as_a_body_does(local, http):
    narrowing = {"tags": ["even", "a/b &c"], "only": list(range(150)), "exclude": [6]}
    for path, asked, expected in [
        ("recommend", {"user": 5, "by": "recent", "because": True}, local.recommend),
        ("similar-items", {"item": 1}, local.similar_items),
    ]:
        found = http.get(f"/v1/{path}", params=asked | narrowing)
        assert found.content == msgspec.json.encode(expected(**asked, **narrowing))
        assert found.json()
        assert all(int(it["item"]) % 6 == 0 for it in found.json())


def test_an_audience_too_large_for_one_answer_is_refused(local, monkeypatch):
    monkeypatch.setattr(routes, "MAX_LOOKALIKES", 100)
    for route in routes.ROUTES:
        if "lookalikes" in route.path:
            with pytest.raises(ValueError, match=f"100% of all is {len(local)}"):
                route.answer(local, [1], "100%")


@pytest.mark.parametrize("name", ODD_IDS, ids=range(len(ODD_IDS)))
def test_any_id_works_in_a_url(local, http, name):
    record = http.get("/v1/neighbors", params={"user": name}).json()
    assert record["user"] == name
    assert [it["user"] for it in record["neighbors"]] == [it.user for it in local.neighbors(name)]
    found = http.get("/v1/recommend", params={"user": 1, "exclude": [name], "n": 1000}).json()
    assert [it["item"] for it in found] == [it.item for it in local.recommend(1, 1000, exclude=[name])]


def test_the_client_raises_what_the_state_does(remote):
    with pytest.raises(UnknownUserError, match="unknown user 'no/body'"):
        remote.similarity(1, "no/body")
    with pytest.raises(ValueError, match="item IDs"):
        remote.recommend(1, history={"": 5})
    with pytest.raises(ValueError, match="up to 100%"):
        remote.lookalikes([1], "101%")
    with pytest.raises(TypeError, match="not a single str"):
        remote.recommend(1, tags="even")
    with pytest.raises(ValueError, match="finite"):
        remote.recommend(history={1: float("nan")})


def test_a_command_prints_the_same_from_a_url_without_loading_kernels(server, served_state):
    arguments = ["neighbors", "a/b", "--json"]
    command = [sys.executable, "-X", "importtime", "-m", "stream", *arguments, "--url", server.url("api")]
    # As in a worker's container, where the environment names a state directory.
    environment = {**with_token(), "SKETCHCF_STATE": "elsewhere"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert json.loads(result.stdout)["neighbors"]
    assert result.stdout == run_cli(*arguments, "--state", served_state).stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "httpx" in imported
    assert not imported & {"numba", "numpy", "fastapi", "rocksdict"}


def test_show_prints_users_text_as_text(local, served_state):
    def printed(*options):
        return CliRunner().invoke(sketchcf, ["show", "a\nb", "--state", str(served_state), *options]).stdout

    held = local.show("a\nb", 2)
    assert printed("--json", "-n", "2").encode() == msgspec.json.encode(held) + b"\n"
    summary, ratings, neighbors = (table.splitlines()[1:] for table in printed("-n", "2").split("\n\n"))
    assert summary[0].split()[:4] == ["a\\nb", "20", "0", "20"]
    assert (len(ratings), len(neighbors)) == (20, 2)
    assert ["\\x00", "1.000"] in [line.split()[:2] for line in ratings]
    assert datetime.fromisoformat(ratings[0].split()[-1]) == held.ratings[0].time


def test_a_command_names_what_went_wrong(server):
    for url, environment, cause in (
        (server.url("api"), with_token(), "unknown user 'nobody'"),
        (server.url("api"), None, "set SKETCHCF_API_TOKEN"),
        (server.url("metrics"), None, "not as sketchcf's API does"),
        (f"127.0.0.1:{free_port()}", None, "no answer from"),
        ("http://me:hunter2@127.0.0.1", None, "--url must be"),
    ):
        result = run_cli("neighbors", "nobody", "--url", url, env=environment)
        (line,) = result.stderr.splitlines()
        assert result.returncode == 1
        assert cause in line
        assert "hunter2" not in line


def test_serve_follows_its_directory(tmp_path):
    state = tmp_path / "state"
    ingest(state, [{"user": user, "item": "i", "rating": 1} for user in "ab"])
    with serving(state, tmp_path / "log") as server, RemoteQueries(server.url("api")) as remote:
        assert [it.user for it in remote.neighbors("a")] == ["b"]
        ingest(state, [{"op": "erase", "user": "b"}, {"user": "c", "item": "i", "rating": 1}])
        wait_until(lambda: [it.user for it in remote.neighbors("a")] == ["c"], "the new ratings", 30)
        assert "kafka_up" not in server.metrics()

        state.rename(tmp_path / "moved")
        wait_until(lambda: server.get("/readyz").status_code == 503, "the loss to be noticed", 30)
        assert httpx.get(server.url("api") + "/v1/status", trust_env=False).status_code == 503
        (tmp_path / "moved").rename(state)
        assert server.wait_ready().metrics()["users"] == len(remote) == 2
        assert server.stop() == 0
