"""Whom to recommend for: a stored user, or someone known only by a history."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np

from sketchcf.events.checks import RATE, Events
from sketchcf.events.id_column import IdColumn
from sketchcf.kernels.compiled import Array
from sketchcf.population.population import Population
from sketchcf.similarity.estimates import NOBODY
from sketchcf.sketch.grouping import Batch
from sketchcf.sketch.profiles import Profiles
from sketchcf.sketch.sketcher import Sketcher, fetch_nothing
from sketchcf.sketch.sketches import Sketches

_NO_ITEMS, _NO_FILTER = np.zeros(0, np.int64), np.zeros(0, np.uint32)


class Subject(NamedTuple):
    row: int = NOBODY  # NOBODY for someone without a profile
    outsiders: Profiles | None = None  # holds the row, if the population does not
    rated: Array = _NO_ITEMS  # item numbers
    seen: Array = _NO_FILTER  # the filter of further rated items

    @classmethod
    def stored(cls, population: Population, name: IdColumn, sketch: Sketches) -> Self:
        """Even a user without a live entry may have rated items that the sketch dropped."""
        user = int(population.find(name)[0])
        entries = sketch.entries[: sketch.offsets[1]]
        rated = entries["item"][~np.isnan(entries["rating"])]
        return cls(user, None, rated, sketch.seen[: sketch.seen_offsets[1]])

    @classmethod
    def of_history(cls, population: Population, items: IdColumn, ratings: Array) -> Self:
        """Sketched apart, so that a caller's items never enter the shared vocabulary."""
        if not items.size:
            return cls()
        sketcher = Sketcher(dataclasses.replace(population.sketch_settings, window=None, seen_filter=False))
        zeros = np.zeros(items.size, np.int64)
        events = Events(
            IdColumn.of_integers(zeros), items, np.full(items.size, RATE, np.uint8), ratings, zeros
        )
        (change,) = sketcher.apply(Batch(events), fetch_nothing)
        own = change.profiles.words[: change.profiles.heads["count"][0]]
        own[:] = population.items.find(sketcher.items.ids.take(own))
        return cls(0, change.profiles, population.items.find(items))
