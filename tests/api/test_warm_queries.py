"""After the warm-up, no query needs a kernel that is not yet compiled."""

import gc
import json
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
from numba.core.dispatcher import Dispatcher

from sketchcf.queries import Catalog
from sketchcf.results import Order, Resemblance, Weight
from sketchcf.settings import Ranking, SearchSettings, SketchSettings
from stream.settings import ListSettings
from stream.state.opening import open_for_queries
from stream.steps.warm_up import warm_up
from tests.api.support import rating_events
from tests.support.pipeline import run_cli


def compiled():
    kernels = (it for it in gc.get_objects() if isinstance(it, Dispatcher))
    return {f"{it.py_func.__name__}{signature}" for it in kernels for signature in it.signatures}


def ask_everything(queries):
    queries.use_catalog(catalog := Catalog())
    catalog.update({item: {"tags": ["even"], "hidden": item == 2} for item in range(0, 300, 2)})
    queries.users()
    for user in [*range(12), "nobody"]:
        for by in get_args(Order):
            queries.recommend(user, by=by, because=True)
            queries.recommend(
                user, by=by, history={1: 5, "new": 2}, tags=["even"], only=range(99), exclude=[4]
            )
        queries.similar_items(user, tags=["even"])
        for weight in get_args(Weight):
            queries.predict(user, 7, weight)
    for by in get_args(Order):
        queries.recommend_many(range(100), by=by)
        queries.recommend(history=dict.fromkeys(range(40), 3), by=by)
    for weight in get_args(Weight):
        queries.predict_many(range(100), range(100), weight)
    for rank_by in get_args(Ranking):
        queries.neighbors_many(range(100), rank_by=rank_by)
        queries.neighbor_records([1], rank_by=rank_by)
    for user in range(1, 12):
        queries.similarity(0, user)
        queries.show(user, rank_by="kendall")
    for by in get_args(Resemblance):
        for seeds in [1], range(100):
            queries.lookalikes(seeds, "10%", by=by)
            queries.lookalike_lift(seeds, "10%", by=by)


@pytest.mark.parametrize("hash_key", [SketchSettings.hash_key, "another-key-of-some-length"])
def test_the_warm_up_leaves_nothing_to_compile(tmp_path, hash_key):
    events = "\n".join(map(json.dumps, rating_events()))
    ingested = run_cli(
        "ingest", "-", "--state", tmp_path / "state", "--k", 16, "--hash-key", hash_key, input=events
    )
    assert ingested.returncode == 0, ingested.stderr
    command = [sys.executable, "-m", __name__, tmp_path / "state", hash_key]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, ""), result.stdout + result.stderr


if __name__ == "__main__":  # a process of its own, in which no other test has loaded kernels
    state = open_for_queries(Path(sys.argv[1]), sys.argv[2], SearchSettings())
    warm_up(state.population.sketch_settings, SearchSettings(), ListSettings())
    ready = compiled()
    assert ready
    ask_everything(state.queries)
    for kernel in sorted(compiled() - ready):
        print(kernel)
