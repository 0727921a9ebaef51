"""Generated ratings for the demo, tests and benchmarks.

Popularity and activity are long-tailed. Each user belongs to a taste group, whose members favor the
same items and tend to agree on them.
"""

import numpy as np
from numpy.typing import NDArray

__all__ = ["generate", "plant_pairs"]

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
Ratings = tuple[Integers, Integers, Floats]

_USERS_PER_GROUP = 400
_USERS_PER_CHUNK = 20_000  # bounds the temporary arrays
_REDRAWS = 6
# An item of rank r is drawn in proportion to (r + offset) ** -exponent.
_POPULARITY_OFFSET, _POPULARITY_EXPONENT = 30.0, 1.4
_GROUP_OFFSET, _GROUP_EXPONENT = 15.0, 1.7
_GROUP_ITEMS = 2_000


def generate(
    users: int,
    items: int,
    median_ratings: float = 69,
    seed: int = 0,
    *,
    groups: int | None = None,
    spread: float = 1.25,
    loyalty: float = 0.5,
) -> Ratings:
    """Return (users, items, ratings) in shuffled order, with no user and item twice.

    Users are numbered from 0 and each rates something. Ratings run from 1 to 5 in halves. User u is in
    taste group `u % groups`; by default there is one group for every 400 users, and at least 8.
    `spread` is the standard deviation of the logarithm of a user's number of ratings, and `loyalty` is
    the share of their picks that follow the group instead of the crowd.
    """
    if groups is None:
        groups = max(8, users // _USERS_PER_GROUP)
    if min(users, items, groups) < 1 or median_ratings < 1:
        raise ValueError("users, items, groups and median_ratings must each be at least 1")
    if not 0 <= loyalty <= 1:
        raise ValueError(f"loyalty must be between 0 and 1, not {loyalty}")
    random = np.random.default_rng(seed)
    tastes = _Tastes(items, groups, loyalty, random)
    wanted = np.rint(random.lognormal(np.log(median_ratings), spread, users))
    counts = wanted.clip(1, max(1, items // 2)).astype(np.int64)
    pairs = np.concatenate(
        [
            tastes.pick_distinct(first, counts[first : first + _USERS_PER_CHUNK])
            for first in range(0, users, _USERS_PER_CHUNK)
        ]
    )
    random.shuffle(pairs)
    user_ids, item_ids = np.divmod(pairs, items)
    return user_ids, item_ids, tastes.rate(user_ids, item_ids)


def plant_pairs(
    ratings: Ratings, pairs: int, min_jaccard: float = 0.5, seed: int = 0
) -> tuple[Ratings, Integers]:
    """Add a near copy of each of `pairs` users; return the new ratings and rows of (original, copy).

    A copy keeps some of its original's items and gains as many others as it lost, so that their Jaccard
    similarities spread evenly from `min_jaccard` to 1. Originals have at least 10 ratings.
    """
    if not 0 < min_jaccard <= 1:
        raise ValueError(f"min_jaccard must be above 0 and at most 1, not {min_jaccard}")
    users, items, values = ratings
    random = np.random.default_rng(seed)
    counts, catalog = np.bincount(users), int(items.max()) + 1
    eligible = np.flatnonzero((counts >= 10) & (counts <= catalog // 2))
    if not 0 < pairs <= len(eligible):
        raise ValueError(f"pairs must be from 1 to {len(eligible)}, the number of users fit to copy")
    originals = np.sort(random.choice(eligible, pairs, replace=False))
    copies = len(counts) + np.arange(pairs)
    rows = np.flatnonzero(np.isin(users, originals))
    rows = rows[np.argsort(users[rows], kind="stable")]

    copied_items = []
    for rated in np.split(items[rows], np.cumsum(counts[originals])[:-1]):
        jaccard = random.uniform(min_jaccard, 1)
        swapped = int(len(rated) * (1 - jaccard) / (1 + jaccard))
        candidates = random.choice(catalog, len(rated) + swapped, replace=False)
        copied_items += [candidates[~np.isin(candidates, rated)][:swapped], rated[swapped:]]

    order = random.permutation(len(users) + len(rows))
    planted = (
        np.concatenate([users, np.repeat(copies, counts[originals])])[order],
        np.concatenate([items, *copied_items])[order],
        np.concatenate([values, values[rows]])[order],
    )
    return planted, np.column_stack([originals, copies])


class _Tastes:
    """What the crowd and each group pick, and what they think of it."""

    def __init__(self, items: int, groups: int, loyalty: float, random: np.random.Generator) -> None:
        self._items, self._groups, self._loyalty, self._random = items, groups, loyalty, random
        self._by_popularity = random.permutation(items)
        self._group_items = max(1, min(_GROUP_ITEMS, items // 4))
        # Favorites lean toward popular items, so groups overlap as real ones do.
        ranks = self._draw_ranks(groups * self._group_items, items, items / 100, 1.0)
        self._favorites = self._by_popularity[ranks].reshape(groups, -1)
        self._quality = random.normal(3.4, 0.4, items)
        self._opinions = random.normal(0, 0.8, items)
        self._opinion_shifts = random.integers(0, items, groups)

    def pick_distinct(self, first_user: int, counts: Integers) -> Integers:
        """Return `user * items + item` for about `counts[i]` distinct items of user `first_user + i`."""
        users = first_user + np.arange(len(counts))
        pairs = np.empty(0, dtype=np.int64)
        missing = counts
        for _ in range(_REDRAWS):  # a heavy user keeps drawing items that they already have
            drawn = np.sort(self._pick(np.repeat(users, missing)))
            pairs = np.sort(np.concatenate([pairs, drawn]), kind="stable")  # merges the two runs
            pairs = pairs[np.diff(pairs, prepend=-1) != 0]
            missing = counts - np.diff(np.searchsorted(pairs, users * self._items), append=len(pairs))
        return pairs

    def rate(self, users: Integers, items: Integers) -> Floats:
        # Each group reads one table of opinions from its own starting point, to save groups x items.
        ratings = self._opinions.take(items + self._opinion_shifts[users % self._groups], mode="wrap")
        ratings += self._quality[items]
        ratings += self._random.normal(0, 0.3, users.max() + 1)[users]
        ratings += self._random.normal(0, 0.5, len(users))
        return (np.rint(ratings * 2) / 2).clip(1, 5)

    def _pick(self, users: Integers) -> Integers:
        loyal = self._random.random(len(users)) < self._loyalty
        members, others = users[loyal], users[~loyal]
        favorite = self._draw_ranks(len(members), self._group_items, _GROUP_OFFSET, _GROUP_EXPONENT)
        popular = self._draw_ranks(len(others), self._items, _POPULARITY_OFFSET, _POPULARITY_EXPONENT)
        return np.concatenate(
            [
                members * self._items + self._favorites[members % self._groups, favorite],
                others * self._items + self._by_popularity[popular],
            ]
        )

    def _draw_ranks(self, count: int, ranks: int, offset: float, exponent: float) -> Integers:
        """Sample a shifted power law by inverting its distribution function."""
        uniform = self._random.random(count)
        growth = (ranks + offset) / offset
        if exponent == 1:
            scaled = growth**uniform
        else:
            scaled = (1 + uniform * (growth ** (1 - exponent) - 1)) ** (1 / (1 - exponent))
        return np.minimum((offset * (scaled - 1)).astype(np.int64), ranks - 1)
