"""The scale that ratings are on, found from the ratings themselves, without the wild ones.

1. Sort the users' highest ratings, and go up from the median.
2. Stop at the first gap that is too wide. The more users lie beyond a gap, the wider it may be, since
   what many do is no accident. A long tail without such gaps, as of play counts, is kept.
3. The rating below that gap is the top of the scale. Its bottom comes from the lowest ratings likewise.
"""

from typing import NamedTuple, Self

import numpy as np

from sketchcf.kernels.compiled import Array

# Gaps are measured against ratings up to this quantile, so that one wild value cannot excuse the next.
_TRUSTED = 0.95
# A gap with b users beyond it and w within may be _GAP * sqrt(b) + _GAP_AMONG_FEW / w times a usual rating.
_GAP, _GAP_AMONG_FEW = 2.0, 20.0


class Extremes(NamedTuple):
    """How many users have each rating as their highest, or as their lowest."""

    ratings: Array  # ascending
    users: Array

    @classmethod
    def of(cls, ratings: Array) -> Self:
        return cls(*np.unique(ratings, return_counts=True))

    @classmethod
    def merged(cls, parts: list[Self]) -> Self:
        ratings, places = np.unique(np.concatenate([it.ratings for it in parts]), return_inverse=True)
        return cls(ratings, np.bincount(places, np.concatenate([it.users for it in parts])).astype(np.int64))

    def at(self, places: Array | int) -> Array:
        """The ratings of the users in these places, in ascending order."""
        return self.ratings[np.searchsorted(np.cumsum(self.users), places, "right")]


def scale_of(lows: Extremes, highs: Extremes) -> tuple[float, float]:
    """The lowest and highest rating that is not wild. There must be one user or more."""
    depths = Extremes(-lows.ratings[::-1], lows.users[::-1])
    lowest, highest = -_last_tame(depths, highs), _last_tame(highs, depths)
    # Through text, so that a stored 0.3 bounds predictions at 0.3 and not at 0.30000001.
    return float(str(lowest)), float(str(highest))


def _last_tame(extremes: Extremes, opposites: Extremes) -> np.float32:
    """Both point away from the middle of the scale."""
    count = int(extremes.users.sum())
    middle, trusted = count // 2, int(_TRUSTED * (count - 1))
    steps = np.cumsum(extremes.users[:-1]) - 1  # the place of the last user before each gap
    gaps = np.diff(extremes.ratings.astype(float))
    usual = np.maximum(abs(extremes.at(np.minimum(steps, trusted))), abs(opposites.at(middle)))
    usual[usual == 0] = 1
    is_wide = gaps > usual * (_GAP * np.sqrt(count - 1 - steps) + _GAP_AMONG_FEW / (steps + 1))
    wide = np.flatnonzero(is_wide & (steps >= middle))
    return np.float32(extremes.ratings[wide[0] if len(wide) else -1])
