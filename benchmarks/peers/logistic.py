"""scikit-learn's logistic regression on full lists, fitted to tell seeds from all other users."""

import itertools

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from benchmarks.measure import load_columns

SETTINGS = list(itertools.product([0.001, 0.01, 0.1, 1.0], [None, "balanced"]))


def share_found(path: str, tasks: list[list[list[int]]], audience: int) -> float:
    """The mean share of each task's hidden users in its audience, under the settings that do best."""
    users, items, _ = load_columns(path)
    lists = sparse.csr_matrix((np.ones(len(users)), (users, items)))

    def found(seeds: list[int], hidden: list[int], strength: float, weights: str | None) -> float:
        is_seed = np.isin(np.arange(lists.shape[0]), seeds)
        model = LogisticRegression(C=strength, class_weight=weights).fit(lists, is_seed)
        scores = np.where(is_seed, -np.inf, model.decision_function(lists))
        return np.isin(hidden, np.argsort(-scores, kind="stable")[:audience]).mean()

    return max(float(np.mean([found(*task, *settings) for task in tasks])) for settings in SETTINGS)
