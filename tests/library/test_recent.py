"""`recommend(by="recent")`, and the trend that it falls back on."""

import numpy as np
import pytest

from sketchcf import Model
from sketchcf.queries import Queries
from sketchcf.synthetic import generate
from tests.support.shops import items_of, scores_of, shop

START = 1_700_000_000


def trending(model):
    return {
        each.item: each.score for each in model.recommend(n=1000, by="recent") if each.fallback == "trending"
    }


def test_what_came_last_decides():
    model = shop((30, "tent stove"), (30, "crib bottle"))
    for history, due in ({"tent": 1, "crib": 1}, "bottle"), ({"crib": 1, "tent": 1}, "stove"):
        first = model.recommend(history=history, by="recent", because=True)[0]
        assert (first.item, first.fallback, first.because) == (due, None, (list(history)[-1],))


def test_votes_follow_the_voters_own_order():
    model = shop((30, " ".join(f"part{number}" for number in range(40))))
    assert items_of(model.recommend(history={"part20": 1}, n=3, by="recent")) == [
        "part21",
        "part22",
        "part23",
    ]


@pytest.mark.parametrize("k", [8, 256])
def test_a_visit_counts_at_once(k):
    old = " ".join(f"book{number}" for number in range(30))
    model = shop((1, old), (200, f"{old} sequel"), (200, "tent stove"))
    assert model.recommend("0-0", by="recent")[0].item != "stove"
    found = model.recommend("0-0", by="recent", history={"tent": 1})
    assert "stove" in items_of(found[:2])
    assert not set(items_of(found)) & {"tent", *old.split()}


def test_an_unknown_user_gets_what_is_trending():
    model = Model()
    model.update(range(1000), ["classic"] * 1000, [1] * 1000, START + np.arange(1000))
    model.update(range(1000, 1200), ["fad"] * 200, [1] * 200, START + np.arange(1000, 1200))
    assert items_of(model.recommend("nobody")) == ["classic", "fad"]
    found = model.recommend("nobody", by="recent")
    assert [(each.item, each.fallback) for each in found] == [("fad", "trending"), ("classic", "trending")]
    model.erase(range(1000, 1200))
    assert list(trending(model)) == ["classic"]


@pytest.mark.parametrize("one_date", [False, True])
def test_the_trend_follows_from_the_sketches_alone(one_date, tmp_path):
    users, items, ratings = generate(3000, 500, 20, spread=0.3)
    times = START + np.arange(len(users)) * (not one_date)
    streamed = Model()
    for rows in np.array_split(np.arange(len(users)), 40):
        streamed.update(users[rows], items[rows], ratings[rows], times[rows])
        streamed.recommend(by="recent")
    streamed.unrate(users[-100:], items[-100:])
    streamed.erase(range(100))
    streamed.save(tmp_path / "model")
    assert trending(streamed) == pytest.approx(trending(Model.load(tmp_path / "model")), rel=1e-3)
    assert len(trending(streamed)) > 300
    if not one_date:
        live = items[:-100][users[:-100] >= 100]
        half_life = len(live) // 40
        weights = 0.5 ** (np.arange(4 * half_life) / half_life)
        shares = np.bincount(live[::-1][: len(weights)], weights / weights.sum()) * 0.4 / 1.4
        assert trending(streamed) == pytest.approx(
            {str(item): shares[item] for item in np.flatnonzero(shares)}
        )


def test_the_trend_outlasts_new_numbers():
    model, many = Model(), np.arange(50_000)
    model.update(many, many, np.ones(len(many)), np.full(len(many), START))
    model.update(["a", "b", "c"], ["x", "x", "y"], [1] * 3, [START + 1] * 3)
    model.erase(many)
    model.update(many[:1].repeat(60_000), np.arange(100_000, 160_000), np.ones(60_000))
    model.erase([0])
    model.update(["d"] * 150_000, np.arange(200_000, 350_000), np.ones(150_000), np.full(150_000, START - 1))
    model.erase(["d"])
    assert model._population.users.size < 10 and model._population.items.size < 1000
    assert list(trending(model)) == ["x", "y"]
    model.erase(["c"])
    assert list(trending(model)) == ["x"]


def test_open_sealed_and_stored_sketches_agree(tmp_path):
    users, items, ratings = generate(300, 400, 40)
    columns = users, items, ratings, START + np.arange(len(users))
    opened = Model(32)
    opened.update(*columns)
    opened.save(tmp_path / "model")
    sealed, mixed = Model.load(tmp_path / "model"), Model.load(tmp_path / "model")
    mixed.update(*(column[users % 2 == 0] for column in columns))
    population = sealed._population
    stored = Queries(population, lambda names: population.sketcher.stored(names, sealed._store.fetch))
    for user in range(10):
        due = pytest.approx(scores_of(opened.recommend(user, by="recent")))
        assert all(scores_of(other.recommend(user, by="recent")) == due for other in (sealed, mixed, stored))
