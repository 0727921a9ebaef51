"""`similar_items`: what an item's raters also liked."""

import numpy as np
import pytest

from sketchcf import Model
from tests.support.shops import SETTINGS, fitted, items_of, likings, scores_of, shop


@pytest.mark.parametrize("item", [0, 5, 77])
def test_scores_follow_the_definition(item):
    matrix = likings()
    sizes, damping = (matrix > 0).sum(axis=1), ((matrix > 0).sum(axis=0) + 50) ** -0.4
    weights = matrix[:, item] * (sizes > 1) / (1 + (sizes / 80) ** 6)
    scores = weights @ matrix / weights.sum() * damping / damping[item]
    scores[item] = 0
    due = {str(other): scores[other] / (1 + scores[other]) for other in np.argsort(-scores)[:10]}
    assert scores_of(fitted().similar_items(item)) == pytest.approx(due, rel=1e-3)


def test_what_everyone_has_does_not_come_first():
    model = shop((60, "phone case milk"), (40, "phone milk"), (3000, "milk"), (5000, "phone"))
    assert items_of(model.similar_items("phone")) == ["case", "milk"]


def test_an_item_that_heavy_raters_hide_keeps_its_score():
    others = [f"other{number}" for number in range(60)]
    baskets = [(100, "phone " + " ".join(others[first : first + 5])) for first in range(0, 60, 5)]
    columns = {"users": [], "items": []}
    for user in range(300):
        own = ["phone", *others] if user % 2 else baskets[user // 2 % 12][1].split()
        columns["users"] += [user] * len(own)
        columns["items"] += own
    key = next(key for key in map(str, range(100)) if shows_phone(key, others))
    model = Model(32, hash_key=key)
    model.update(*columns.values(), np.ones(len(columns["users"])))
    scores = [each.score for each in model.similar_items("phone", 60)]
    assert max(scores) < 2 * min(scores)  # all are alike, and uncorrected they would differ sevenfold


def shows_phone(key, others):
    model = Model(32, hash_key=key)
    model.update([0] * 61, ["phone", *others], [1] * 61)
    return "phone" in items_of(model.recommend(n=100))


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_lists_every_other_item_once(settings):
    model = fitted(16, **settings)
    held = items_of(model.recommend(n=1000))
    assert sorted(items_of(model.similar_items(held[0], 1000))) == sorted(held[1:])


def test_an_unknown_item_gets_popular_ones():
    model = fitted()
    assert model.similar_items("unheard of") == model.recommend("nobody")
    assert Model().similar_items("a") == []
    with pytest.raises(ValueError, match="item IDs"):
        model.similar_items("")
