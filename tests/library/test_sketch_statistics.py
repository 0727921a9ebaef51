"""Estimates as random variables, with fixed seeds. Pairs have items of their own, so are independent."""

import numpy as np
import pytest
from scipy import sparse, stats

from sketchcf import Model, SearchSettings, SketchSettings
from sketchcf.events.id_column import IdColumn
from sketchcf.index.bands import band_shape
from sketchcf.index.lsh import BUCKET_CAP
from tests.support import datasets
from tests.support.histories import KINDS


def paired(pairs, first, second, **options):
    """Users 2p and 2p + 1 rate as `first` and `second` do, where NaN is no rating."""
    model, items = Model(**options), np.arange(pairs * len(first))
    for side, ratings in enumerate((np.tile(first, pairs), np.tile(second, pairs))):
        rated = items[~np.isnan(ratings)]
        model.update(2 * (rated // len(first)) + side, rated, ratings[rated])
    model.flush()
    return model


def overlapping(union, jaccard, nested=False):
    """Two correlated rows of ratings, with their shared items first."""
    noise, shared = np.random.default_rng(union).normal(size=(2, union)), round(union * jaccard)
    first, second = noise[0].copy(), noise.sum(axis=0)
    middle = union if nested else (shared + union) // 2
    first[shared:middle] = second[middle:] = np.nan
    return first, second


@pytest.mark.parametrize(("scheme", "family"), KINDS)
def test_estimates_center_on_the_truth_and_error_falls_with_the_root_of_k(scheme, family):
    # HMAC under k keys is slow, so it gets fewer items and smaller sketches.
    pairs, union, sizes = (
        (100, 160, (12, 48)) if (scheme, family) == ("k-hash", "hmac") else (200, 1200, (16, 64))
    )
    first, second = overlapping(union, 0.6)
    both = first[: union * 6 // 10], second[: union * 6 // 10]
    truth = [0.6, stats.kendalltau(*both).statistic, stats.spearmanr(*both).statistic]
    spreads = []
    for k in sizes:
        population = paired(pairs, first, second, k=k, scheme=scheme, hash_family=family)._population
        users = population.find(IdColumn.of_integers(np.arange(2 * pairs)))
        found = population.compare(users[::2].copy(), users[1::2, None])[:, 0]
        errors = np.array([found["jaccard"], found["kendall"], found["spearman"]]).T - truth
        spreads.append(np.nanstd(errors, axis=0))
    # At the larger k. Rho over s items is low by about 3(rho - tau)/s, whatever the sample.
    allowed = 3.5 * spreads[1] / np.sqrt(pairs) + [0, 0, 3 * (truth[2] - truth[1]) / found["shared"].mean()]
    assert (abs(errors.mean(axis=0)) < allowed).all()
    assert spreads[0][0] / spreads[1][0] == pytest.approx(2, rel=0.2)
    assert spreads[0][1:] / spreads[1][1:] == pytest.approx([2.3, 2.3], rel=0.25)


def found_share(model, pairs):
    lists = model.neighbors_many(np.arange(0, 2 * pairs, 2))
    return np.mean([len(found) for found in lists])


@pytest.mark.parametrize(("scheme", "union"), [("bottom-k", 20), ("bottom-k", 1000), ("k-hash", 40)])
@pytest.mark.parametrize("jaccard", [0.2, 0.4, 0.6])
def test_lsh_candidates_follow_the_s_curve(scheme, union, jaccard):
    pairs, options = 300 if union > 100 else 2000, {"search": "lsh", "lsh_bands": 10, "lsh_rows": 3}
    model = paired(pairs, *overlapping(union, jaccard), scheme=scheme, **options)
    expected = 1 - (1 - jaccard**3) ** 10
    assert abs(found_share(model, pairs) - expected) < 3.5 * np.sqrt(expected * (1 - expected) / pairs)


@pytest.mark.parametrize("scheme", ["bottom-k", "k-hash"])
@pytest.mark.parametrize("threshold", [0.1, 0.5, 0.8, 1.0])
def test_lsh_finds_95_percent_at_its_threshold(scheme, threshold):
    model = paired(2000, *overlapping(20, threshold), scheme=scheme, search="lsh", lsh_threshold=threshold)
    assert found_share(model, 2000) >= 0.95


@pytest.mark.parametrize("nested", [False, True])
def test_lsh_finds_95_percent_of_users_past_k_too(nested):
    assert found_share(paired(2500, *overlapping(800, 0.5, nested), search="lsh"), 2500) >= 0.95


def test_lsh_under_k_hash_needs_enough_positions():
    assert band_shape(SketchSettings(32, "k-hash"), SearchSettings("lsh")) == (15, 2)
    with pytest.raises(ValueError, match="needs k of 40"):
        Model(k=32, scheme="k-hash", search="lsh", lsh_bands=10, lsh_rows=4)


def test_a_flooded_bucket_fills_lists_evenly_and_whatever_the_order():
    users, options = np.arange(3000), {"search": "lsh", "lsh_bands": 2, "lsh_rows": 2}
    whole, gradual = Model(**options), Model(**options)
    whole.update(users, np.zeros(3000, int), np.ones(3000))
    for part in np.array_split(np.random.default_rng(0).permutation(3300), 12):
        gradual.update(part, np.zeros(len(part), int), np.ones(len(part)))
        gradual.neighbors(part[0])
    gradual.erase(np.arange(3000, 3300))
    lists = whole.neighbors_many(users)
    assert lists == gradual.neighbors_many(users)
    assert {len(found) for found in lists} == {20}
    assert np.bincount([int(other.user) for found in lists for other in found]).max() < 3 * BUCKET_CAP
    assert len(whole.neighbors(0, n=100)) == 100


def test_accuracy_on_movielens_1m(data_dir):
    users, items, ratings, _ = datasets.load(data_dir, "ml-1m")
    users, items = users.astype(int), items.astype(int)
    full = sparse.csr_array((ratings, (users, items))).toarray().astype(np.float32)
    rated = (full > 0).astype(np.float32)
    sizes = rated.sum(axis=1)
    asked = np.random.default_rng(0).choice(np.flatnonzero(sizes >= 10), 600, replace=False)
    shared = rated[asked] @ rated.T
    exact = shared / (sizes[asked, None] + sizes - shared)
    exact[np.arange(len(asked)), asked] = 0
    nearest = np.argsort(-exact, axis=1)[:, :20]
    floors = np.take_along_axis(exact, nearest[:, -1:], axis=1)
    pairs = [(user, other) for user, row in zip(asked[:150], nearest, strict=False) for other in row]
    taus = np.array(
        [stats.kendalltau(*full[[*pair]][:, full[[*pair]].all(axis=0)]).statistic for pair in pairs]
    )

    recalls, tau_errors = [], []
    for key in "abcde":
        model = Model(hash_key=key)
        model.update(users, items, ratings)
        found = np.array([[int(other.user) for other in row] for row in model.neighbors_many(asked)])
        recalls.append(np.mean(np.take_along_axis(exact, found, axis=1) >= floors))
        estimates = np.array([model.similarity(*pair).kendall for pair in pairs], float)
        tau_errors.append(np.sqrt(np.nanmean((estimates - taus) ** 2)))
    print(f"recall@20 {np.mean(recalls):.3f}, tau RMSE {np.mean(tau_errors):.4f}")
    assert np.mean(recalls) >= 0.87
    assert np.mean(tau_errors) <= 0.04
