"""Apache DataSketches' tuple sketch, which also keeps a value beside each of the k smallest hashes."""

from collections import defaultdict

import datasketches

from benchmarks.measure import load_columns, median_seconds

LOG2_K = 8


class LatestRating(datasketches.TuplePolicy):
    def create_summary(self) -> float:
        return 0.0

    def update_summary(self, summary: float, update: float) -> float:
        return update

    def __call__(self, summary: float, update: float) -> float:
        return update


def update_seconds(path: str) -> float:
    """It has no batch call, so it gets Python lists, made before the clock starts."""
    users, items, ratings = (column.tolist() for column in load_columns(path))
    policy = LatestRating()

    def update() -> None:
        sketches = defaultdict(lambda: datasketches.update_tuple_sketch(policy, LOG2_K))
        for user, item, rating in zip(users, items, ratings, strict=True):
            sketches[user].update(item, rating)

    return median_seconds(update)
