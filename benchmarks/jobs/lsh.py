"""Finding near copies among a million users."""

from collections.abc import Iterator
from statistics import median

import numpy as np

from benchmarks.bench import Bench
from benchmarks.inputs import ITEMS
from benchmarks.library import loaded_model, neighbor_numbers
from benchmarks.measure import REPEATS, median_seconds, resident_bytes, timed
from benchmarks.rows import Row
from sketchcf import Model
from sketchcf.index.bands import band_shape
from sketchcf.settings import SearchSettings, SketchSettings

USERS, PAIRS, UPDATES, TOP = 1_000_000, 4_000, 10_000, 20
MIN_FOUND = 95
# (bands, rows) that should each find a little over 95% of the planted pairs.
RENSA_SHAPES = [(12, 3), (20, 4), (32, 5)]


def run(bench: Bench) -> Iterator[Row]:
    """Banded LSH on planted pairs among 1,000,000 users, beside rensa."""
    dataset = bench.inputs.planted(USERS, PAIRS)
    queries, copies = zip(*dataset.planted_pairs(), strict=True)
    updated = dataset.sample_users(REPEATS * UPDATES, bench.seed)
    new_items = np.random.default_rng(bench.seed).integers(ITEMS, size=len(updated))
    batches = np.column_stack([updated, new_items])[: len(updated) // REPEATS * REPEATS].reshape(
        REPEATS, -1, 2
    )
    task = {"path": dataset.path, "queries": queries, "updates": batches.tolist(), "n": TOP}

    def percent_found(result: dict) -> float:
        return 100 * float(
            np.mean([copy in found for copy, found in zip(copies, result["found"], strict=True)])
        )

    default = band_shape(SketchSettings(), SearchSettings("lsh"))
    rensa = {
        shape: bench.peer("lsh:with_rensa", bands=shape[0], rows=shape[1], **task)
        for shape in [*RENSA_SHAPES, default]
    }
    fastest = min(
        rensa, key=lambda shape: (percent_found(rensa[shape]) < MIN_FOUND, rensa[shape]["query_seconds"])
    )
    measures = [
        ("LSH query", "query_seconds", 1e6 / len(queries), "µs"),
        ("LSH update", "update_seconds", 1e6 / batches.shape[1], "µs"),
        ("LSH memory a user", "bytes", 1 / dataset.users, "bytes"),
    ]
    for shape in dict.fromkeys([fastest, default]):
        settings = {"lsh_bands": shape[0], "lsh_rows": shape[1]}
        ours = bench.isolated("jobs.lsh:with_sketchcf", hash_key=bench.hash_key, shape=settings, **task)
        where = f"{shape[0]} bands of {shape[1]}{' (the default)' * (shape == default)}, {dataset.title}"
        yield Row(f"planted pairs found, {where}", percent_found(ours), "%", at_least=MIN_FOUND)
        for theirs in dict.fromkeys([shape, fastest]):
            beside = (
                f"rensa LSH ({theirs[0]} bands of {theirs[1]}, {percent_found(rensa[theirs]):.1f}% found)"
            )
            for measure, key, scale, unit in measures:
                figures = ours[key] * scale, unit, beside, rensa[theirs][key] * scale
                yield Row(f"{measure}, {where}", *figures, at_least=2 if theirs == shape else None)


def with_sketchcf(
    path: str, hash_key: str, shape: dict, queries: list[int], updates: list[list], n: int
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
    lists = model.neighbors_many(queries, n=n)
    query_seconds = median_seconds(lambda: model.neighbors_many(queries, n=n))
    update_seconds = median(timed(update, model, *np.array(batch).T.copy())[0] for batch in updates)
    return {
        "query_seconds": query_seconds,
        "update_seconds": update_seconds,
        "found": neighbor_numbers(lists),
        "bytes": stored,
    }
