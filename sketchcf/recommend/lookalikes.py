"""An audience of the users most like a set of seeds, and a test of how good it is."""

import math
import re
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np

from sketchcf.events.id_column import IdColumn
from sketchcf.kernels.compiled import Array
from sketchcf.population.item_totals import ItemTotals
from sketchcf.population.population import Population
from sketchcf.population.slicing import Reading, paced, pause
from sketchcf.recommend.nearest_seeds import closest_to_seeds, nearest_seed_of_each, present
from sketchcf.recommend.traits import Sample, Traits
from sketchcf.results import MAX_AUDIENCE, Lift, Lookalike, Resemblance
from sketchcf.settings import require_range
from sketchcf.similarity.estimates import NOBODY
from sketchcf.sketch.profiles import count_raters

_HOLD_OUT_EVERY = 5
# An item gives the seeds away if this share of them hold it, and they are this share of its holders.
_OF_SEEDS, _OF_HOLDERS = 0.5, 0.9
_FEWEST_AT_ONCE = 256  # users whose nearest seed is sought
NO_NAMES = IdColumn.blank(0)


class Scored(NamedTuple):
    """Users by name, since numbers do not outlast a hold of the lock."""

    users: IdColumn
    scores: Array  # NaN for none
    priorities: Array

    @classmethod
    def everyone_but(cls, reading: Reading, seeds: IdColumn) -> Self:
        """Without scores yet."""
        with reading() as population:
            others = np.setdiff1d(population.members(), present(population, seeds), assume_unique=True)
            priorities = population.profiles.heads["priority"][others].astype(np.int64)
            return cls(population.users.ids.take(others), np.full(len(others), np.nan), priorities)

    @classmethod
    def concat(cls, parts: list[Self]) -> Self:
        users, scores, priorities = zip(*parts, strict=True)
        return cls(IdColumn.concat(users), np.concatenate(scores), np.concatenate(priorities))

    def best(self, n: int | None = None) -> Self:
        """Those who have a score, the highest first. The lower priority wins a tie."""
        rows = np.flatnonzero(~np.isnan(self.scores))
        rows = rows[np.lexsort((self.priorities[rows], -self.scores[rows]))[:n]]
        return type(self)(self.users.take(rows), self.scores[rows], self.priorities[rows])


def audience_size(n: int | str, users: int) -> int:
    """`n` is a number of users, or a share of all of them such as "10%"."""
    if not isinstance(n, str):
        require_range("n", n, 1, MAX_AUDIENCE)
        return n
    match = re.fullmatch(r"(\d{1,3}(?:\.\d{1,9})?) ?%", n.strip())
    if not match or not 0 < Fraction(match[1]) <= 100:
        raise ValueError(f"n must be a whole number, or a share above 0% and up to 100%, not {n!r}")
    size = math.ceil(Fraction(match[1]) / 100 * users)
    if size > MAX_AUDIENCE:
        raise ValueError(f"an audience holds at most {MAX_AUDIENCE:,} users, and {n} of all is {size:,}")
    return size


def find_lookalikes(
    reading: Reading, seeds: IdColumn, n: int, by: Resemblance, ignored: IdColumn = NO_NAMES
) -> list[Lookalike]:
    """The seeds must be distinct. `ignored` items get no weight."""
    if by == "nearest":
        return closest_to_seeds(reading, seeds, n)
    traits = fit_traits(reading, seeds, ignored)
    return audience_of(reading, seeds, ranked_by(traits, reading, seeds), n) if traits else []


def audience_of(reading: Reading, seeds: IdColumn, ranked: Scored, n: int) -> list[Lookalike]:
    """The first n who have a nearest seed."""
    others, scores, _ = ranked
    audience: list[Lookalike] = []
    first = 0
    # Some may have no nearest seed: they have changed since, or under k-hash no position collides.
    while len(audience) < n and first < others.size:
        rows = np.arange(first, min(first + max(n - len(audience), _FEWEST_AT_ONCE), others.size))
        names = others.take(rows)
        nearest = nearest_seed_of_each(reading, seeds, names)
        rows, names = rows[nearest != NOBODY], names.take(np.flatnonzero(nearest != NOBODY))
        first += len(nearest)
        nearest = nearest[nearest != NOBODY]
        # In slices, since other threads wait while Python objects are made.
        for some in paced(len(rows), least=4096, most=2**16):
            users = names.take(np.arange(some.start, some.stop)).to_text()
            audience += map(
                Lookalike,
                users,
                scores[rows[some]].tolist(),
                seeds.take(nearest[some]).to_text(),
                strict=True,
            )
    return audience[:n]


def fit_traits(reading: Reading, seeds: IdColumn, ignored: IdColumn) -> Traits | None:
    with reading() as population:
        own = present(population, seeds)
        others = np.setdiff1d(population.members(), own, assume_unique=True)
        if not len(own) or not len(others):
            return None
        sample = Sample.of(population, own, others, ignored)
    return Traits.of(sample)


def ranked_by(traits: Traits, reading: Reading, seeds: IdColumn) -> Scored:
    """The other users who share an item with a seed."""
    others = Scored.everyone_but(reading, seeds)
    for some in paced(others.users.size, least=2**15, most=2**20):
        rows = np.arange(some.start, some.stop)
        with reading() as population:
            users = population.find(others.users.take(rows))
            others.scores[rows[users != NOBODY]] = traits.scores(population, users[users != NOBODY])
    return others.best()


def measure_lift(
    reading: Reading, seeds: IdColumn, find: Callable[[IdColumn, IdColumn], list[Lookalike]]
) -> Lift | None:
    """Hold out a fifth of the seeds, build the audience from the rest, and count them in it.

    The seeds must be in an order that says nothing about them. `find` takes seeds, and items to ignore.
    """
    with reading() as population:
        users = present(population, seeds)
        if len(users) < _HOLD_OUT_EVERY:
            return None
        held = np.arange(len(users)) % _HOLD_OUT_EVERY == _HOLD_OUT_EVERY - 1
        kept, held_out = (population.users.ids.take(some) for some in (users[~held], users[held]))
        giveaways, candidates = _giveaways(population, users), population.size - kept.size
    pause()
    audience = find(kept, giveaways)
    wanted = set(held_out.to_text())
    found = sum(each.user in wanted for each in audience)
    by_chance = len(wanted) * len(audience) / candidates
    return Lift(len(wanted), found, len(audience), found / by_chance if found else 0.0)


def _giveaways(population: Population, seeds: Array) -> IdColumn:
    """Items such as the one whose buyers are the seeds. They would find held-out seeds, and nobody new."""
    holders = np.zeros(population.items.size, np.int64)
    count_raters(population.profiles, seeds, holders)
    items = np.flatnonzero(holders >= _OF_SEEDS * len(seeds))
    everyone = population.derived(ItemTotals).baseline().sums["raters"][items]
    return population.items.ids.take(items[holders[items] >= _OF_HOLDERS * everyone])
