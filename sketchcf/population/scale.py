"""The scale that ratings are on, found from the ratings themselves, without the wild ones.

1. Sort the users' highest ratings, and go up from the median.
2. Stop at the first gap that is too wide. The more users lie beyond a gap, the wider it may be, since
   what many do is no accident. A long tail without such gaps, as of play counts, is kept.
3. The rating below that gap is the top of the scale. Its bottom comes from the lowest ratings likewise.
"""

import numpy as np

from sketchcf.kernels.compiled import Array

# Gaps are measured against ratings up to this quantile, so that one wild value cannot excuse the next.
_TRUSTED = 0.95
# A gap with b users beyond it and w within may be _GAP * sqrt(b) + _GAP_AMONG_FEW / w times a usual rating.
_GAP, _GAP_AMONG_FEW = 2.0, 20.0


def scale_of(lows: Array, highs: Array) -> tuple[float, float]:
    """The lowest and highest rating that is not wild. Takes each user's extremes, for one user or more."""
    depths, highs = np.sort(-lows), np.sort(highs)
    lowest, highest = -_last_tame(depths, highs), _last_tame(highs, depths)
    # Through text, so that a stored 0.3 bounds predictions at 0.3 and not at 0.30000001.
    return float(str(lowest)), float(str(highest))


def _last_tame(extremes: Array, opposites: Array) -> np.float32:
    """Both are ascending, and point away from the middle of the scale."""
    count = len(extremes)
    middle, trusted = count // 2, int(_TRUSTED * (count - 1))
    steps = middle + np.flatnonzero(extremes[middle:-1] != extremes[middle + 1 :])
    gaps = extremes[steps + 1].astype(float) - extremes[steps]
    usual = np.maximum(abs(extremes[np.minimum(steps, trusted)]), abs(opposites[middle]))
    usual[usual == 0] = 1
    wide = steps[gaps > usual * (_GAP * np.sqrt(count - 1 - steps) + _GAP_AMONG_FEW / (steps + 1))]
    return np.float32(extremes[wide[0] if len(wide) else -1])
