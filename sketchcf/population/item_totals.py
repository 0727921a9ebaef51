"""What the profiles say of each item and of ratings as a whole, kept current as they change."""

from typing import Any, NamedTuple

import numpy as np

from sketchcf.index.derived import Maintained
from sketchcf.kernels.arrays import first_at_least, grown, offsets_of
from sketchcf.kernels.compiled import Array, inlined, kernel
from sketchcf.population.population import Population
from sketchcf.population.scale import Extremes, scale_of
from sketchcf.sketch.hashing import Family, position_values
from sketchcf.sketch.profiles import Profiles, grades_of, items_of, level_of, levels_of

# A bias from this many ratings counts half.
_USER_DAMPING, _ITEM_DAMPING = 5.0, 5.0
# Draws a user's slope toward 1, in units of the ratings' variance.
_SLOPE_DAMPING = 12.0
# Over an item's raters: their count, how far they rated it above their own damped mean, and how much
# of that mean is the global one. Keeping the last apart lets the global mean move without a rebuild.
SUMS = np.dtype([("raters", "i8"), ("excess", "f8"), ("global_share", "f8")], align=True)
_THETA_BINS = 1024
BIN = np.dtype([("users", "i8"), ("sizes", "i8")])
# A heavy user is taken to rate an item at most this many times as often as those in whose sketches it shows.
_MOST_EAGER = 32
# Sums that once held a rating this many times larger than any present one have lost digits.
_TOLERATED_PEAK = 1024

type Scale = tuple[float, float]  # the lowest and the highest rating


class Baseline(NamedTuple):
    """A rating is expected at the mean, plus the user's bias, plus the item's times the user's slope."""

    sums: Array
    mean: float
    slope_damping: float
    lowest: float
    highest: float


@inlined
def on_scale(baseline: Baseline, rating: float) -> float:
    """A wild rating counts as the end of the scale, and no prediction lies beyond that."""
    return max(baseline.lowest, min(baseline.highest, rating))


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
        excess = on_scale(baseline, grades[level_of(levels, i)]) - baseline.mean - bias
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
    bins: Array  # by theta: how many users, and their sizes added up


class _LowerBins(NamedTuple):
    """For each bin of theta, what the bins below it hold."""

    users: Array
    sizes: Array
    smallness: Array  # ascending: the largest mean size from this bin on, negated


class PartialTotals(NamedTuple):
    """One shard's totals. Those on one scale add up."""

    scale: Scale
    lows: Extremes
    highs: Extremes
    sums: Array  # by item
    bins: Array
    total: float  # of all ratings
    squares: float
    entries: int


class ItemTotals(Maintained):
    def __init__(self, population: Population) -> None:
        self._population = population
        self._cutoffs = np.zeros(0)
        self._common_scale: Scale | None = None  # of all shards
        self._count_everyone()

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._tallies) + self._cutoffs.nbytes

    def prefers_rebuild(self, changes: int) -> bool:
        return changes > self._population.size // 2

    def remove(self, users: Array) -> None:
        self._tally(users, -1)

    def add(self, users: Array) -> None:
        _note_extremes(self._population.profiles, users, self._grown())
        self._tally(users, 1)

    def baseline(self) -> Baseline:
        """Someone must have a rating."""
        if not self._scale_is_current:
            self._rescale()
        mean, mean_square = (total / self._entries for total in (self._total, self._squares))
        return Baseline(
            self._grown().sums, mean, _SLOPE_DAMPING * max(mean_square - mean**2, 0.0), *self._scale
        )

    def cutoffs(self) -> Array:
        """For each item, the lowest theta at which a rater's sketch shows it."""
        items, known = self._population.items, len(self._cutoffs)
        if known < items.size:
            new = items.hashes[known : items.size] / 2.0**64
            if positions := self._population.profiles.signature_length:
                _positional_cutoffs(items.family, known, np.empty(positions, np.uint64), new)
            self._cutoffs = np.concatenate(
                [self._cutoffs, np.minimum(np.nextafter(new, 1), np.nextafter(1, 0))]
            )
        return self._cutoffs

    @property
    def ratings(self) -> int:
        """How many ratings all users have, estimated."""
        return int(self._tallies.bins["sizes"].sum())

    def raters(self, items: Array) -> Array:
        """How many users have rated each of these items, estimated."""
        bins, raters = self._tallies.bins, np.empty(len(items), np.float32)
        lower = _LowerBins(
            offsets_of(bins["users"]),
            offsets_of(bins["sizes"]),
            -np.maximum.accumulate((bins["sizes"] / np.maximum(bins["users"], 1))[::-1])[::-1],
        )
        _estimate_raters(self._grown().sums, self.cutoffs(), lower, items, np.zeros(_THETA_BINS), raters)
        return raters

    def popularity(self) -> tuple[Array, Array]:
        """The items that someone holds, and the estimated share of users who have rated each."""
        items = np.flatnonzero(self._grown().sums["raters"])
        return items, self.raters(items).astype(float) / self._population.size

    def as_part(self, common_scale: Scale | None) -> PartialTotals:
        if common_scale not in (None, self._common_scale):
            self._common_scale, self._scale_is_current = common_scale, False
        if not self._scale_is_current:
            self._rescale()
        sums, bins = self._grown().sums[: self._population.items.size].copy(), self._tallies.bins.copy()
        lows, highs = self._extremes()
        return PartialTotals(self._scale, lows, highs, sums, bins, self._total, self._squares, self._entries)

    def add_part(self, part: PartialTotals, items: Array) -> None:
        """For a population that has no profiles of its own. `items` has the numbers of the part's."""
        sums, _, _, bins = self._grown()
        for field in SUMS.names or ():
            sums[field][items] += part.sums[field]
        for field in BIN.names or ():
            bins[field] += part.bins[field]
        self._scale = part.scale
        self._total += part.total
        self._squares += part.squares
        self._entries += part.entries

    def _count_everyone(self) -> None:
        lows, highs = np.zeros((2, 0), np.float32)
        self._tallies = _Tallies(np.zeros(0, SUMS), lows, highs, np.zeros(_THETA_BINS + 1, BIN))
        self._total, self._squares, self._entries = 0.0, 0.0, 0
        members = self._population.members()
        _note_extremes(self._population.profiles, members, self._grown())
        self._scale = self._present_scale()
        self._peak = max(map(abs, self._scale))
        self._tally(members, 1)
        self._scale_is_current = True

    def _extremes(self) -> tuple[Extremes, Extremes]:
        present = ~np.isnan(self._tallies.lows)
        return Extremes.of(self._tallies.lows[present]), Extremes.of(self._tallies.highs[present])

    def _present_scale(self) -> Scale:
        if self._common_scale:
            return self._common_scale
        lows, highs = self._extremes()
        return scale_of(lows, highs) if len(lows.users) else (0.0, 0.0)

    def _rescale(self) -> None:
        """Sums hold ratings as cut to the scale. When that moves, those whom it cuts are counted again."""
        old, new = self._scale, self._present_scale()
        self._peak = max(self._peak, *map(abs, new))
        if self._peak > _TOLERATED_PEAK * max(map(abs, new)):
            self._count_everyone()
        elif new != old:
            below = (new[0] != old[0]) & (self._tallies.lows <= max(old[0], new[0]))
            above = (new[1] != old[1]) & (self._tallies.highs >= min(old[1], new[1]))
            cut = np.flatnonzero(below | above)
            self._tally(cut, -1)
            self._scale = new
            self._tally(cut, 1)
        self._scale_is_current = True

    def _grown(self) -> _Tallies:
        sums, lows, highs, bins = self._tallies
        users, items = self._population.users.size, self._population.items.size
        if users > len(lows) or items > len(sums):
            self._tallies = _Tallies(
                grown(sums, items), grown(lows, users, np.nan), grown(highs, users, np.nan), bins
            )
        return self._tallies

    def _tally(self, users: Array, sign: int) -> None:
        tallies = self._grown()
        baseline = Baseline(tallies.sums, 0.0, 0.0, *self._scale)
        total, squares, entries = _tally(self._population.profiles, users, sign, baseline, tallies.bins)
        self._total += sign * total
        self._squares += sign * squares
        self._entries += sign * entries
        self._scale_is_current = False


@inlined
def _raters_for_each_shown(lower: _LowerBins, first: int, shown: int) -> float:
    """Sketches hide the same items from all heavy users: those in the bins below `first`.

    They are taken to rate an item as often, for their size, as the users in whose sketches it shows.
    But nobody rates it more than once, so sizes count only up to a cap.
    """
    users, sizes, smallness = lower
    showing = max(sizes[-1] - sizes[first], shown, 1)
    cap = showing / max(shown, (users[-1] - users[first]) / _MOST_EAGER, 1)
    capped = min(first_at_least(smallness, -cap), first)
    hidden = min(users[capped] * cap, sizes[capped]) + sizes[first] - sizes[capped]
    return 1 + hidden / showing


@kernel
def _estimate_raters(
    sums: Array, cutoffs: Array, lower: _LowerBins, items: Array, if_rare: Array, raters: Array
) -> None:
    """Most items are rare, and then the factor depends only on the bin. `if_rare` keeps those, from zero."""
    everyone = lower.users[-1]
    for i in range(len(items)):
        shown, first = sums[items[i]].raters, np.int64(cutoffs[items[i]] * _THETA_BINS)
        is_rare = shown * _MOST_EAGER <= everyone - lower.users[first]
        factor = if_rare[first] * is_rare
        if not factor:
            factor = _raters_for_each_shown(lower, first, shown)
            if is_rare:
                if_rare[first] = factor
        # A neighbor from another shard may hold an item that is newer than the totals.
        raters[i] = min(max(shown * factor, 1), everyone)


@kernel
def _note_extremes(profiles: Profiles, users: Array, tallies: _Tallies) -> None:
    for user in users:
        grades = grades_of(profiles, user)
        tallies.lows[user] = grades[0] if len(grades) else np.nan
        tallies.highs[user] = grades[-1] if len(grades) else np.nan


@kernel
def _tally(
    profiles: Profiles, users: Array, sign: int, baseline: Baseline, bins: Array
) -> tuple[float, float, int]:
    """Count users in or out of the baseline's sums. Returns their ratings' sum, sum of squares and count."""
    total, squares, entries = 0.0, 0.0, 0
    for user in users:
        items, head, grades = items_of(profiles, user), profiles.heads[user], grades_of(profiles, user)
        if not len(items):
            continue
        own, levels = 0.0, levels_of(profiles, user)
        for i in range(len(items)):
            rating = on_scale(baseline, grades[level_of(levels, i)])
            own, squares = own + rating, squares + rating**2
        damped = len(items) + _USER_DAMPING
        for i in range(len(items)):
            sums = baseline.sums[items[i]]
            sums.raters += sign
            sums.excess += sign * (on_scale(baseline, grades[level_of(levels, i)]) - own / damped)
            sums.global_share += sign * _USER_DAMPING / damped
        # Under k-hash theta is an estimate, but so few items all but surely hold a position each.
        whole = 8 * len(items) <= profiles.signature_length
        own_bin = bins[_THETA_BINS if whole else np.int64(head.theta * _THETA_BINS)]
        own_bin.users += sign
        own_bin.sizes += sign * np.int64(head.size)
        total, entries = total + own, entries + len(items)
    return total, squares, entries


@kernel
def _positional_cutoffs(family: Family, first: int, values: Array, cutoffs: Array) -> None:
    """Under k-hash an item shows mostly through its smallest value. This is that value's quantile."""
    for i in range(len(cutoffs)):
        position_values(family, first + i, values)
        smallest = values[0]
        for value in values:
            smallest = min(smallest, value)
        cutoffs[i] = 1 - (1 - smallest / np.float64(family.prime + np.uint64(1))) ** len(values)
