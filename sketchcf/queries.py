"""The questions that sketches answer, the same for a `Model`, a state directory and a worker."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from itertools import chain
from typing import NamedTuple, Self

import msgspec
import numpy as np

from sketchcf.events import columns
from sketchcf.events.columns import Column, names_of
from sketchcf.events.id_column import IdColumn
from sketchcf.events.id_table import IdTable
from sketchcf.kernels.compiled import Array
from sketchcf.population.population import POOL, Population
from sketchcf.population.slicing import paced
from sketchcf.recommend.catalog import Catalog
from sketchcf.recommend.lookalikes import NO_NAMES, audience_size, find_lookalikes, measure_lift
from sketchcf.recommend.predict import predict_pairs
from sketchcf.recommend.recommend import Recommender, similar_items
from sketchcf.recommend.subjects import Subject
from sketchcf.results import (
    MAX_ASKED_TAGS,
    MAX_EXPLAINED,
    MAX_LISTED_ITEMS,
    MAX_RECOMMENDATIONS,
    MAX_SEEDS,
    History,
    Holdings,
    Lift,
    Lookalike,
    Neighbor,
    NeighborList,
    Order,
    Prediction,
    Recommendation,
    Resemblance,
    Similarity,
    UnknownUserError,
    Weight,
    pairs_in,
)
from sketchcf.settings import MAX_NEIGHBORS, Ranking, require_choice, require_range
from sketchcf.similarity.estimates import NOBODY, cosine_and_hamming
from sketchcf.similarity.intervals import jaccard_interval, kendall_interval
from sketchcf.similarity.listing import as_lists, as_records
from sketchcf.sketch.contents import count_dropped, head_time, held_ratings
from sketchcf.sketch.sketches import Sketches

type Id = str | int

# Users searched under one hold of the lock, and with one table of results in memory.
_BATCH = 16_384


def _at_most(column: Column, most: int, what: str) -> Column:
    column = columns.plain(column)
    if len(column) > most:
        raise ValueError(f"{what} may hold at most {most:,} IDs, not {len(column):,}")
    return column


def _history_columns(history: History) -> tuple[IdColumn, Array]:
    pairs = _at_most(pairs_in(history), MAX_LISTED_ITEMS, "history")
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise ValueError("history must map items to ratings, or be a list of (item, rating) pairs")
    items = names_of([item for item, _ in pairs], "item")
    ratings, missing, bad = columns.ratings([rating for _, rating in pairs])
    for row in np.flatnonzero(missing | bad).tolist():
        raise ValueError(f"the rating of item {pairs[row][0]!r} in the history is not a finite number")
    # Of an item that comes twice, the last rating and place stand.
    backward = np.unique(IdTable().add(items)[::-1], return_index=True)[1]
    last = np.sort(items.size - 1 - backward)
    return items.take(last), ratings[last]


class _Narrowing(NamedTuple):
    """Which items a question allows."""

    tags: list[str]
    only: IdColumn | None
    exclude: IdColumn

    @classmethod
    def of(cls, tags: Iterable[str], only: Column | None, exclude: Column) -> Self:
        listed = columns.as_list(columns.plain(tags))
        if len(listed) > MAX_ASKED_TAGS or not all(isinstance(tag, str) for tag in listed):
            raise ValueError(f"tags must be at most {MAX_ASKED_TAGS} strings")
        return cls(
            listed,
            None if only is None else names_of(_at_most(only, MAX_LISTED_ITEMS, "only"), "item"),
            names_of(_at_most(exclude, MAX_LISTED_ITEMS, "exclude"), "item"),
        )

    def allowed(self, population: Population, catalog: Catalog) -> Array:
        """By item number."""
        allowed = catalog.allowed(population, self.tags)
        if self.only is not None:
            listed = np.zeros(len(allowed), bool)
            listed[population.items.find(self.only)] = True
            allowed &= listed
        allowed[population.items.find(self.exclude)] = False
        return allowed


def _require_list(n: int, by: Order, because: bool) -> None:
    require_range("n", n, 1, MAX_RECOMMENDATIONS)
    if because and n > MAX_EXPLAINED:
        raise ValueError(f"with because, n may be at most {MAX_EXPLAINED}, not {n:,}")
    require_choice("by", by, Order)


def known_users(population: Population, names: IdColumn) -> Array:
    users = population.find(names)
    if (users == NOBODY).any():
        raise UnknownUserError(names.take(np.flatnonzero(users == NOBODY)[:1]).to_text()[0])
    return users


def _described(population: Population, users: Array, estimates: Array) -> list[list[Neighbor]]:
    more = cosine_and_hamming(population.profiles, users, estimates)
    return as_lists(Neighbor, estimates, population.users.ids, *more)


class Queries:
    """Answers from the present sketches. Any thread may ask, and sees each user's sketch whole."""

    def __init__(
        self,
        population: Population,
        sketches_of: Callable[[IdColumn], Sketches],
        catalog: Catalog | None = None,
    ) -> None:
        """`sketches_of` finds users' whole sketches, where the population has only their profiles."""
        self._population = population
        self._sketches_of = sketches_of
        self._catalog = Catalog() if catalog is None else catalog

    def use_catalog(self, catalog: Catalog) -> None:
        """Keep to this catalog from now on, in place of the last."""
        self._catalog = catalog

    @contextmanager
    def _reading(self) -> Iterator[Population]:
        with self._population.lock:
            yield self._population

    def _comparing(self) -> AbstractContextManager[Population]:
        """As `_reading`, for a question that needs no totals for items."""
        return self._reading()

    def _sketches_in(self, population: Population) -> Callable[[IdColumn], Sketches]:
        return self._sketches_of

    def _find_lookalikes(
        self, seeds: IdColumn, n: int, by: Resemblance, ignored: IdColumn = NO_NAMES
    ) -> list[Lookalike]:
        return find_lookalikes(self._reading, seeds, n, by, ignored)

    def __len__(self) -> int:
        """The number of users with a rating."""
        with self._reading() as population:
            return population.size

    def __contains__(self, user: Id) -> bool:
        with self._comparing() as population:
            return bool(population.find(columns.ids([user]).values)[0] != NOBODY)

    def users(self) -> list[str]:
        """Every user with a rating."""
        with self._reading() as population:
            # A name is never rewritten in place, so these stay good without the lock.
            names, members = population.users.ids, population.members()
        slices = paced(len(members), least=4096, most=2**16)
        return [name for some in slices for name in names.take(members[some]).to_text()]

    def similarity(self, user: Id, other: Id) -> Similarity:
        """How alike two users are. Raises KeyError for an unknown one."""
        with self._comparing() as population:
            users, profiles = known_users(population, names_of([user, other], "user")), population.profiles
            found = _described(population, users[:1], population.compare(users[:1], users[None, 1:]))[0][0]
            size, other_size = profiles.heads["size"][users].tolist()
            tau, items = found.kendall, population.items.size
            return Similarity(
                **msgspec.structs.asdict(found),
                size=size,
                other_size=other_size,
                jaccard_interval=jaccard_interval(profiles, users, found.jaccard),
                kendall_interval=None if tau is None else kendall_interval(profiles, users, tau, items),
            )

    def neighbors(self, user: Id, n: int = 20, rank_by: Ranking = "jaccard") -> list[Neighbor]:
        """The n users most like this one, best first. Raises KeyError for an unknown user."""
        return self.neighbors_many([user], n, rank_by)[0]

    def neighbors_many(
        self, users: Column, n: int = 20, rank_by: Ranking = "jaccard"
    ) -> list[list[Neighbor]]:
        """`neighbors` for each user, in order, and much faster than one at a time."""
        return self._search(users, n, rank_by, _described)

    def neighbor_records(
        self, users: Column, n: int = 20, rank_by: Ranking = "jaccard"
    ) -> list[NeighborList]:
        """`neighbors_many` in the form that the worker publishes."""

        def describe(population: Population, numbers: Array, estimates: Array) -> list[NeighborList]:
            return as_records(numbers, estimates, population.users.ids)

        return self._search(users, n, rank_by, describe)

    def show(self, user: Id, n: int = 20, rank_by: Ranking = "jaccard") -> Holdings:
        """All that is held on a user, with their n neighbors. Raises KeyError if that is nothing."""
        name, neighbors = names_of([user], "user"), []
        with suppress(UnknownUserError):  # one without a rating may still have a record
            neighbors = self.neighbor_records([user], n, rank_by)[0].neighbors
        with self._reading() as population:
            sketch, (number,) = self._sketches_in(population)(name), population.find(name)
            held = Holdings(
                name.to_text()[0],
                held_ratings(sketch, population.items),
                neighbors,
                size=0.0 if number == NOBODY else float(population.profiles.heads["size"][number]),
                dropped=count_dropped(sketch) if population.sketch_settings.seen_filter else None,
                newest=head_time(sketch, "newest"),
                erased=head_time(sketch, "mark"),
            )
        if not held.ratings and not held.erased:
            raise UnknownUserError(held.user)
        return held

    def predict(self, user: Id, item: Id, weight: Weight = "kendall") -> Prediction:
        """The rating that the user would give, from the item's raters weighted by rank correlation.

        The weight "fit" takes longer and is more accurate: a regression on the user's neighbors. An unknown
        user or item gets the baseline, labelled in `fallback`. Raises KeyError only if nobody has a rating.
        """
        return self.predict_many([user], [item], weight)[0]

    def predict_many(self, users: Column, items: Column, weight: Weight = "kendall") -> list[Prediction]:
        """`predict` for each pair, in order, and much faster than one at a time."""
        require_choice("weight", weight, Weight)
        user_names, item_names = names_of(users, "user"), names_of(items, "item")
        if user_names.size != item_names.size:
            raise ValueError(
                f"columns differ in length: {user_names.size:,} users, {item_names.size:,} items"
            )
        return predict_pairs(self._reading, user_names, item_names, weight)

    def recommend(
        self,
        user: Id | None = None,
        n: int = 10,
        *,
        by: Order = "votes",
        exclude: Column = (),
        history: History | None = None,
        tags: Iterable[str] = (),
        only: Column | None = None,
        because: bool = False,
    ) -> list[Recommendation]:
        """Up to n items that the user has not rated, best first.

        `history` gives ratings that are not stored, oldest first, in place of `user` or after theirs: a
        mapping or pandas Series from items to ratings, a list of pairs, or a table of `item` and `rating`.
        Items must have all of `tags`, and be in `only`. Popular or trending items, labelled in `fallback`,
        fill the places that neighbors cannot: all of them for an unknown user.
        """
        _require_list(n, by, because)
        narrowing = _Narrowing.of(tags, only, exclude)
        rated = None if history is None else _history_columns(history)
        name = None if user is None else names_of([user], "user")
        with self._reading() as population:
            sketches_of = self._sketches_in(population)
            subject = Subject.stored(population, name, sketches_of(name)) if name else Subject()
            if rated is not None:
                subject = subject.with_history(population, *rated)
            allowed = narrowing.allowed(population, self._catalog)
            return Recommender(population, sketches_of, allowed, n, by, because).for_subject(subject)

    def recommend_many(
        self,
        users: Column,
        n: int = 10,
        *,
        by: Order = "votes",
        exclude: Column = (),
        tags: Iterable[str] = (),
        only: Column | None = None,
        because: bool = False,
    ) -> list[list[Recommendation]]:
        """`recommend` for each user, in order, and faster than one at a time."""
        _require_list(n, by, because)
        narrowing, names = _Narrowing.of(tags, only, exclude), names_of(users, "user")
        lists = []
        for some in paced(names.size, least=2, most=1024):
            with self._reading() as population:
                allowed = narrowing.allowed(population, self._catalog)
                recommender = Recommender(population, self._sketches_in(population), allowed, n, by, because)
                lists += recommender.for_users(names.take(np.arange(some.start, some.stop)))
        return lists

    def similar_items(
        self,
        item: Id,
        n: int = 10,
        *,
        exclude: Column = (),
        tags: Iterable[str] = (),
        only: Column | None = None,
    ) -> list[Recommendation]:
        """Up to n other items that this one's raters also liked, best first.

        Popular items, labelled in `fallback`, fill the places left: all of them for an unknown item.
        """
        require_range("n", n, 1, MAX_RECOMMENDATIONS)
        narrowing, name = _Narrowing.of(tags, only, exclude), names_of([item], "item")
        with self._reading() as population:
            allowed = narrowing.allowed(population, self._catalog)
            return similar_items(population, int(population.items.find(name)[0]), allowed, n)

    def lookalikes(
        self, seeds: Column, n: int | str = 100, *, by: Resemblance = "common", skip_unknown: bool = False
    ) -> list[Lookalike]:
        """The n other users most like the seeds, best first. `n` may be a share of all users, such as "10%".

        They are scored by what the seeds have in common, or by their Jaccard to the nearest seed.
        Raises KeyError for an unknown seed; with `skip_unknown`, only if all are unknown.
        """
        return self._find_lookalikes(*self._seeds_and_size(seeds, n, by, skip_unknown), by)

    def lookalike_lift(
        self, seeds: Column, n: int | str = 100, *, by: Resemblance = "common", skip_unknown: bool = False
    ) -> Lift | None:
        """How well `lookalikes` finds a fifth of these seeds from the rest. None for under five seeds."""
        names, size = self._seeds_and_size(seeds, n, by, skip_unknown)
        return measure_lift(
            self._reading, names, lambda kept, ignored: self._find_lookalikes(kept, size, by, ignored)
        )

    def _seeds_and_size(
        self, seeds: Column, n: int | str, by: Resemblance, skip_unknown: bool
    ) -> tuple[IdColumn, int]:
        require_choice("by", by, Resemblance)
        names = names_of(_at_most(seeds, MAX_SEEDS, "seeds"), "user")
        if not names.size:
            raise ValueError("lookalikes needs at least one seed user")
        with self._reading() as population:
            size, users = audience_size(n, population.size), population.find(names)
            if not skip_unknown or (users == NOBODY).all():
                known_users(population, names)
            users = np.unique(users[users != NOBODY])
            # In an order that every process agrees on, since it can settle a tie.
            users = users[np.argsort(population.profiles.heads["priority"][users])]
            return population.users.ids.take(users), size

    def _search[T](
        self, users: Column, n: int, rank_by: Ranking, describe: Callable[[Population, Array, Array], list[T]]
    ) -> list[T]:
        """`describe` takes user numbers and their neighbors' estimates, and gives something for each user."""
        require_range("n", n, 1, MAX_NEIGHBORS)
        require_choice("rank_by", rank_by, Ranking)
        names = names_of(users, "user")
        batch = max(64, _BATCH * 20 // max(20, n if rank_by == "jaccard" else POOL * n))
        rows: list[T] = []
        for first in range(0, names.size, batch):
            with self._comparing() as population:
                known = known_users(
                    population, IdColumn(names.offsets[first : first + batch + 1], names.data)
                )
                rows += chain(*population.map_neighbors(partial(describe, population), known, n, rank_by))
        return rows
