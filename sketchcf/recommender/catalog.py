"""What the profiles say of each item and of ratings as a whole, kept current as they change."""

from typing import Any, NamedTuple

import numpy as np

from sketchcf.arrays import grown
from sketchcf.compiled import Array, inlined, kernel
from sketchcf.derived import Maintained
from sketchcf.population import Population
from sketchcf.profiles import Profiles, grades_of, items_of, level_of, levels_of
from sketchcf.sketch.hashing import Family, position_values

# A bias from this many ratings counts half.
_USER_DAMPING, _ITEM_DAMPING = 5.0, 5.0
# Draws a user's slope toward 1, in units of the ratings' variance.
_SLOPE_DAMPING = 12.0
# Over an item's raters: their count, how far they rated it above their own damped mean, and how much
# of that mean is the global one. Keeping the last apart lets the global mean move without a rebuild.
_SUMS = np.dtype([("raters", "i8"), ("excess", "f8"), ("global_share", "f8")], align=True)
_THETA_BINS = 1024
# Sums that once held a rating this many times larger than any present one have lost digits.
_TOLERATED_PEAK = 1024


class Baseline(NamedTuple):
    """A rating is expected at the mean, plus the user's bias, plus the item's times the user's slope."""

    sums: Array
    mean: float
    slope_damping: float
    lowest: float
    highest: float


@inlined
def item_bias(baseline: Baseline, item: Any) -> float:
    sums = baseline.sums[item]
    return (
        (sums.raters > 0) * (sums.excess - baseline.mean * sums.global_share) / (sums.raters + _ITEM_DAMPING)
    )


@kernel
def user_line(baseline: Baseline, profiles: Profiles, user: int) -> tuple[float, float]:
    """The user's expected rating as intercept + slope * item bias. Some follow the crowd more than others."""
    items, levels, grades = items_of(profiles, user), levels_of(profiles, user), grades_of(profiles, user)
    biases = squares = excesses = products = 0.0
    for i in range(len(items)):
        bias = item_bias(baseline, items[i])
        excess = grades[level_of(levels, i)] - baseline.mean - bias
        biases, squares = biases + bias, squares + bias * bias
        excesses, products = excesses + excess, products + excess * bias
    center = biases / len(items)
    spread = squares - center * biases + baseline.slope_damping
    tilt = (products - center * excesses) / spread if spread > 0 else 0.0
    return baseline.mean + excesses / (len(items) + _USER_DAMPING) - tilt * center, 1 + tilt


class _Tallies(NamedTuple):
    sums: Array  # by item
    lows: Array  # by user; NaN for one who is gone
    highs: Array
    sizes: Array  # users' sizes, added up by bin of theta


class Catalog(Maintained):
    def __init__(self, population: Population) -> None:
        self._population = population
        self._cutoffs = np.zeros(0)
        self._range: tuple[float, float] | None = None
        self._count_everyone()

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._tallies) + self._cutoffs.nbytes

    def prefers_rebuild(self, changes: int) -> bool:
        return changes > self._population.size // 2

    def remove(self, users: Array) -> None:
        self._tally(users, -1)

    def add(self, users: Array) -> None:
        self._tally(users, 1)

    def baseline(self) -> Baseline:
        """Someone must have a rating."""
        if self._range is None:
            extremes = np.fmin.reduce(self._tallies.lows), np.fmax.reduce(self._tallies.highs)
            # Through text, so that a stored 0.3 bounds predictions at 0.3 and not at 0.30000001.
            lowest, highest = (float(str(extreme)) for extreme in extremes)
            if self._peak > _TOLERATED_PEAK * max(-lowest, highest):
                self._count_everyone()
            self._range = lowest, highest
        mean, mean_square = (total / self._entries for total in (self._total, self._squares))
        return Baseline(
            self._grown().sums, mean, _SLOPE_DAMPING * max(mean_square - mean**2, 0.0), *self._range
        )

    def cutoffs(self) -> Array:
        """For each item, the theta above which a rater's sketch shows it."""
        items, known = self._population.items, len(self._cutoffs)
        if known < items.size:
            new = items.hashes[known : items.size] / 2.0**64
            if positions := self._population.profiles.positions:
                _positional_cutoffs(items.family, known, np.empty(positions, np.uint64), new)
            self._cutoffs = np.concatenate([self._cutoffs, np.minimum(new, np.nextafter(1, 0))])
        return self._cutoffs

    def popularity(self) -> tuple[Array, Array]:
        """The items that someone holds, and the estimated share of users who have rated each."""
        raters = self._grown().sums["raters"]
        items = np.flatnonzero(raters)
        # Sketches hide the same items from all heavy users. Those are taken to rate an item as often,
        # for their size, as the users in whose sketches it shows.
        above = np.cumsum(self._tallies.sizes[::-1])[::-1]
        showing = above[(self.cutoffs()[items] * _THETA_BINS).astype(np.int64)]
        scale = above[0] / np.maximum(showing, raters[items])
        return items, np.minimum(raters[items] * scale / self._population.size, 1)

    def _count_everyone(self) -> None:
        lows, highs = np.zeros((2, 0), np.float32)
        self._tallies = _Tallies(np.zeros(0, _SUMS), lows, highs, np.zeros(_THETA_BINS + 1, np.int64))
        self._total, self._squares, self._entries, self._peak = 0.0, 0.0, 0, 0.0
        self._tally(self._population.members(), 1)

    def _grown(self) -> _Tallies:
        sums, lows, highs, sizes = self._tallies
        users, items = self._population.users.size, self._population.items.size
        if users > len(lows) or items > len(sums):
            self._tallies = _Tallies(
                grown(sums, items), grown(lows, users, np.nan), grown(highs, users, np.nan), sizes
            )
        return self._tallies

    def _tally(self, users: Array, sign: int) -> None:
        total, squares, entries, peak = _tally(self._population.profiles, users, sign, self._grown())
        self._total += sign * total
        self._squares += sign * squares
        self._entries += sign * entries
        self._peak = max(self._peak, peak)
        self._range = None


@kernel
def _tally(profiles: Profiles, users: Array, sign: int, tallies: _Tallies) -> tuple[float, float, int, float]:
    """Count users in or out. Returns their ratings' sum, sum of squares, count and largest magnitude."""
    total, squares, entries, peak = 0.0, 0.0, 0, 0.0
    for user in users:
        items, head, grades = items_of(profiles, user), profiles.heads[user], grades_of(profiles, user)
        if not len(items):
            continue
        own, levels = 0.0, levels_of(profiles, user)
        for i in range(len(items)):
            rating = np.float64(grades[level_of(levels, i)])
            own, squares = own + rating, squares + rating**2
        damped = len(items) + _USER_DAMPING
        for i in range(len(items)):
            sums = tallies.sums[items[i]]
            sums.raters += sign
            sums.excess += sign * (grades[level_of(levels, i)] - own / damped)
            sums.global_share += sign * _USER_DAMPING / damped
        tallies.sizes[np.int64(head.theta * _THETA_BINS)] += sign * np.int64(head.size)
        tallies.lows[user] = grades[0] if sign > 0 else np.nan
        tallies.highs[user] = grades[-1] if sign > 0 else np.nan
        total, entries, peak = total + own, entries + len(items), max(peak, -grades[0], grades[-1])
    return total, squares, entries, peak


@kernel
def _positional_cutoffs(family: Family, first: int, values: Array, cutoffs: Array) -> None:
    """Under k-hash an item shows mostly through its smallest value. This is that value's quantile."""
    for i in range(len(cutoffs)):
        position_values(family, first + i, values)
        smallest = values[0]
        for value in values:
            smallest = min(smallest, value)
        cutoffs[i] = 1 - (1 - smallest / np.float64(family.prime + np.uint64(1))) ** len(values)
