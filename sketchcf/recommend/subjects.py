"""Whom to recommend for: a stored user, someone known only by a history, or both together."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np

from sketchcf.events.checks import RATE, Events
from sketchcf.events.id_column import IdColumn
from sketchcf.events.times import NEVER
from sketchcf.kernels.compiled import Array, kernel
from sketchcf.population.population import Population
from sketchcf.similarity.estimates import NOBODY
from sketchcf.sketch import seen
from sketchcf.sketch.grouping import Batch
from sketchcf.sketch.hashing import NO_ITEM, Family, position_values
from sketchcf.sketch.profiles import Profiles, signature_of
from sketchcf.sketch.sketcher import Sketcher, fetch_nothing
from sketchcf.sketch.sketches import NONE_DROPPED, Sketches

_NO_ITEMS, _NO_RATINGS = np.zeros(0, np.int64), np.zeros(0, np.float32)


class Subject(NamedTuple):
    row: int = NOBODY  # NOBODY for someone without a profile
    outsiders: Profiles | None = None  # holds the row, if the population does not
    user: int = NOBODY  # who must not be their own neighbor
    rated: Array = _NO_ITEMS  # item numbers, the oldest rating first; NO_ITEM for one that is not in use
    ratings: Array = _NO_RATINGS
    sketch: Sketches | None = None  # the stored one, which knows of further rated items

    @classmethod
    def stored(cls, population: Population, name: IdColumn, sketch: Sketches) -> Self:
        """Even a user without a live entry may have rated items that the sketch dropped."""
        user = int(population.find(name)[0])
        entries = sketch.entries[: sketch.offsets[1]]
        stamps, ratings = entries["stamp"], entries["rating"]
        live = np.argsort(np.maximum(stamps, ~stamps), kind="stable")
        live = live[~np.isnan(ratings[live])]
        return cls(user, None, user, entries["item"][live].astype(np.int64), ratings[live], sketch)

    def with_history(self, population: Population, items: IdColumn, ratings: Array) -> Self:
        """As if these distinct items had been rated since, in this order."""
        if not items.size:
            return self
        numbers = population.items.find(items)
        kept = (self.rated != NO_ITEM) & ~np.isin(self.rated, numbers)
        names = IdColumn.concat([population.items.ids.take(self.rated[kept]), items])
        rated = np.concatenate([self.rated[kept], numbers])
        ratings = np.concatenate([self.ratings[kept], ratings], dtype=np.float32)
        outsiders = _sketch_apart(population, names, ratings, self._threshold(population))
        row = NOBODY if outsiders is None else 0
        return self._replace(row=row, outsiders=outsiders, rated=rated, ratings=ratings)

    def probe(self, population: Population, items: Array, size: float = 0) -> Self:
        """A stand-in for searches, who holds only these few items.

        A search favors users of about its own size. One that claims a larger `size` favors those who
        hold most of its items.
        """
        hashes = population.items.hashes
        sketches = Sketches.with_room(IdColumn.blank(1), len(items), 0)
        sketches.offsets[1], sketches.heads[0] = len(items), (NONE_DROPPED, NEVER, NEVER)
        sketches.entries["item"] = items = items[np.argsort(hashes[items])]
        sketches.entries["hash"], sketches.entries["rating"] = hashes[items], 1
        profiles = Profiles.of(sketches, population.items.family, population.sketcher.rules)
        profiles.heads["size"] = max(profiles.heads["size"][0], size)
        return self._replace(row=0, outsiders=profiles)

    def may_have_dropped(self, population: Population, items: Array) -> Array:
        """For each item: True if it is rated but is not in `rated`, and for some others."""
        if self.sketch is None or not self.sketch.offsets[1]:
            return np.zeros(len(items), bool)
        hashes, entries = population.items.hashes[items], self.sketch.entries[: self.sketch.offsets[1]]
        if population.sketch_settings.seen_filter:
            return seen.contains(self.sketch.seen[: self.sketch.seen_offsets[1]], hashes)
        # With only the sketch, an item is known to be unrated if a rating of it would have been kept.
        doubtful = hashes >= self._threshold(population)
        if positions := population.profiles.signature_length:
            shows, values = np.zeros(len(items), bool), np.empty(positions, np.uint64)
            if self.user != NOBODY:
                _would_show(population.profiles, self.user, population.items.family, items, values, shows)
            doubtful |= ~shows & ~np.isin(items, entries["item"])
        return doubtful

    def _threshold(self, population: Population) -> np.uint64:
        """No item with a smaller hash was dropped for want of room."""
        rules = population.sketcher.rules
        if self.sketch is None or not self.sketch.offsets[1]:
            return NONE_DROPPED
        if self.sketch.offsets[1] > rules.k and not rules.positional:  # a window keeps spare entries
            return np.uint64(self.sketch.entries["hash"][rules.k])
        return np.uint64(self.sketch.heads["threshold"][0])


def _sketch_apart(
    population: Population, items: IdColumn, ratings: Array, threshold: np.uint64
) -> Profiles | None:
    """The profile of the ratings below the threshold. A caller's items never enter the shared ID table."""
    sketcher = Sketcher(dataclasses.replace(population.sketch_settings, window=None, seen_filter=False))
    numbers = sketcher.items.add(items)
    shown = np.flatnonzero(sketcher.items.hashes[numbers] < threshold)
    if not len(shown):
        return None
    zeros, ops = np.zeros(len(shown), np.int64), np.full(len(shown), RATE, np.uint8)
    events = Events(IdColumn.of_integers(zeros), items.take(shown), ops, ratings[shown], zeros)
    (change,) = sketcher.apply(Batch(events), fetch_nothing)
    head = change.profiles.heads[0]
    if head["theta"] > threshold / 2.0**64:
        head["theta"] = threshold / 2.0**64
        head["size"] = head["count"] / head["theta"]
    own = change.profiles.words[: head["count"]]
    own[:] = population.items.find(sketcher.items.ids.take(own))
    return change.profiles


@kernel
def _would_show(
    profiles: Profiles, user: int, family: Family, items: Array, values: Array, shows: Array
) -> None:
    """Under k-hash: whether each item would hold one of the user's minimums."""
    signature = signature_of(profiles, user)
    for i in range(len(items)):
        position_values(family, items[i], values)
        below = False
        for position in range(len(values)):
            below |= values[position] < signature[position] >> np.uint32(1)
        shows[i] = below
