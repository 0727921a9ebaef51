"""Wild ratings and crawlers leave other users' answers as they were."""

import numpy as np
import pytest

from sketchcf import Model
from sketchcf.population.scale import Extremes, scale_of
from sketchcf.synthetic import generate

USERS, ITEMS, RATINGS = generate(300, 200, 30)
ASKED = USERS[:300], ITEMS[300:600]


def predictions(model):
    return [each.rating for each in model.predict_many(*ASKED)]


def fitted(users, items, ratings, **settings):
    model = Model(**settings)
    model.update(users, items, ratings)
    return model


@pytest.mark.parametrize("wild", [[1.7e9], [-3e38, 3e38], [99], [50, 999, -999, 1e6], [1.7e9] * 40], ids=len)
def test_a_wild_rating_counts_as_the_end_of_the_scale(wild):
    """Each is its user's only rating of that size, so ranks are the same too."""
    users, items = [*range(1000, 1000 + len(wild))], ITEMS[: len(wild)]
    clean, dirty = fitted(USERS, ITEMS, RATINGS), fitted(USERS, ITEMS, RATINGS)
    predictions(dirty)
    clean.update(users, items, np.clip(wild, RATINGS.min(), RATINGS.max()))
    dirty.update(users, items, wild)
    assert predictions(dirty) == pytest.approx(predictions(clean))
    assert dirty.recommend(3) == clean.recommend(3)


def test_wild_ratings_of_neighbors_hardly_move_predictions():
    rows = np.random.default_rng(0).choice(np.flatnonzero(RATINGS.max() == RATINGS), 5)
    ratings = RATINGS.copy()
    ratings[rows] = 1.7e9
    clean, dirty = fitted(USERS, ITEMS, RATINGS), fitted(USERS, ITEMS, ratings)
    assert predictions(dirty) == pytest.approx(predictions(clean), abs=0.1)


def test_answers_do_not_depend_on_how_the_scale_has_moved():
    random = np.random.default_rng(1)
    ratings = np.ceil(random.pareto(0.7, len(USERS)))
    order, live = random.permutation(len(USERS)), Model()
    for rows in np.array_split(order, np.geomspace(2, len(order) - 1, 60).astype(int)):
        live.update(USERS[rows], ITEMS[rows], ratings[rows])
        predictions(live)
    gone = np.unique(USERS[np.argsort(ratings)[-20:]])
    for user in gone:
        live.erase([user])
        predictions(live)
    kept = ~np.isin(USERS, gone)
    assert predictions(live) == pytest.approx(predictions(fitted(USERS[kept], ITEMS[kept], ratings[kept])))


@pytest.mark.parametrize(
    ("lows", "highs", "scale"),
    [
        ([-10] * 9 + [0] * 90, [10] * 9 + [3] * 90, (-10, 10)),
        ([1] * 3, [1, 1, 5], (1, 5)),
        ([1] * 1000, [1] * 990 + [5] * 10, (1, 5)),  # views, and a few purchases
        ([0] * 1000, [0] * 999 + [1], (0, 1)),
        ([1] * 1000, 10**6 // np.arange(10, 1010), (1, 100_000)),  # play counts
        ([1] * 999 + [-99], [5] * 999 + [45], (1, 5)),
        ([1, 1, 1.7e9], [5, 4, 1.7e9], (1, 5)),
        ([7], [7], (7, 7)),
    ],
)
def test_the_scale_keeps_all_but_wild_ratings(lows, highs, scale):
    assert scale_of(Extremes.of(np.float32(lows)), Extremes.of(np.float32(highs))) == scale


@pytest.mark.parametrize("scheme", ["bottom-k", "k-hash"])
@pytest.mark.parametrize("crawlers", [1, 5])
def test_a_crawler_counts_as_one_user(scheme, crawlers):
    items = ["hit"] * 500 + ["second"] * 50 + [f"own {user}" for user in range(450)]
    model = fitted(range(1000), items, [1] * 1000, scheme=scheme)
    for crawler in range(crawlers):
        model.update([f"crawler {crawler}"] * 30_000, np.arange(30_000), np.ones(30_000))
    found = model.recommend("nobody", 3)
    assert [each.item for each in found[:2]] == ["hit", "second"]
    assert [each.score for each in found] == pytest.approx([0.5, 0.05, 0.001], abs=0.0011 * crawlers)
