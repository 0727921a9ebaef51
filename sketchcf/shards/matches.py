"""Each shard's best for some askers, and the merging of them."""

from typing import NamedTuple, Self

import numpy as np

from sketchcf.events.id_column import IdColumn
from sketchcf.index.top_n import HIGHEST_RANK
from sketchcf.kernels.arrays import offsets_of, take_rows
from sketchcf.kernels.compiled import Array
from sketchcf.population.population import Population
from sketchcf.similarity.estimates import ESTIMATE, NOBODY


class Matches(NamedTuple):
    """Pairs of an asker and a user who was found."""

    askers: Array  # as rows of the search
    users: IdColumn
    estimates: Array
    standings: Array  # among equal scores, the higher wins

    @classmethod
    def of(cls, population: Population, priorities: Array, estimates: Array, listed: Array | None) -> Self:
        """From a row of estimates for each asker, whose priorities are given. Ties go as in `top_n`."""
        filled = estimates["user"] != NOBODY
        askers, flat = np.nonzero(filled)[0].copy(), take_rows(estimates, filled)
        users = flat["user"]
        standings = population.profiles.heads["priority"][users].astype(np.int64) - priorities[askers]
        standings &= HIGHEST_RANK
        if listed is not None:
            standings += (HIGHEST_RANK + 1) * (listed[askers] == users[:, None]).any(axis=1)
        return cls(askers, population.ids().take(users), flat, standings)

    @classmethod
    def concat(cls, parts: list[Self]) -> Self:
        askers, users, estimates, standings = zip(*parts, strict=True)
        # NumPy copies bytes ten times as fast as it does fields.
        joined = np.concatenate([part.view(np.uint8) for part in estimates]).view(ESTIMATE)
        return cls(np.concatenate(askers), IdColumn.concat(users), joined, np.concatenate(standings))

    def take(self, rows: Array) -> Self:
        estimates = take_rows(self.estimates, rows)
        return type(self)(self.askers[rows], self.users.take(rows), estimates, self.standings[rows])

    def best(self, n: int) -> Self:
        """Each asker's n best, in order."""
        order = np.lexsort((-self.standings, -self.estimates["jaccard"], self.askers))
        return self.take(order[places_of(self.askers[order]) < n])


def places_of(rows: Array) -> Array:
    """For ascending row numbers, how many equal ones come before each."""
    return np.arange(len(rows)) - offsets_of(np.bincount(rows))[rows]


def as_table(rows: Array, values: Array, table: Array) -> Array:
    """Put values at the start of their rows, which must ascend."""
    table.view(f"V{table.itemsize}")[rows, places_of(rows)] = values.view(f"V{values.itemsize}")
    return table
