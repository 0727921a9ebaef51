"""Finding someone's neighbors, and gathering their ratings as a small sparse matrix.

Every method that recommends starts here. The matrix has a row for each neighbor, and a column for
each item that one of them holds.
"""

from typing import NamedTuple, Self

import numpy as np

from sketchcf.kernels.arrays import first_at_least, offsets_of
from sketchcf.kernels.compiled import Array, inlined, kernel
from sketchcf.population.item_totals import ItemTotals
from sketchcf.population.population import Population
from sketchcf.recommend.subjects import Subject
from sketchcf.similarity.estimates import NOBODY
from sketchcf.sketch.profiles import Profiles, ask_for_items, grades_of, items_of, level_of, levels_of

# A search goes deeper, this many times over, while under this share of the wanted neighbors are of use.
_DEEPER, _ENOUGH = 4, 0.25
_DEEPEST = 102_400  # past so many users with nothing new, popular items will do
# It looks this far for the raters of a few allowed items. Anyone further off says little of the subject.
_DEEPEST_FOR_ALLOWED = 6400
# Of the neighbors in whose sketches an item cannot show, this share still counts as not having it.
# Otherwise the few who remain would decide alone. Under k-hash it is less sure who they are.
_DOUBT, _POSITIONAL_DOUBT = 0.05, 0.4


def nearest(population: Population, subject: Subject, n: int) -> tuple[Array, Array]:
    """Up to n other users, nearest first, and their Jaccard with the subject."""
    found = population.index.search(
        subject.outsiders or population.profiles,
        np.array([subject.row]),
        max(1, min(n, population.size)),
        selves=np.array([subject.user]),
    )
    present = found.users[0] != NOBODY
    return found.users[0, present], found.scores[0, present]


def nearest_with_news(
    population: Population, subject: Subject, n: int, allowed: Array, found: Array | None = None
) -> Array:
    """Up to n of the nearest users who hold an item that the subject lacks.

    If few of them hold an `allowed` item, some who do are added from further off. `found` spares the
    first search: it has the n nearest.
    """
    new = np.ones(population.items.size, bool)
    new[subject.rated] = False
    depth, enough = n, int(_ENOUGH * n)
    users = nearest(population, subject, n)[0] if found is None else found

    def holders(items: Array, enough: int, deepest: int) -> Array:
        nonlocal users, depth
        while True:
            holds = np.empty(len(users), bool)
            _find_holders(population.profiles, users, items, holds)
            if np.count_nonzero(holds) >= enough or len(users) < depth or depth >= deepest:
                return users[holds]
            depth = min(depth * _DEEPER, deepest)
            users = nearest(population, subject, depth)[0]

    neighbors = holders(new, enough, min(population.size, _DEEPEST))[:n]
    enough = min(enough, len(neighbors) // 2)
    further = holders(allowed, enough, _DEEPEST_FOR_ALLOWED)[:enough]
    return np.array([*dict.fromkeys(neighbors.tolist() + further.tolist())], np.int64)


class Neighborhood(NamedTuple):
    """Row r has the entries `offsets[r] : offsets[r + 1]` of `columns` and `ratings`."""

    users: Array  # by row
    thetas: Array
    sizes: Array
    offsets: Array
    columns: Array  # by entry
    ratings: Array
    items: Array  # by column
    places: Array  # by item: its column plus one, or zero

    @classmethod
    def of(cls, population: Population, users: Array, *, ranked: bool = False) -> Self:
        """With `ranked`, a rating is given as its midrank among the user's own, from 0 to 1.

        That assumes no scale. Constant ratings, such as clicks, all become one half.
        """
        heads, known = population.profiles.heads, population.items.size
        offsets = offsets_of(heads["count"][users])
        entries = int(offsets[-1])
        gathered = cls(
            users,
            heads["theta"][users],
            heads["size"][users],
            offsets,
            np.empty(entries, np.uint32),
            np.empty(entries, np.float32),
            np.empty(min(entries, known) + 1, np.int64),
            np.zeros(known, np.uint32),
        )
        count = _gather(population.profiles, gathered, ranked, np.empty(population.sketch_settings.k, "f4"))
        return gathered._replace(items=gathered.items[:count])

    def columns_of(self, items: Array) -> Array:
        """-1 for an item that no neighbor holds."""
        return self.places[items].astype(np.int64) - 1

    def sum_by_item(self, weights: Array) -> Array:
        """For each column, its ratings times their rows' weights, added up."""
        sums = np.zeros(len(self.items), np.float32)
        _sum_by_item(self, weights.astype(np.float32), sums)
        return sums

    def sum_by_user(self, weights: Array, *, squared: bool = False) -> Array:
        """For each row, its ratings, or their squares, times their columns' weights, added up."""
        sums = np.empty(len(self.users))
        _sum_by_user(self, np.asarray(weights, np.float32), squared, sums)
        return sums

    def showing(self, population: Population, weights: Array) -> Array:
        """For each column, the share of these weights of the rows in whose sketches the item could show.

        One hash hides the same items in every heavy user's sketch. Dividing by this makes up for that.
        """
        shares, sampled = np.ones(len(self.items), np.float32), np.flatnonzero(self.thetas < 1)
        if len(sampled) and weights.any():
            sampled = sampled[np.argsort(self.thetas[sampled], kind="stable")]
            doubt = _POSITIONAL_DOUBT if population.profiles.signature_length else _DOUBT
            lost = np.append(0, np.cumsum(weights[sampled])) * (1 - doubt) / weights.sum()
            cutoffs = population.derived(ItemTotals).cutoffs()
            _subtract(self.items, cutoffs, self.thetas[sampled], lost, shares)
        return shares


@kernel
def _find_holders(profiles: Profiles, users: Array, wanted: Array, holds: Array) -> None:
    for row in range(len(users)):
        holds[row] = False
        for item in items_of(profiles, users[row]):
            if wanted[item]:
                holds[row] = True
                break


@inlined
def _midranks(profiles: Profiles, user: int, ranks: Array) -> None:
    count, levels = profiles.heads[user].count, levels_of(profiles, user)
    ranks[:] = 0
    for i in range(count):
        ranks[level_of(levels, i)] += 1
    below = 0.0
    for level in range(len(ranks)):
        tied = ranks[level]
        ranks[level] = (below + tied / 2) / count
        below += tied


@kernel
def _gather(profiles: Profiles, gathered: Neighborhood, ranked: bool, ranks: Array) -> int:
    """Fill in the entries and the columns. Returns how many columns there are."""
    users, places, count = gathered.users, gathered.places, np.uint32(0)
    for row in range(len(users)):
        ask_for_items(profiles, users[min(row + 2, len(users) - 1)])
        items, levels = items_of(profiles, users[row]), levels_of(profiles, users[row])
        grades = grades_of(profiles, users[row])
        if ranked:
            grades = ranks[: len(grades)]
            _midranks(profiles, users[row], grades)
        start = gathered.offsets[row]
        columns, ratings = gathered.columns[start:], gathered.ratings[start:]
        for i in range(len(items)):
            # Without a branch, which the processor could not foresee.
            item = items[i]
            new = places[item] == 0
            gathered.items[count] = item
            count = np.uint32(count + new)
            place = places[item] + new * count
            places[item], columns[i] = place, place - 1
            ratings[i] = grades[level_of(levels, i)]
    return int(count)


@kernel
def _sum_by_item(gathered: Neighborhood, weights: Array, sums: Array) -> None:
    offsets, columns, ratings = gathered.offsets, gathered.columns, gathered.ratings
    for row in range(len(weights)):
        weight = weights[row]
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            sums[columns[entry]] += weight * ratings[entry]


@kernel
def _sum_by_user(gathered: Neighborhood, weights: Array, squared: bool, sums: Array) -> None:
    offsets, columns, ratings = gathered.offsets, gathered.columns, gathered.ratings
    for row in range(len(sums)):
        total = np.float32(0)
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            rating = ratings[entry]
            total += weights[columns[entry]] * (rating * rating if squared else rating)
        sums[row] = total


@kernel
def _subtract(items: Array, cutoffs: Array, thetas: Array, lost: Array, shares: Array) -> None:
    """`lost[i]` is the share of the rows with the i lowest `thetas`."""
    for column in range(len(items)):
        shares[column] -= lost[first_at_least(thetas, cutoffs[items[column]])]
