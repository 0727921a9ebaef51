"""What queries take and return. This imports no kernels, so that a remote client starts quickly."""

import dataclasses
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec

Weight = Literal["kendall", "spearman", "fit"]
Resemblance = Literal["common", "nearest"]
Order = Literal["votes", "rating", "recent"]
# Why a prediction is only the baseline, and what put an item in a list if no neighbor did.
# They are not Literals, for which Polars would guess a column's type from its first rows.
Baseline = Annotated[
    str, msgspec.Meta(extra_json_schema={"enum": ["unknown-user", "unknown-item", "no-support"]})
]
Fallback = Annotated[str, msgspec.Meta(extra_json_schema={"enum": ["popular", "trending"]})] | None
type Interval = tuple[float, float]
type History = Mapping[Any, float] | Iterable[tuple[Any, float]]  # or a pandas Series, or a dataframe

MAX_RECOMMENDATIONS = 1000
MAX_EXPLAINED = 100  # recommendations with `because`
MAX_LISTED_ITEMS = 100_000  # in a history, in `exclude` and in `only`
MAX_TAGS = 256  # of an item
MAX_ASKED_TAGS = 16
MAX_TAG_LENGTH = 256
MAX_SEEDS = 100_000
MAX_AUDIENCE = 10_000_000
MAX_LOOKALIKES = 100_000  # of an audience, in one HTTP answer


class UnknownUserError(KeyError):
    def __str__(self) -> str:
        return f"unknown user {self.args[0]!r}"


class ShardUnavailable(Exception):
    """Nothing is computed from only some of the shards."""


def columns_of(table: Any, *required: str) -> dict[str, Any] | None:
    """A pandas, Polars or Arrow table's columns by name, or None for anything else."""
    listing = next((it for it in ("column_names", "columns") if hasattr(type(table), it)), None)
    if listing is None:
        return None
    names = list(getattr(table, listing))
    for name in required:
        if name not in names:
            raise ValueError(f"the dataframe has no column {name!r}, only {names[:20]}; rename one")
    return {name: table[name] for name in names}


def pairs_in(history: History) -> Iterable[Any]:
    """Its items, each with its rating."""
    if named := columns_of(history, "item", "rating"):
        both = named["item"], named["rating"]
        return zip(*(it.to_pylist() if hasattr(it, "to_pylist") else it for it in both), strict=True)
    return history.items() if hasattr(history, "items") else history


def _row[Row](kind: type[Row]) -> type[Row]:
    """pandas and Polars make columns of a dataclass's fields. This only lists them, at no cost."""
    return dataclasses.dataclass(init=False, repr=False, eq=False, match_args=False)(kind)


@_row
class Likeness(msgspec.Struct, frozen=True, gc=False):
    """A neighbor as it is published. A correlation is None under two shared items or constant ratings."""

    user: str
    jaccard: float
    kendall: float | None
    spearman: float | None
    shared: int  # co-rated items found in both sketches
    exact: bool  # neither sketch has dropped an item


@_row
class Neighbor(Likeness, frozen=True, gc=False):
    cosine: float
    hamming: float  # items that just one of the two has rated


@_row
class Similarity(Neighbor, frozen=True, gc=False):
    """Two users compared. `user` is the second. An interval holds the full lists' value 95% of the time."""

    size: float  # how many items the first user has rated, estimated
    other_size: float
    jaccard_interval: Interval
    kendall_interval: Interval | None


@_row
class NeighborList(msgspec.Struct, frozen=True, gc=False):
    """An output record."""

    user: str
    neighbors: list[Likeness]


@_row
class HeldRating(msgspec.Struct, frozen=True, gc=False):
    item: str
    rating: float | None  # None if it was taken back
    time: datetime


class Holdings(msgspec.Struct, frozen=True, gc=False):
    """All that is held on a user."""

    user: str
    ratings: list[HeldRating]  # oldest first
    neighbors: list[Likeness]
    size: float  # how many items they have rated, estimated
    dropped: int | None  # items of which only a few bits of hash are left; None without a seen filter
    newest: datetime | None  # the time of their latest event
    erased: datetime | None  # events up to this time are erased


class Pair(msgspec.Struct, frozen=True, gc=False):
    """An output record of the form `pairs`."""

    user: str
    neighbor: str
    jaccard: float
    kendall: float | None
    spearman: float | None
    shared: int
    exact: bool


@_row
class Prediction(msgspec.Struct, frozen=True, gc=False):
    user: str
    item: str
    rating: float
    support: int  # other raters of the item who had weight
    fallback: Baseline | None


@_row
class Recommendation(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """The score runs from 0 to 1 and orders one list, or it is a predicted rating."""

    item: str
    score: float
    fallback: Fallback  # what put it there, if no neighbor did
    because: tuple[str, ...] = ()  # on request: the asker's own items that did most for it


Tag = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_TAG_LENGTH)]


class CatalogEntry(msgspec.Struct, frozen=True):
    """What the catalog says of an item. A null is as if left out, and other fields are ignored."""

    tags: Annotated[tuple[Tag, ...], msgspec.Meta(max_length=MAX_TAGS)] | None = None
    hidden: bool | None = None


@_row
class Lookalike(msgspec.Struct, frozen=True, gc=False):
    user: str
    score: float  # about how many times as likely as the average user to be a seed; by "nearest", Jaccard
    seed: str  # the nearest one


@_row
class Lift(msgspec.Struct, frozen=True, gc=False):
    """How well an audience that is built from most of the seeds finds the others."""

    held_out: int  # seeds
    found: int  # of those, in the audience
    audience: int  # its size
    lift: float  # `found`, over what as many random users would give
