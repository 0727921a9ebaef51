"""A user's minimums in plain form, and the published estimators that work on them.

These are for study and comparison. `similarity` uses every shared item once, and errs less.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from sketchcf.kernels.compiled import Array
from sketchcf.sketch import minima
from sketchcf.sketch.hashing import Items
from sketchcf.sketch.minima import Minima
from sketchcf.sketch.sketches import Rules

type Score = Callable[[Array, Array], Array]


class Signature(NamedTuple):
    """Under k-hash, each function's minimum. Under bottom-k, the smallest hashes, ascending."""

    hashes: tuple[int, ...]
    items: tuple[str, ...]
    ratings: tuple[float | None, ...]  # None for an item that was unrated

    @classmethod
    def of(cls, entries: Array, items: Items, rules: Rules) -> Self:
        if rules.positional:
            found = Minima.of_size(rules.k)
            minima.find(found, items.family, entries)
            held, hashes = entries[found.holders], found.keys >> 32
        else:
            held = entries[: rules.k]
            hashes = held["hash"]
        ratings = (None if np.isnan(rating) else rating for rating in held["rating"].tolist())
        return cls(tuple(hashes.tolist()), tuple(items.ids.take(held["item"]).to_text()), tuple(ratings))

    def rated(self) -> dict[str, float]:
        """Each live item once, with its rating."""
        pairs = zip(self.items, self.ratings, strict=True)
        return {item: rating for item, rating in pairs if rating is not None}


class Collisions(NamedTuple):
    """The positions at which two k-hash sketches hold the same live item, with both users' ratings.

    Each is an independent, uniform draw from the items that both have rated, so items repeat.
    """

    positions: Array
    items: tuple[str, ...]
    first: Array
    second: Array

    @classmethod
    def of(cls, one: Signature, other: Signature) -> Self:
        first, second = np.array(one.ratings, float), np.array(other.ratings, float)
        same = np.array([item == theirs for item, theirs in zip(one.items, other.items, strict=True)])
        positions = np.flatnonzero(same & ~np.isnan(first + second))
        return cls(positions, tuple(one.items[i] for i in positions), first[positions], second[positions])

    def kendall(self) -> float | None:
        """2p - 1, for the share p of adjacent collisions on which both users prefer the same item.

        A pair that either user rates equally, as with the same item twice, is left out. With ties this
        estimates Goodman and Kruskal's gamma, which is further from zero than tau-b.
        """
        verdicts = np.sign(np.diff(self.first)) * np.sign(np.diff(self.second))
        return float(2 * np.mean(verdicts[verdicts != 0] > 0) - 1) if verdicts.any() else None

    def spearman(self, ranked: int | None = None) -> float | None:
        """The mean of 1 - 6d²/(n² - 1) over the collisions, where d is the difference in rank.

        If the ratings are ranks of the same n items, give n as `ranked`. Otherwise ranks are taken among
        the collisions, and scaled to the spread that they would have without ties.
        """
        if ranked is not None:
            if ranked < 2:
                raise ValueError(f"ranked must be 2 or more, not {ranked!r}")
            terms = 1 - 6 * (self.first - self.second) ** 2 / (ranked**2 - 1)
            return float(terms.mean()) if len(terms) else None
        if len(set(self.first)) < 2 or len(set(self.second)) < 2:
            return None
        first, second = ((ranks - ranks.mean()) / ranks.std() for ranks in map(_midranks, self[2:]))
        return max(-1.0, float(np.mean(1 - (first - second) ** 2 / 2)))


def general_correlation(one: Signature, other: Signature, score: Score, ranks: bool) -> float | None:
    """Σab / √(Σa²·Σb²) over pairs of shared items, where a and b are the two users' scores of a pair."""
    own, theirs = one.rated(), other.rated()
    shared = [item for item in own if item in theirs]
    left, right = np.triu_indices(len(shared), 1)

    def scores(ratings: dict[str, float]) -> Array:
        values = np.array([ratings[item] for item in shared])
        values = _midranks(values) if ranks else values
        forward = np.asarray(score(values[left], values[right]), float)
        backward = np.asarray(score(values[right], values[left]), float)
        if forward.shape != left.shape or not np.allclose(forward, -backward):
            raise ValueError("score must give a number for each pair, with score(x, y) = -score(y, x)")
        return forward

    a, b = scores(own), scores(theirs)
    spread = np.sqrt((a @ a) * (b @ b))
    return float(np.clip(a @ b / spread, -1, 1)) if spread else None


def _midranks(values: Array) -> Array:
    _, levels, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[levels]
