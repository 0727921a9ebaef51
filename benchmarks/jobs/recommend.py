"""The speed of recommending, among many users."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks.bench import Bench
from benchmarks.library import LOAD_BATCH
from benchmarks.measure import median_milliseconds, median_seconds
from benchmarks.rows import Row
from sketchcf import Model

QUERIES = 500
START = 1_700_000_000


def run(bench: Bench) -> Iterator[Row]:
    """`recommend`, `recommend_many` and `similar_items` among 160,000 users, on one core."""
    dataset, model = bench.inputs.typical(160_000), Model(hash_key=bench.hash_key, threads=1)
    columns = *dataset.columns(), START + np.arange(dataset.events)
    for first in range(0, dataset.events, LOAD_BATCH):
        model.update(*(column[first : first + LOAD_BATCH] for column in columns))
    catalog = range(columns[1].max() + 1)
    model.update_catalog(
        {item: {"tags": [f"{item % 20} of 20", f"{item % 1000} of 1,000"]} for item in catalog}
    )
    users = dataset.sample_users(QUERIES, bench.seed)
    items = columns[1][:QUERIES].tolist()  # as popular as the items that people rate

    def median(title: str, ask: Callable, ids: list[int], at_most: float | None = None) -> Row:
        milliseconds = median_milliseconds(ask, [(each,) for each in ids])
        return Row(f"{title}, median, {dataset.title}", milliseconds, "ms", at_most=at_most)

    yield median("recommend", model.recommend, users, 4)
    yield median("recommend by recent", partial(model.recommend, by="recent"), users, 4)
    yield median("similar items", model.similar_items, items, 4)
    yield median("recommend with because", partial(model.recommend, because=True), users)
    yield median(
        "recommend among a twentieth of the items", partial(model.recommend, tags=["1 of 20"]), users
    )
    yield median(
        "recommend among a thousandth of the items", partial(model.recommend, tags=["1 of 1,000"]), users
    )
    seconds = median_seconds(lambda: model.recommend_many(users))
    yield Row(f"recommend_many, {dataset.title}", len(users) / seconds, "users/s", at_least=500)
