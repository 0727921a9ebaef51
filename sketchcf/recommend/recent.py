"""Scoring items by what came next for others, and by what is trending.

1. Weight the subject's latest items, the newest most.
2. Find users who hold the very latest of them, and users who hold most of them.
3. Each votes for the items that they rated near those, in their own order, and most for those just after.
4. Votes count for more if the item's share of the latest ratings is above its share of all ratings.
5. Add some of that latest share itself. Where votes are few, it decides.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sketchcf.events.id_column import IdColumn
from sketchcf.kernels.arrays import group_by
from sketchcf.kernels.compiled import Array, kernel
from sketchcf.population.item_totals import ItemTotals
from sketchcf.population.population import Population
from sketchcf.recommend.neighborhood import nearest_with_news
from sketchcf.recommend.subjects import Subject
from sketchcf.sketch.hashing import NO_ITEM
from sketchcf.sketch.sketches import Sketches

# Each search takes this many of the latest items, and finds this many voters.
_SEARCHES = (2, 48), (8, 80)
_LATEST = _SEARCHES[-1][0]
_PROBE_SIZE = 100
# In places: an item's weight halves among the subject's own, and a vote among the voter's.
_OWN_HALF_LIFE, _VOTE_HALF_LIFE = 2.5, 6.0
_BEFORE = 0.5  # the worth of a vote for what came before, beside one for what came after
_SIZE_DAMPING = 10
# Both of an item's shares gain this many recent ratings' worth, since a few say little of a trend.
_TREND_DAMPING = 2.0
# The votes, as shares, add up to a half when there are this many. The trend adds up to _TREND.
_HALF_TRUST, _TREND = 20.0, 0.4


class _Timelines(NamedTuple):
    """Voter v rated `items[offsets[v] : offsets[v + 1]]`, in that order."""

    offsets: Array
    items: Array
    fading: Array  # by voter: what is left of a vote one entry further on


class RecentVotes:
    def __init__(
        self,
        population: Population,
        subject: Subject,
        allowed: Array,
        sketches_of: Callable[[IdColumn], Sketches],
    ) -> None:
        self._rated, self._known = subject.rated, population.items.size
        self._latest = np.flatnonzero(subject.rated != NO_ITEM)[::-1][:_LATEST]
        self._weights = 0.5 ** (np.arange(len(self._latest)) / _OWN_HALF_LIFE)
        latest = subject.rated[self._latest]
        voters = _find_voters(population, subject, latest, allowed)
        heads = population.profiles.heads[voters]
        self._timelines = _in_order(sketches_of(population.users.ids.take(voters)), heads["theta"])
        self._trust = _trust(self._timelines, self._by_item(latest, self._weights), heads["size"])

        votes = self._cast(latest, self._weights)
        votes[subject.rated] = votes[NO_ITEM] = 0
        totals = population.derived(ItemTotals)
        trend, half_life = population.trend.shares(self._known, totals.ratings)
        voted = np.flatnonzero(votes > 0)
        damping = _TREND_DAMPING / half_life
        usual = totals.raters(voted) / totals.ratings
        shares = votes[voted] * np.sqrt((trend[voted] + damping) / (usual + damping))
        scores = _TREND * trend
        scores[voted] += shares / (shares.sum() + _HALF_TRUST)
        self.items = np.flatnonzero(scores > 0)
        self.scores, self._votes = scores[self.items] / (1 + _TREND), votes

    def has_votes(self, items: Array) -> Array:
        return self._votes[items] > 0

    def parts(self, items: Array) -> Array:
        """A row for each item: what each of the subject's ratings added to its votes."""
        parts = np.zeros((len(items), len(self._rated)))
        for place, weight in zip(self._latest, self._weights, strict=True):
            parts[:, place] = self._cast(self._rated[place], weight)[items]
        return parts

    def _by_item(self, items: Array, weights: Array) -> Array:
        by_item = np.zeros(self._known, np.float32)
        by_item[items] = weights
        return by_item

    def _cast(self, items: Array, weights: Array) -> Array:
        votes = np.zeros(self._known)
        _cast(self._timelines, self._trust, self._by_item(items, weights), votes)
        return votes


def _find_voters(population: Population, subject: Subject, latest: Array, allowed: Array) -> Array:
    searches: dict[int, int] = {}
    for items, voters in _SEARCHES:  # for a short history they are one and the same
        items = min(items, len(latest))
        searches[items] = searches.get(items, 0) + voters
    found = [
        nearest_with_news(population, subject.probe(population, latest[:items], _PROBE_SIZE), voters, allowed)
        for items, voters in searches.items()
        if items
    ]
    return np.array([*dict.fromkeys(user for some in found for user in some.tolist())], np.int64)


def _in_order(sketches: Sketches, thetas: Array) -> _Timelines:
    entries = sketches.entries[: sketches.offsets[-1]]
    stamps, owners = entries["stamp"], np.repeat(np.arange(len(thetas)), np.diff(sketches.offsets))
    by_time = np.argsort(np.maximum(stamps, ~stamps))
    by_time = by_time[~np.isnan(entries["rating"])[by_time]]
    order, offsets = group_by(owners[by_time], len(thetas))
    # A sampled voter's next entry is 1/theta places on.
    return _Timelines(offsets, entries["item"][by_time[order]], 0.5 ** (1 / (_VOTE_HALF_LIFE * thetas)))


def _trust(timelines: _Timelines, weights: Array, sizes: Array) -> Array:
    """How much each voter counts, from 0 to 1: most for holding much of what is latest, and little else."""
    totals = np.append(0, np.cumsum(weights[timelines.items], dtype=float))
    trust = np.diff(totals[timelines.offsets]) / np.sqrt(sizes + _SIZE_DAMPING)
    return trust / trust.max() if trust.any() else trust


@kernel
def _cast(timelines: _Timelines, trust: Array, weights: Array, votes: Array) -> None:
    for voter in range(len(trust)):
        items = timelines.items[timelines.offsets[voter] : timelines.offsets[voter + 1]]
        after = before = 0.0
        for place in range(len(items)):
            onward, back = items[place], items[len(items) - 1 - place]
            votes[onward] += trust[voter] * after
            votes[back] += trust[voter] * before * _BEFORE
            after = (after + weights[onward]) * timelines.fading[voter]
            before = (before + weights[back]) * timelines.fading[voter]
