"""`evaluate`: its exact side, its split and its figures."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sketchcf import SketchSettings
from sketchcf.evaluation.fitted import Fitted
from sketchcf.evaluation.report import MAX_LIST, EvaluationSettings
from sketchcf.evaluation.run import evaluate
from sketchcf.evaluation.split import split, standing_ratings
from sketchcf.events import checks
from sketchcf.synthetic import generate


def events_of(users, items, ratings, times=None, ops=None):
    return checks.check(users, items, ratings, times, ops, received=np.full(len(users), 10**18))[0]


def rows_of(ratings):
    return list(zip(ratings.users.to_text(), ratings.items.to_text(), ratings.ratings.tolist(), strict=True))


small = st.integers(1, 4)


@given(
    st.lists(
        st.tuples(small, small, small, small, st.sampled_from(["rate"] * 4 + ["unrate", "erase"])), min_size=1
    )
)
def test_the_standing_ratings_are_those_that_a_sketch_keeps(rows):
    history = events_of(*zip(*rows, strict=True))
    model, kept = Fitted(history, SketchSettings()), []
    sketches = model.population.sketcher.decode(list(model._store.records().values()))
    for user, first, last in zip(
        sketches.users.to_text(), sketches.offsets, sketches.offsets[1:], strict=False
    ):
        entries = sketches.entries[first:last]
        items = model.population.items.ids.take(entries["item"]).to_text()
        kept += [
            (user, *pair) for pair in zip(items, entries["rating"], strict=True) if not np.isnan(pair[1])
        ]
    assert sorted(rows_of(standing_ratings(history))) == sorted(kept)


def test_the_exact_side_holds_lists_longer_than_any_k():
    ratings = np.random.default_rng(0).integers(0, 1000, (2, 6000))
    items = np.r_[0:6000, 1000:7000]
    found = Fitted.exactly(events_of(np.repeat([1, 2], 6000), items, ratings.ravel())).neighbors(1)[0]
    assert (found.jaccard, found.exact) == (5000 / 7000, True)
    assert found.kendall == pytest.approx(stats.kendalltau(ratings[0, 1000:], ratings[1, :5000])[0])
    with pytest.raises(ValueError, match="65,000 ratings a user"):
        Fitted.exactly(events_of([1] * (MAX_LIST + 1), range(MAX_LIST + 1), [1] * (MAX_LIST + 1)))


@pytest.mark.parametrize("scheme", ["bottom-k", "k-hash"])
def test_figures_approach_the_exact_ones(scheme):
    ratings, settings = events_of(*generate(400, 500, 50)), EvaluationSettings("8,64,512", sample=150)
    report = evaluate(ratings, SketchSettings(scheme=scheme), settings)
    *sketches, exact, biased, mean, popular = report.methods
    assert (report.users, report.ratings, report.sampled_users) == (400, ratings.size, 150)
    assert (exact.jaccard_rmse, exact.kendall_rmse, exact.recall) == (0, 0, 1)
    for field, sign in (
        ("bytes_per_user", 1),
        ("recall", 1),
        ("ndcg", 1),
        ("jaccard_rmse", -1),
        ("kendall_rmse", -1),
    ):
        assert (sign * np.diff([getattr(each, field) for each in sketches]) > 0).all()
    assert exact.rating_rmse < biased.rating_rmse < mean.rating_rmse
    assert exact.ndcg > popular.ndcg


def test_figures_match_a_plain_computation():
    ratings, settings = events_of(*generate(120, 200, 30)), EvaluationSettings("16")
    report, parts = evaluate(ratings, SketchSettings(), settings), split(ratings, settings)
    assert sorted(rows_of(parts.training) + rows_of(parts.test)) == sorted(rows_of(ratings))
    model, lists = Fitted(parts.training, SketchSettings(16)), {user: set() for user in parts.sampled}
    for user, item, _ in rows_of(parts.training):
        lists[user].add(item)
    hits, wanted, gains = 0, 0, []
    for user, own in lists.items():
        true = {other: len(own & items) / len(own | items) for other, items in lists.items() if other != user}
        best = sorted(filter(None, true.values()))[-20:]
        hits, wanted = (
            hits + sum(true[each.user] >= best[0] for each in model.neighbors(user)),
            wanted + len(best),
        )
        liked = {
            item
            for who, item, rating in rows_of(parts.test)
            if who == user and rating >= report.relevant_from
        }
        if liked:
            gain = sum(
                (each.item in liked) / np.log2(rank) for rank, each in enumerate(model.recommend(user), 2)
            )
            gains.append(gain / sum(1 / np.log2(rank + 2) for rank in range(min(10, len(liked)))))
    errors = [model.predict(user, item).rating - rating for user, item, rating in rows_of(parts.test)]
    found = report.methods[0]
    expected = hits / wanted, np.mean(gains), np.sqrt(np.mean(np.square(errors)))
    assert (found.recall, found.ndcg, found.rating_rmse) == pytest.approx(expected)


def test_figures_that_the_ratings_cannot_give_are_none():
    report = evaluate(events_of(range(60), range(60), [1] * 60), SketchSettings(), EvaluationSettings("8"))
    found = report.methods[0]
    assert {found.jaccard_rmse, found.kendall_rmse, found.recall, found.rating_rmse, found.ndcg} == {None}
