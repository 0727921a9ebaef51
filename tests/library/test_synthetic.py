import numpy as np
import pytest
from scipy import sparse

from sketchcf.synthetic import generate, plant_pairs

USERS, ITEMS, GROUPS = 2_000, 10_000, 8


@pytest.fixture(scope="module")
def generated():
    return generate(USERS, ITEMS, median_ratings=50, seed=1, groups=GROUPS)


def as_matrix(users, items, ratings):
    return sparse.csr_array((ratings, (users, items)))


def test_the_seed_decides_the_ratings():
    first, again, other = (generate(100, 500, seed=seed) for seed in (1, 1, 2))
    assert all(np.array_equal(left, right) for left, right in zip(first, again, strict=True))
    assert not np.array_equal(first[1], other[1])


def test_ratings_are_distinct_shuffled_and_in_range(generated):
    users, items, ratings = generated
    assert len(np.unique(users * ITEMS + items)) == len(users)
    assert np.array_equal(np.unique(users), np.arange(USERS))
    assert items.min() >= 0 and items.max() < ITEMS
    assert set(ratings) == set(np.arange(1, 5.5, 0.5))
    assert np.mean(users[1:] == users[:-1]) < 0.01


def test_activity_and_popularity_are_long_tailed(generated):
    activity, popularity = np.bincount(generated[0]), np.bincount(generated[1])
    assert np.median(activity) == pytest.approx(50, rel=0.1)
    assert activity.max() > 15 * np.median(activity)
    assert popularity.max() > 50 * np.median(popularity)


def test_a_group_overlaps_and_agrees_more_than_strangers(generated):
    matrix = as_matrix(*generated)

    def compare(distance):
        left, right = matrix[:500].toarray(), matrix[distance : 500 + distance].toarray()
        shared = (left > 0) & (right > 0)
        return shared.sum(), np.corrcoef(left[shared], right[shared])[0, 1]

    (group_overlap, group_agreement), (other_overlap, other_agreement) = compare(GROUPS), compare(1)
    assert group_overlap > 1.5 * other_overlap
    assert group_agreement > other_agreement + 0.3


def test_the_smallest_shape_works():
    users, items, _ = generate(1, 1, median_ratings=1)
    assert (users.tolist(), items.tolist()) == ([0], [0])


def test_planted_pairs_reach_the_asked_similarity(generated):
    planted, pairs = plant_pairs(generated, 200, min_jaccard=0.5, seed=2)
    rated = as_matrix(*planted).sign()
    assert rated.nnz == len(planted[0])
    originals, copies = rated[pairs[:, 0]], rated[pairs[:, 1]]
    shared = (originals * copies).sum(axis=1)
    jaccard = shared / (originals.sum(axis=1) + copies.sum(axis=1) - shared)
    assert 0.5 <= jaccard.min() < 0.55
    assert jaccard.max() > 0.95


@pytest.mark.parametrize("wrong", [{"users": 0}, {"items": 0}, {"median_ratings": 0}, {"loyalty": 2}])
def test_impossible_shapes_are_refused(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        generate(**{"users": 10, "items": 10, **wrong})
