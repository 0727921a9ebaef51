"""What queries take and return. This imports no kernels, so that a remote client starts quickly."""

from typing import Literal, TypeAlias

import msgspec

Weight: TypeAlias = Literal["kendall", "spearman"]
Order: TypeAlias = Literal["votes", "rating"]
Interval: TypeAlias = tuple[float, float]

MAX_RECOMMENDATIONS = 1000
MAX_LISTED_ITEMS = 100_000  # in a history, and in a list of exclusions
MAX_SEEDS = 100_000
MAX_LOOKALIKES = 100_000


class UnknownUserError(KeyError):
    def __str__(self) -> str:
        return f"unknown user {self.args[0]!r}"


class Likeness(msgspec.Struct, frozen=True, gc=False):
    """A neighbor as it is published. A correlation is None under two shared items or constant ratings."""

    user: str
    jaccard: float
    kendall: float | None
    spearman: float | None
    shared: int  # co-rated items found in both sketches
    exact: bool  # neither sketch has dropped an item


class Neighbor(Likeness, frozen=True, gc=False):
    cosine: float
    hamming: float  # items that just one of the two has rated


class Similarity(Neighbor, frozen=True, gc=False):
    """Two users compared. `user` is the second. An interval holds the full lists' value 95% of the time."""

    size: float  # how many items the first user has rated, estimated
    other_size: float
    jaccard_interval: Interval
    kendall_interval: Interval | None


class NeighborList(msgspec.Struct, frozen=True, gc=False):
    """An output record."""

    user: str
    neighbors: list[Likeness]


class Pair(msgspec.Struct, frozen=True, gc=False):
    """An output record of the form `pairs`."""

    user: str
    neighbor: str
    jaccard: float
    kendall: float | None
    spearman: float | None
    shared: int
    exact: bool


class Prediction(msgspec.Struct, frozen=True, gc=False):
    user: str
    item: str
    rating: float
    support: int  # other raters of the item who had weight
    fallback: Literal["unknown-user", "unknown-item", "no-support"] | None  # why it is only the baseline


class Recommendation(msgspec.Struct, frozen=True, gc=False):
    """The score is a share of the votes or a predicted rating; for a fallback, a share of all users."""

    item: str
    score: float
    fallback: Literal["popular"] | None


class Lookalike(msgspec.Struct, frozen=True, gc=False):
    user: str
    score: float  # Jaccard with the seed
    seed: str  # the nearest one
