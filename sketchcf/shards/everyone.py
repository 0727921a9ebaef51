"""All users, as the keeper of some lists sees them: this shard's whole, and the others' by ID alone.

A user of another shard has a number from FOREIGN up, for as long as some list names them. To search:

1. Search this shard. The last score found is a floor for the others.
2. Send the asker's profile and that floor to one worker of each other shard, who returns estimates.
3. Merge. Ties are settled by the users' IDs, so the result is what one index over everyone gives.

With one shard nobody is foreign, and only the first step is left.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from sketchcf.events.id_column import IdColumn
from sketchcf.events.id_table import IdTable
from sketchcf.kernels.arrays import take_rows
from sketchcf.kernels.compiled import Array
from sketchcf.population.population import POOL, SPARE_IDS, Population
from sketchcf.settings import Ranking
from sketchcf.shards.asking import Shards
from sketchcf.shards.matches import Matches, as_table
from sketchcf.shards.packed import Packed
from sketchcf.shards.questions import Compare, Pairs, Search
from sketchcf.similarity.estimates import NOBODY, best_correlated, no_estimates
from sketchcf.sketch.profiles import Profiles

FOREIGN = 2**30
type Renumber = Callable[[Array], Array]  # from old user numbers to new ones, or NOBODY

_SEARCHES_AT_ONCE = 1024  # in one question, which holds the other shard's lock


class Best(NamedTuple):
    """A row for each search, best first."""

    estimates: Array  # of the first few
    users: Array
    scores: Array
    entries: Array | None  # see `Found`


class ForeignChanges(NamedTuple):
    """Sketches that another shard has written."""

    users: Array  # NOBODY for one whom no list names
    names: IdColumn
    profiles: Profiles


class Everyone:
    """For the population's writer. The calls that ask other shards raise ShardUnavailable."""

    def __init__(
        self, population: Population, shards: Shards | None = None, spare_ids: int = SPARE_IDS
    ) -> None:
        self.population, self._shards, self._spare_ids = population, shards, spare_ids
        # Numbered alike. The record of a user who is gone has only a key.
        self._foreign, self._foreign_keys = IdTable(), IdTable()
        self._foreign_in_use = 0  # at the last count

    @property
    def nbytes(self) -> int:
        return self._foreign.nbytes + self._foreign_keys.nbytes

    @property
    def shard_count(self) -> int:
        return self._shards.count if self._shards else 1

    @property
    def foreign_users(self) -> int:
        return self._foreign.size

    def take(self, users: Array) -> IdColumn:
        """Their IDs."""
        if not self._foreign.size:
            return self.population.ids().take(users)
        is_foreign = users >= FOREIGN
        own, foreign = users[~is_foreign], users[is_foreign] - FOREIGN
        both = IdColumn.concat([self.population.ids().take(own), self._foreign.ids.take(foreign)])
        return both.take(np.where(is_foreign, len(own) + np.cumsum(is_foreign), np.cumsum(~is_foreign)) - 1)

    def number(self, names: IdColumn) -> Array:
        """User numbers, for unknown users too."""
        if not self._shards:
            return self.population.number(names)
        is_own, users = self._shards.shard_of(names) == self._shards.own, np.empty(names.size, np.int64)
        users[is_own] = self.population.number(names.take(np.flatnonzero(is_own)))
        known = self._foreign.size
        users[~is_own] = FOREIGN + self._foreign.add(names.take(np.flatnonzero(~is_own)))
        new = self._foreign.ids.take(np.arange(known, self._foreign.size)).to_bytes()
        self._foreign_keys.add(IdColumn.of_bytes(self.population.sketcher.keys_of(new)))
        return users

    def numbers_of(self, names: IdColumn) -> Array:
        """User numbers, with NOBODY for those who have none."""
        return np.maximum(self.population.numbers_of(names), _as_foreign(self._foreign.find(names)))

    def numbers_by_key(self, keys: list[bytes]) -> Array:
        """The same for the keys of other shards' records."""
        return _as_foreign(self._foreign_keys.find(IdColumn.of_bytes(keys)))

    def read(self, records: Mapping[bytes, bytes | None]) -> ForeignChanges:
        """Raises FormatError. The item numbers last until the population is tidied."""
        found = self.population.sketcher.profiles_of(list(records.values()))
        return ForeignChanges(self.numbers_by_key(list(records)), *found)

    def has_many_foreign(self) -> bool:
        return self._foreign.size > self._foreign_in_use + max(self._foreign_in_use, self._spare_ids)

    def forget_foreign(self, named: Array) -> Renumber | None:
        """Forget the foreign users who are not among these, if that frees enough numbers."""
        is_named = np.zeros(self._foreign.size, bool)
        is_named[named[named >= FOREIGN] - FOREIGN] = True
        kept = np.flatnonzero(is_named)
        self._foreign_in_use = len(kept)
        if len(kept) > 0.75 * len(is_named):
            return None
        names, keys = self._foreign.ids.take(kept), self._foreign_keys.ids.take(kept)
        self._foreign, self._foreign_keys = IdTable(), IdTable()
        self._foreign.add(names)
        self._foreign_keys.add(keys)
        numbers = np.where(is_named, FOREIGN + np.cumsum(is_named) - 1, NOBODY)
        return lambda users: np.where(users >= FOREIGN, numbers[np.maximum(users - FOREIGN, 0)], users)

    def compare(self, users: Array, others: Array) -> Array:
        """Estimates between each of this shard's `users` and their row of `others`, which NOBODY may end."""
        if not self._shards:
            return self.population.compare(users, others)
        is_foreign = others >= FOREIGN
        is_own, estimates = (others != NOBODY) & ~is_foreign, no_estimates(others.shape)
        cells = estimates.view(f"V{estimates.itemsize}")
        own = self.population.compare(users[np.nonzero(is_own)[0]], others[is_own][:, None])
        cells[is_own] = own[:, 0].view(cells.dtype)
        rows, slots = np.nonzero(is_foreign)
        names, questions = self.take(others[is_foreign]), []
        parts = list(self._shards.split(names))
        for shard, some in parts:
            asking, askers = np.unique(rows[some], return_inverse=True)
            packed = Packed.of(self.population, users[asking])
            questions.append((shard, Compare(packed, Pairs(askers, names.take(some)))))
        for (_, some), answer in zip(parts, self._shards.ask(questions), strict=True):
            cells[rows[some], slots[some]] = answer.view(cells.dtype)
        estimates["user"] = others
        return estimates

    def search(
        self, users: Array, n: int, width: int, listed: Array | None, wanted: Array, reverse: bool = False
    ) -> Best:
        """The `width` best of those users who are flagged as `wanted`, with estimates for the first n.

        Listed users win ties. The reverse search, for all of `users`, covers this shard's lists.
        """
        population = self.population
        own = None if listed is None else np.sort(np.where(listed < FOREIGN, listed, NOBODY))[:, ::-1].copy()
        found = population.search(users, width, own, forward=wanted, reverse=reverse)
        askers, best, scores = users[wanted], found.users[wanted], found.scores[wanted]
        if not self._shards:
            return Best(population.compare(askers, best[:, :n]), best, scores, found.entries)
        listed = np.zeros((len(askers), 0), np.int32) if listed is None else listed[wanted]
        priorities = population.profiles.heads["priority"][askers]
        parts = [Matches.of(population, priorities, population.compare(askers, best), listed)]
        parts += self._search_others(self._shards, askers, width, listed, scores[:, -1])
        merged = Matches.concat(parts).best(width)
        merged.estimates["user"] = self.number(merged.users)
        table = as_table(merged.askers, merged.estimates, no_estimates(best.shape))
        return Best(take_rows(table, np.s_[:, :n]), table["user"], table["jaccard"], found.entries)

    def neighbors(self, users: Array, n: int, rank_by: Ranking, listed: Array) -> Array:
        """Each user's n best, as a row of estimates."""
        wanted = np.ones(len(users), bool)
        if rank_by == "jaccard":
            return self.search(users, n, n, listed, wanted).estimates
        # A pool must not depend on what was listed, or a restart would choose anew.
        return best_correlated(self.search(users, POOL * n, POOL * n, None, wanted).estimates, rank_by, n)

    def _search_others(
        self, shards: Shards, askers: Array, n: int, listed: Array, floors: Array
    ) -> list[Matches]:
        present, questions, asked = np.flatnonzero(self.population.is_present(askers)), [], []
        for first in range(0, len(present), _SEARCHES_AT_ONCE):
            rows = present[first : first + _SEARCHES_AT_ONCE]
            packed, is_foreign = Packed.of(self.population, askers[rows]), listed[rows] >= FOREIGN
            listing, members = np.nonzero(is_foreign)[0], self.take(listed[rows][is_foreign])
            homes = shards.shard_of(members)
            for shard in shards.others:
                there = np.flatnonzero(homes == shard)
                questions.append(
                    (shard, Search(packed, n, floors[rows], Pairs(listing[there], members.take(there))))
                )
                asked.append(rows)
        answers = zip(asked, shards.ask(questions), strict=True)
        return [matches._replace(askers=rows[matches.askers]) for rows, matches in answers]


def _as_foreign(numbers: Array) -> Array:
    return np.where(numbers == NOBODY, NOBODY, FOREIGN + numbers)
