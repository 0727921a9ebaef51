"""Jaccard to the nearest of a set of seeds: the users for whom it is highest, and which seed it is."""

import heapq
import math
from collections.abc import Iterator

import numpy as np

from sketchcf.events.id_column import IdColumn
from sketchcf.index.top_n import HIGHEST_RANK
from sketchcf.kernels.compiled import Array
from sketchcf.population.population import Population
from sketchcf.population.slicing import Reading, paced, pause
from sketchcf.results import Lookalike
from sketchcf.similarity.estimates import NOBODY

# Seeds in one index. An index does not outlast a hold of the lock, so it must be quick to build.
SEEDS_AT_ONCE = 8192
_PLACES_AT_ONCE = 2**20  # in the seeds' lists
_DEEPEST = 2**15  # A longer list would hold the lock for too long.


class _Leaders:
    """The best matches so far, by name. Ties go by the user's priority, then by the seed's rank."""

    def __init__(self, n: int) -> None:
        self._n = n
        self._matches: dict[str, tuple[float, int, int, str]] = {}
        self.floor = 0.0  # no lower score can be among the best

    def offer(self, population: Population, users: Array, seeds: Array, scores: Array) -> None:
        kept = (scores > 0) & (scores >= self.floor)
        users, seeds, scores = users[kept], seeds[kept], scores[kept]
        priorities, names = population.profiles.heads["priority"], population.users.ids
        ring = (priorities[seeds] - priorities[users]) & HIGHEST_RANK
        order = np.lexsort((ring, priorities[users], scores))[::-1]
        rows = order[np.sort(np.unique(users[order], return_index=True)[1])[: self._n]]
        users, seeds = users[rows], seeds[rows]
        ranks = scores[rows].tolist(), priorities[users].tolist(), ring[rows].tolist()
        matches = zip(*ranks, names.take(seeds).to_text(), strict=True)
        for user, match in zip(names.take(users).to_text(), matches, strict=True):
            self._matches[user] = max(match, self._matches.get(user, match))

    def prune(self) -> None:
        """Call it without the lock: for a large audience it takes a while."""
        if len(self._matches) >= 2 * self._n:
            best = self.best()
            self._matches = {each.user: self._matches[each.user] for each in best}
            self.floor = best[-1].score

    def best(self) -> list[Lookalike]:
        ranked = heapq.nlargest(self._n, self._matches.items(), key=lambda pair: pair[1])
        return [Lookalike(user, score, seed) for user, (score, _, _, seed) in ranked]


def are_few(seeds: int, n: int, users: int, most_places: float = math.inf) -> bool:
    """Whether to search each seed's list, in place of each other user's nearest seed."""
    depth = _depth(seeds, n, users)
    return seeds * depth <= min(32 * users, most_places) and depth <= _DEEPEST


def _depth(seeds: int, n: int, users: int) -> int:
    """A seed's own list may start with all the other seeds."""
    return min(n + seeds, max(users, 1))


def closest_to_seeds(
    reading: Reading, seeds: IdColumn, n: int, most_places: float = math.inf
) -> list[Lookalike]:
    """The seeds must be distinct. One who leaves during the search is passed over from then on."""
    leaders = _Leaders(n)
    with reading() as population:
        users = population.size
    if are_few(seeds.size, n, users, most_places):
        _search_from_seeds(reading, seeds, _depth(seeds.size, n, users), leaders)
    else:
        _search_among_seeds(reading, seeds, leaders)
    return leaders.best()


def present(population: Population, names: IdColumn, rows: slice = slice(None)) -> Array:
    """The numbers of those who still have a rating."""
    first, last, _ = rows.indices(names.size)
    users = population.find(IdColumn(names.offsets[first : last + 1], names.data))
    return users[users != NOBODY]


def _search_from_seeds(reading: Reading, seeds: IdColumn, depth: int, leaders: _Leaders) -> None:
    """Merge the seeds' lists of neighbors."""
    for some in paced(seeds.size, least=4, most=max(4, _PLACES_AT_ONCE // depth)):
        with reading() as population:
            own = present(population, seeds, some)
            found = population.index.search(
                population.profiles, own, depth, floor=leaders.floor, threads=population.threads
            )
            others = ~np.isin(found.users, present(population, seeds))
            leaders.offer(population, found.users[others], own[np.nonzero(others)[0]], found.scores[others])
        leaders.prune()


def _search_among_seeds(reading: Reading, seeds: IdColumn, leaders: _Leaders) -> None:
    """Find each other user's nearest seed."""
    with reading() as population:
        others = np.setdiff1d(population.members(), present(population, seeds), assume_unique=True)
        names = population.users.ids.take(others)
    for seed_rows, rows in _slices(reading, seeds, names):
        with reading() as population:
            own, users = present(population, seeds, seed_rows), present(population, names.take(rows))
            if len(own):
                found = population.index_over(own).search(
                    population.profiles, users, 1, floor=leaders.floor, threads=population.threads
                )
                leaders.offer(population, users, found.users[:, 0], found.scores[:, 0])
        leaders.prune()


def nearest_seed_of_each(reading: Reading, seeds: IdColumn, names: IdColumn) -> Array:
    """For each user, a row of `seeds`, or NOBODY if their Jaccard with all is zero. It never uses LSH."""
    nearest, scores = np.full(names.size, NOBODY), np.zeros(names.size)
    for seed_rows, rows in _slices(reading, seeds, names):
        with reading() as population:
            own = population.find(seeds.take(np.arange(seed_rows.start, seed_rows.stop)))
            users = population.find(names.take(rows))
            rows, users = rows[users != NOBODY], users[users != NOBODY]
            if (own == NOBODY).all():
                continue
            found = population.index_over(own[own != NOBODY], exact=True).search(
                population.profiles, users, 1, threads=population.threads
            )
        better, order = found.scores[:, 0] > scores[rows], np.argsort(own)
        places = order[np.searchsorted(own, found.users[better, 0], sorter=order)]
        nearest[rows[better]], scores[rows[better]] = seed_rows.start + places, found.scores[better, 0]
    return nearest


def _slices(reading: Reading, seeds: IdColumn, names: IdColumn) -> Iterator[tuple[slice, Array]]:
    """Rows of the seeds and of the users to compare in one hold of the lock, until all pairs are covered."""
    sizes = np.zeros(names.size)
    for some in paced(names.size, least=2**15, most=2**20):
        with reading() as population:
            users = population.find(names.take(np.arange(some.start, some.stop)))
            sizes[some][users != NOBODY] = population.profiles.heads["size"][users[users != NOBODY]]
    order = np.argsort(sizes)  # Users of like size search the same part of an index.
    for first in range(0, seeds.size, SEEDS_AT_ONCE):
        pause()
        for some in paced(names.size, least=256, most=2**16):
            yield slice(first, min(first + SEEDS_AT_ONCE, seeds.size)), order[some]
