"""Trained recommenders on full lists: EASE, and implicit's alternating least squares."""

import itertools
from collections.abc import Callable

import numpy as np
from implicit.als import AlternatingLeastSquares
from scipy import sparse

from benchmarks import ranking

VALIDATION_SHARE = 0.2
TOP = 10


def ease(training: sparse.csr_matrix, penalty: float) -> np.ndarray:
    """Steck, "Embarrassingly Shallow Autoencoders for Sparse Data", 2019."""
    ratings = training.toarray()
    inverse = np.linalg.inv(ratings.T @ ratings + penalty * np.eye(ratings.shape[1], dtype=np.float32))
    return ratings - ratings @ (inverse / inverse.diagonal())


def als(training: sparse.csr_matrix, factors: int, regularization: float, alpha: float) -> np.ndarray:
    model = AlternatingLeastSquares(factors, regularization, alpha, num_threads=1, random_state=0)
    model.fit(training, show_progress=False)
    return model.user_factors @ model.item_factors.T


GRIDS = {
    ease: [(200,), (400,), (800,), (1600,)],
    als: list(itertools.product((32, 64), (10, 30, 60), (1, 2, 4))),
}


def tuned_ndcg(paths: list[str]) -> dict:
    """Each model's settings, chosen on a part of the first split's training rows, and its mean nDCG."""
    splits = [dict(np.load(path)) for path in paths]
    users, items = (splits[0][name][~splits[0]["is_test"]] for name in ("users", "items"))
    is_held = np.random.default_rng(0).random(len(users)) < VALIDATION_SHARE
    results = {}
    for model, grid in GRIDS.items():
        best = grid[np.argmax([_ndcg(model, settings, users, items, is_held) for settings in grid])]
        results[model.__name__] = best, float(np.mean([_ndcg(model, best, **split) for split in splits]))
    return results


def _ndcg(
    model: Callable, settings: tuple, users: np.ndarray, items: np.ndarray, is_test: np.ndarray
) -> float:
    items = np.unique(items, return_inverse=True)[1]
    known = users[~is_test], items[~is_test]
    shape = users.max() + 1, items.max() + 1
    scores = model(sparse.csr_matrix((np.ones(len(known[0]), np.float32), known), shape), *settings)
    scores[known] = -np.inf
    wanted = ranking.items_by_user(users[is_test], items[is_test])
    return ranking.ndcg(np.argsort(-scores[list(wanted)])[:, :TOP].tolist(), wanted.values())
