"""Our side of the jobs that need no broker."""

from typing import Any

from benchmarks.measure import load_columns, median_seconds
from sketchcf import Model

LOAD_BATCH = 2_000_000
UPDATE_BATCH = 10_000


def loaded_model(path: str, hash_key: str, threads: int = 1, **settings: Any) -> Model:
    model = Model(hash_key=hash_key, threads=threads, **settings)
    columns = load_columns(path)
    for first in range(0, len(columns[0]), LOAD_BATCH):
        model.update(*(column[first : first + LOAD_BATCH] for column in columns))
    model.flush()
    return model


def update_rate(path: str, hash_key: str, flush_each: bool = False) -> float:
    columns = load_columns(path)

    def update() -> None:
        model = Model(hash_key=hash_key, threads=1)
        for first in range(0, len(columns[0]), UPDATE_BATCH):
            model.update(*(column[first : first + UPDATE_BATCH] for column in columns))
            if flush_each:
                model.flush()
        model.flush()

    update()  # loads the kernels
    return len(columns[0]) / median_seconds(update)


def search_microseconds(path: str, hash_key: str, queries: list[int], n: int) -> float:
    model = loaded_model(path, hash_key)
    model.neighbors_many(queries, n=n)  # builds the index and loads the kernels
    return 1e6 * median_seconds(lambda: model.neighbors_many(queries, n=n), repeats=15) / len(queries)


def neighbor_numbers(lists: list[list]) -> list[list[int]]:
    return [[int(neighbor.user) for neighbor in neighbors] for neighbors in lists]
