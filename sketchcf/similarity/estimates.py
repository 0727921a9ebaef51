"""Every estimate for given pairs of users."""

from typing import Any

import numpy as np

from sketchcf.kernels.arrays import prefetch, signed
from sketchcf.kernels.compiled import Array, inlined, kernel
from sketchcf.similarity.correlation import Paired, kendall, spearman
from sketchcf.similarity.overlap import jaccard
from sketchcf.sketch.profiles import Profiles, ask_for_items, items_of, level_of, levels_of

NOBODY = -1
# An undefined correlation is NaN here, and None or null wherever users see it.
ESTIMATE = np.dtype(
    [
        ("user", "i8"),
        ("jaccard", "f8"),
        ("kendall", "f8"),
        ("spearman", "f8"),
        ("shared", "i4"),
        ("exact", "?"),
    ],
    align=True,
)
# A correlation over this many shared items counts half.
HALF_TRUST = 25
_FETCHED_AHEAD = 32


def no_estimates(shape: tuple[int, ...]) -> Array:
    estimates = np.zeros(shape, ESTIMATE)
    estimates["user"] = NOBODY
    return estimates


def estimate(askers: Profiles, rows: Array, others: Profiles, estimates: Array, items: int, k: int) -> None:
    """Fill in a table whose users are set: row i compares `rows[i]` with each, and NOBODY may end it."""
    _estimate(askers, rows, others, np.zeros(items, np.uint16), Paired.of_size(k), estimates)


def shrunk(estimates: Array, correlation: str) -> Array:
    """A correlation drawn toward zero where few items support it."""
    return estimates[correlation] * estimates["shared"] / (estimates["shared"] + HALF_TRUST)


def best_correlated(pool: Array, correlation: str, n: int) -> Array:
    """The n estimates of each row whose shrunk correlation is highest."""
    scores = np.nan_to_num(shrunk(pool, correlation), nan=-2.0)
    scores[pool["user"] == NOBODY] = -3.0
    return np.take_along_axis(pool, np.argsort(-scores, axis=1, kind="stable")[:, :n], axis=1)


def cosine_and_hamming(profiles: Profiles, users: Array, estimates: Array) -> Array:
    """Two tables like `estimates`, whose rows belong to `users`."""
    tables = np.empty((2, *estimates.shape))
    _from_overlaps(profiles.heads, users, estimates, *tables)
    return tables


@kernel
def _from_overlaps(heads: Array, users: Array, estimates: Array, cosines: Array, distances: Array) -> None:
    for row in range(len(users)):
        for place in range(estimates.shape[1]):
            found = estimates[row, place]
            if found.user != NOBODY:
                own, other = heads[users[row]].size, heads[found.user].size
                overlap = min(found.jaccard / (1 + found.jaccard) * (own + other), own, other)
                overlap = found.shared if found.exact else overlap
                cosines[row, place] = overlap / np.sqrt(own * other)
                distances[row, place] = own + other - 2 * overlap


@inlined
def focus(profiles: Profiles, row: int, item_levels: Array) -> None:
    """Spread a user's levels, plus one, over a zeroed array with a place for each item."""
    items, levels = items_of(profiles, row), levels_of(profiles, row)
    for i in range(len(items)):
        item_levels[items[i]] = level_of(levels, i) + 1


@inlined
def unfocus(profiles: Profiles, row: int, item_levels: Array) -> None:
    for item in items_of(profiles, row):
        item_levels[item] = 0


@inlined
def pair_up(item_levels: Array, others: Profiles, other: Any, paired: Paired) -> int:
    """Collect the levels on the items shared with the focused user. Returns how many there are."""
    items, levels, shared = items_of(others, other), levels_of(others, other), np.uint64(0)
    first, second = paired.first, paired.second
    for i in range(len(items)):
        second[shared] = i
        shared += np.uint64(item_levels[items[i]] != 0)
    for place in range(signed(shared)):
        first[place] = item_levels[items[second[place]]] - 1
        second[place] = level_of(levels, second[place])
    return signed(shared)


@inlined
def _look_ahead(askers: Profiles, rows: Array, profiles: Profiles, estimates: Array, i: int) -> None:
    """Ask for the next row's profiles, and for the heads of the one after."""
    near, far = min(i + 1, len(rows) - 1), min(i + 2, len(rows) - 1)
    prefetch(askers.heads, rows[far])
    for result in estimates[far][:_FETCHED_AHEAD]:
        if result.user == NOBODY:
            break
        prefetch(profiles.heads, result.user)
    if rows[near] != rows[i]:
        ask_for_items(askers, rows[near])
    for result in estimates[near][:_FETCHED_AHEAD]:
        if result.user == NOBODY:
            break
        ask_for_items(profiles, result.user)
        prefetch(profiles.words, profiles.heads[result.user].start + profiles.heads[result.user].count)


@kernel
def _estimate(
    askers: Profiles, rows: Array, profiles: Profiles, item_levels: Array, paired: Paired, estimates: Array
) -> None:
    for i in range(len(rows)):
        head = askers.heads[rows[i]]
        _look_ahead(askers, rows, profiles, estimates, i)
        if i == 0 or rows[i] != rows[i - 1]:
            focus(askers, rows[i], item_levels)
        for result in estimates[i]:
            if result.user == NOBODY:
                break
            other = profiles.heads[result.user]
            shared = pair_up(item_levels, profiles, result.user, paired)
            result.shared, result.exact = shared, head.theta == 1 and other.theta == 1
            result.jaccard = jaccard(askers, rows[i], profiles, result.user, shared)
            result.kendall = result.spearman = np.nan
            if shared > 1:
                result.kendall = kendall(paired, shared, signed(head.grades), signed(other.grades))
                result.spearman = spearman(paired, shared, signed(head.grades), signed(other.grades))
        if i + 1 < len(rows) and rows[i + 1] != rows[i]:
            unfocus(askers, rows[i], item_levels)
