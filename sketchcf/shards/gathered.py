"""A population that stands for all shards during one query, so that queries are written only once.

It starts without users. A user who is looked up, or whom a search finds, is fetched from their shard.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from sketchcf.events.id_column import IdColumn
from sketchcf.events.id_table import IdTable
from sketchcf.index.base import Found, Index
from sketchcf.kernels.compiled import Array
from sketchcf.population.population import Population
from sketchcf.shards.asking import Shards
from sketchcf.shards.matches import Matches, as_table
from sketchcf.shards.packed import Packed
from sketchcf.shards.questions import ProfilesOf, Question, RecordsOf, Search, SearchAndFetch
from sketchcf.similarity.estimates import NOBODY
from sketchcf.sketch.hashing import Items
from sketchcf.sketch.profiles import Profiles, ProfileTable
from sketchcf.sketch.sketches import Sketches

_SEARCHES_AT_ONCE, _MATCHES_AT_ONCE = 256, 2**16  # in one question
_FETCHED_WITH_A_SEARCH = 64


class Gathered(Population):
    def __init__(self, shards: Shards, totals: Population | None) -> None:
        """`totals` has every shard's items, and their totals. Without it, users can only be compared."""
        vars(self).update(vars(totals or shards.holder.population))
        self.shards, self.threads = shards, 1
        self.users, self.table = IdTable(), ProfileTable(self.profiles.signature_length)
        # Arrays by item must not fall short during a query, so one newer than the totals gets no number.
        self._number_items: Callable[[IdColumn], Array] = self.items.find
        if totals is None:
            met = IdTable()
            met.add(IdColumn.blank(1))
            self.items, self._number_items = cast(Items, met), met.add

    @property
    def index(self) -> Index:
        return cast(Index, _EveryShard(self))

    def find(self, names: IdColumn) -> Array:
        self._fetch(names, [])
        return super().find(names)

    def sketches_of(self, names: IdColumn) -> Sketches:
        parts, records = list(self.shards.split(names)), np.empty(names.size, object)
        answers = self._fetch(names, [(shard, RecordsOf(names.take(rows))) for shard, rows in parts])
        for (_, rows), some in zip(parts, answers, strict=True):
            records[rows] = np.array(some, object)
        return self.sketcher.stored(names, lambda _: records.tolist())

    def search_all(self, search: Search) -> Matches:
        if search.n * len(search.floors) > _FETCHED_WITH_A_SEARCH:
            return Matches.concat(self.shards.ask_all(search))
        answers = self.shards.ask_all(SearchAndFetch(search))
        for _, packed in answers:
            self._take_in(packed)
        return Matches.concat([matches for matches, _ in answers])

    def _fetch(self, names: IdColumn, more: list[tuple[int, Question]]) -> list[Any]:
        """Take in the missing profiles. Returns the answers to `more`, which is asked at once too."""
        missing = names.take(np.flatnonzero(self.users.find(names) == NOBODY))
        questions = [(shard, ProfilesOf(missing.take(rows))) for shard, rows in self.shards.split(missing)]
        answers = self.shards.ask([*more, *questions])
        for packed in answers[len(more) :]:
            self._take_in(packed)
        self._add(missing)  # so that one who is unknown is not asked for again
        return answers[: len(more)]

    def _take_in(self, packed: Packed) -> None:
        """A profile that the query has seen stays as it was."""
        rows = np.flatnonzero(self.users.find(packed.users) == NOBODY)
        self.table.put(self._add(packed.users.take(rows)), packed.unpack(self._number_items), rows)

    def _add(self, names: IdColumn) -> Array:
        users = self.users.add(names)
        self.table.grow(self.users.size)
        return users


class _EveryShard(NamedTuple):
    """What queries need of an index."""

    population: Gathered

    def search(
        self,
        profiles: Profiles,
        rows: Array,
        n: int,
        *,
        selves: Array | None = None,
        required: Array | None = None,
        floor: float = 0,
        threads: int = 1,
    ) -> Found:
        population = self.population
        users, scores = np.full((len(rows), n), NOBODY), np.zeros((len(rows), n))
        names = IdColumn.concat([IdColumn.blank(1), population.ids()])
        names = IdColumn.blank(len(rows)) if selves is None else names.take(selves + 1)
        step = max(1, min(_SEARCHES_AT_ONCE, _MATCHES_AT_ONCE // n))
        for first in range(0, len(rows), step):
            some = np.arange(first, min(first + step, len(rows)))
            askers = Packed.of_rows(population, profiles, rows[some], names.take(some))
            items = None if required is None else population.items.ids.take(required[some])
            search = Search(askers, n, np.full(len(some), float(floor)), required=items)
            best = population.search_all(search).best(n)
            found = population.find(best.users)
            stays = found != NOBODY  # one may have left since the search
            as_table(first + best.askers[stays], found[stays], users)
            as_table(first + best.askers[stays], best.estimates["jaccard"][stays], scores)
        return Found(users, scores)
