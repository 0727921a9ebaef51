"""How good recommendations are, on real ratings. docs/accuracy.md has the methods and the figures."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks import ranking
from benchmarks.bench import Bench
from benchmarks.inputs import TITLES, data_folder
from benchmarks.rows import Row
from sketchcf import Model
from sketchcf.settings import MAX_K
from tests.support import datasets

KEYS = 5
TOP = 10
MOMENTS = 2000  # under each key
TRENDING_DAYS = 1, 7, 30
ASKED_ITEMS = 400  # under each key


def hash_keys(bench: Bench) -> list[str]:
    return [f"{bench.hash_key}-{number}" for number in range(1 if bench.small else KEYS)]


def lists_for(bench: Bench, split: datasets.Split, n: int, **settings: Any) -> tuple[list, list]:
    """The recommendations for everyone with a held-out item, and those items."""
    users, items, is_test = split
    model = Model(**settings)
    model.update(users[~is_test], items[~is_test], np.ones(np.count_nonzero(~is_test)))
    wanted = ranking.items_by_user(users[is_test], items[is_test])
    asked = list(wanted)[: 200 if bench.small else None]
    lists = [[int(each.item) for each in found] for found in model.recommend_many(asked, n)]
    return lists, [wanted[user] for user in asked]


def run_gowalla(bench: Bench) -> Iterator[Row]:
    """`recommend` on Gowalla's published split."""
    split = datasets.gowalla(data_folder())
    found = [ranking.recall(*lists_for(bench, split, 20, hash_key=key)) for key in hash_keys(bench)]
    yield Row("recall@20, Gowalla", float(np.mean(found)), "", at_least=0.182)


def run_folds(bench: Bench) -> Iterator[Row]:
    """`recommend` on MovieLens 1M's published top-N folds, beside EASE and ALS."""
    splits = {key: datasets.movielens_fold(data_folder(), fold) for fold, key in enumerate(hash_keys(bench))}
    paths = [bench.new_path(".npz") for _ in splits]
    for path, split in zip(paths, splits.values(), strict=True):
        np.savez(path, **split._asdict())

    def ndcg(**settings: Any) -> float:
        lists = (lists_for(bench, split, TOP, hash_key=key, **settings) for key, split in splits.items())
        return float(np.mean([ranking.ndcg(*each) for each in lists]))

    ours, peers = ndcg(), bench.peer("trained:tuned_ndcg", paths=paths)
    yield Row("nDCG@10, MovieLens 1M folds", ours, "")
    for name, least in ("ease", 97), ("als", 100):
        settings, theirs = peers[name]
        yield Row(f"nDCG@10 of {name.upper()}, tuned to {settings}", theirs, "")
        yield Row(f"nDCG@10 as a share of {name.upper()}'s", 100 * ours / theirs, "%", at_least=least)
    yield Row("nDCG@10 without the seen filter", ndcg(seen_filter=False), "")
    yield Row("nDCG@10 at k = 64", ndcg(k=64), "")
    yield Row("nDCG@10 at k = 64, without the seen filter", ndcg(k=64, seen_filter=False), "")


def run_next_item(bench: Bench) -> Iterator[Row]:
    """How often the next item is in the top 10, with ratings replayed in time order."""
    for name in "ml-100k", "movietweetings":
        ratings, hits = datasets.load(data_folder(), name), Counter[str]()
        keys, moments = hash_keys(bench), 50 if bench.small else MOMENTS
        for turn, key in enumerate(keys):
            hits += replay(ratings, Model(hash_key=key), ["recent", "votes"], moments, [bench.seed, turn])
        for method, count in sorted(hits.items()):
            yield Row(f"next item, {TITLES[name]}, {method}", 100 * count / (len(keys) * moments), "%")


def replay(ratings: datasets.Ratings, model: Model, orders: list, moments: int, seed: list[int]) -> Counter:
    """The hits of each method, at random ratings of the last fifth whose user has an earlier one."""
    order = np.argsort(ratings.timestamps, kind="stable")
    users, items, _, times = columns = [column[order] for column in ratings]
    is_eligible = np.arange(len(users)) >= 0.8 * len(users)
    is_eligible[np.unique(users, return_index=True)[1]] = False
    numbers, owners = (np.unique(ids, return_inverse=True)[1] for ids in (items, users))
    hits, applied = Counter[str](), 0
    for row in np.sort(
        np.random.default_rng(seed).choice(np.flatnonzero(is_eligible), moments, replace=False)
    ):
        model.update(*(column[applied:row] for column in columns))
        applied = row
        for by in orders:
            hits[f"by {by}"] += items[row] in [each.item for each in model.recommend(users[row], TOP, by=by)]
        own = numbers[:row][owners[:row] == owners[row]]
        for days in TRENDING_DAYS:
            first = np.searchsorted(times, times[row] - days * 86_400)
            counts = np.bincount(numbers[first:row], minlength=numbers.max() + 1)
            counts[own] = -1
            hits[f"most rated in {days} d"] += numbers[row] in np.argpartition(-counts, TOP)[:TOP]
    return hits


def run_similar_items(bench: Bench) -> Iterator[Row]:
    """`similar_items` on MovieLens 1M, beside the same score on full lists."""
    columns = bench.inputs.real("ml-1m").columns()
    raters, random, exact = np.bincount(columns[1]), np.random.default_rng(bench.seed), Model(MAX_K)
    exact.update(*columns)
    asked, recalls = [], []
    for key in hash_keys(bench):
        model = Model(hash_key=key)
        model.update(*columns)
        for item in random.choice(len(raters), ASKED_ITEMS, replace=False).tolist():
            true = exact.similar_items(item, 1000)
            best = {each.item for each in true if each.score >= true[TOP - 1].score}  # a tie counts
            asked.append(item)
            recalls.append(sum(each.item in best for each in model.similar_items(item, TOP)) / TOP)
    raters = raters[asked]
    yield Row("similar items, recall@10, any item", float(np.mean(recalls)), "", at_least=0.9)
    for title, weights in {
        "under 20 raters": raters < 20,
        "20 raters or more": raters >= 20,
        "as often as they are rated": raters,
    }.items():
        yield Row(f"similar items, recall@10, {title}", float(np.average(recalls, weights=weights)), "")
