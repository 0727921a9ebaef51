"""Profiles as they travel. Every process numbers items in its own way, so they bring their items' IDs."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from sketchcf.events.id_column import IdColumn
from sketchcf.kernels.compiled import Array, kernel
from sketchcf.population.population import Population
from sketchcf.sketch.profiles import Profiles, items_of, renumber_items


class Packed(NamedTuple):
    users: IdColumn
    heads: Array
    words: Array
    signature_length: int
    items: IdColumn  # by the numbers in `words`

    @classmethod
    def of(cls, population: Population, users: Array) -> Self:
        return cls.of_rows(population, population.profiles, users, population.ids().take(users))

    @classmethod
    def of_rows(cls, population: Population, profiles: Profiles, rows: Array, users: IdColumn) -> Self:
        """The profiles have the population's item numbers."""
        taken, known = profiles.take(rows), population.items.size
        items = np.empty(min(len(taken.words), known), np.int64)
        count = _number_from_zero(taken, np.zeros(known, np.uint32), items)
        names = population.items.ids.take(items[:count])
        return cls(users, taken.heads, taken.words, taken.signature_length, names)

    def unpack(self, number: Callable[[IdColumn], Array]) -> Profiles:
        """`number` gives the receiver's numbers for items."""
        profiles = Profiles.over(self.heads, self.words.copy(), self.signature_length)
        renumber_items(profiles, number(self.items))
        return profiles


@kernel
def _number_from_zero(profiles: Profiles, places: Array, items: Array) -> int:
    """Note each new number's old one in `items`. Returns how many there are."""
    count = 0
    for row in range(len(profiles.heads)):
        own = items_of(profiles, row)
        for i in range(len(own)):
            if not places[own[i]]:
                items[count] = own[i]
                count += 1
                places[own[i]] = count
            own[i] = places[own[i]] - 1
    return count
