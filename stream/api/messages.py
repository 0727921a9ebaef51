"""What requests hold, for the server, the client and the OpenAPI document alike."""

from typing import Annotated, TypeAlias

import msgspec
from msgspec import Meta

from sketchcf.results import (
    MAX_LISTED_ITEMS,
    MAX_LOOKALIKES,
    MAX_RECOMMENDATIONS,
    MAX_SEEDS,
    Order,
    Weight,
)
from sketchcf.settings import MAX_NEIGHBORS, Ranking

MAX_BODY_BYTES = 8 * 2**20
MAX_BATCH = 10_000  # users, or pairs, in one request
MAX_BATCH_NEIGHBORS = 100_000  # users times n

Text: TypeAlias = Annotated[str, Meta(min_length=1, description="An ID of up to 1,024 bytes.")]
Id: TypeAlias = Text | int
Batch: TypeAlias = Annotated[list[Id], Meta(max_length=MAX_BATCH)]
NeighborCount: TypeAlias = Annotated[int, Meta(ge=1, le=MAX_NEIGHBORS)]
ItemCount: TypeAlias = Annotated[int, Meta(ge=1, le=MAX_RECOMMENDATIONS)]


class Question(msgspec.Struct, forbid_unknown_fields=True):
    pass


class AskNeighbors(Question):
    user: Text
    n: NeighborCount = 20
    rank_by: Ranking = "jaccard"


class AskManyNeighbors(Question):
    """The number of users times n may be at most 100,000."""

    users: Batch
    n: NeighborCount = 20
    rank_by: Ranking = "jaccard"

    def __post_init__(self) -> None:
        if len(self.users) * self.n > MAX_BATCH_NEIGHBORS:
            raise ValueError(f"the number of users times n may be at most {MAX_BATCH_NEIGHBORS:,}")


class AskSimilarity(Question):
    user: Text
    other: Text


class AskPrediction(Question):
    user: Text
    item: Text
    weight: Weight = "kendall"


class AskManyPredictions(Question):
    """Two columns of the same length."""

    users: Batch
    items: Batch
    weight: Weight = "kendall"


class AskRecommendations(Question):
    user: Text
    n: ItemCount = 10
    by: Order = "votes"
    exclude: list[Text] = msgspec.field(default_factory=list)


class AskAdHocRecommendations(Question):
    """For a stored user, or for a history that maps items to ratings. With neither, popular items."""

    user: Id | None = None
    history: Annotated[dict[str, float], Meta(max_length=MAX_LISTED_ITEMS)] | None = None
    n: ItemCount = 10
    by: Order = "votes"
    exclude: Annotated[list[Id], Meta(max_length=MAX_LISTED_ITEMS)] = msgspec.field(default_factory=list)


class AskLookalikes(Question):
    seeds: Annotated[list[Id], Meta(min_length=1, max_length=MAX_SEEDS)]
    n: Annotated[int, Meta(ge=1, le=MAX_LOOKALIKES)] = 100
    skip_unknown: bool = False


class Status(msgspec.Struct):
    """`users` counts those with a rating."""

    users: int
    version: str


class Problem(msgspec.Struct, omit_defaults=True):
    """Why there is no answer. `user` is the ID that is unknown, if that is the cause."""

    error: str
    user: str | None = None
