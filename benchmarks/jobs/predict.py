"""Predicting and recommending."""

from collections.abc import Iterator

import numpy as np

from benchmarks.bench import Bench
from benchmarks.library import loaded_model
from benchmarks.measure import median_milliseconds, median_seconds
from benchmarks.rows import Row
from sketchcf import Model

TEST_ROWS = 20_000  # the first of MovieLens 100K's published folds
TOP = 10
SURPRISE = "Surprise KNNBaseline"


def run(bench: Bench) -> Iterator[Row]:
    """`predict` and `recommend` beside Surprise, and `predict` among 160,000 users."""
    yield from beside_surprise(bench)
    dataset = bench.inputs.typical(160_000)
    model = loaded_model(dataset.path, bench.hash_key)
    users = dataset.sample_users(500, bench.seed)
    items = dataset.columns()[1][: len(users)].tolist()  # as popular as the items that people rate
    predict = median_milliseconds(model.predict, zip(users, items, strict=True))
    yield Row(f"predict, median, {dataset.title}", predict, "ms", at_most=2)


def beside_surprise(bench: Bench) -> Iterator[Row]:
    dataset = bench.inputs.real("ml-100k")
    columns = dataset.columns()
    users, items, ratings = (column[:TEST_ROWS] for column in columns)
    queries = dataset.sample_users(50, bench.seed)
    peer = bench.peer(
        "surprise_knn:predict_and_recommend", path=dataset.path, test_rows=TEST_ROWS, queries=queries, n=TOP
    )

    def fitted() -> Model:
        model = Model(hash_key=bench.hash_key, threads=1)
        model.update(*(column[TEST_ROWS:] for column in columns))
        return model

    model = fitted()
    predicted = np.array([prediction.rating for prediction in model.predict_many(users, items)])
    rmse = float(np.sqrt(np.mean((predicted - ratings) ** 2)))
    predict_seconds = median_seconds(lambda: model.predict_many(users, items))
    total_seconds = median_seconds(lambda: fitted().predict_many(users, items))
    recommend = median_milliseconds(lambda user: model.recommend(user, n=TOP), [(user,) for user in queries])
    batch = f"{TEST_ROWS:,} ratings, {dataset.title}"
    yield Row(f"RMSE, first fold of {dataset.title}", rmse, "", SURPRISE, peer["rmse"])
    yield Row(f"predict {batch}", predict_seconds, "s", SURPRISE, peer["predict_seconds"], at_least=5)
    yield Row(
        f"fit, then predict {batch}",
        total_seconds,
        "s",
        SURPRISE,
        peer["fit_seconds"] + peer["predict_seconds"],
    )
    yield Row(
        f"top {TOP} items, {dataset.title}",
        recommend,
        "ms",
        SURPRISE,
        peer["recommend_milliseconds"],
        at_least=100,
    )
