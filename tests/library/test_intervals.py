"""The sizes and 95% intervals of `similarity`."""

import itertools

import numpy as np
import pytest
from scipy import stats

from sketchcf import Model
from sketchcf.similarity.intervals import _tau_spread

PAIRS = 250
FAMILIES = [
    ("bottom-k", "digest"),
    ("bottom-k", "hmac"),
    ("k-hash", "digest"),
    ("k-hash", "linear"),
    ("k-hash", "hmac"),
]
STARS, RARE_LIKES = [-1.2, -0.4, 0.4, 1.2], [1.2]
# The two sizes, their overlap, the correlation behind the ratings, and the cuts that make ratings of it.
SHAPES = {
    "alike": (300, 300, 200, 0.5, STARS),
    "near copies": (300, 300, 290, 0.95, None),
    "subset": (50, 150, 50, 0.7, STARS),
    "barely over k": (70, 70, 30, 0.5, STARS),
    "far apart": (400, 400, 40, -0.6, None),
    "rare likes": (300, 300, 250, 0.8, RARE_LIKES),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("scheme", "family"), FAMILIES)
def test_intervals_cover_the_truth(scheme, family, shape):
    size, other_size, overlap, correlation, cuts = SHAPES[shape]
    random, model, taus = np.random.default_rng(0), Model(64, scheme=scheme, hash_family=family), []
    for pair in range(PAIRS):
        items = random.permutation(5000)
        first, second = random.normal(size=size), random.normal(size=other_size)
        second[:overlap] = correlation * first[:overlap] + np.sqrt(1 - correlation**2) * second[:overlap]
        if cuts:
            first, second = np.digitize(first, cuts), np.digitize(second, cuts)
        model.update([f"a{pair}"] * size, items[:size], first)
        model.update([f"b{pair}"] * other_size, np.r_[items[:overlap], items[size:]][:other_size], second)
        taus.append(stats.kendalltau(first[:overlap], second[:overlap])[0])
    found = [model.similarity(f"a{pair}", f"b{pair}") for pair in range(PAIRS)]

    truths = {"jaccard": [overlap / (size + other_size - overlap)] * PAIRS, "kendall": taus}
    for name, truth in truths.items():
        rows = [
            (getattr(each, name), getattr(each, f"{name}_interval"), value)
            for each, value in zip(found, truth, strict=True)
        ]
        estimate, low, high, true = np.array([(value, *span, true) for value, span, true in rows if span]).T
        assert np.mean((low <= true) & (true <= high)) >= 0.92
        assert ((low <= estimate) & (estimate <= high)).all()
        # An honest interval is about four standard errors wide; covering by being huge would be no use.
        assert np.mean(high - low) < 12 * np.sqrt(np.mean((estimate - true) ** 2))
    assert np.mean([each.size for each in found]) == pytest.approx(size, rel=0.05)
    assert np.mean([each.other_size for each in found]) == pytest.approx(other_size, rel=0.05)


def test_whole_sketches_leave_no_doubt():
    model = Model()
    model.update([*"aaabbbbc"], [*"xyzxyzwx"], [1, 2, 3, 1, 3, 2, 5, 1])
    found = model.similarity("a", "b")
    assert (found.size, found.other_size, found.hamming) == (3, 4, 1)
    assert found.cosine == pytest.approx(3 / np.sqrt(12))
    assert found.jaccard_interval == (0.75, 0.75)
    assert found.kendall_interval == pytest.approx((1 / 3, 1 / 3))
    assert model.similarity("a", "c").kendall_interval is None


def test_the_least_variance_is_that_over_all_permutations():
    first, second = np.array([0, 0, 1, 2, 2]), np.array([0, 1, 1, 1, 2])
    taus = [stats.kendalltau(first, order)[0] for order in itertools.permutations(second)]
    variances = [
        _tau_spread(first, np.array(order), tau)[0]
        for order, tau in zip(itertools.permutations(second), taus, strict=True)
    ]
    assert min(variances) == pytest.approx(np.var(taus))
