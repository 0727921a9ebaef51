"""The questions that sketches answer, the same for a `Model`, a state directory and a worker."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from sketchcf import columns
from sketchcf.columns import Column
from sketchcf.compiled import Array
from sketchcf.estimates import NOBODY
from sketchcf.listing import as_lists, as_records
from sketchcf.names import MAX_ID_BYTES, Names
from sketchcf.population import Population
from sketchcf.results import Neighbor, NeighborList, UnknownUserError
from sketchcf.settings import MAX_NEIGHBORS, Ranking, require_choice, require_range
from sketchcf.sketch.sketcher import Fetch

Id: TypeAlias = str | int

# Users searched under one hold of the lock, and with one table of results in memory.
_BATCH = 16_384


def names_of(ids: Column, what: str) -> Names:
    """IDs as names. Raises ValueError for one that no event could hold."""
    names, missing, bad = columns.ids(ids)
    if missing.any() or bad.any():
        raise ValueError(f"{what} IDs are integers or strings of 1 to {MAX_ID_BYTES:,} bytes")
    return names


class Queries:
    """Answers from the present sketches. Any thread may ask, and sees each user's sketch whole."""

    def __init__(self, population: Population, fetch: Fetch) -> None:
        """`fetch` finds stored records by key."""
        self._population = population
        self._fetch = fetch

    @contextmanager
    def _reading(self) -> Iterator[Population]:
        with self._population.lock:
            yield self._population

    def _known(self, names: Names) -> Array:
        users = self._population.find(names)
        if (users == NOBODY).any():
            raise UnknownUserError(names.take(np.flatnonzero(users == NOBODY)[:1]).to_text()[0])
        return users

    def __len__(self) -> int:
        """The number of users with a rating."""
        with self._reading() as population:
            return population.size

    def __contains__(self, user: Id) -> bool:
        with self._reading() as population:
            return bool(population.find(columns.ids([user]).values)[0] != NOBODY)

    def users(self) -> list[str]:
        """Every user with a rating."""
        with self._reading() as population:
            return population.users.names.take(population.members()).to_text()

    def similarity(self, user: Id, other: Id) -> Neighbor:
        """How alike two users are. Raises KeyError for an unknown one."""
        with self._reading() as population:
            users = self._known(names_of([user, other], "user"))
            return self._described(users[:1], population.compare(users[:1], users[None, 1:]))[0][0]

    def neighbors(self, user: Id, n: int = 20, rank_by: Ranking = "jaccard") -> list[Neighbor]:
        """The n users most like this one, best first. Raises KeyError for an unknown user."""
        return self.neighbors_many([user], n, rank_by)[0]

    def neighbors_many(
        self, users: Column, n: int = 20, rank_by: Ranking = "jaccard"
    ) -> list[list[Neighbor]]:
        """`neighbors` for each user, in order, and much faster than one at a time."""
        return [row for found in self._search(users, n, rank_by) for row in self._described(*found)]

    def neighbor_records(
        self, users: Column, n: int = 20, rank_by: Ranking = "jaccard"
    ) -> list[NeighborList]:
        """`neighbors_many` in the form that the worker publishes."""
        searches = self._search(users, n, rank_by)
        return [row for found in searches for row in as_records(*found, self._population.users.names)]

    def _search(self, users: Column, n: int, rank_by: Ranking) -> Iterator[tuple[Array, Array]]:
        """User numbers and their neighbors' estimates, with the lock held while each batch is used."""
        require_range("n", n, 1, MAX_NEIGHBORS)
        require_choice("rank_by", rank_by, Ranking)
        names = names_of(users, "user")
        batch = max(64, _BATCH * 20 // max(20, n if rank_by == "jaccard" else 10 * n))
        for first in range(0, names.size, batch):
            with self._reading() as population:
                known = self._known(Names(names.offsets[first : first + batch + 1], names.data))
                yield known, population.neighbors(known, n, rank_by)

    def _described(self, users: Array, estimates: Array) -> list[list[Neighbor]]:
        sizes = self._population.profiles.heads["size"]
        own, other, jaccard = sizes[users, None], sizes[estimates["user"]], estimates["jaccard"]
        overlap = np.minimum(jaccard / (1 + jaccard) * (own + other), np.minimum(own, other))
        overlap = np.where(estimates["exact"], estimates["shared"], overlap)
        with np.errstate(invalid="ignore"):  # in the unused ends of short rows
            more = overlap / np.sqrt(own * other), own + other - 2 * overlap
        return as_lists(Neighbor, estimates, self._population.users.names, *more)
