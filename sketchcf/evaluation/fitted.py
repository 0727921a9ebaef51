"""Sketches of fixed ratings, and the same machinery over full lists."""

import numpy as np

from sketchcf.evaluation.report import MAX_LIST
from sketchcf.events.checks import Events
from sketchcf.events.columns import names_of
from sketchcf.events.id_table import IdTable
from sketchcf.events.times import NEVER
from sketchcf.kernels.compiled import Array
from sketchcf.population.memory_store import MemoryStore
from sketchcf.population.population import Population
from sketchcf.queries import Queries
from sketchcf.recommend.predict import baseline_ratings
from sketchcf.settings import SearchSettings, SketchSettings
from sketchcf.sketch.grouping import Batch


class _AnySize(SketchSettings):
    """Lifts the limit on k, which is there for records that travel."""

    def __post_init__(self) -> None:
        pass


class Fitted(Queries):
    def __init__(self, ratings: Events, settings: SketchSettings) -> None:
        self.population = Population(settings, SearchSettings())
        self._store = MemoryStore(self.population)
        super().__init__(self.population, self._store.sketches_of)
        self._horizon = NEVER
        self.add(ratings)

    def add(self, ratings: Events) -> None:
        if ratings.size:
            self._store.apply(Batch(ratings), self._horizon)
        if self.population.window:
            self._horizon = max(self._horizon, self.population.horizon())
            self._store.apply(Batch(), self._horizon)  # no events, so this only expires

    @classmethod
    def exactly(cls, ratings: Events) -> Fitted:
        return cls(ratings, cls.exact_settings(ratings))

    @staticmethod
    def exact_settings(ratings: Events, window: str | None = None) -> SketchSettings:
        """With room for the longest list, so that nothing is dropped and every estimate is the true value."""
        longest = int(np.bincount(IdTable().add(ratings.users)).max())
        if longest > MAX_LIST:
            raise ValueError(
                f"exact computation takes at most {MAX_LIST:,} ratings a user, and one has {longest:,}; "
                "leave that user out"
            )
        return _AnySize(k=longest, window=window)

    def baseline(self, users: list[str], items: list[str]) -> Array:
        """The bias baseline's rating for each pair."""
        population = self.population
        user_numbers = population.find(names_of(users, "user"))
        return baseline_ratings(population, user_numbers, population.items.find(names_of(items, "item")))

    @property
    def bytes_per_user(self) -> float:
        """In stored records, with their keys."""
        return sum(len(key) + len(record) for key, record in self._store.records().items()) / len(self)

    @property
    def whole_share(self) -> float | None:
        """The share of users whose sketch holds all their ratings. A k-hash sketch cannot tell."""
        profiles = self.population.profiles
        return (
            None
            if profiles.signature_length
            else float(np.mean(profiles.heads["theta"][self.population.members()] == 1))
        )
