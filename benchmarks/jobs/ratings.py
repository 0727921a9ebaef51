"""Predicted ratings with the weight "fit"."""

from collections.abc import Iterator

import numpy as np

from benchmarks.bench import Bench
from benchmarks.jobs.accuracy import KEYS, hash_keys
from benchmarks.library import loaded_model
from benchmarks.measure import median_milliseconds
from benchmarks.rows import Row
from sketchcf import Model

HELD_OUT = 0.2


def run(bench: Bench) -> Iterator[Row]:
    """RMSE with Kendall's tau and with `fit`, over five hash keys."""
    keys = hash_keys(bench)
    dataset = bench.inputs.real("ml-100k")
    folds = np.arange(dataset.events) * 5 // dataset.events
    trials = [(key, folds != fold, folds == fold) for key in keys for fold in range(5)]
    yield from rmse(f"the five folds of {dataset.title}", dataset.columns(), trials, 0.905)
    for name, target in ("ml-1m", 0.866), ("jester5k", None), ("movietweetings", None):
        dataset = bench.inputs.real(name)
        columns = dataset.columns()
        held = np.random.default_rng(bench.seed).permutation(dataset.events) < HELD_OUT * dataset.events
        test = held & np.isin(columns[0], columns[0][~held])
        # The keys share out the users.
        trials = [(key, ~held, test & (columns[0] % KEYS == turn)) for turn, key in enumerate(keys)]
        yield from rmse(dataset.title, columns, trials, target)


def run_speed(bench: Bench) -> Iterator[Row]:
    """`predict` with the weight "fit", and `recommend` by rating, among 160,000 users."""
    dataset = bench.inputs.typical(160_000)
    model = loaded_model(dataset.path, bench.hash_key)
    users = dataset.sample_users(500, bench.seed)
    items = dataset.columns()[1][: len(users)].tolist()  # as popular as the items that people rate
    fit = median_milliseconds(model.predict, [(*pair, "fit") for pair in zip(users, items, strict=True)])
    by_rating = median_milliseconds(lambda user: model.recommend(user, by="rating"), zip(users))
    yield Row(f"predict with fit, median, {dataset.title}", fit, "ms", at_most=4)
    yield Row(f"recommend by rating, median, {dataset.title}", by_rating, "ms")


def rmse(title: str, columns: tuple, trials: list[tuple], target: float | None) -> Iterator[Row]:
    """A trial is a hash key, the rows to train on and the rows to test. Gives the mean over the trials."""
    errors: dict[str, list[float]] = {"kendall": [], "fit": []}
    for key, training, test in trials:
        model = Model(hash_key=key, threads=1)
        model.update(*(column[training] for column in columns))
        users, items, ratings = (column[test] for column in columns)
        for weight, found in errors.items():
            predicted = [each.rating for each in model.predict_many(users, items, weight)]
            found.append(np.sqrt(np.mean((predicted - ratings) ** 2)))
    yield Row(f"RMSE with Kendall's tau, {title}", float(np.mean(errors["kendall"])), "")
    yield Row(f"RMSE with fit, {title}", float(np.mean(errors["fit"])), "", at_most=target)
