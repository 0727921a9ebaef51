"""Predicting a rating: the baseline, plus the residuals of the item's raters, weighted by correlation.

With the weight "fit", the residual comes from `fit` instead.
"""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from sketchcf.events.id_column import IdColumn
from sketchcf.events.id_table import IdTable
from sketchcf.kernels.arrays import group_by, offsets_of
from sketchcf.kernels.compiled import Array, inlined, kernel
from sketchcf.kernels.threads import spread
from sketchcf.population.item_totals import Baseline, ItemTotals, item_bias, on_scale, user_line
from sketchcf.population.population import Population
from sketchcf.population.slicing import Reading, paced
from sketchcf.recommend.fit import fitted_residuals
from sketchcf.recommend.subjects import Subject
from sketchcf.results import Prediction, UnknownUserError, Weight
from sketchcf.similarity.correlation import Paired, kendall, spearman
from sketchcf.similarity.estimates import HALF_TRUST, NOBODY, focus, pair_up, unfocus
from sketchcf.sketch.profiles import Profiles, grades_of, items_of, level_of, levels_of

# Of an item's raters, this many count: those who overlap most with the user.
RATERS = 100
# The weight of the baseline's own opinion, that the residual is zero.
_PRIOR_WEIGHT = 0.15
# Neighbors held in memory at once by one thread.
_MOST_NEIGHBORS = 2**18
# A list this long holds all the raters of the items that are common among a user's neighbors.
DEEP_LIST, _ITEMS_FOR_A_DEEP_LIST = 3000, 32
_FULL = 2**31  # marks the place of an item that has all its raters

OUTCOME = np.dtype(
    [("rating", "f8"), ("residuals", "f8"), ("weights", "f8"), ("raters", "i4"), ("support", "i4")],
    align=True,
)


class _Jobs(NamedTuple):
    """Job j rates `items[offsets[j] : offsets[j + 1]]` for `rows[j]`, from `neighbors[j]`, nearest first."""

    profiles: Profiles
    rows: Array
    neighbors: Array
    offsets: Array
    items: Array
    outcomes: Array  # one for each of `items`


class _Scratch(NamedTuple):
    item_levels: Array
    places: Array  # for each item of the job, one more than its place in `_Jobs.items`
    hits: Array
    paired: Paired

    @classmethod
    def of(cls, items: int, k: int) -> Self:
        return cls(
            np.zeros(items, np.uint16), np.zeros(items, np.uint32), np.empty(k, np.uint32), Paired.of_size(k)
        )


def predict_pairs(reading: Reading, users: IdColumn, items: IdColumn, weight: Weight) -> list[Prediction]:
    """A prediction for each user and the item in the same row."""
    outcomes, fallbacks = np.empty(users.size, OUTCOME), np.full(users.size, None)
    order, offsets = np.zeros(users.size, np.int64), np.array([0, users.size])
    if users.size > 1:  # a user's pairs share most of their work, so they go together
        distinct = IdTable()
        order, offsets = group_by(distinct.add(users), distinct.size)
    slices = paced(users.size, least=256, most=2**16)
    if weight == "fit" and users.size:  # whose work goes by users, however many items each has
        slices = (slice(*offsets[[some.start, some.stop]]) for some in paced(len(offsets) - 1, 2, 256))
    for some in slices:
        rows = order[some]
        with reading() as population:
            if not population.size:
                raise UnknownUserError(users.to_text()[0])
            user_numbers, item_numbers = (
                population.find(users.take(rows)),
                population.items.find(items.take(rows)),
            )
            if weight == "fit":
                found = _rate_by_fit(population, user_numbers, item_numbers)
            else:
                found = _rate_by_correlation(population, user_numbers, item_numbers, weight)
            outcomes[rows] = found
            raters = population.derived(ItemTotals).baseline().sums["raters"][item_numbers]
        fallbacks[rows[found["support"] == 0]] = "no-support"
        fallbacks[rows[raters == 0]] = "unknown-item"
        fallbacks[rows[user_numbers == NOBODY]] = "unknown-user"
    columns = outcomes["rating"].tolist(), outcomes["support"].tolist(), fallbacks.tolist()
    return list(map(Prediction, users.to_text(), items.to_text(), *columns, strict=True))


def fit_ratings(population: Population, subject: Subject, items: Array) -> Array:
    """An OUTCOME for each item, from one solve."""
    baseline, outcomes = population.derived(ItemTotals).baseline(), np.zeros(len(items), OUTCOME)
    rows = np.full(len(items), subject.row)
    _start_from_baseline(baseline, subject.outsiders or population.profiles, rows, items, outcomes)
    if subject.row != NOBODY and baseline.sums["raters"][items].any():
        residuals, outcomes["support"] = fitted_residuals(population, subject, items)
        outcomes["rating"] = np.clip(outcomes["rating"] + residuals, baseline.lowest, baseline.highest)
    return outcomes


def _rate_by_fit(population: Population, users: Array, items: Array) -> Array:
    """An OUTCOME for each user, who may be NOBODY, and item. Equal users should be adjacent."""
    outcomes = np.empty(len(users), OUTCOME)
    for first, last in pairwise(offsets_of(_run_lengths(users))):
        subject = Subject(row=int(users[first]), user=int(users[first]))
        outcomes[first:last] = fit_ratings(population, subject, items[first:last])
    return outcomes


def _rate_by_correlation(population: Population, rows: Array, items: Array, weight: Weight) -> Array:
    """As `_rate_by_fit`, for the users in `rows`."""
    profiles, baseline = population.profiles, population.derived(ItemTotals).baseline()
    outcomes = np.zeros(len(rows), OUTCOME)
    _start_from_baseline(baseline, profiles, rows, items, outcomes)
    untouched = outcomes.copy()
    open_pairs = np.flatnonzero((rows != NOBODY) & (baseline.sums["raters"][items] > 0))
    index, k = population.index, population.sketch_settings.k

    def consult(pairs: Array, counts: Array, depth: int, one_item: bool) -> None:
        """Make a job of each run of `counts` pairs."""
        offsets = offsets_of(counts)

        def consult_some(some: slice) -> None:
            own, firsts = pairs[offsets[some.start] : offsets[some.stop]], pairs[offsets[some]]
            required = items[firsts] if one_item else None
            found = index.search(profiles, rows[firsts], depth, selves=rows[firsts], required=required)
            jobs = _Jobs(
                profiles, rows[firsts], found.users, offsets_of(counts[some]), items[own], outcomes[own]
            )
            scratch = _Scratch.of(population.items.size, k)
            _consult(jobs, population.profiles, baseline, weight == "spearman", scratch)
            outcomes[own] = jobs.outcomes

        spread(consult_some, len(counts), population.threads, max(1, _MOST_NEIGHBORS // depth))

    # One deep list for a user, or a search among the raters of each item, gives the same answer.
    # Not so under LSH, whose candidates depend on how many are wanted.
    if population.search_settings.search == "scan":
        counts = _run_lengths(rows[open_pairs])
        whole = (counts > 1) & (counts * RATERS >= population.size)
        deep = ~whole & (counts >= _ITEMS_FOR_A_DEEP_LIST)
        for chosen, depth in (whole, population.size), (deep, DEEP_LIST):
            if chosen.any():
                consult(open_pairs[np.repeat(chosen, counts)], counts[chosen], depth, one_item=False)
        open_pairs = open_pairs[~np.repeat(whole, counts) & (outcomes["raters"][open_pairs] < RATERS)]
    if len(open_pairs):
        outcomes[open_pairs] = untouched[open_pairs]
        consult(open_pairs, np.ones(len(open_pairs), np.int64), RATERS, one_item=True)
    return outcomes


def baseline_ratings(population: Population, users: Array, items: Array) -> Array:
    """The plain bias baseline: the mean and the two biases, with every slope at 1."""
    baseline, outcomes = population.derived(ItemTotals).baseline(), np.zeros(len(users), OUTCOME)
    _start_from_baseline(baseline._replace(slope_damping=np.inf), population.profiles, users, items, outcomes)
    return outcomes["rating"]


def _run_lengths(values: Array) -> Array:
    edges = np.ones(len(values) + 1, bool)
    edges[1:-1] = values[1:] != values[:-1]
    return np.diff(np.flatnonzero(edges))


@kernel
def _start_from_baseline(
    baseline: Baseline, profiles: Profiles, rows: Array, items: Array, outcomes: Array
) -> None:
    intercept, slope = 0.0, 0.0
    for i in range(len(rows)):
        if not i or rows[i] != rows[i - 1]:
            intercept, slope = (
                (baseline.mean, 1.0) if rows[i] == NOBODY else user_line(baseline, profiles, rows[i])
            )
        outcomes[i].rating = on_scale(baseline, intercept + slope * item_bias(baseline, items[i]))


@inlined
def _weight(scratch: _Scratch, grades: int, others: Profiles, other: int, by_spearman: bool) -> float:
    """The weight of a rater for the focused user, who has this many grades."""
    shared = pair_up(scratch.item_levels, others, other, scratch.paired)
    other_grades = np.int64(others.heads[other].grades)
    correlation = kendall(scratch.paired, shared, grades, other_grades)
    if by_spearman:
        correlation = spearman(scratch.paired, shared, grades, other_grades)
    return (correlation * shared / (shared + HALF_TRUST)) ** 2 if correlation > 0 else 0.0


@kernel
def _consult(jobs: _Jobs, others: Profiles, baseline: Baseline, by_spearman: bool, scratch: _Scratch) -> None:
    places, hits = scratch.places, scratch.hits
    for job in range(len(jobs.rows)):
        row, first, last = jobs.rows[job], jobs.offsets[job], jobs.offsets[job + 1]
        focus(jobs.profiles, row, scratch.item_levels)
        for place in range(first, last):
            places[jobs.items[place]] = place + 1
        for other in jobs.neighbors[job]:
            if other == NOBODY:
                break
            items, found = items_of(others, other), np.uint64(0)
            for i in range(len(items)):
                hits[found] = i
                found += np.uint64(0 < places[items[i]] < _FULL)
            if not found:
                continue
            weight = _weight(scratch, np.int64(jobs.profiles.heads[row].grades), others, other, by_spearman)
            intercept, slope = user_line(baseline, others, other) if weight else (0.0, 0.0)
            grades, levels = grades_of(others, other), levels_of(others, other)
            for i in hits[:found]:
                outcome = jobs.outcomes[places[items[i]] - 1]
                rating = on_scale(baseline, grades[level_of(levels, i)])
                outcome.residuals += weight * (rating - intercept - slope * item_bias(baseline, items[i]))
                outcome.weights += weight
                outcome.support += weight > 0
                outcome.raters += 1
                places[items[i]] |= _FULL * (outcome.raters == RATERS)
        for place in range(first, last):
            # An item that is asked for twice was gathered in its last place.
            gathered, outcome = jobs.outcomes[(places[jobs.items[place]] & ~_FULL) - 1], jobs.outcomes[place]
            shift = gathered.residuals / (gathered.weights + _PRIOR_WEIGHT)
            outcome.rating = on_scale(baseline, outcome.rating + shift)
            outcome.support, outcome.raters = gathered.support, gathered.raters
        for place in range(first, last):
            places[jobs.items[place]] = 0
        unfocus(jobs.profiles, row, scratch.item_levels)
