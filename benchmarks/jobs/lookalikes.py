"""Lookalike audiences: whom they find, and how soon."""

import math
from collections.abc import Iterator

import numpy as np

from benchmarks.bench import Bench
from benchmarks.inputs import TITLES, data_folder
from benchmarks.jobs.accuracy import hash_keys
from benchmarks.library import loaded_model
from benchmarks.measure import median_seconds
from benchmarks.rows import Row
from tests.support import datasets

HIDDEN_ITEMS, FEWEST_HOLDERS = 30, 50
SEEDS = 5000


def run(bench: Bench) -> Iterator[Row]:
    """The hidden half of an item's holders in a 10% audience, beside logistic regression."""
    for name in "ml-100k", "movietweetings":
        yield from hidden_holders(bench, TITLES[name], *bench.inputs.real(name).columns()[:2])
    yield from hidden_holders(bench, "Gowalla", *datasets.gowalla(data_folder())[:2])


def run_speed(bench: Bench) -> Iterator[Row]:
    """A 10% audience from 5,000 seeds among 160,000 users."""
    dataset = bench.inputs.typical(160_000)
    model = loaded_model(dataset.path, bench.hash_key)
    seeds = dataset.sample_users(min(SEEDS, dataset.users // 10), bench.seed)
    title = f"10% audience from {len(seeds):,} seeds, {dataset.title}"
    yield Row(title, median_seconds(lambda: model.lookalikes(seeds, "10%")), "s", at_most=2)
    yield Row(
        f"{title}, by nearest", median_seconds(lambda: model.lookalikes(seeds, "10%", by="nearest")), "s"
    )
    yield Row(f"{title}, its lift", median_seconds(lambda: model.lookalike_lift(seeds, "10%")), "s")


def hidden_holders(bench: Bench, title: str, users: np.ndarray, items: np.ndarray) -> Iterator[Row]:
    """Take some items out of the data. Half of an item's holders are the seeds, and the others are sought."""
    random = np.random.default_rng(bench.seed)
    hidden = random.permutation(np.flatnonzero(np.bincount(items) >= FEWEST_HOLDERS))
    hidden = hidden[: 2 if bench.small else HIDDEN_ITEMS]
    kept = ~np.isin(items, hidden)
    # A user with no other item is in nobody's data any more.
    remaining, numbers = np.unique(users[kept], return_inverse=True)
    holders = [random.permutation(np.flatnonzero(np.isin(remaining, users[items == it]))) for it in hidden]
    tasks = [(each[::2].tolist(), each[1::2].tolist()) for each in holders]
    path = bench.new_path(".npz")
    np.savez(path, users=numbers, items=items[kept], ratings=np.ones(len(numbers)))

    found: dict[str, list[float]] = {"common": [], "nearest": []}
    for key in hash_keys(bench):
        model = loaded_model(path, key)
        for by, shares in found.items():
            for seeds, sought in tasks:
                audience = [int(each.user) for each in model.lookalikes(seeds, "10%", by=by)]
                shares.append(np.isin(sought, audience).mean())
    ours, nearest = (100 * float(np.mean(shares)) for shares in found.values())
    size = math.ceil(len(remaining) / 10)
    peer = 100 * bench.peer("logistic:share_found", path=path, tasks=tasks, audience=size)
    yield Row(f"hidden holders found, {title}", ours, "%")
    yield Row(f"hidden holders found by logistic regression, {title}", peer, "%")
    yield Row(f"as a share of logistic regression's, {title}", 100 * ours / peer, "%", at_least=95)
    yield Row(f"hidden holders found by nearest, {title}", nearest, "%")
