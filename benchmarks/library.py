"""Our side of the jobs that need no broker."""

from typing import Any

from benchmarks.measure import load_columns
from sketchcf import Model

LOAD_BATCH = 2_000_000


def loaded_model(path: str, hash_key: str, threads: int = 1, **settings: Any) -> Model:
    model = Model(hash_key=hash_key, threads=threads, **settings)
    columns = load_columns(path)
    for first in range(0, len(columns[0]), LOAD_BATCH):
        model.update(*(column[first : first + LOAD_BATCH] for column in columns))
    model.flush()
    return model


def neighbor_numbers(lists: list[list]) -> list[list[int]]:
    return [[int(neighbor.user) for neighbor in neighbors] for neighbors in lists]
