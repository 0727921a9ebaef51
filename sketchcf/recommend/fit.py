"""Rating every item for one user in one solve: ridge regression of their ratings on their neighbors'.

1. Take each rating of the nearest users as its residual: what is left after the baseline.
2. An item's mean residual among them corrects its bias for people like the user. In that mean, a
   neighbor counts by their Jaccard, and by how well their residuals agree with the user's.
3. Two items are alike if their residuals go together, or if the same neighbors rated them. The kernel
   adds up those two cosines and a constant. Cosines that rest on few ratings are damped.
4. Solve (kernel + penalty) * weights = what steps 1 and 2 leave of the user's own ratings.
5. An item's residual is its mean, plus its kernel with each of the user's items times that one's weight.
"""

import numpy as np

from sketchcf.kernels.compiled import Array, kernel
from sketchcf.population.item_totals import Baseline, ItemTotals, item_bias, on_scale, user_line
from sketchcf.population.population import Population
from sketchcf.recommend.neighborhood import Neighborhood, nearest
from sketchcf.recommend.solver import conjugate_gradients
from sketchcf.recommend.subjects import Subject
from sketchcf.sketch.profiles import Profiles, grades_of, items_of, level_of, levels_of

# A user with more ratings has more weights to fit, and gains from more neighbors.
_NEIGHBORS_PER_RATING, _FEWEST_NEIGHBORS, _MOST_NEIGHBORS = 10, 800, 2000
# This many ratings' worth is added to an item's squared norm, of residuals and of raters.
_RESIDUAL_DAMPING, _RATER_DAMPING = 70.0, 8.0
# The kernel's other parts and the penalty, beside the cosine of residuals.
_SAME_RATERS, _CONSTANT, _PENALTY = 1.2, 0.05, 1.3
# A neighbor's weight in a mean grows as exp(_SHARPNESS * cosine), damped by this many ratings' worth.
_SHARPNESS, _AGREEMENT_DAMPING = 6.0, 10.0
_STEPS = 8

# By item, over the neighbors who rated it.
_TOTALS = np.dtype([("raters", "f8"), ("squares", "f8")])


def fitted_residuals(population: Population, subject: Subject, items: Array) -> tuple[Array, Array]:
    """How far above the baseline the subject would rate each item, and how many neighbors rated it.

    The residual is zero for an item that none of them rated.
    """
    baseline = population.derived(ItemTotals).baseline()
    residuals, support = np.zeros(len(items)), np.zeros(len(items), np.int64)
    if baseline.lowest == baseline.highest:
        return residuals, support
    profiles = subject.outsiders or population.profiles
    count = int(profiles.heads["count"][subject.row])
    wanted = min(max(_NEIGHBORS_PER_RATING * count, _FEWEST_NEIGHBORS), _MOST_NEIGHBORS)
    users, jaccards = nearest(population, subject, wanted)
    neighbors = Neighborhood.of(population, users)
    columns = neighbors.columns_of(items)
    known = columns >= 0
    if known.any():
        own_items, own_residuals = np.empty(count, np.int64), np.empty(count)
        _own_residuals(baseline, profiles, subject.row, own_items, own_residuals)
        fit = _Fit(baseline, population.profiles, neighbors, neighbors.columns_of(own_items))
        residuals[known] = fit.residuals(own_residuals, jaccards, columns[known])
        support[known] = fit.totals["raters"][columns[known]]
    return residuals, support


class _Fit:
    def __init__(self, baseline: Baseline, profiles: Profiles, neighbors: Neighborhood, own: Array) -> None:
        """`own` has the column of each of the subject's items. An empty last column stands for -1."""
        self._own, self._span = own, baseline.highest - baseline.lowest
        entries, width = len(neighbors.columns), len(neighbors.items) + 1
        self.totals = np.zeros(width, _TOTALS)
        self._all = neighbors._replace(ratings=np.empty(entries, np.float32))
        _subtract_baseline(baseline, profiles, neighbors, np.empty(width), self._all.ratings, self.totals)
        self._variance = self.totals["squares"].sum() / entries or 1.0
        self._ones = np.ones(entries, np.float32)

        # The same residuals for the subject's items alone, whose places serve as its columns.
        places = np.zeros(width, np.uint32)
        places[own] = np.arange(1, len(own) + 1)
        self._shared = neighbors._replace(
            offsets=np.zeros_like(neighbors.offsets),
            columns=np.empty_like(neighbors.columns),
            ratings=np.empty_like(neighbors.ratings),
        )
        _select(self._all, places, self._shared)

    def residuals(self, own_residuals: Array, jaccards: Array, columns: Array) -> Array:
        """The subject's in these columns, from those in their own."""
        own_residuals = own_residuals / self._span
        means = self._means(jaccards * np.exp(_SHARPNESS * self._agreement(own_residuals)))
        scales, totals = self._scales(self._own), self.totals[self._own]

        def multiply(weights: Array) -> Array:
            sums = np.zeros_like(scales)
            _through_neighbors(self._shared, scales * weights, self._shared, sums)
            sums *= scales
            return sums[0] + sums[1] + _CONSTANT * weights.sum() + _PENALTY * weights

        diagonal = totals["squares"] * scales[0] ** 2 + totals["raters"] * scales[1] ** 2 + _PENALTY
        weights = conjugate_gradients(multiply, own_residuals - means[self._own], diagonal, _STEPS)

        sums = np.zeros((2, len(self.totals)))
        _through_neighbors(self._shared, scales * weights, self._all, sums)
        fitted = (sums[:, columns] * self._scales(columns)).sum(axis=0) + _CONSTANT * weights.sum()
        return (means[columns] + fitted) * self._span

    def _agreement(self, own_residuals: Array) -> Array:
        """For each neighbor, the cosine of their residuals and the subject's over the items of both."""
        own_squares = self._shared._replace(ratings=self._ones).sum_by_user(own_residuals**2)
        squares = self._shared.sum_by_user(np.ones(len(own_residuals)), squared=True)
        damping = _AGREEMENT_DAMPING * self._variance
        return self._shared.sum_by_user(own_residuals) / np.sqrt(
            (own_squares + damping) * (squares + damping)
        )

    def _means(self, weights: Array) -> Array:
        """Each column's mean residual, under these weights of the neighbors."""
        weights = (
            weights * weights.sum() / (weights**2).sum()
        )  # so that they add up to their effective number
        raters = self._all._replace(ratings=self._ones).sum_by_item(weights)
        return np.append(self._all.sum_by_item(weights) / (raters + _RATER_DAMPING), 0)

    def _scales(self, columns: Array) -> Array:
        """What turns products of columns into cosines: a row for residuals, and one for raters."""
        squares = self.totals["squares"][columns] + _RESIDUAL_DAMPING * self._variance
        raters = self.totals["raters"][columns] + _RATER_DAMPING
        return np.sqrt([1 / squares, _SAME_RATERS / raters])


@kernel
def _own_residuals(baseline: Baseline, profiles: Profiles, row: int, items: Array, residuals: Array) -> None:
    intercept, slope = user_line(baseline, profiles, row)
    own, grades, levels = items_of(profiles, row), grades_of(profiles, row), levels_of(profiles, row)
    for i in range(len(own)):
        rating = on_scale(baseline, grades[level_of(levels, i)])
        items[i], residuals[i] = own[i], rating - intercept - slope * item_bias(baseline, own[i])


@kernel
def _subtract_baseline(
    baseline: Baseline,
    profiles: Profiles,
    neighbors: Neighborhood,
    biases: Array,
    residuals: Array,
    totals: Array,
) -> None:
    """Residuals are shares of the scale's span, so that their squares stay in range on any scale."""
    per_span = 1 / (baseline.highest - baseline.lowest)
    for column in range(len(neighbors.items)):
        biases[column] = item_bias(baseline, neighbors.items[column])
    for row in range(len(neighbors.users)):
        intercept, slope = user_line(baseline, profiles, neighbors.users[row])
        for entry in range(np.uint64(neighbors.offsets[row]), np.uint64(neighbors.offsets[row + 1])):
            column, rating = neighbors.columns[entry], on_scale(baseline, neighbors.ratings[entry])
            residuals[entry] = residual = (rating - intercept - slope * biases[column]) * per_span
            total = totals[column]
            total.raters += 1
            total.squares += residual**2


@kernel
def _select(source: Neighborhood, places: Array, target: Neighborhood) -> None:
    """Keep the columns that have a place, which counts from one."""
    count = np.uint64(0)
    for row in range(len(source.offsets) - 1):
        for entry in range(np.uint64(source.offsets[row]), np.uint64(source.offsets[row + 1])):
            # Written in any case, which spares a branch that the processor could not foresee.
            place = places[source.columns[entry]]
            target.columns[count], target.ratings[count] = place - 1, source.ratings[entry]
            count += np.uint64(place > 0)
        target.offsets[row + 1] = count


@kernel
def _through_neighbors(source: Neighborhood, weights: Array, target: Neighborhood, sums: Array) -> None:
    """Add transpose(target) * source * weights[0] to sums[0]. Row 1 is the same with every value at one."""
    for row in range(len(source.offsets) - 1):
        by_residuals = by_raters = 0.0
        for entry in range(np.uint64(source.offsets[row]), np.uint64(source.offsets[row + 1])):
            by_residuals += weights[0, source.columns[entry]] * source.ratings[entry]
            by_raters += weights[1, source.columns[entry]]
        for entry in range(np.uint64(target.offsets[row]), np.uint64(target.offsets[row + 1])):
            sums[0, target.columns[entry]] += by_residuals * target.ratings[entry]
            sums[1, target.columns[entry]] += by_raters
