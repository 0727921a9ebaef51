"""`lookalikes` against every seed's whole list of neighbors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sketchcf import Model, UnknownUserError
from sketchcf.population import slicing
from sketchcf.recommend import lookalikes
from sketchcf.synthetic import generate


def fitted(ratings, k=32, **settings):
    model = Model(k, **settings)
    model.update(*ratings)
    return model


def check(model, seeds, n):
    scores = {}
    for seed, neighbors in zip(seeds, model.neighbors_many(seeds, 1000), strict=True):
        for neighbor in neighbors:
            if neighbor.user not in seeds:
                scores.setdefault(neighbor.user, {})[seed] = neighbor.jaccard
    found = model.lookalikes(seeds, n)
    assert [each.score for each in found] == sorted(
        (max(own.values()) for own in scores.values()), reverse=True
    )[:n]
    assert len({each.user for each in found}) == len(found)
    for each in found:
        assert scores[each.user][each.seed] == each.score == max(scores[each.user].values())


@given(
    st.sets(st.tuples(st.integers(0, 30), st.integers(0, 6)), min_size=1),
    st.integers(1, 30),
    st.integers(1, 30),
)
def test_small_crowds_full_of_ties(pairs, seed_count, n):
    model = fitted((*zip(*pairs, strict=True), [1] * len(pairs)), k=4)
    seeds = model.users()[:seed_count]
    check(model, seeds, n)
    assert model.lookalikes(seeds, n) == model.lookalikes(seeds[::-1] * 2, 1000)[:n]


@pytest.mark.parametrize(
    "settings", [{}, {"scheme": "k-hash"}, {"search": "lsh", "lsh_threshold": 0.3}], ids=str
)
@pytest.mark.parametrize(("seed_count", "n"), [(1, 20), (12, 50), (150, 40), (150, 1000)])
def test_few_seeds_and_many(settings, seed_count, n, monkeypatch):
    monkeypatch.setattr(lookalikes, "_SEEDS_AT_ONCE", 64)
    model = fitted(generate(600, 300, 20), **settings)
    check(model, [str(seed) for seed in range(seed_count)], n)


@pytest.mark.parametrize("seed_count", [12, 200])
def test_users_may_be_renumbered_between_holds(seed_count, monkeypatch):
    users, items, ratings = generate(900, 300, 20)
    model = fitted((np.arange(-500, 0), ["other"] * 500, [1] * 500))
    model.update(users, items, ratings)
    before = model.lookalikes(range(seed_count), 30)

    def renumber():
        model.erase(range(-500, 0))
        model._population.forget_departed()

    monkeypatch.setattr(slicing, "pause", renumber)
    assert model.lookalikes(range(seed_count), 30) == before
    assert len(model) == 900


def test_unknown_seeds_are_named_or_skipped():
    model = fitted(generate(50, 40, 10))
    with pytest.raises(UnknownUserError, match="'nobody'"):
        model.lookalikes([1, "nobody"])
    assert model.lookalikes([1, "nobody"], skip_unknown=True) == model.lookalikes([1])
    with pytest.raises(UnknownUserError, match="'nobody'"):
        model.lookalikes(["nobody"], skip_unknown=True)
    with pytest.raises(ValueError, match="at least one seed"):
        model.lookalikes([])
    with pytest.raises(ValueError, match="at most 100,000"):
        model.lookalikes(range(100_001))
