"""Recommending by the nearest neighbors' votes, with popular items to fill up."""

from collections.abc import Iterator

import numpy as np

from sketchcf.kernels.arrays import first_at_least
from sketchcf.kernels.compiled import Array, kernel
from sketchcf.population.item_totals import ItemTotals
from sketchcf.population.population import Population
from sketchcf.recommend.predict import rate
from sketchcf.recommend.subjects import Subject
from sketchcf.results import Order, Recommendation
from sketchcf.similarity.estimates import NOBODY
from sketchcf.sketch import seen
from sketchcf.sketch.profiles import Profiles, items_of, level_of, levels_of

VOTERS = 64
# Ordering by predicted rating chooses among this many times the wanted number, taken by votes.
_POOL, _SMALLEST_POOL = 10, 100
# Of the voters in whose sketches an item cannot show, this share still counts as not voting for it.
# Otherwise the few who remain would decide alone. Under k-hash it is less sure who they are.
_DOUBT, _POSITIONAL_DOUBT = 0.03, 0.4

_BALLOT = np.dtype([("item", "i8"), ("votes", "f8"), ("unexpected", "f8")], align=True)


def recommend_items(
    population: Population, subject: Subject, excluded: Array, n: int, by: Order
) -> list[Recommendation]:
    hashes, names = population.items.hashes, population.items.ids
    allowed = np.ones(population.items.size, bool)
    allowed[subject.rated] = allowed[excluded] = False

    def best(items: Array, scores: Array, count: int) -> tuple[Array, Array]:
        """Ties go by hash, since item numbers depend on the order of arrival."""
        kept = allowed[items]
        if len(subject.seen):
            kept &= ~seen.contains(subject.seen, hashes[items])
        items, scores = items[kept], scores[kept]
        if len(items) > count:
            kept = scores >= np.partition(scores, -count)[-count]
            items, scores = items[kept], scores[kept]
        order = np.lexsort((hashes[items], -scores))[:count]
        return items[order], scores[order]

    def listed(items: Array, scores: Array) -> Iterator[tuple[str, float]]:
        return zip(names.take(items).to_text(), scores.tolist(), strict=True)

    chosen = []
    if subject.row != NOBODY and population.size:
        items, scores = best(
            *_votes(population, subject), n if by == "votes" else max(_SMALLEST_POOL, _POOL * n)
        )
        if by == "rating":
            rows = np.full(len(items), subject.row)
            ratings = rate(population, rows, items, "kendall", subject.outsiders)["rating"]
            order = np.argsort(-ratings, kind="stable")[:n]
            items, scores = items[order], ratings[order]
        allowed[items] = False
        chosen = [Recommendation(item, score, None) for item, score in listed(items, scores)]
    if len(chosen) < n and population.size:
        popular = best(*population.derived(ItemTotals).popularity(), n - len(chosen))
        chosen += [Recommendation(item, score, "popular") for item, score in listed(*popular)]
    return chosen


def _votes(population: Population, subject: Subject) -> tuple[Array, Array]:
    """The items that the subject's neighbors hold, and each one's share of their votes."""
    rows, profiles = np.array([subject.row]), population.profiles
    selves = None if subject.outsiders else rows
    found = population.index.search(subject.outsiders or profiles, rows, VOTERS, selves=selves)
    present = found.users[0] != NOBODY
    voters, weights = found.users[0, present], found.scores[0, present] ** 2
    heads = profiles.heads[voters]
    by_theta = np.argsort(heads["theta"], kind="stable")
    thetas, hidden = heads["theta"][by_theta], np.zeros(len(voters) + 1)
    np.cumsum(weights[by_theta], out=hidden[1:])

    ballots, cutoffs = np.zeros(int(heads["count"].sum()), _BALLOT), population.derived(ItemTotals).cutoffs()
    scratch = np.zeros(population.items.size, np.uint32), np.empty(population.sketch_settings.k)
    count = _cast(profiles, voters, weights, cutoffs, *scratch, ballots)
    _share(
        ballots[:count], cutoffs, thetas, hidden, _POSITIONAL_DOUBT if profiles.signature_length else _DOUBT
    )
    return ballots["item"][:count], ballots["votes"][:count]


@kernel
def _cast(
    profiles: Profiles,
    voters: Array,
    weights: Array,
    cutoffs: Array,
    places: Array,
    liking: Array,
    ballots: Array,
) -> int:
    """Fill a ballot for each item that a voter holds. Returns how many there are."""
    count = 0
    for voter in range(len(voters)):
        head, weight = profiles.heads[voters[voter]], weights[voter]
        items, levels = items_of(profiles, voters[voter]), levels_of(profiles, voters[voter])
        # A vote is the rating's midrank among the voter's own, from 0 to 1, so no scale is assumed.
        liking[: head.grades] = 0
        for i in range(len(items)):
            liking[level_of(levels, i)] += 1
        below = 0.0
        for level in range(head.grades):
            below, liking[level] = below + liking[level], (below + liking[level] / 2) / len(items)
        for i in range(len(items)):
            new = places[items[i]] == 0
            count += new
            places[items[i]] += new * count
            ballot = ballots[places[items[i]] - 1]
            ballot.item = items[i]
            ballot.votes += weight * liking[level_of(levels, i)]
            if profiles.signature_length:  # where a cutoff is only a guide
                ballot.unexpected += weight * (head.theta < cutoffs[items[i]])
    return count


@kernel
def _share(ballots: Array, cutoffs: Array, thetas: Array, hidden: Array, doubt: float) -> None:
    """Divide votes by the weight of the voters in whose sketches the item could show.

    `hidden[i]` is the weight of the voters with the i lowest `thetas`.
    """
    for ballot in ballots:
        absent = hidden[first_at_least(thetas, cutoffs[ballot.item])] - ballot.unexpected
        ballot.votes /= hidden[-1] - (1 - doubt) * absent
