"""95% intervals for what two users' full lists would give.

Both are score intervals, which keep a width at 0 and 1 and stay within the possible range:

1. Write the estimate's variance as a function of the true value.
2. On each side, find by bisection the true value that lies 1.96 standard deviations from the estimate,
   plus half of the step in which the estimate moves.
"""

from collections.abc import Callable

import numpy as np

from sketchcf.kernels.compiled import Array, kernel
from sketchcf.results import Interval
from sketchcf.similarity.correlation import Paired
from sketchcf.similarity.estimates import focus, pair_up
from sketchcf.sketch.profiles import Profiles, signature_of

_Z = 1.959964
_BISECTIONS = 24


def _plausible(estimate: float, variance: Callable[[float], float], step: float, lowest: float) -> Interval:
    """The score interval of an estimate that moves in steps of `step`."""

    def edge(inside: float, outside: float) -> float:
        for _ in range(_BISECTIONS):
            middle = (inside + outside) / 2
            if abs(middle - estimate) <= _Z * max(variance(middle), 0) ** 0.5 + step / 2:
                inside = middle
            else:
                outside = middle
        return outside

    return edge(estimate, lowest), edge(estimate, 1.0)


def jaccard_interval(profiles: Profiles, users: Array, jaccard: float) -> Interval:
    if profiles.signature_length:
        counted = max(1, _positions_counted(profiles, users[0], users[1]))
        return _plausible(jaccard, lambda truth: truth * (1 - truth) / counted, 1 / counted, 0.0)
    (theta, size), (other_theta, other_size) = sorted(profiles.heads[["theta", "size"]][users].tolist())
    if theta == 1:
        return jaccard, jaccard
    # An item shows with probability theta and then counts 1/theta, which has this variance.
    noise, other_noise = 1 / theta - 1, 1 / other_theta - 1

    def variance(truth: float) -> float:
        """The delta method on overlap / union. A shared item that shows to the first shows to both."""
        union = (size + other_size) / (1 + truth)
        overlap = truth * union
        apart = max(size - overlap, 0) * noise + max(other_size - overlap, 0) * other_noise
        return (overlap * (noise - truth * (2 - truth) * other_noise) + truth**2 * apart) / union**2

    return _plausible(jaccard, variance, noise * (1 + jaccard) ** 2 / (size + other_size), 0.0)


def kendall_interval(profiles: Profiles, users: Array, tau: float, items: int) -> Interval:
    """For tau over all co-rated items, of which the shared entries are a sample. `tau` must be defined."""
    heads = profiles.heads[users]
    sampled = float(heads["theta"].prod() if profiles.signature_length else heads["theta"].min())
    if sampled == 1:
        return tau, tau
    paired = Paired.of_size(int(heads["count"].max()))
    shared = _shared_levels(profiles, users[0], users[1], np.zeros(items, np.uint16), paired)
    scale, step = _tau_spread(paired.first[:shared], paired.second[:shared], tau)
    # With few shared items, one more that went unseen matters however unlikely it is.
    unseen = min(1.0, 1 - sampled + 1 / shared)
    return _plausible(tau, lambda truth: scale * unseen * (1 - truth**2), step * unseen, -1.0)


def _tau_spread(first: Array, second: Array, tau: float) -> tuple[float, float]:
    """The variance of tau-b near zero, and the most that one item moves it.

    The variance is the jackknife's, but no less than if the users were unrelated.
    """
    count = len(first)
    signs = [
        (levels[:, None] > levels).view(np.int8) - (levels[:, None] < levels) for levels in (first, second)
    ]
    agreement = (signs[0] * signs[1]).sum(axis=1)
    untied = np.array([np.count_nonzero(table, axis=1) for table in signs], float)
    totals = untied.sum(axis=1)

    # Over all permutations of one user's ratings: terms for pairs that coincide, and that share one item.
    unrelated = 2 / (count * (count - 1))
    if count > 2:
        touching = [np.square(table.sum(axis=1)).sum() for table in signs] / totals - 1
        unrelated += 4 * touching.prod() / (count * (count - 1) * (count - 2))
    remaining = (totals[:, None] - 2 * untied).prod(axis=0)
    left_out = (agreement.sum() - 2 * agreement) / np.sqrt(np.maximum(remaining, 1))
    jackknife = (count - 1) * left_out.var() / max(1 - tau**2, 1 / count)
    # Where nearly all ratings tie, one more item that stands out for both moves tau furthest.
    added = 2 * count / np.sqrt((totals + 2 * count).prod())
    return float(max(unrelated, jackknife)), float(max(added, np.abs(left_out - tau).max()))


@kernel
def _positions_counted(profiles: Profiles, user: int, other: int) -> int:
    signature, other_signature, counted = signature_of(profiles, user), signature_of(profiles, other), 0
    for position in range(len(signature)):
        counted += min(signature[position], other_signature[position]) & 1 == 0
    return counted


@kernel
def _shared_levels(profiles: Profiles, user: int, other: int, item_levels: Array, paired: Paired) -> int:
    focus(profiles, user, item_levels)
    return pair_up(item_levels, profiles, other, paired)
