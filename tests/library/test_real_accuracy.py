"""Accuracy on real ratings, at default settings. With `-s`, these print the figures of docs/accuracy.md."""

import numpy as np
import pytest

from sketchcf import Model, SketchSettings
from sketchcf.evaluation.fitted import Fitted
from sketchcf.evaluation.report import EvaluationSettings
from sketchcf.evaluation.run import Trial
from sketchcf.evaluation.split import split
from sketchcf.events import checks
from sketchcf.sketch import seen
from tests.support import datasets

KEYS = [f"key {number}" for number in range(5)]


def events_of(data_dir, name):
    users, items, ratings, _ = datasets.load(data_dir, name)
    return checks.check(users, items, ratings, received=np.ones(len(users), np.int64))[0]


def test_rmse_on_the_five_folds_of_movielens_100k(data_dir):
    ratings, errors = events_of(data_dir, "ml-100k"), []
    folds = np.arange(ratings.size) // 20_000
    for fold in range(5):
        training, test = (
            ratings.take(np.flatnonzero(folds != fold)),
            ratings.take(np.flatnonzero(folds == fold)),
        )
        for key in KEYS:
            found = Fitted(training, SketchSettings(hash_key=key)).predict_many(
                test.users.to_text(), test.items.to_text()
            )
            errors.append(np.sqrt(np.mean(([each.rating for each in found] - test.ratings) ** 2)))
    print(f"ml-100k folds: RMSE {np.mean(errors):.4f}")
    assert 0.91 < np.mean(errors) <= 0.928


@pytest.mark.parametrize("wild", [1, 100])
def test_wild_ratings_leave_the_rmse_as_it_was(data_dir, wild):
    users, items, ratings, _ = datasets.load(data_dir, "ml-100k")
    dirty, errors = ratings.astype(float), []
    dirty[np.random.default_rng(0).integers(20_000, 100_000, wild)] = 1_700_000_000
    for given in ratings, dirty:
        model = Model()
        model.update(users[20_000:], items[20_000:], given[20_000:])
        found = model.predict_many(users[:20_000], items[:20_000])
        errors.append(np.sqrt(np.mean(([each.rating for each in found] - ratings[:20_000]) ** 2)))
    print(f"ml-100k: RMSE {errors[0]:.4f}, with {wild} wild ratings {errors[1]:.4f}")
    assert errors[1] == pytest.approx(errors[0], abs=0.001)


@pytest.mark.parametrize(
    ("name", "sample"), [("ml-1m", 3000), ("jester5k", 1000), ("movietweetings", 20_000)]
)
def test_rmse_beats_the_bias_baseline(data_dir, name, sample):
    parts, errors = split(events_of(data_dir, name), EvaluationSettings(sample=sample)), []
    users, items = np.array(parts.test.users.to_text()), np.array(parts.test.items.to_text())
    for turn, key in enumerate(KEYS):  # each key takes a fifth of the users, to keep this quick
        rows = users.astype(int) % len(KEYS) == turn
        found = Fitted(parts.training, SketchSettings(hash_key=key)).predict_many(users[rows], items[rows])
        errors.extend([each.rating for each in found] - parts.test.ratings[rows])
    error, baseline = np.sqrt(np.mean(np.square(errors))), Trial(parts).bias_rmse()
    print(f"{name}: RMSE {error:.4f}, bias baseline {baseline:.4f}")
    assert error < baseline
    assert name != "ml-1m" or error <= 0.890


@pytest.mark.parametrize("name", ["ml-100k", "ml-1m"])
def test_ndcg_is_near_that_of_full_lists(data_dir, name):
    parts = split(events_of(data_dir, name), EvaluationSettings(sample=3000))
    trial, models = Trial(parts), (Fitted(parts.training, SketchSettings(hash_key=key)) for key in KEYS)
    found, exact = (
        np.mean([trial.ndcg(model.recommend) for model in models]),
        trial.ndcg(trial.exact.recommend),
    )
    print(f"{name}: nDCG@10 {found:.4f}, on full lists {exact:.4f}")
    assert found >= 0.96 * exact
    assert exact > 0.31


def test_nobody_is_recommended_what_they_rated(data_dir):
    users, items, ratings, _ = datasets.load(data_dir, "ml-1m")
    model = Model(64)
    model.update(users, items, ratings)
    offered = {(user, each.item) for user in model.users() for each in model.recommend(user)}
    assert len(offered) == 10 * 6040
    assert offered.isdisjoint(zip(users.tolist(), items.tolist(), strict=True))


@pytest.mark.parametrize("name", ["ml-100k", "jester5k"])
@pytest.mark.parametrize("scheme", ["bottom-k", "k-hash"])
def test_intervals_cover_real_pairs(data_dir, name, scheme):
    ratings, random = events_of(data_dir, name), np.random.default_rng(0)
    exact, covered = Fitted.exactly(ratings), {"jaccard": [], "kendall": []}
    for key in KEYS:
        model = Fitted(ratings, SketchSettings(64, scheme, hash_key=key))
        for user in random.choice(exact.users(), 200).tolist():
            true = exact.neighbors(user)[random.integers(20)]
            found = model.similarity(user, true.user)
            for field, hits in covered.items():
                if not found.exact and (span := getattr(found, f"{field}_interval")):
                    hits.append(span[0] <= getattr(true, field) <= span[1])
    print(f"{name}, {scheme}: covered", {field: f"{np.mean(hits):.3f}" for field, hits in covered.items()})
    assert min(map(np.mean, covered.values())) >= 0.92


@pytest.mark.parametrize("rated", [4000, 5000, 10_000, 20_000, 50_000, 100_000])
def test_false_positives_of_the_seen_filter(rated):
    model = Model()
    model.update(np.zeros(rated, int), np.arange(rated), np.ones(rated))
    model.flush()
    sketch = model._population.sketcher.decode(list(model._store.records().values()))
    others = np.random.default_rng(0).integers(0, 2**64, 10**6, np.uint64)
    rate, dropped = seen.contains(sketch.seen[: sketch.seen_offsets[1]], others).mean(), rated - 256
    print(f"{rated:,} rated: false positives {rate:.4%}")
    bloom = (1 - np.exp(-seen.PROBES * dropped / (32 * seen.FULL))) ** seen.PROBES
    assert rate == pytest.approx(bloom if dropped >= seen.FULL else 0, rel=0.15, abs=1e-5)
