"""`recommend`: the votes, the fallback, and never an item that was rated."""

import numpy as np
import pytest
from scipy import stats

from sketchcf import Model
from sketchcf.recommend.recommend import VOTERS
from sketchcf.synthetic import generate

SETTINGS = [{}, {"scheme": "k-hash"}, {"search": "lsh", "lsh_threshold": 0.1}, {"window": "1d"}]
RATINGS = generate(300, 400, 40)


def fitted(k=256, ratings=RATINGS, **settings):
    model = Model(k, **settings)
    model.update(*ratings)
    return model


def history_of(user):
    users, items, ratings = RATINGS
    return dict(zip(map(str, items[users == user]), ratings[users == user].tolist(), strict=True))


def items_of(recommendations):
    return [each.item for each in recommendations]


def test_scores_are_shares_of_the_neighbors_votes():
    model, votes = fitted(), {}
    voters = model.neighbors(7, VOTERS)
    total = sum(voter.jaccard**2 for voter in voters)
    for voter in voters:
        history = history_of(int(voter.user))
        for item, rank in zip(history, stats.rankdata(list(history.values())), strict=True):
            votes[item] = votes.get(item, 0) + voter.jaccard**2 * (rank - 0.5) / len(history) / total
    best = sorted(votes.keys() - history_of(7).keys(), key=votes.get, reverse=True)[:10]
    assert [(each.item, each.score, each.fallback) for each in model.recommend(7)] == [
        (item, pytest.approx(votes[item]), None) for item in best
    ]


@pytest.mark.parametrize("by", ["votes", "rating"])
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_offers_all_that_was_not_rated_and_nothing_else(settings, by):
    model = fitted(16, **settings)
    held = set(items_of(model.recommend(n=1000)))
    for user in range(40):
        assert sorted(items_of(model.recommend(user, 1000, by=by))) == sorted(held - history_of(user).keys())


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_ordering_by_rating_gives_the_predictions(settings):
    model = fitted(64, **settings)
    found = model.recommend(3, by="rating")
    pool = model.predict_many([3] * 100, items_of(model.recommend(3, 100)))
    assert [each.score for each in found] == sorted((each.rating for each in pool), reverse=True)[:10]
    assert [each.score for each in found] == [model.predict(3, each.item).rating for each in found]


@pytest.mark.parametrize("settings", [{}, {"scheme": "k-hash"}, {"window": "1d"}], ids=str)
def test_a_history_counts_like_a_stored_user(settings):
    model, history = fitted(32, **settings), history_of(5) | {"new": 5.0, "newer": 1.0}
    model.flush()
    items_before = model._population.items.size
    found = model.recommend(history=history)
    assert model._population.items.size == items_before
    assert model.recommend(history=list(history.items())) == found
    model.update(["guest"] * len(history), list(history), list(history.values()))
    assert model.recommend("guest") == found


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
        ({"user": 1, "history": {}}, "not both"),
        ({"history": {"a": float("nan")}}, "item 'a'"),
        ({"history": ["a"]}, "pairs"),
        ({"exclude": range(100_001)}, "at most 100,000"),
    ],
)
def test_bad_questions_name_their_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        Model().recommend(**arguments)


def test_refuses_without_the_seen_filter():
    with pytest.raises(ValueError, match="seen filter"):
        fitted(seen_filter=False).recommend(1)
