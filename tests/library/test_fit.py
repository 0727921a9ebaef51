"""`predict` with the weight "fit", against the dense solve that it stands for."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sketchcf import Model
from sketchcf.population import item_totals
from sketchcf.recommend import fit
from sketchcf.synthetic import generate
from tests.support import datasets

SETTINGS = [{}, {"scheme": "k-hash"}, {"search": "lsh", "lsh_threshold": 0.1}, {"window": "1d"}]


def fitted(ratings, k=256, **settings):
    model = Model(k, **settings)
    model.update(*ratings)
    return model


def predicted(model, users, items, weight="fit"):
    return np.array([each.rating for each in model.predict_many(users, items, weight)])


def dense_solve(table, user):
    """The user's rating of every item, and its support. The table has NaN for no rating, and no wild one."""
    held, mean = ~np.isnan(table), np.nanmean(table)
    counts = held.sum(axis=1, keepdims=True)

    def total(values, axis):
        return np.where(held, values, 0).sum(axis=axis, keepdims=True)

    own_biases = total(table - mean, 1) / (counts + item_totals._USER_DAMPING)
    biases = total(table - mean - own_biases, 0) / (held.sum(axis=0) + item_totals._ITEM_DAMPING)
    excess, centered = table - mean - biases, biases - total(biases, 1) / counts
    spreads = total(centered**2, 1) + item_totals._SLOPE_DAMPING * np.nanvar(table)
    baseline = mean + biases + total(excess, 1) / (counts + item_totals._USER_DAMPING)
    baseline += total(excess * centered, 1) / spreads * centered
    residuals = np.where(held, table - baseline, 0)

    near = (held & held[user]).any(axis=1) & (np.arange(len(table)) != user)
    values, raters, own = residuals[near], held[near].astype(float), held[user]
    variance = (values**2).sum() / max(raters.sum(), 1) or 1

    def cosines(columns, damping):
        columns = columns / np.sqrt((columns**2).sum(axis=0) + damping)
        return columns.T @ columns

    kernel = cosines(values, fit._RESIDUAL_DAMPING * variance) + fit._CONSTANT
    kernel += fit._SAME_RATERS * cosines(raters, fit._RATER_DAMPING)
    support = raters.sum(axis=0)
    mine, damping = residuals[user], fit._AGREEMENT_DAMPING * variance
    agreement = values @ mine / np.sqrt((raters @ mine**2 + damping) * (values**2 @ own + damping))
    weights = raters @ own / (held[near] | own).sum(axis=1) * np.exp(fit._SHARPNESS * agreement)
    weights *= weights.sum() / (weights @ weights or 1)
    means = weights @ values / (weights @ raters + fit._RATER_DAMPING)
    system = kernel[own][:, own] + fit._PENALTY * np.eye(own.sum())
    shifts = means + kernel[:, own] @ np.linalg.solve(system, (mine - means)[own])
    scale = np.nanmin(table), np.nanmax(table)
    return np.clip(np.clip(baseline[user], *scale) + shifts * (support > 0), *scale), support


def check(ratings, user, tolerance):
    users, items = (np.unique(column, return_inverse=True)[1] for column in ratings[:2])
    table = np.full((users.max() + 1, items.max() + 1), np.nan)
    table[users, items] = ratings[2]
    expected, support = dense_solve(table, user)
    found = fitted((users, items, ratings[2])).predict_many([user] * len(support), range(len(support)), "fit")
    assert [each.rating for each in found] == pytest.approx(expected, abs=tolerance)
    assert [each.support for each in found] == support.tolist()
    assert [each.fallback for each in found] == [None if count else "no-support" for count in support]


@given(
    st.dictionaries(st.tuples(st.integers(0, 5), st.integers(0, 7)), st.sampled_from([1.0, 2.5, 5.0])).filter(
        lambda table: len(set(table.values())) > 1
    )
)
def test_small_tables_follow_the_formula(table):
    check((*zip(*table, strict=True), list(table.values())), 0, 1e-4)


@pytest.mark.parametrize("user", range(4))
def test_a_few_steps_come_close_to_the_exact_solve(user):
    check(generate(400, 300, 40), user, 0.01)


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_a_batch_equals_single_pairs_whatever_the_order_of_events(settings):
    ratings = generate(300, 150, 30)
    model = fitted(ratings, 32, **settings)
    users, items = np.random.default_rng(0).integers(0, [[12], [160]], (2, 80)).tolist()
    users[:10] = range(295, 305)
    batch = model.predict_many(users, items, "fit")
    assert batch == [model.predict(*pair, "fit") for pair in zip(users, items, strict=True)]
    assert {None, "unknown-user", "unknown-item"} <= {each.fallback for each in batch}
    backward = fitted([column[::-1] for column in ratings], 32, **settings)
    assert predicted(backward, users, items) == pytest.approx([each.rating for each in batch], abs=1e-5)


@pytest.mark.parametrize("factor", [1e-30, 100, 1e30])
def test_any_scale_gives_the_same_predictions(factor):
    users, items, ratings = generate(200, 100, 20)
    usual, scaled = (
        predicted(fitted((users, items, ratings * each)), users[:50], items[50:100]) for each in (1, factor)
    )
    assert scaled / factor == pytest.approx(usual, abs=1e-4)


def test_a_wild_rating_hardly_moves_the_predictions():
    users, items, ratings = generate(600, 300, 40)
    usual = predicted(fitted((users, items, ratings)), range(100), items[:100])
    ratings[np.flatnonzero(users == 599)[0]] = 1_700_000_000
    assert predicted(fitted((users, items, ratings)), range(100), items[:100]) == pytest.approx(
        usual, abs=0.1
    )


def test_constant_ratings_give_the_baseline():
    found = fitted((["a", "a", "b"], ["x", "y", "x"], [0.3] * 3)).predict("b", "y", "fit")
    assert (found.rating, found.support, found.fallback) == (0.3, 0, "no-support")
    assert Model().predict_many([], [], "fit") == []


def test_recommending_by_rating_gives_these_predictions():
    users, items, ratings = generate(300, 150, 30)
    model = fitted((users, items, ratings))
    listed = model.recommend(7, by="rating")
    scores = [each.score for each in listed]
    assert scores == sorted(scores, reverse=True)
    assert scores == pytest.approx(predicted(model, [7] * 10, [each.item for each in listed]))
    # An item that nobody has rated must not get in the way.
    history = dict(zip(items[users == 7].tolist(), ratings[users == 7].tolist(), strict=True)) | {"new": 3}
    assert all(1 <= each.score <= 5 for each in model.recommend(history=history, by="rating"))


def test_it_beats_kendall_on_movielens(data_dir):
    users, items, ratings, _ = datasets.load(data_dir, "ml-100k")
    model = fitted((users[20_000:], items[20_000:], ratings[20_000:]))
    by_fit, by_kendall = (
        np.sqrt(np.mean((predicted(model, users[:20_000], items[:20_000], weight) - ratings[:20_000]) ** 2))
        for weight in ("fit", "kendall")
    )
    assert by_fit < 0.98 * by_kendall
