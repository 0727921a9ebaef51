"""Every estimate for given pairs of users."""

from typing import Any

import numpy as np

from sketchcf.arrays import prefetch, signed
from sketchcf.compiled import Array, inlined, kernel
from sketchcf.correlation import Paired, kendall, spearman
from sketchcf.overlap import jaccard
from sketchcf.profiles import Profiles, ask_for_items, items_of, levels_of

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


def estimate(profiles: Profiles, rows: Array, others: Profiles, users: Array, items: int, k: int) -> Array:
    """A table like `users`: row i compares `rows[i]` with each of `users[i]`, which NOBODY may end."""
    estimates = np.zeros(users.shape, ESTIMATE)
    estimates["user"] = users
    _estimate(profiles, rows, others, np.zeros(items, np.uint16), Paired.of_size(k), estimates)
    return estimates


def shrunk(estimates: Array, correlation: str) -> Array:
    """A correlation drawn toward zero where few items support it."""
    return estimates[correlation] * estimates["shared"] / (estimates["shared"] + HALF_TRUST)


@inlined
def focus(profiles: Profiles, row: int, item_levels: Array) -> None:
    """Spread a user's levels, plus one, over a zeroed array with a place for each item."""
    items, levels = items_of(profiles, row), levels_of(profiles, row)
    for i in range(len(items)):
        item_levels[items[i]] = levels[i] + 1


@inlined
def unfocus(profiles: Profiles, row: int, item_levels: Array) -> None:
    for item in items_of(profiles, row):
        item_levels[item] = 0


@inlined
def pair_up(item_levels: Array, others: Profiles, other: Any, paired: Paired) -> int:
    """Collect the levels on the items shared with the focused user. Returns how many there are."""
    items, levels, shared = items_of(others, other), levels_of(others, other), np.uint64(0)
    for i in range(len(items)):
        level = item_levels[items[i]]
        paired.first[shared], paired.second[shared] = level - 1, levels[i]
        shared += np.uint64(level != 0)
    return signed(shared)


@kernel
def _estimate(
    profiles: Profiles, rows: Array, others: Profiles, item_levels: Array, paired: Paired, estimates: Array
) -> None:
    for i in range(len(rows)):
        head = profiles.heads[rows[i]]
        for result in estimates[i][:_FETCHED_AHEAD]:
            if result.user != NOBODY:
                ask_for_items(others, result.user)
                prefetch(others.words, others.heads[result.user].start + others.heads[result.user].count)
        focus(profiles, rows[i], item_levels)
        for result in estimates[i]:
            if result.user == NOBODY:
                break
            other = others.heads[result.user]
            shared = pair_up(item_levels, others, result.user, paired)
            result.shared, result.exact = shared, head.theta == 1 and other.theta == 1
            result.jaccard = jaccard(profiles, rows[i], others, result.user, shared)
            result.kendall = kendall(paired, shared, signed(head.grades), signed(other.grades))
            result.spearman = spearman(paired, shared, signed(head.grades), signed(other.grades))
        unfocus(profiles, rows[i], item_levels)
