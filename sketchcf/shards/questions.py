"""What one shard asks another, and how each question is answered. Users and items go by their IDs."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np

from sketchcf.events.id_column import IdColumn
from sketchcf.kernels.compiled import Array
from sketchcf.population.item_totals import ItemTotals, PartialTotals, Scale
from sketchcf.population.population import Population
from sketchcf.population.slicing import paced
from sketchcf.recommend.lookalikes import NO_NAMES, Scored, ranked_by
from sketchcf.recommend.nearest_seeds import SEEDS_AT_ONCE
from sketchcf.recommend.traits import Traits
from sketchcf.shards.matches import Matches, as_table
from sketchcf.shards.packed import Packed
from sketchcf.similarity.estimates import NOBODY
from sketchcf.sketch.hashing import NO_ITEM
from sketchcf.sketch.sketcher import Fetch


class Holder:
    """One shard's users."""

    def __init__(self, population: Population, fetch: Fetch) -> None:
        self.population, self.fetch = population, fetch
        self.token = secrets.token_hex(8)  # tells it from its replicas

    @contextmanager
    def reading(self) -> Iterator[Population]:
        with self.population.lock:
            yield self.population


class Question(msgspec.Struct, tag=True):
    result: ClassVar[Any]

    def answer(self, holder: Holder) -> Any:
        raise NotImplementedError


class Pairs(NamedTuple):
    askers: Array  # ascending rows of the question's profiles
    users: IdColumn


NO_PAIRS = Pairs(np.zeros(0, np.int64), NO_NAMES)


class Search(Question):
    """Each asker's n best, other than the user whose ID the profile bears. See `Index.search`."""

    result: ClassVar[Any] = Matches
    askers: Packed
    n: int
    floors: Array
    listed: Pairs = NO_PAIRS
    required: IdColumn | None = None

    def answer(self, holder: Holder) -> Matches:
        rows, floors, required = np.arange(len(self.floors)), self.floors, None
        with holder.reading() as population:
            askers = self.askers.unpack(population.items.find)
            if self.required:
                required = population.items.find(self.required)
                floors = np.where(required == NO_ITEM, 2.0, floors)  # nobody here has rated it
            members = population.find(self.listed.users)
            listing, members = self.listed.askers[members != NOBODY], members[members != NOBODY]
            listed = np.full((len(rows), np.bincount(listing).max(initial=0)), NOBODY, np.int32)
            found = population.index.search(
                askers,
                rows,
                max(1, min(self.n, population.size)),
                selves=population.find(self.askers.users),
                required=required,
                listed=as_table(listing, members.astype(np.int32), listed),
                floor=floors,
                threads=population.threads,
            )
            estimates = population.compare(rows, found.users, askers)
            return Matches.of(population, askers.heads["priority"], estimates, listed)


class SearchAndFetch(Question):
    """With the profiles of all who are found. For a short list that is quicker than asking twice."""

    result: ClassVar[Any] = tuple[Matches, Packed]
    search: Search

    def answer(self, holder: Holder) -> tuple[Matches, Packed]:
        with holder.reading():
            matches = self.search.answer(holder)
            return matches, ProfilesOf(matches.users).answer(holder)


class Compare(Question):
    """An estimate for each pair. Its Jaccard is zero for a user who is gone."""

    result: ClassVar[Any] = Array
    askers: Packed
    pairs: Pairs

    def answer(self, holder: Holder) -> Array:
        with holder.reading() as population:
            askers, users = self.askers.unpack(population.items.find), population.find(self.pairs.users)
            return population.compare(self.pairs.askers, users[:, None], askers)[:, 0]


class ProfilesOf(Question):
    """Of those of the users who have a rating."""

    result: ClassVar[Any] = Packed
    users: IdColumn

    def answer(self, holder: Holder) -> Packed:
        with holder.reading() as population:
            users = population.find(self.users)
            return Packed.of(population, np.unique(users[users != NOBODY]))


class RecordsOf(Question):
    result: ClassVar[Any] = list[bytes | None]
    users: IdColumn

    def answer(self, holder: Holder) -> list[bytes | None]:
        with holder.reading() as population:
            return list(holder.fetch(population.sketcher.keys_of(self.users.to_bytes())))


class Count(Question):
    result: ClassVar[Any] = int

    def answer(self, holder: Holder) -> int:
        return holder.population.size


class Summary(NamedTuple):
    """What a shard's users add up to."""

    version: str
    users: int
    items: IdColumn  # by the numbers in the rest
    totals: PartialTotals
    latest: Array  # ratings, for the trend


class Summarize(Question):
    """On the scale that is common to all shards. None if the asker's version is still true."""

    result: ClassVar[Any] = Summary | None
    scale: Scale | None
    known_version: str | None

    def answer(self, holder: Holder) -> Summary | None:
        with holder.reading() as population:
            if (version := f"{holder.token}/{population.loads}") == self.known_version:
                return None
            items = population.items.ids.take(np.arange(population.items.size))
            totals = population.derived(ItemTotals).as_part(self.scale)
            return Summary(version, population.size, items, totals, population.trend.latest().copy())


class Members(Question):
    """The n users with the lowest priority, which is a sample, or else all."""

    result: ClassVar[Any] = Scored
    n: int | None = None

    def answer(self, holder: Holder) -> Scored:
        members = Scored.everyone_but(holder.reading, NO_NAMES)
        members.scores.fill(0)
        return members if self.n is None else members.best(self.n)


class BestByTraits(Question):
    result: ClassVar[Any] = Scored
    traits: Traits
    seeds: IdColumn
    n: int

    def answer(self, holder: Holder) -> Scored:
        return ranked_by(self.traits, holder.reading, self.seeds).best(self.n)


class NearestToSeeds(Question):
    """The n other users whose Jaccard with any of the seeds is highest."""

    result: ClassVar[Any] = Scored
    seeds: Packed
    n: int

    def answer(self, holder: Holder) -> Scored:
        seeds = Population(holder.population.sketch_settings, holder.population.search_settings)
        own = seeds.number(self.seeds.users)
        seeds.table.put(own, self.seeds.unpack(seeds.items.add), own)
        others = Scored.everyone_but(holder.reading, self.seeds.users)
        for first in range(0, len(own), SEEDS_AT_ONCE):
            index = seeds.index_over(own[first : first + SEEDS_AT_ONCE])
            for some in paced(others.users.size, least=256, most=2**16):
                rows = np.arange(some.start, some.stop)
                with holder.reading() as population:
                    users = population.find(others.users.take(rows))
                    rows, packed = rows[users != NOBODY], Packed.of(population, users[users != NOBODY])
                scores = index.search(packed.unpack(seeds.items.find), np.arange(len(rows)), 1).scores[:, 0]
                others.scores[rows] = np.fmax(others.scores[rows], np.where(scores > 0, scores, np.nan))
        return others._replace(priorities=-others.priorities).best(self.n)  # here the higher wins a tie


type AnyQuestion = (
    Search
    | SearchAndFetch
    | Compare
    | ProfilesOf
    | RecordsOf
    | Count
    | Summarize
    | Members
    | BestByTraits
    | NearestToSeeds
)
