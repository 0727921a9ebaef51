"""Compile the kernels that the default settings use, with shards or without, by using them."""

import json
import tempfile
from contextlib import closing
from pathlib import Path

from sketchcf.settings import SearchSettings, SketchSettings
from sketchcf.synthetic import generate
from stream.cli import sketchcf
from stream.settings import ListSettings
from stream.state.opening import open_for_queries
from stream.steps.warm_up import warm_up


def ingest(folder: Path, events: list[dict[str, object]]) -> None:
    path = folder / "events.jsonl"
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    arguments = ["ingest", path, "--state", folder / "state", "--output", folder / "lists.jsonl"]
    sketchcf.main(list(map(str, arguments)), standalone_mode=False)


def main() -> None:
    warm_up(SketchSettings(), SearchSettings(), ListSettings(), sharded=True)
    # Many of these users have more than k ratings, which takes other paths.
    rows = zip(*(column.tolist() for column in generate(100, 2000, 150)), strict=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        ingest(folder, [{"user": user, "item": item, "rating": rating} for user, item, rating in rows])
        dated = {"user": "1", "item": "new", "rating": 1, "timestamp": "2020-01-01T00:00:00Z"}
        ingest(folder, [dated, {"op": "unrate", "user": 1, "item": 1}, {"op": "erase", "user": 99}])
        with closing(open_for_queries(folder / "state", SketchSettings.hash_key, SearchSettings())) as state:
            queries = state.queries
            for user in range(1, 50):
                queries.similarity(0, user)
                queries.recommend(user, by="rating", exclude=[1])
            queries.neighbors(0, rank_by="kendall")
            queries.predict_many([0, 1], [1, 2], "spearman")
            queries.recommend(history={1: 5.0, 2: 3.0})
            queries.lookalikes(list(range(50)))
            queries.lookalikes([0])


if __name__ == "__main__":
    main()
