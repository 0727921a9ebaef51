"""`predict` against the formula worked out plainly, with SciPy's correlations."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sketchcf import Model, UnknownUserError
from sketchcf.population import item_totals
from sketchcf.population.scale import Extremes, scale_of
from sketchcf.recommend import predict
from sketchcf.synthetic import generate

SETTINGS = [{}, {"scheme": "k-hash"}, {"search": "lsh", "lsh_threshold": 0.1}, {"window": "1d"}]
tables = st.dictionaries(
    st.tuples(st.integers(0, 5), st.integers(0, 7)), st.sampled_from([-2.0, 0.0, 0.5, 3.0, 40.0]), min_size=1
)


def fitted(ratings, k=256, **settings):
    model = Model(k, **settings)
    model.update(*ratings)
    return model


def ratings_of(predictions):
    return [prediction.rating for prediction in predictions]


def plain_prediction(table, user, item, correlation):
    given = {}
    for (rater, rated), rating in table.items():
        given.setdefault(rater, {})[rated] = rating
    limits = scale_of(
        *(Extremes.of(np.float32([end(own.values()) for own in given.values()])) for end in (min, max))
    )
    table = {pair: np.clip(rating, *limits) for pair, rating in table.items()}
    lists = {rater: {rated: table[rater, rated] for rated in own} for rater, own in given.items()}
    mean = np.mean(list(table.values()))

    def damped(values, damping):
        return sum(values) / (len(values) + damping)

    def item_bias(rated):
        excess = [
            own[rated] - mean - damped([rating - mean for rating in own.values()], item_totals._USER_DAMPING)
            for own in lists.values()
            if rated in own
        ]
        return damped(excess, item_totals._ITEM_DAMPING)

    def expected(rater):
        own = lists.get(rater, {})
        biases = np.array([item_bias(rated) for rated in own])
        excess, center = np.array(list(own.values())) - mean - biases, biases.mean() if own else 0
        spread = np.sum((biases - center) ** 2) + item_totals._SLOPE_DAMPING * np.var(list(table.values()))
        tilt = excess @ (biases - center) / spread if spread else 0
        return (
            mean
            + damped(excess, item_totals._USER_DAMPING)
            + item_bias(item)
            + tilt * (item_bias(item) - center)
        )

    weights = {}
    for other, own in lists.items():
        shared = own.keys() & lists.get(user, {}).keys()
        if other != user and item in own and len(shared) > 1:
            with warnings.catch_warnings(action="ignore"):  # about constant ratings
                value = correlation(*([given[who][i] for i in shared] for who in (user, other)))[0]
            if value > 1e-12:
                weights[other] = (value * len(shared) / (len(shared) + 25)) ** 2
    residuals = sum(weight * (lists[other][item] - expected(other)) for other, weight in weights.items())
    shift = residuals / (sum(weights.values()) + predict._PRIOR_WEIGHT)
    return np.clip(np.clip(expected(user), *limits) + shift, *limits), len(weights)


@given(tables, st.integers(0, 6), st.sampled_from(["kendall", "spearman"]))
def test_follows_the_formula(table, user, weight):
    model = fitted((*zip(*table, strict=True), table.values()))
    correlation = {"kendall": stats.kendalltau, "spearman": stats.spearmanr}[weight]
    for item, found in enumerate(model.predict_many([user] * 9, range(9), weight)):
        rating, support = plain_prediction(table, user, item, correlation)
        assert (found.rating, found.support) == (pytest.approx(rating), support)
        assert (found.fallback is None) == (support > 0)


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_a_batch_equals_single_pairs(settings):
    model = fitted(generate(600, 150, 30), 32, **settings)
    users, items = np.random.default_rng(0).integers(0, [[12], [160]], (2, 600)).tolist()
    users[:20] = range(590, 610)
    batch = model.predict_many(users, items)
    assert batch == [model.predict(*pair) for pair in zip(users, items, strict=True)]
    assert 10 < max(prediction.support for prediction in batch) <= predict.RATERS


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_changes_leave_no_trace(settings):
    users, items, ratings = generate(300, 200, 30)
    asked = users[:200], items[200:400]
    live = fitted((users[:-400], items[:-400], ratings[:-400]), 32, **settings)
    for first in range(len(users) - 400, len(users), 40):
        live.predict_many(*asked)
        live.update(*(column[first : first + 40] for column in (users, items, ratings)))
    giants = range(1000, 1400)  # so many that theirs is the scale
    live.update(giants, items[:400], [1e30] * 400)
    assert live.predict(1000, items[0]).rating > 1e20
    live.erase(giants)
    fresh = fitted((users[::-1], items[::-1], ratings[::-1]), 32, **settings)
    assert ratings_of(live.predict_many(*asked)) == pytest.approx(ratings_of(fresh.predict_many(*asked)))
    assert live.recommend("nobody", 50) == fresh.recommend("nobody", 50)


def test_many_items_of_one_user_equal_single_pairs(monkeypatch):
    monkeypatch.setattr(predict, "DEEP_LIST", 400)
    model = Model(32)
    model.update(*generate(6000, 300, 20, seed=5))
    items = [*range(0, 300, 7), 0]
    together = model.predict_many([7] * len(items), items)
    assert together == [model.predict(7, item) for item in items]
    assert any(prediction.support for prediction in together)


def test_the_range_shrinks_with_the_ratings():
    model = fitted(([*range(50), "high"], ["a"] * 51, [0.3] * 50 + [0.9]))
    assert model.predict("high", "a").rating > 0.35
    model.unrate(["high"], ["a"])
    assert model.predict(0, "a").rating == 0.3


def test_any_scale_gives_the_same_predictions():
    users, items, ratings = generate(200, 100, 20)
    usual, moved = (
        np.array(ratings_of(fitted((users, items, scaled)).predict_many(users[:99], items[99:198])))
        for scaled in (ratings, 100 * ratings - 300)
    )
    assert moved == pytest.approx(100 * usual - 300)


def test_fallbacks_are_labelled():
    model = fitted((["a", "a", "b"], ["x", "y", "x"], [1, 1, 1]))
    found = model.predict_many(["nobody", "a", "b"], ["x", "nothing", "y"])
    assert [each.fallback for each in found] == ["unknown-user", "unknown-item", "no-support"]
    assert {(each.rating, each.support) for each in found} == {(1, 0)}


def test_bad_questions_name_their_cause():
    with pytest.raises(UnknownUserError, match="'a'"):
        Model().predict("a", "x")
    with pytest.raises(ValueError, match="2 users, 1 items"):
        Model().predict_many(["a", "b"], ["x"])
    with pytest.raises(ValueError, match="kendall, spearman"):
        Model().predict("a", "x", "pearson")
    assert Model().predict_many([], []) == []
