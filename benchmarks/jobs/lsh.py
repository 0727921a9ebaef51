"""Finding near copies among a million users."""

from collections.abc import Iterator

import numpy as np

from benchmarks.bench import Bench
from benchmarks.inputs import ITEMS
from benchmarks.library import loaded_model, neighbor_numbers
from benchmarks.measure import resident_bytes, timed
from benchmarks.rows import Row
from sketchcf import Model

USERS, PAIRS, UPDATES, TOP = 1_000_000, 4_000, 10_000, 20
THRESHOLD = 0.5
MIN_FOUND = 95
# (bands, rows) that should each find a little over 95% of the planted pairs.
RENSA_SHAPES = [(12, 3), (20, 4), (32, 5)]


def run(bench: Bench) -> Iterator[Row]:
    """Banded LSH on planted pairs among 1,000,000 users, beside rensa."""
    dataset = bench.inputs.planted(USERS, PAIRS)
    queries, copies = zip(*dataset.planted_pairs(), strict=True)
    updated = dataset.sample_users(UPDATES, bench.seed)
    new_items = np.random.default_rng(bench.seed).integers(ITEMS, size=len(updated)).tolist()
    task = {
        "path": dataset.path,
        "queries": queries,
        "updates": [*zip(updated, new_items, strict=True)],
        "n": TOP,
    }

    def percent_found(result: dict) -> float:
        return 100 * float(
            np.mean([copy in found for copy, found in zip(copies, result["found"], strict=True)])
        )

    tried = {
        shape: bench.peer("lsh:with_rensa", bands=shape[0], rows=shape[1], **task) for shape in RENSA_SHAPES
    }
    # rensa's best is its fastest shape among those that find enough.
    (bands, rows), rensa = min(
        tried.items(), key=lambda trial: (percent_found(trial[1]) < MIN_FOUND, trial[1]["query_seconds"])
    )
    beside = f"rensa LSH ({bands} bands of {rows}, {percent_found(rensa):.1f}% found)"
    shapes = {
        "the same bands": {"lsh_bands": bands, "lsh_rows": rows},
        "default bands": {"lsh_threshold": THRESHOLD},
    }
    for shape, settings in shapes.items():
        ours = bench.isolated("jobs.lsh:with_sketchcf", hash_key=bench.hash_key, shape=settings, **task)
        where = f"{shape}, {dataset.title}"
        yield Row(f"planted pairs found, {where}", percent_found(ours), "%", at_least=MIN_FOUND)
        for measure, key, scale, unit in [
            ("LSH query", "query_seconds", 1e6 / len(queries), "µs"),
            ("LSH update", "update_seconds", 1e6 / len(updated), "µs"),
            ("LSH memory a user", "bytes", 1 / dataset.users, "bytes"),
        ]:
            yield Row(f"{measure}, {where}", ours[key] * scale, unit, beside, rensa[key] * scale, at_least=2)


def with_sketchcf(
    path: str, hash_key: str, shape: dict, queries: list[int], updates: list[list[int]], n: int
) -> dict:
    settings = {"search": "lsh", **shape}

    def update(model: Model, users: np.ndarray, items: np.ndarray) -> None:
        model.update(users, items, np.full(len(users), 3.0))
        model.neighbors(users[0], n=n)  # so that the index is current too

    update(Model(**settings), np.arange(2), np.zeros(2, dtype=int))  # the compiler's memory is no user's
    before = resident_bytes()
    model = loaded_model(path, hash_key, **settings)
    model.neighbors_many(queries[:1], n=n)
    stored = resident_bytes() - before
    query_seconds, lists = timed(model.neighbors_many, queries, n=n)
    update_seconds, _ = timed(update, model, *np.array(updates).T.copy())
    return {
        "query_seconds": query_seconds,
        "update_seconds": update_seconds,
        "found": neighbor_numbers(lists),
        "bytes": stored,
    }
