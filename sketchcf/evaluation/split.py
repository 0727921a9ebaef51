"""From events to the ratings that stand at their end, split for training and testing."""

from typing import NamedTuple

import numpy as np

from sketchcf.evaluation.report import EvaluationSettings
from sketchcf.events.checks import ERASE, IN_ORDER, OP_BITS, RAISES, RATE, UNDATED, Events
from sketchcf.events.id_column import IdColumn
from sketchcf.events.id_table import IdTable
from sketchcf.events.times import LATEST, NEVER
from sketchcf.kernels.arrays import group_by
from sketchcf.kernels.compiled import Array
from sketchcf.population.scale import Extremes, scale_of


class Split(NamedTuple):
    training: Events
    test: Events  # the held-out ratings of the sampled users
    sampled: list[str]  # they have ratings in `training`
    scale: tuple[float, float]


def numbered(names: IdColumn) -> tuple[Array, int]:
    vocabulary = IdTable()
    return vocabulary.add(names), vocabulary.size


def standing_ratings(events: Events) -> Events:
    """The ratings that no later event has replaced, taken back or erased, in their order."""
    (users, user_count), (items, item_count) = numbered(events.users), numbered(events.items)
    alive, codes = events.ops != ERASE, events.codes
    if not alive.all():
        order, offsets = group_by(users, user_count)
        for user in np.unique(users[~alive]).tolist():
            rows = order[offsets[user] : offsets[user + 1]]
            alive[rows] = _after_last_erase(codes[rows], events.times[rows])
    rows = np.flatnonzero(alive)
    pairs = users[rows] * item_count + items[rows]
    order = np.lexsort((np.where(codes[rows] & IN_ORDER, LATEST, events.times[rows]), pairs))
    rows, pairs = rows[order], pairs[order]
    # Each run is an event that replaces, and the raises after it.
    starts = np.flatnonzero((np.diff(pairs, prepend=-1) != 0) | (codes[rows] & RAISES == 0))
    ends = np.append(starts, len(rows))[1:] - 1
    ratings = events.ratings.copy()
    given = np.where(events.ops[rows] == RATE, ratings[rows], -np.inf)
    ratings[rows[ends]] = np.maximum.reduceat(given, starts)
    newest = rows[np.diff(pairs, append=-1) != 0]
    return events._replace(ratings=ratings).take(np.sort(newest[events.ops[newest] == RATE]))


def _after_last_erase(codes: Array, times: Array) -> Array:
    """Which of one user's events no erase has dropped."""
    mark = newest = NEVER
    alive = np.zeros(len(codes), bool)
    for row, (code, time) in enumerate(zip(codes.tolist(), times.tolist(), strict=True)):
        if time > mark or code & UNDATED:
            newest, alive[row] = max(newest, time), True
            if code & OP_BITS == ERASE:
                mark, alive[: row + 1] = newest, False
    return alive


def scale_of_ratings(ratings: Events) -> tuple[float, float]:
    """The lowest and highest rating that is not wild."""
    order, offsets = group_by(*numbered(ratings.users))
    values = ratings.ratings[order]
    return scale_of(*(Extremes.of(end.reduceat(values, offsets[:-1])) for end in (np.minimum, np.maximum)))


def without_wild(ratings: Array, scale: tuple[float, float]) -> Array:
    """NaN in place of each wild rating. One would swamp an RMSE, and no method should predict it."""
    lowest, highest = np.array(scale, np.float32)
    return np.where((lowest <= ratings) & (ratings <= highest), ratings.astype(np.float64), np.nan)


def root_mean_square(errors: Array) -> float | None:
    """Of those that are not NaN."""
    defined = errors[~np.isnan(errors)]
    return float(np.sqrt(np.mean(defined**2))) if len(defined) else None


def split(ratings: Events, settings: EvaluationSettings) -> Split:
    """Hold out some of the standing ratings at random."""
    random, users = np.random.default_rng(settings.seed), numbered(ratings.users)[0]
    held = random.permutation(ratings.size) < settings.held_out * ratings.size
    training = np.flatnonzero(~held)
    first_rows = training[np.unique(users[training], return_index=True)[1]]
    chosen = random.permutation(first_rows)[: settings.sample]
    return Split(
        ratings.take(training),
        ratings.take(np.flatnonzero(held & np.isin(users, users[chosen]))),
        ratings.users.take(chosen).to_text(),
        scale_of_ratings(ratings),
    )
