"""Scores for lists of recommendations. This module also loads in the peers' environment."""

from collections.abc import Iterable

import numpy as np


def items_by_user(users: np.ndarray, items: np.ndarray) -> dict[int, set[int]]:
    held: dict[int, set[int]] = {}
    for user, item in zip(users.tolist(), items.tolist(), strict=True):
        held.setdefault(user, set()).add(item)
    return held


def recall(lists: Iterable[list[int]], wanted: Iterable[set[int]]) -> float:
    """Each user's hits over all of their held-out items, averaged."""
    return float(
        np.mean([len(own & set(found)) / len(own) for found, own in zip(lists, wanted, strict=True)])
    )


def ndcg(lists: Iterable[list[int]], wanted: Iterable[set[int]], n: int = 10) -> float:
    gains, scores = 1 / np.log2(np.arange(2, n + 2)), []
    for found, own in zip(lists, wanted, strict=True):
        hits = [place for place, item in enumerate(found[:n]) if item in own]
        scores.append(gains[hits].sum() / gains[: len(own)].sum())
    return float(np.mean(scores))
