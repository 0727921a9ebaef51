"""From scores to a list: the best of the items that may be offered, with fallbacks to fill it up."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sketchcf.events.id_column import IdColumn
from sketchcf.kernels.compiled import Array
from sketchcf.population.item_totals import ItemTotals
from sketchcf.population.population import Population
from sketchcf.recommend.neighborhood import nearest_with_news
from sketchcf.recommend.predict import fit_ratings
from sketchcf.recommend.recent import RecentVotes
from sketchcf.recommend.similar import also_liked
from sketchcf.recommend.subjects import Subject
from sketchcf.recommend.votes import VOTERS, Votes
from sketchcf.results import Fallback, Order, Recommendation
from sketchcf.similarity.estimates import NOBODY
from sketchcf.sketch.hashing import NO_ITEM
from sketchcf.sketch.sketches import Sketches

# Ordering by predicted rating chooses among this many times the wanted number, taken by votes.
_POOL, _SMALLEST_POOL = 10, 100
_REASONS = 3


class Recommender(NamedTuple):
    """Answers one kind of question, during one hold of the lock."""

    population: Population
    sketches_of: Callable[[IdColumn], Sketches]
    allowed: Array  # by item
    n: int
    by: Order
    because: bool

    def for_users(self, names: IdColumn) -> list[list[Recommendation]]:
        """Their first searches go together, which is quicker."""
        population, found = self.population, {}
        users = population.find(names)
        if self.by != "recent" and len(known := users[users != NOBODY]):
            search = population.index.search
            rows = search(population.profiles, known, VOTERS, selves=known, threads=population.threads).users
            found = {user: row[row != NOBODY] for user, row in zip(known, rows, strict=True)}
        lists = []
        for row, user in enumerate(users):
            name = IdColumn(names.offsets[row : row + 2], names.data)
            subject = Subject.stored(population, name, self.sketches_of(name))
            lists.append(self.for_subject(subject, found.get(user)))
        return lists

    def for_subject(self, subject: Subject, found: Array | None = None) -> list[Recommendation]:
        if not self.population.size:
            return []
        choice = _Choice(self.population, subject, self.allowed, self.n)
        if self.by == "recent":
            self._add_recent(choice, subject)
        elif subject.row != NOBODY:
            self._add_voted(choice, subject, found)
        return choice.filled()

    def _add_voted(self, choice: _Choice, subject: Subject, found: Array | None) -> None:
        voters = nearest_with_news(self.population, subject, VOTERS, choice.open, found)
        if not len(voters):
            return
        votes = Votes(self.population, subject, voters)
        if self.by == "rating":
            items, _ = choice.best(votes.items, votes.scores, max(_SMALLEST_POOL, _POOL * self.n))
            ratings = fit_ratings(self.population, subject, items)["rating"]
            order = np.argsort(-ratings, kind="stable")[: self.n]
            items, scores = items[order], ratings[order]
        else:
            items, scores = choice.best(votes.items, votes.scores, self.n)
        choice.add(items, scores, parts=votes.parts(items) if self.because else None)

    def _add_recent(self, choice: _Choice, subject: Subject) -> None:
        votes = RecentVotes(self.population, subject, choice.open, self.sketches_of)
        items, scores = choice.best(votes.items, votes.scores, self.n)
        fallbacks: list[Fallback] = [None if voted else "trending" for voted in votes.has_votes(items)]
        choice.add(items, scores, fallbacks, votes.parts(items) if self.because else None)


def similar_items(population: Population, item: int, allowed: Array, n: int) -> list[Recommendation]:
    if not population.size:
        return []
    choice = _Choice(population, Subject(rated=np.array([item])), allowed, n)
    if item != NO_ITEM:
        choice.add(*choice.best(*also_liked(population, item, choice.open), n))
    return choice.filled()


class _Choice:
    """One list in the making."""

    def __init__(self, population: Population, subject: Subject, allowed: Array, n: int) -> None:
        self._population, self._subject, self._n = population, subject, n
        self._listed: list[Recommendation] = []
        self.open = allowed.copy()  # by item: allowed, not known to be rated, and not yet listed
        self.open[subject.rated] = self.open[NO_ITEM] = False

    def best(self, items: Array, scores: Array, count: int) -> tuple[Array, Array]:
        """Ties go by hash, since item numbers depend on the order of arrival."""
        is_open = self.open[items]
        items, scores = items[is_open], scores[is_open]
        # Asking whether an item was dropped takes a while, so the best few are tried first.
        for tried in 4 * count, len(items):
            rows = _highest(scores, tried)
            rows = rows[~self._subject.may_have_dropped(self._population, items[rows])]
            if len(rows) >= count:
                break
        rows = rows[_highest(scores[rows], count)]
        rows = rows[np.lexsort((self._population.items.hashes[items[rows]], -scores[rows]))[:count]]
        return items[rows], scores[rows]

    def add(
        self, items: Array, scores: Array, fallbacks: list[Fallback] | None = None, parts: Array | None = None
    ) -> None:
        """`parts` has a row for each item: what each of the subject's ratings added to its score."""
        self.open[items] = False
        names = self._population.items.ids.take(items).to_text()
        reasons = [()] * len(items) if parts is None else map(self._reasons, parts)
        self._listed += map(
            Recommendation, names, scores.tolist(), fallbacks or [None] * len(items), reasons, strict=True
        )

    def filled(self) -> list[Recommendation]:
        if left := self._n - len(self._listed):
            items, scores = self.best(*self._population.derived(ItemTotals).popularity(), left)
            self.add(items, scores, ["popular"] * len(items))
        return self._listed

    def _reasons(self, parts: Array) -> tuple[str, ...]:
        largest = np.argsort(-parts, kind="stable")[:_REASONS]
        items = self._subject.rated[largest[parts[largest] > 0]]
        return tuple(self._population.items.ids.take(items).to_text())


def _highest(scores: Array, count: int) -> Array:
    """The rows of the highest scores, with all that tie with the last."""
    if len(scores) <= count:
        return np.arange(len(scores))
    return np.flatnonzero(scores >= np.partition(scores, -count)[-count])
