"""`recommend`: the votes, the fallback, and never an item that was rated."""

import numpy as np
import pytest

from sketchcf import Model
from sketchcf.synthetic import generate
from tests.support.shops import ORDERS, RATINGS, SETTINGS, fitted, items_of, likings, scores_of, shop


def history_of(user):
    users, items, ratings = RATINGS
    return dict(zip(map(str, items[users == user]), ratings[users == user].tolist(), strict=True))


@pytest.mark.parametrize("user", [3, 7, 8])
def test_scores_and_reasons_follow_the_exact_ridge_regression(user):
    model, matrix = fitted(), likings()
    own, raters = matrix[user], np.maximum((matrix > 0).sum(axis=0), 1)
    voters = matrix[(matrix @ own > 0) & (matrix @ (own == 0) > 0)]
    crowd = raters * voters.any(axis=0)
    voters = np.vstack([voters, crowd])
    weighted = voters * raters**-0.25
    products = weighted @ voters.T
    lengths = products.diagonal()[:-1]
    penalties = np.diag([*(2.5 * lengths + 4 * lengths.mean()), products[-1, -1] * 0.4 / 0.6])
    parts = voters.T @ np.linalg.solve(products + penalties, weighted * own)  # by item and own item
    scores = parts.sum(axis=1) * raters ** (-0.25 / (1 + 6 / np.count_nonzero(own))) * (own == 0)
    found = model.recommend(user, because=True)
    assert found[-1].score / (1 - found[-1].score) == pytest.approx(np.sort(scores)[-10], rel=0.03)
    for each in found:
        assert each.score / (1 - each.score) == pytest.approx(scores[int(each.item)], rel=0.03)
        named = parts[int(each.item), list(map(int, each.because))]
        assert named == pytest.approx(np.sort(parts[int(each.item)])[::-1][:3], rel=0.1)
    assert [(each.item, each.score, ()) for each in found] == [
        (each.item, each.score, each.because) for each in model.recommend(user)
    ]


@pytest.mark.parametrize("by", ORDERS)
@pytest.mark.parametrize("only_phone", [64, 5000])
def test_a_phone_calls_for_a_case(only_phone, by):
    model = shop((500, "phone case"), (only_phone, "phone"), (600, "socks"))
    first = model.recommend(history={"phone": 1}, by=by, because=True)[0]
    assert (first.item, first.fallback, first.because) == ("case", None, ("phone",))


def test_the_askers_own_stars_decide():
    model = shop((50, "alien predator"), (50, "amelie chocolat"))
    assert items_of(model.recommend(history={"alien": 5, "amelie": 1})) == ["predator", "chocolat"]
    assert items_of(model.recommend(history={"alien": 1, "amelie": 5})) == ["chocolat", "predator"]


def test_best_sellers_of_sparse_clicks_get_personal_results():
    users, items, _ = generate(60_000, 2000, 1, spread=0.5)
    model = fitted(ratings=(users, items, np.ones(len(users))))
    for item in np.argsort(-np.bincount(items))[:20].tolist():
        assert {each.fallback for each in model.recommend(history={item: 1})} == {None}
        assert {each.fallback for each in model.similar_items(item)} == {None}
        assert model.recommend(history={item: 1}, by="recent")[0].fallback is None


@pytest.mark.parametrize("by", ORDERS)
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_offers_all_that_was_not_rated_and_nothing_else(settings, by):
    model = fitted(16, **settings)
    held = set(items_of(model.recommend(n=1000)))
    for user in range(40):
        offered = items_of(model.recommend(user, 1000, by=by))
        assert history_of(user).keys().isdisjoint(offered)
        if by == "recent" and "window" in settings:  # which also knows of a window's spare entries
            offered = [item for item in offered if item in held]
        assert sorted(offered) == sorted(held - history_of(user).keys())


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_ordering_by_rating_gives_the_predictions(settings):
    model = fitted(64, **settings)
    found = model.recommend(3, by="rating")
    pool = model.predict_many([3] * 100, items_of(model.recommend(3, 100)), "fit")
    assert [each.score for each in found] == sorted((each.rating for each in pool), reverse=True)[:10]
    assert [each.score for each in found] == [model.predict(3, each.item, "fit").rating for each in found]


@pytest.mark.parametrize("settings", [{}, {"scheme": "k-hash"}, {"window": "1d"}], ids=str)
def test_a_history_counts_like_a_stored_user(settings):
    model, history = fitted(**settings), history_of(5) | {"new": 5.0, "newer": 1.0}
    model.flush()
    items_before = model._population.items.size
    found = model.recommend(history=history)
    assert model._population.items.size == items_before
    assert model.recommend(history=[("new", 2), *history.items()]) == found
    model.update(["guest"] * len(history), list(history), list(history.values()))
    assert scores_of(model.recommend("guest")) == pytest.approx(scores_of(found), rel=0.02)


@pytest.mark.parametrize("k", [32, 256])
@pytest.mark.parametrize("settings", [{}, {"scheme": "k-hash"}, {"window": "1d"}], ids=str)
def test_a_history_adds_to_a_stored_user(settings, k):
    model, user = fitted(k, **settings), int(np.argmax(np.bincount(RATINGS[0]) > 60))
    visit = dict.fromkeys(items_of(model.recommend(user, 20)), 5.0) | {min(history_of(user)): 1.0}
    found = model.recommend(user, 1000, history=visit)
    assert not set(items_of(found)) & (visit | history_of(user)).keys()
    assert model.recommend(user, history={}) == model.recommend(user)
    assert model.recommend("nobody", history=visit) == model.recommend(history=visit)
    model.update([user] * len(visit), list(visit), list(visit.values()))
    stored = scores_of(model.recommend(user))
    if k == 256 and "scheme" not in settings:  # or else the sketch drops some of what a history keeps
        assert stored == pytest.approx(scores_of(found[:10]), rel=0.02)
    assert len(stored.keys() & set(items_of(found[:20]))) >= 5


@pytest.mark.parametrize("by", ORDERS)
def test_many_users_get_what_each_would(by):
    model, users = fitted(32), [*range(20), "nobody", 3]
    options = {"by": by, "because": True, "only": range(0, 400, 2), "exclude": [2, 4]}
    assert model.recommend_many(users, 5, **options) == [
        model.recommend(user, 5, **options) for user in users
    ]
    assert model.recommend_many([]) == []
    assert Model().recommend_many(["a"], by=by) == [[]]


def test_an_unknown_user_gets_popular_items():
    model, counts = fitted(), np.bincount(RATINGS[1])
    found = model.recommend("nobody")
    assert [each.score for each in found] == pytest.approx(np.sort(counts)[::-1][:10] / 300)
    assert [each.score for each in found] == pytest.approx([counts[int(each.item)] / 300 for each in found])
    assert {each.fallback for each in found} == {"popular"}
    assert model.recommend(history={}) == model.recommend(history={"unheard of": 1}) == found
    assert Model().recommend("nobody") == Model().recommend(history={"a": 1}) == []


def test_exclusions_make_room_for_the_next():
    model = fitted()
    for user in 1, "nobody":
        found = model.recommend(user, 12)
        assert model.recommend(user, exclude=[*items_of(found[:2]), "unheard of"]) == found[2:]


def test_constant_ratings_follow_the_overlap():
    model = fitted(ratings=([*"aabbbccdd"], [*"xyxyzqrqr"], [1] * 9))
    found = model.recommend("a")
    assert (found[0].item, found[0].fallback) == ("z", None)
    assert {(each.item, each.fallback) for each in found[1:]} == {("q", "popular"), ("r", "popular")}
    model.unrate(["a"], ["y"])
    assert set(items_of(model.recommend("a", 2))) == {"y", "z"}


def test_a_user_whose_sketch_holds_only_marks_keeps_the_filter():
    model, rated = fitted(4), list(history_of(0))
    kept = items_of(fitted(4, ([0] * len(rated), rated, [1] * len(rated))).recommend())
    model.unrate([0] * 4, kept)
    assert 0 not in model
    assert set(items_of(model.recommend(0, 1000))) & set(rated) <= set(kept)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"n": 0}, "n must be"),
        ({"by": "luck"}, "votes, rating"),
        ({"n": 101, "because": True}, "at most 100"),
        ({"tags": [1]}, "strings"),
        ({"tags": ["a"] * 17}, "at most 16"),
        ({"only": range(100_001)}, "at most 100,000"),
        ({"history": {"a": float("nan")}}, "item 'a'"),
        ({"history": ["a"]}, "pairs"),
        ({"exclude": range(100_001)}, "at most 100,000"),
    ],
)
def test_bad_questions_name_their_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        Model().recommend(**arguments)


@pytest.mark.parametrize("by", ORDERS)
@pytest.mark.parametrize("settings", [*SETTINGS, {"scheme": "k-hash", "window": "1d"}], ids=str)
def test_the_minimums_alone_never_offer_a_rated_item(settings, by):
    model = Model(16, seen_filter=False, **settings)
    model.update(*RATINGS, 1_700_000_000 + np.arange(len(RATINGS[0])))
    for user in range(30):
        rated = list(history_of(user))
        taken_back = rated[: len(rated) // 4]
        model.unrate([user] * len(taken_back), taken_back, [1_700_050_000] * len(taken_back))
        offered = set(items_of(model.recommend(user, 1000, by=by)))
        assert offered.isdisjoint(rated[len(taken_back) :])
        assert len(offered) >= 4


def test_the_minimums_alone_do_for_a_user_whom_they_hold_whole():
    assert fitted(seen_filter=False).recommend(7, 1000) == fitted().recommend(7, 1000)
