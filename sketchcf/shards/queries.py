"""The queries, answered from all shards.

Most run unchanged on a `Gathered` population. An audience scores every user, so there each shard
names its best first, and only those are gathered.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import cast

import numpy as np

from sketchcf.events.id_column import IdColumn
from sketchcf.population.population import Population
from sketchcf.population.slicing import Reading
from sketchcf.queries import Queries
from sketchcf.recommend.lookalikes import NO_NAMES, Scored, audience_of, fit_traits
from sketchcf.recommend.nearest_seeds import are_few, closest_to_seeds, present
from sketchcf.recommend.traits import SAMPLED_OTHERS
from sketchcf.results import Lookalike, Resemblance
from sketchcf.shards.asking import Shards
from sketchcf.shards.gathered import Gathered
from sketchcf.shards.packed import Packed
from sketchcf.shards.questions import BestByTraits, Count, Members, NearestToSeeds, Question
from sketchcf.shards.totals import FRESH_SECONDS, AllTotals
from sketchcf.sketch.sketches import Sketches

# Past this many places in the seeds' lists, gathering those would cost more than scoring everyone.
_MOST_PLACES = 100_000


class ShardedQueries(Queries):
    """Every method raises ShardUnavailable while a shard has no ready worker."""

    def __init__(self, shards: Shards, fresh_seconds: float = FRESH_SECONDS) -> None:
        super().__init__(shards.holder.population, lambda names: Gathered(shards, None).sketches_of(names))
        self._shards, self._totals = shards, AllTotals(shards, fresh_seconds)

    def __len__(self) -> int:
        return sum(self._shards.ask_all(Count()))

    def users(self) -> list[str]:
        return [name for members in self._shards.ask_all(Members()) for name in members.users.to_text()]

    @contextmanager
    def _reading(self) -> Iterator[Population]:
        self._shards.ask([])  # the totals alone would answer some questions
        yield Gathered(self._shards, self._totals.current())

    def _comparing(self) -> nullcontext[Population]:
        return nullcontext(Gathered(self._shards, None))

    def _sketches_in(self, population: Population) -> Callable[[IdColumn], Sketches]:
        return cast(Gathered, population).sketches_of

    def _find_lookalikes(
        self, seeds: IdColumn, n: int, by: Resemblance, ignored: IdColumn = NO_NAMES
    ) -> list[Lookalike]:
        with self._reading() as population:
            if by == "nearest":
                return self._closest(population, seeds, n)
            population.find(
                self._best(Members(SAMPLED_OTHERS + seeds.size), SAMPLED_OTHERS + seeds.size).users
            )
            traits, wanted = fit_traits(_always(population), seeds, ignored), n
            while traits:
                wanted += wanted // 8 + 64  # a few may have no nearest seed
                ranked = self._best(BestByTraits(traits, seeds, wanted), wanted)
                audience = audience_of(_always(population), seeds, ranked, n)
                if len(audience) == n or ranked.users.size < wanted:
                    return audience
                wanted *= 2
            return []

    def _closest(self, population: Population, seeds: IdColumn, n: int) -> list[Lookalike]:
        if not are_few(seeds.size, n, population.size, _MOST_PLACES):
            packed = Packed.of(population, np.sort(present(population, seeds)))
            population.find(self._best(NearestToSeeds(packed, n), n).users)
        return closest_to_seeds(_always(population), seeds, n, _MOST_PLACES)

    def _best(self, question: Question, n: int) -> Scored:
        return Scored.concat(self._shards.ask_all(question)).best(n)


def _always(population: Population) -> Reading:
    return lambda: nullcontext(population)
