"""Keeping lists exact without searching them again.

A list's candidates are its N published members and a few spares. Two scores go with them:

- the guard: nobody outside the candidates scores above it;
- the cut: no member scores below it, and no spare above it.

When a user changes:

1. One scan finds their own best, and every list whose guard they now beat.
2. Each such list, and each that they are in, estimates that one pair again.
3. A newcomer joins the spares. Whoever is left without a place raises the guard to their score.
4. The list is stale if the pair crossed the cut, or moved by more than `--min-change`.
5. A stale list estimates its candidates again, and sorts them. Only if the Nth is below the guard
   is it searched.

A user of another shard takes the same steps, without the search for their own best. A call that has to ask
other shards does so before it changes anything.

LSH and ranking by correlation give no such guard, so there every stale list is searched.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sketchcf.kernels import Array, grown, take_rows
from sketchcf.population import NOBODY, no_estimates
from sketchcf.shards import Best, Everyone, ForeignChanges, Renumber
from stream.settings import ListSettings
from stream.steps.lists.published import Published
from stream.steps.lists.spares import SPARES, Spares

# Guards that no score beats: of a list that must be searched, and of one that another worker keeps.
UNKNOWN, NOT_KEPT = 2.0, np.inf


class Ranked(NamedTuple):
    """Some users' lists as they should be now."""

    estimates: Array  # of the N members, best first
    spares: Array
    spare_scores: Array
    guards: Array
    searched: Array  # whether it took a search


class Candidates:
    def __init__(self, everyone: Everyone, published: Published, settings: ListSettings) -> None:
        self._everyone, self._published, self._settings = everyone, published, settings
        self._population = population = everyone.population
        self._spares, self._cuts = Spares(), np.zeros(0)
        self.are_guarded = settings.rank_by == "jaccard" and population.search_settings.search == "scan"

    def nbytes(self, users: int) -> int:
        return self._spares.nbytes(users) + self._cuts[:users].nbytes

    def follow(self, changed: Array, wanted: Array) -> tuple[Ranked, Array | None]:
        """Steps 1 to 4. Returns the lists of those changed users that are `wanted`, and the stale lists.

        Those are rows of a place in `changed` and a list's user, or None if there are too many to tell.
        """
        listed = self._published.lists_with(changed)
        if not self.are_guarded:
            return self._search(changed[wanted]), listed
        best = self._best(changed, wanted, reverse=True)
        if best.entries is None:
            return _ranked(best), None
        places, users = _distinct(listed, best.entries)
        estimates = self._population.compare(changed[places], users[:, None])[:, 0]
        estimates["user"] = changed[places]
        return _ranked(best), np.column_stack([places, users])[self._absorb(users, estimates)]

    def follow_foreign(self, changes: ForeignChanges) -> Array | None:
        """The same for users of other shards. Returns the users of the stale lists, with repeats."""
        listed, population = self._published.lists_with(changes.users), self._population
        if not self.are_guarded:
            return listed[:, 1]
        rows = np.arange(len(changes.users))
        entries = population.index.search(
            changes.profiles, rows, 1, floor=UNKNOWN, reverse=True, threads=population.threads
        ).entries
        if entries is None:
            return None
        entering, numbers = np.unique(entries[:, 0]), changes.users.copy()
        numbers[entering] = self._everyone.number(changes.names.take(entering))
        places, users = _distinct(listed, entries)
        estimates = population.compare(places, users[:, None], changes.profiles)[:, 0]
        estimates["user"] = numbers[places]
        return users[self._absorb(users, estimates)]

    def rank(self, users: Array) -> Ranked:
        """Step 5."""
        guards = self._population.guards(users)
        if not (known := guards < UNKNOWN).any():
            return self._search(users)
        n, candidates = self._settings.neighbors, self._rescored(users, known)
        spares = candidates[:, n:]
        unsure = candidates["jaccard"][:, n - 1] < guards
        ranked = Ranked(
            take_rows(candidates, np.s_[:, :n]), spares["user"], spares["jaccard"], guards, unsure
        )
        if unsure.any():
            for column, searched in zip(ranked[:-1], self._search(users[unsure])[:-1], strict=True):
                column[unsure] = searched
        return ranked

    def keep(self, users: Array, ranked: Ranked) -> None:
        """These lists are now the published ones."""
        if self.are_guarded:
            self._spares.set(users, ranked.spares, ranked.spare_scores)
            self._cuts[users] = ranked.estimates["jaccard"][:, -1]
            self._guard(users, ranked.guards)

    def resume(self, users: Array, have_changed: Callable[[Array], Array]) -> Array:
        """Guard lists that were current until some users changed. Returns which of them are stale.

        Nobody outside scored above any member then, and so nobody unchanged scores above an unchanged one.
        """
        members = self._published.members(users)
        estimates = self._everyone.compare(users, members)
        filled, scores = members != NOBODY, estimates["jaccard"]
        guards = scores.min(axis=1, where=(scores > 0) & ~have_changed(members), initial=UNKNOWN)
        guards[~filled[:, -1]] = 0
        self._spares.set(users, np.array(NOBODY), np.array(0))
        self._cuts[users] = scores.min(axis=1)
        self._guard(users, guards)
        moved = self._published.moved(users, estimates)
        return (moved | filled & (scores == 0)).any(axis=1) | (self._cuts[users] < guards)

    def spares(self) -> Array:
        return self._spares.of(slice(None)).ravel()

    def grow(self, users: int) -> None:
        self._spares.grow(users)
        self._cuts = grown(self._cuts, users)

    def renumber(self, kept: Array | slice, numbers: Renumber) -> None:
        self._spares.renumber(kept, numbers)
        self._cuts = self._cuts[kept]

    def _guard(self, users: Array, guards: Array) -> None:
        # The low guard of someone who is gone would slow the search of their tile.
        self._population.set_guards(users, np.where(self._population.is_present(users), guards, UNKNOWN))

    def _absorb(self, users: Array, estimates: Array) -> Array:
        """Steps 3 and 4, for the pairs of these lists' users and the changed users in the estimates."""
        scores, cuts = estimates["jaccard"], self._cuts[users]
        listed, moved = self._published.compare(users, estimates)
        dropped = self._spares.offer(users[~listed], estimates["user"][~listed], scores[~listed])
        self._population.raise_guards(users[~listed], dropped)
        return np.where(listed, moved | (scores < cuts) | (scores == 0), scores > cuts)

    def _rescored(self, users: Array, wanted: Array) -> Array:
        """Estimates of each wanted user's candidates, best first. A member wins a tie with a spare."""
        candidates = np.column_stack([self._published.members(users), self._spares.of(users)])
        candidates[~wanted] = NOBODY
        filled_first = np.argsort(candidates == NOBODY, axis=1, kind="stable")
        estimates = self._everyone.compare(users, np.take_along_axis(candidates, filled_first, axis=1))
        estimates["user"][estimates["jaccard"] == 0] = NOBODY
        order = np.argsort(-estimates["jaccard"], axis=1, kind="stable")
        return take_rows(estimates, (np.arange(len(users))[:, None], order))

    def _search(self, users: Array) -> Ranked:
        if self.are_guarded:
            return _ranked(self._best(users, np.ones(len(users), bool)))
        n, present = self._settings.neighbors, self._population.is_present(users)
        estimates, members = no_estimates((len(users), n)), self._published.members(users[present])
        estimates[present] = self._everyone.neighbors(users[present], n, self._settings.rank_by, members)
        no_spares, count = np.zeros((len(users), 0)), len(users)
        return Ranked(estimates, no_spares, no_spares, np.full(count, UNKNOWN), np.ones(count, bool))

    def _best(self, users: Array, wanted: Array, reverse: bool = False) -> Best:
        n = self._settings.neighbors
        return self._everyone.search(users, n, n + SPARES, self._published.members(users), wanted, reverse)


def _ranked(best: Best) -> Ranked:
    spares, scores = best.users[:, -SPARES:], best.scores[:, -SPARES:]
    return Ranked(best.estimates, spares, scores, scores[:, -1], np.ones(len(spares), bool))


def _distinct(*pairs: Array) -> tuple[Array, Array]:
    """The two columns of the distinct rows."""
    both = np.concatenate(pairs)
    return np.divmod(np.unique(both[:, 0] << 32 | both[:, 1]), 2**32)
