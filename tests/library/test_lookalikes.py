"""`lookalikes` against every seed's whole list of neighbors, and against a dense ridge regression."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sketchcf import Model, UnknownUserError
from sketchcf.population import slicing
from sketchcf.recommend import nearest_seeds, traits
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
    found = model.lookalikes(seeds, n, by="nearest")
    assert [each.score for each in found] == sorted(
        (max(own.values()) for own in scores.values()), reverse=True
    )[:n]
    assert len({each.user for each in found}) == len(found)
    for each in found:
        assert scores[each.user][each.seed] == each.score == max(scores[each.user].values())
    return scores


def check_common(model, seeds, n, scores):
    """`scores` has each other user's Jaccard with each seed, where that is above zero."""
    found = model.lookalikes(seeds, n)
    assert len({each.user for each in found}) == len(found) == min(n, len(scores))
    assert [each.score for each in found] == sorted((each.score for each in found), reverse=True)
    for each in found:
        assert scores[each.user][each.seed] == max(scores[each.user].values())


@given(
    st.sets(st.tuples(st.integers(0, 30), st.integers(0, 6)), min_size=1),
    st.integers(1, 30),
    st.integers(1, 30),
)
def test_small_crowds_full_of_ties(pairs, seed_count, n):
    model = fitted((*zip(*pairs, strict=True), [1] * len(pairs)), k=4)
    seeds = model.users()[:seed_count]
    check_common(model, seeds, n, check(model, seeds, n))
    for by in "common", "nearest":
        assert model.lookalikes(seeds, n, by=by) == model.lookalikes(seeds[::-1] * 2, 1000, by=by)[:n]


@pytest.mark.parametrize(
    "settings", [{}, {"scheme": "k-hash"}, {"search": "lsh", "lsh_threshold": 0.3}], ids=str
)
@pytest.mark.parametrize(("seed_count", "n"), [(1, 20), (12, 50), (150, 40), (150, 1000)])
def test_few_seeds_and_many(settings, seed_count, n, monkeypatch):
    monkeypatch.setattr(nearest_seeds, "SEEDS_AT_ONCE", 64)
    ratings, seeds = generate(600, 300, 20), [str(seed) for seed in range(seed_count)]
    model = fitted(ratings, **settings)
    scores = check(model, seeds, n)
    if "search" in settings:  # What the seeds have in common does not depend on LSH.
        scores = check(fitted(ratings), seeds, n)
    check_common(model, seeds, n, scores)


@pytest.mark.parametrize("seed_count", [12, 200])
@pytest.mark.parametrize("by", ["common", "nearest"])
def test_users_may_be_renumbered_between_holds(by, seed_count, monkeypatch):
    users, items, ratings = generate(900, 300, 20)
    model = fitted((np.arange(-500, 0), ["other"] * 500, [1] * 500))
    model.update(users, items, ratings)
    before = model.lookalikes(range(seed_count), 300, by=by)

    def renumber():
        model.erase(range(-500, 0))
        model._population.forget_departed()

    monkeypatch.setattr(slicing, "pause", renumber)
    assert model.lookalikes(range(seed_count), 300, by=by) == before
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


def test_scores_are_those_of_a_dense_ridge_regression():
    users, items, ratings = generate(400, 200, 20)
    held = np.zeros((400, 200))
    held[users, items] = 1
    counts, is_seed = held.sum(axis=1), np.arange(400) % 16 == 0
    features = np.column_stack([held * np.sqrt(counts.mean() / counts)[:, None], np.log(counts)])
    features -= features.mean(axis=0)
    penalties = traits._PENALTY_PER_USER * 400 + traits._PENALTY_PER_RATER * held.sum(axis=0)
    system = features.T @ features + np.diag([*penalties, traits._PENALTY])
    expected = 1 + features @ np.linalg.solve(system, features.T @ is_seed) / is_seed.mean()
    found = fitted((users, items, ratings), 256).lookalikes(np.flatnonzero(is_seed), "100%")
    assert len(found) > 350
    assert [each.score for each in found] == pytest.approx([expected[int(it.user)] for it in found], abs=1e-3)


def test_what_the_seeds_share_counts_more_than_being_one_seeds_copy():
    lists = {f"seed {i}": ["tent", "stove", f"own {i}"] for i in range(5)}
    lists |= {"camper": ["tent", "stove", "a", "b", "c", "d", "e"], "copy": ["own 0"]}
    lists |= {f"other {i}": ["socks"] for i in range(10)} | {"busy": ["own 1", *range(25)]}
    pairs = [(user, item) for user, items in lists.items() for item in items]
    model, seeds = fitted((*zip(*pairs, strict=True), [1] * len(pairs))), [*lists][:5]
    assert model.lookalikes(seeds, 1)[0].user == "camper"
    assert model.lookalikes(seeds, 1, by="nearest")[0].user == "copy"


def test_a_sample_of_the_others_is_enough_and_the_same_in_every_process(monkeypatch):
    ratings, seeds = generate(3000, 1000, 20), range(0, 1500, 8)  # half of one taste group
    monkeypatch.setattr(traits, "SAMPLED_OTHERS", 500)
    found = fitted(ratings).lookalikes(seeds, 150)
    assert np.mean([int(each.user) % 8 == 0 for each in found]) > 0.9
    assert found == fitted([column[::-1] for column in ratings]).lookalikes(seeds, 150)


def test_n_may_be_a_share_of_all_users():
    model = fitted(generate(300, 40, 10))
    for share, size in ("7%", 21), (" 0.1 %", 1), ("12.5%", 38):
        assert model.lookalikes(range(9), share) == model.lookalikes(range(9), size)
        assert len(model.lookalikes(range(9), share)) == size
    assert model.lookalikes(range(9), 1_000_000) == model.lookalikes(range(9), "100%")
    assert model.lookalikes(range(300), "10%") == []
    for bad in "0%", "101%", "-1%", "ten", "%", 0, 0.1, 10_000_001:
        with pytest.raises(ValueError, match="n must be a whole number"):
            model.lookalikes([1], bad)
    with pytest.raises(ValueError, match="common, nearest"):
        model.lookalikes([1], by="votes")


@pytest.mark.parametrize("by", ["common", "nearest"])
def test_lift_tells_seeds_with_something_in_common_from_random_ones(by):
    model = fitted(generate(3000, 1000, 20))
    alike, random = (model.lookalike_lift(seeds, "20%", by=by) for seeds in (range(0, 3000, 16), range(1000)))
    assert (alike.held_out, alike.audience, random.held_out) == (37, 600, 200)
    assert alike.lift == pytest.approx((alike.found / 37) / (600 / (3000 - 151)))
    assert alike.lift > 3 and 0.7 < random.lift < 1.3
    assert model.lookalike_lift(range(4), by=by) is None


def test_the_item_that_defines_the_seeds_does_not_flatter_the_lift():
    model = fitted(generate(3000, 1000, 20), 256)
    model.update(range(1000), ["bought"] * 1000, [3] * 1000)
    assert model.lookalike_lift(range(1000), "20%").lift < 1.3
