"""Checking lists against a few changed users, which is far cheaper than searching them again.

If a list's user and its members are as they were, only a changed user can enter it, and only by
scoring above its last member. This holds for lists ranked by Jaccard, under an exact search.
"""

import numpy as np

from sketchcf.kernels import Array
from sketchcf.population import Population

# With more changed users than one in this many, most lists have a changed member anyway.
_RARITY = 32
_LISTS_AT_ONCE = 32_768


class ReverseSearch:
    def __init__(self, changed: Array, users: Array, since: float) -> None:
        self._changed = changed
        self.remaining = users  # whose lists are still to be checked
        self.since = since

    @staticmethod
    def pays(population: Population, changed: int) -> bool:
        return population.search_settings.search == "scan" and changed * _RARITY <= population.size

    def advance(self, population: Population, floors: Array) -> Array:
        """Check more lists, given each one's lowest score. Returns those that a changed user would enter."""
        users, self.remaining = np.split(self.remaining, [_LISTS_AT_ONCE])
        users = users[population.is_present(users)]
        return users[population.best_scores(users, self._changed) > floors[users]]
