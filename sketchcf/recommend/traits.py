"""What a set of seed users has in common, as weights on items, and how every other user scores by them.

1. Take the seeds and a sample of the others, who are weighted to stand for all of the others.
2. Describe each by the items in their sketch, scaled so that a long list counts as much as a short
   one, and by the logarithm of how many items they have rated.
3. Ridge regression on those tells seeds (1) from others (0). A popular item has a higher penalty.
4. A user's score is their fitted value over the seeds' share of all users. So the average is 1.
"""

from typing import NamedTuple, Self

import numpy as np

from sketchcf.events.id_column import IdColumn
from sketchcf.kernels.compiled import Array, kernel
from sketchcf.population.item_totals import ItemTotals
from sketchcf.population.population import Population
from sketchcf.recommend.neighborhood import Neighborhood
from sketchcf.recommend.solver import conjugate_gradients
from sketchcf.sketch.hashing import NO_ITEM
from sketchcf.sketch.profiles import Profiles, items_of

SAMPLED_OTHERS = 30_000
# Penalties are in users' worth of evidence. Among few users an item's is lower, or activity would decide.
_PENALTY, _PENALTY_PER_USER, _PENALTY_PER_RATER = 500.0, 0.5, 2.0
_IGNORED = 1e30  # a penalty that leaves no weight
_STEPS = 8


class Sample(NamedTuple):
    """What the fit needs. It is a copy, so fitting takes no lock."""

    users: Neighborhood  # the seeds come first
    seeds: int
    everyone: int
    names: IdColumn  # by column
    raters: Array
    ignored: Array

    @classmethod
    def of(cls, population: Population, seeds: Array, others: Array, ignored: IdColumn) -> Self:
        """Users are chosen and ordered by a hash of their ID, so that every process fits alike."""
        priorities = population.profiles.heads["priority"]
        if len(others) > SAMPLED_OTHERS:
            others = others[np.argpartition(priorities[others], SAMPLED_OTHERS)[:SAMPLED_OTHERS]]
        rows = np.concatenate([users[np.argsort(priorities[users])] for users in (seeds, others)])
        users = Neighborhood.of(population, rows)
        return cls(
            users,
            len(seeds),
            population.size,
            population.items.ids.take(users.items),
            population.derived(ItemTotals).baseline().sums["raters"][users.items],
            np.isin(users.items, population.items.find(ignored)),
        )


class Traits(NamedTuple):
    names: IdColumn  # of items
    weights: Array
    of_seeds: Array  # for each item, whether a seed holds it
    activity: float  # the weight of the logarithm of a user's size
    intercept: float

    @classmethod
    def of(cls, sample: Sample) -> Self:
        """The sample must hold a seed and another user."""
        users, rows = sample.users, len(sample.users.users)
        users.ratings.fill(1)
        is_seed = np.arange(rows) < sample.seeds
        stands_for = np.where(is_seed, 1, (sample.everyone - sample.seeds) / (rows - sample.seeds))

        def mean(values: Array) -> float:
            return float(np.average(values, weights=stands_for))

        counts, activities = np.diff(users.offsets), np.log(users.sizes)
        usual = np.sqrt(mean(counts))
        scales = usual / np.sqrt(counts)

        def fitted(weights: Array) -> Array:
            """The last weight is that of activity."""
            return scales * users.sum_by_user(weights[:-1]) + activities * weights[-1]

        def covariances(values: Array) -> Array:
            """Of each item, and of activity, with these values. Centering stands in for an intercept."""
            centered = stands_for * (values - mean(values))
            return np.append(users.sum_by_item(scales * centered), (activities * centered).sum())

        penalties = min(_PENALTY, _PENALTY_PER_USER * sample.everyone) + _PENALTY_PER_RATER * sample.raters
        penalties = np.append(np.where(sample.ignored, _IGNORED, penalties), _PENALTY)
        diagonal = penalties + np.append(sample.raters, covariances(activities)[-1])
        target = covariances(is_seed * (sample.everyone / sample.seeds))
        weights = conjugate_gradients(
            lambda weights: covariances(fitted(weights)) + penalties * weights, target, diagonal, _STEPS
        )
        of_seeds = users.sum_by_item(is_seed) > 0
        return cls(sample.names, weights[:-1] * usual, of_seeds, weights[-1], 1 - mean(fitted(weights)))

    def scores(self, population: Population, users: Array) -> Array:
        """NaN for a user who shares no item with a seed."""
        items = population.items.find(self.names)
        weights, of_seeds = np.zeros(population.items.size), np.zeros(population.items.size, bool)
        weights[items], of_seeds[items] = self.weights, self.of_seeds & (items != NO_ITEM)
        scores = np.empty(len(users))
        _sum_weights(population.profiles, users, weights, of_seeds, scores)
        return scores + self.activity * np.log(population.profiles.heads["size"][users]) + self.intercept


@kernel
def _sum_weights(profiles: Profiles, users: Array, weights: Array, of_seeds: Array, sums: Array) -> None:
    for row in range(len(users)):
        items, total, shares = items_of(profiles, users[row]), 0.0, False
        for item in items:
            total += weights[item]
            shares |= of_seeds[item]
        sums[row] = total / np.sqrt(len(items)) if shares else np.nan
