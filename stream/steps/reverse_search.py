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
    def __init__(self, challengers: Array, users: Array, since: float) -> None:
        self._challengers = challengers
        self.remaining = users  # whose lists are still to be checked
        self.since = since

    @staticmethod
    def pays(population: Population, challengers: int) -> bool:
        return population.search_settings.search == "scan" and challengers * _RARITY <= population.size

    def advance(self, population: Population, floors: Array) -> Array:
        """Check more lists, given each one's lowest score. Returns those that a challenger would enter."""
        users, self.remaining = np.split(self.remaining, [_LISTS_AT_ONCE])
        counts = population.profiles.heads["count"]
        users, challengers = users[counts[users] > 0], self._challengers[counts[self._challengers] > 0]
        # Built for each slice, since profiles and item numbers may change in between.
        index = population.index_over(challengers)
        best = index.search(population.profiles, users, 1, selves=users, threads=population.threads)
        return users[best.scores[:, 0] > floors[users]]
