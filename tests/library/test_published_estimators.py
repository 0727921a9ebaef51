"""Signatures, collisions, and the estimators of the k-hash papers."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from scipy import stats

from sketchcf import LinearFunctions, Model
from sketchcf.similarity.signatures import Collisions, Signature
from tests.support.histories import histories, sketch_settings
from tests.support.oracle import Oracle, feed, item_hash, position_value


def test_the_textbook_example():
    functions = LinearFunctions(((1, 1), (3, 1)), prime=5)
    model = Model(k=2, scheme="k-hash", hash_family="linear", linear=functions)
    for user, items in {1: [0, 3], 2: [2], 3: [1, 3, 4], 4: [0, 2, 3]}.items():
        model.update([user] * len(items), items, [1] * len(items))
    assert [model.signature(user).hashes for user in (1, 2, 3, 4)] == [(1, 0), (3, 2), (0, 0), (1, 0)]
    estimates = {pair: model.similarity(*pair).jaccard for pair in itertools.combinations((1, 2, 3, 4), 2)}
    assert estimates == {(1, 2): 0, (1, 3): 0.5, (1, 4): 1, (2, 3): 0, (2, 4): 0, (3, 4): 0.5}
    assert [(found.user, found.jaccard) for found in model.neighbors(1)] == [("4", 1), ("3", 0.5)]


@settings(max_examples=settings().max_examples // 2)
@given(sketch_settings() | sketch_settings("36500d"), histories())
def test_signatures_equal_the_oracles(chosen, events):
    model, oracle = feed(Model(**vars(chosen)), events), Oracle(chosen, events)
    for user in oracle.users():
        if chosen.scheme == "k-hash":
            items = oracle.holders(list(oracle.histories[user]))
            hashes = [position_value(chosen, position, item) for position, item in enumerate(items)]
        else:
            items = list(oracle.sample(user))
            hashes = [item_hash(chosen, item) for item in items]
        ratings = [oracle.histories[user][item].rating for item in items]
        assert model.signature(user) == (tuple(hashes), tuple(items), tuple(ratings))


def colliding(first, second):
    items = tuple(map(str, range(len(first))))
    return Collisions.of(Signature((), items, tuple(first)), Signature((), items, tuple(second)))


def test_collisions_need_the_same_live_item_in_the_same_position():
    one = Signature((), ("a", "b", "c", "d", "a"), (1, 2, None, 4, 1))
    other = Signature((), ("a", "d", "c", "b", "a"), (5, 6, 7, 8, 5))
    found = Collisions.of(one, other)
    assert (found.positions.tolist(), found.items) == ([0, 4], ("a", "a"))
    assert (found.first.tolist(), found.second.tolist()) == ([1, 1], [5, 5])


def test_tau_counts_adjacent_collisions_and_leaves_ties_out():
    # Agree, tie, disagree, agree, tie: two of three.
    assert colliding([1, 2, 2, 3, 1, 5], [1, 3, 4, 2, 0, 0]).kendall() == pytest.approx(2 * 2 / 3 - 1)


def test_rho_is_the_mean_of_one_term_for_each_collision():
    assert colliding([1, 4, 4], [2, 1, 1]).spearman(ranked=5) == pytest.approx(1 - 6 * (1 + 9 + 9) / 3 / 24)
    first, second = np.random.default_rng(0).integers(5, size=(2, 40))
    assert colliding(first, second).spearman() == pytest.approx(stats.spearmanr(first, second).statistic)


@pytest.mark.parametrize(("first", "second"), [([None], [1]), ([1], [2]), ([3, 3, 3], [1, 2, 3])])
def test_undefined_correlations_are_none(first, second):
    assert colliding(first, second).kendall() is None
    assert colliding(first, second).spearman() is None


def two_raters(first, second, **options):
    model = Model(**options)
    for user, ratings in enumerate((first, second)):
        model.update(np.full(len(ratings), user), np.arange(len(ratings)), ratings)
    return model


@pytest.mark.parametrize("family", ["digest", "hmac", "linear"])
def test_the_published_estimates_center_on_the_truth_and_tighten_with_k(family):
    random, size, runs = np.random.default_rng(1), 60, 60
    first = np.arange(size)
    second = stats.rankdata(first + random.normal(0, 20, size)) - 1
    tau, rho = stats.kendalltau(first, second).statistic, stats.spearmanr(first, second).statistic
    spreads = []
    for k in 32, 128:
        options = {"k": k, "scheme": "k-hash", "hash_family": family}
        draws = [
            two_raters(first, second, hash_key=str(key), **options).collisions(0, 1) for key in range(runs)
        ]
        errors = np.array([[d.kendall() - tau, d.spearman(size) - rho, d.spearman() - rho] for d in draws])
        # Ranking within a sample of k lowers rho by about 3(rho - tau)/k.
        offsets = errors.mean(axis=0) + np.array([0, 0, 3 * (rho - tau) / k])
        assert (abs(offsets) < 3.5 * errors.std(axis=0) / np.sqrt(runs)).all()
        spreads.append(errors.std(axis=0))
    assert spreads[0] / spreads[1] == pytest.approx([2, 2, 2], rel=0.35)


@pytest.mark.parametrize("scheme", ["bottom-k", "k-hash"])
def test_signs_give_kendall_and_rank_differences_spearman(scheme):
    first, second = np.random.default_rng(2).integers(6, size=(2, 300))
    model = two_raters(first, first + second, k=64, scheme=scheme)
    expected = model.similarity(0, 1)
    assert model.rank_correlation(0, 1, lambda x, y: np.sign(x - y)) == pytest.approx(expected.kendall)
    assert model.rank_correlation(0, 1, np.subtract) == pytest.approx(expected.spearman)


def test_rating_differences_give_pearson():
    first, second = [1, 2, 4, 8, 30], [2, 1, 5, 3, 4]
    found = two_raters(first, second).rank_correlation(0, 1, np.subtract, ranks=False)
    assert found == pytest.approx(stats.pearsonr(first, second).statistic)


def test_wrong_uses_are_named():
    model = two_raters([1, 2, 3], [2, 2, 2])
    assert model.rank_correlation(0, 1, np.subtract) is None
    with pytest.raises(ValueError, match=r"-score\(y, x\)"):
        model.rank_correlation(0, 1, np.add)
    with pytest.raises(ValueError, match="k-hash"):
        model.collisions(0, 1)
    with pytest.raises(KeyError, match="nobody"):
        model.signature("nobody")
