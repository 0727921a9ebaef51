"""Scoring items by what an item's raters also liked.

1. Take the item's raters with the fewest items. Two items in a short list have more to do with each
   other than two in a long one, and a short list is in its sketch whole.
2. Weight each by how much they liked the item, and by how short their list is.
3. Another item's score is its mean liking among them, corrected for sampling, and damped by its popularity.
"""

import numpy as np

from sketchcf.kernels.compiled import Array
from sketchcf.population.item_totals import ItemTotals
from sketchcf.population.population import Population
from sketchcf.recommend.neighborhood import Neighborhood, nearest_with_news
from sketchcf.recommend.subjects import Subject
from sketchcf.recommend.votes import as_fraction

RATERS = 600
# A rater counts half at this many items, or at half the mean if that is more. Past it, weights fall steeply.
_LONG_LIST, _STEEPNESS = 80, 6
# Scores go with this power of an item's raters, with some added so that one or two cannot carry an item.
_DAMPING, _ADDED_RATERS = -0.4, 50


def also_liked(population: Population, item: int, allowed: Array) -> tuple[Array, Array]:
    """Items, and their scores from 0 to 1."""
    own = np.array([item])
    users = nearest_with_news(population, Subject(rated=own).probe(population, own), RATERS, allowed)
    if not len(users):
        return users, np.zeros(0)
    raters, totals = Neighborhood.of(population, users, ranked=True), population.derived(ItemTotals)
    chosen = raters.items == item
    long_list = max(_LONG_LIST, totals.ratings / population.size / 2)
    weights = raters.sum_by_user(chosen) / (1 + (raters.sizes / long_list) ** _STEEPNESS)
    weights /= weights.sum()
    liking = raters.sum_by_item(weights) / raters.showing(population, weights * raters.sizes)
    damping = (totals.raters(raters.items) + _ADDED_RATERS) ** _DAMPING
    return raters.items, as_fraction(liking * damping / damping[chosen])
