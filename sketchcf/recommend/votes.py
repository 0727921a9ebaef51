"""Scoring items by the neighbors' votes, with the neighbors' weights fitted to the subject.

Weights that only follow likeness count near copies many times over, and favor what is popular anyway.

1. Take A as the neighbors' ratings and x as the subject's, each as a midrank among the user's own.
2. Find the weights w whose mix of neighbors, Aᵀw, comes nearest to x, by ridge regression. A rare item
   matters more in that than a popular one. With those importances as D, it is (ADAᵀ + penalties) w = ADx.
3. The crowd joins as one more neighbor, whose ratings are the items' popularity. It accounts for what the
   subject shares with everyone, so that the others are chosen for the rest. Its weight is solved for by hand.
4. An item's score is its value in that mix, damped by its popularity and corrected for sampling.
"""

import numpy as np

from sketchcf.kernels.compiled import Array
from sketchcf.population.item_totals import ItemTotals
from sketchcf.population.population import Population
from sketchcf.recommend.neighborhood import Neighborhood
from sketchcf.recommend.solver import conjugate_gradients
from sketchcf.recommend.subjects import Subject

VOTERS = 400
# An item's importance in the fit, and its score, go with these powers of its number of raters.
_IMPORTANCE, _DAMPING = -0.25, -0.25
# A few ratings say too little to pass over what is popular: with this many, the damping is halved.
_HALF_DAMPED = 6
# A voter's penalty is this much of their own squared length, and of the voters' mean one.
_OWN_PENALTY, _MEAN_PENALTY = 2.5, 4.0
# On its own, the crowd would account for this share of what it could. That sets its penalty.
_CROWD = 0.6
_STEPS = 4  # such strong penalties leave little to solve
# Scores that are well above this keep their proportions. See `as_fraction`.
_FAINT = 1e-3


class Votes:
    def __init__(self, population: Population, subject: Subject, voters: Array) -> None:
        self._voters = gathered = Neighborhood.of(population, voters, ranked=True)
        raters = population.derived(ItemTotals).raters(gathered.items)
        self._importance = raters**_IMPORTANCE
        # A sampled voter's items stand for more, as if their products with anyone were divided by theta.
        self._scales = gathered.thetas**-0.5
        lengths = gathered.sum_by_user(self._importance, squared=True) / gathered.thetas
        self._penalties = _OWN_PENALTY * lengths + _MEAN_PENALTY * lengths.mean()
        self._diagonal = lengths + self._penalties
        self._crowd = raters * (_CROWD / (raters**2 * self._importance).sum()) ** 0.5
        self._with_crowd = gathered.sum_by_user(self._crowd * self._importance) * self._scales

        self._columns = gathered.columns_of(subject.rated)
        held = self._columns >= 0
        self._own = np.zeros(len(gathered.items), np.float32)
        self._own[self._columns[held]] = midranks(subject.ratings)[held]
        self._own *= self._importance
        self._theta = (subject.outsiders or population.profiles).heads["theta"][subject.row]
        self._shared = np.minimum(
            gathered.thetas, self._theta
        )  # the share of common items that shows in both
        own_with_crowd = (self._own * self._crowd).sum() / self._theta
        weights, crowd_weight = self._solve(gathered.sum_by_user(self._own) / self._shared, own_with_crowd)

        damping = _DAMPING * len(subject.rated) / (len(subject.rated) + _HALF_DAMPED)
        mix = gathered.sum_by_item(weights) / gathered.showing(population, np.maximum(weights, 0))
        mix += crowd_weight * self._crowd
        self.items, self.scores = gathered.items, as_fraction(mix * raters**damping)

    def parts(self, items: Array) -> Array:
        """A row for each of these scored items: what each of the subject's ratings added to its score."""
        gathered, parts = self._voters, np.zeros((len(items), len(self._columns)))
        for row, column in enumerate(gathered.columns_of(items)):
            # The system is symmetric, so it can be solved from the item's side too.
            chosen = np.zeros(len(gathered.items), np.float32)
            chosen[column] = 1
            weights, crowd_weight = self._solve(gathered.sum_by_user(chosen), self._crowd[column])
            mix = gathered.sum_by_item(weights / self._shared) + crowd_weight / self._theta * self._crowd
            parts[row] = (mix * self._own)[self._columns]
        return parts * (self._columns >= 0)

    def _solve(self, with_voters: Array, with_crowd: float) -> tuple[Array, float]:
        """The voters' weights and the crowd's, given a target's products with each."""

        def multiply(weights: Array) -> Array:
            mix = self._voters.sum_by_item(weights * self._scales)
            products = self._voters.sum_by_user(mix * self._importance) * self._scales
            return (
                products + self._penalties * weights - self._with_crowd * (self._with_crowd * weights).sum()
            )

        weights = conjugate_gradients(
            multiply, with_voters - self._with_crowd * with_crowd, self._diagonal, _STEPS
        )
        return weights, float(with_crowd - (self._with_crowd * weights).sum())


def midranks(ratings: Array) -> Array:
    """Each rating's place among all of them, from 0 to 1."""
    ordered = np.sort(ratings)
    return (ordered.searchsorted(ratings) + ordered.searchsorted(ratings, "right")) / (2 * len(ratings))


def as_fraction(scores: Array) -> Array:
    """Any scores, brought between 0 and 1 in the same order. Negative ones come out all but zero."""
    scores = scores.astype(float)
    positive = (scores + np.sqrt(scores**2 + _FAINT**2)) / 2
    return positive / (1 + positive)
