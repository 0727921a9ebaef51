"""The API's routes. Each is one function, which takes the queries and then the request's parameters.

The signature gives the checks and the OpenAPI document, the docstring is the summary there, and the name is
the operation ID. `Field` states a limit for a URL, and `Meta` for a body.
"""

import inspect
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any

import msgspec
from msgspec import Meta
from pydantic import Field, create_model

from sketchcf.population import paced
from sketchcf.queries import Queries, audience_size
from sketchcf.results import (
    MAX_ASKED_TAGS,
    MAX_LISTED_ITEMS,
    MAX_LOOKALIKES,
    MAX_RECOMMENDATIONS,
    MAX_SEEDS,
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
    Weight,
)
from sketchcf.settings import MAX_NEIGHBORS, Ranking
from stream.api.messages import MAX_BATCH, MAX_BATCH_ROWS, MAX_RECOMMENDED_USERS, Rated, Status

type Answer = Callable[..., Any]
UrlId = Annotated[str, Field(min_length=1, description="An ID of up to 1,024 bytes.")]
Id = Annotated[str, Meta(min_length=1, description="An ID of up to 1,024 bytes.")] | int
Batch = Annotated[list[Id], Meta(max_length=MAX_BATCH)]
NeighborCount = Annotated[int, Field(ge=1, le=MAX_NEIGHBORS), Meta(ge=1, le=MAX_NEIGHBORS)]
ItemCount = Annotated[int, Field(ge=1, le=MAX_RECOMMENDATIONS), Meta(ge=1, le=MAX_RECOMMENDATIONS)]
Items = Annotated[tuple[Id, ...], Meta(max_length=MAX_LISTED_ITEMS)]
Tags = Annotated[tuple[str, ...], Meta(max_length=MAX_ASKED_TAGS)]
# Many JSON writers reorder an object's keys, and a list keeps the order that `by=recent` needs.
History = (
    Annotated[dict[str, float], Meta(max_length=MAX_LISTED_ITEMS)]
    | Annotated[list[Rated], Meta(max_length=MAX_LISTED_ITEMS)]
)
Seeds = Annotated[list[Id], Meta(min_length=1, max_length=MAX_SEEDS)]
AudienceSize = (
    Annotated[int, Meta(ge=1, le=MAX_LOOKALIKES)]
    | Annotated[str, Meta(max_length=16, description='A share of all users, such as "10%".')]
)

_VERSION = version("sketchcf")


class Route:
    def __init__(self, method: str, path: str, answer: Answer, bulk: bool) -> None:
        """A `bulk` query may take seconds, so it waits apart from the others."""
        self.method, self.path, self.answer, self.bulk = method, path, answer, bulk
        signature = inspect.signature(answer)
        self.result = signature.return_annotation
        _, *parameters = signature.parameters.values()
        self.question = _question(method, "Ask" + answer.__name__.title().replace("_", ""), parameters)


def _question(method: str, name: str, parameters: list[inspect.Parameter]) -> Any:
    """The class that holds a request's parameters."""
    required = ... if method == "GET" else msgspec.NODEFAULT
    fields: dict[str, Any] = {
        it.name: (it.annotation, required if it.default is it.empty else it.default) for it in parameters
    }
    if method == "GET":
        return create_model(name, **fields)
    triples = [(key, kind, default) for key, (kind, default) in fields.items()]
    return msgspec.defstruct(name, triples, forbid_unknown_fields=True)


ROUTES: list[Route] = []


def _route(method: str, path: str, *, bulk: bool = False) -> Callable[[Answer], None]:
    return lambda answer: ROUTES.append(Route(method, path, answer, bulk))


def _limit_rows(users: Batch, n: int) -> None:
    if len(users) * n > MAX_BATCH_ROWS:
        raise ValueError(f"the number of users times n may be at most {MAX_BATCH_ROWS:,}")


def _limit_audience(queries: Queries, n: int | str) -> None:
    if (size := audience_size(n, len(queries))) > MAX_LOOKALIKES:
        raise ValueError(
            f"over HTTP an audience holds at most {MAX_LOOKALIKES:,} users, and {n} of all is {size:,}; "
            "`sketchcf lookalikes --state` gives larger ones"
        )


def _in_slices(search: Callable[..., list[Any]], users: Batch, n: int, rank_by: Ranking) -> list[Any]:
    """One search would keep the lock, and so hold up the stream, for the whole batch."""
    _limit_rows(users, n)
    return [row for some in paced(len(users), 2, 1024) for row in search(users[some], n, rank_by)]


@_route("GET", "/v1/neighbors")
def neighbors(
    queries: Queries, user: UrlId, n: NeighborCount = 20, rank_by: Ranking = "jaccard"
) -> NeighborList:
    """The users most like one user, as the worker publishes them."""
    return queries.neighbor_records([user], n, rank_by)[0]


@_route("POST", "/v1/neighbors", bulk=True)
def neighbors_many(
    queries: Queries, users: Batch, n: NeighborCount = 20, rank_by: Ranking = "jaccard"
) -> list[NeighborList]:
    """The neighbors of many users, in order. Users times n may be at most 100,000."""
    return _in_slices(queries.neighbor_records, users, n, rank_by)


@_route("POST", "/v1/neighbors/detailed", bulk=True)
def neighbors_detailed(
    queries: Queries, users: Batch, n: NeighborCount = 20, rank_by: Ranking = "jaccard"
) -> list[list[Neighbor]]:
    """The neighbors of many users, unrounded and with cosine and Hamming distance."""
    return _in_slices(queries.neighbors_many, users, n, rank_by)


@_route("GET", "/v1/similarity")
def similarity(queries: Queries, user: UrlId, other: UrlId) -> Similarity:
    """How alike two users are."""
    return queries.similarity(user, other)


@_route("GET", "/v1/predict")
def predict(queries: Queries, user: UrlId, item: UrlId, weight: Weight = "kendall") -> Prediction:
    """The rating that a user would give an item."""
    return queries.predict(user, item, weight)


@_route("POST", "/v1/predict", bulk=True)
def predict_many(
    queries: Queries, users: Batch, items: Batch, weight: Weight = "kendall"
) -> list[Prediction]:
    """Predictions for many pairs, in order, from two columns of the same length."""
    return queries.predict_many(users, items, weight)


@_route("GET", "/v1/recommend")
def recommend(
    queries: Queries,
    user: UrlId,
    n: ItemCount = 10,
    by: Order = "votes",
    exclude: tuple[UrlId, ...] = (),
    tags: tuple[str, ...] = (),
    only: tuple[UrlId, ...] = (),
    because: bool = False,
) -> list[Recommendation]:
    """Items that a user has not rated, best first."""
    return queries.recommend(user, n, by=by, exclude=exclude, tags=tags, only=only or None, because=because)


@_route("POST", "/v1/recommend")
def recommend_ad_hoc(
    queries: Queries,
    user: Id | None = None,
    history: History | None = None,
    n: ItemCount = 10,
    by: Order = "votes",
    exclude: Items = (),
    tags: Tags = (),
    only: Items | None = None,
    because: bool = False,
) -> list[Recommendation]:
    """Items for a stored user, a history of ratings (oldest first), or both. With neither, popular items."""
    rated = [(it.item, it.rating) for it in history] if isinstance(history, list) else history
    return queries.recommend(
        user, n, by=by, exclude=exclude, history=rated, tags=tags, only=only, because=because
    )


@_route("POST", "/v1/recommend/many", bulk=True)
def recommend_many(
    queries: Queries,
    users: Annotated[list[Id], Meta(max_length=MAX_RECOMMENDED_USERS)],
    n: ItemCount = 10,
    by: Order = "votes",
    exclude: Items = (),
    tags: Tags = (),
    only: Items | None = None,
    because: bool = False,
) -> list[list[Recommendation]]:
    """Items for many users, in order. Users times n may be at most 100,000."""
    _limit_rows(users, n)
    return queries.recommend_many(users, n, by=by, exclude=exclude, tags=tags, only=only, because=because)


@_route("GET", "/v1/similar-items")
def similar_items(
    queries: Queries,
    item: UrlId,
    n: ItemCount = 10,
    exclude: tuple[UrlId, ...] = (),
    tags: tuple[str, ...] = (),
    only: tuple[UrlId, ...] = (),
) -> list[Recommendation]:
    """What an item's raters also liked, best first."""
    return queries.similar_items(item, n, exclude=exclude, tags=tags, only=only or None)


@_route("POST", "/v1/similar-items")
def similar_items_among(
    queries: Queries,
    item: Id,
    n: ItemCount = 10,
    exclude: Items = (),
    tags: Tags = (),
    only: Items | None = None,
) -> list[Recommendation]:
    """The same, for lists of items that are too long for a URL."""
    return queries.similar_items(item, n, exclude=exclude, tags=tags, only=only)


@_route("POST", "/v1/lookalikes", bulk=True)
def lookalikes(
    queries: Queries,
    seeds: Seeds,
    n: AudienceSize = 100,
    by: Resemblance = "common",
    skip_unknown: bool = False,
) -> list[Lookalike]:
    """The other users most like the seeds, best first."""
    _limit_audience(queries, n)
    return queries.lookalikes(seeds, n, by=by, skip_unknown=skip_unknown)


@_route("POST", "/v1/lookalikes/lift", bulk=True)
def lookalike_lift(
    queries: Queries,
    seeds: Seeds,
    n: AudienceSize = 100,
    by: Resemblance = "common",
    skip_unknown: bool = False,
) -> Lift | None:
    """How well such an audience finds a fifth of the seeds from the rest. Null for under five seeds."""
    _limit_audience(queries, n)
    return queries.lookalike_lift(seeds, n, by=by, skip_unknown=skip_unknown)


@_route("GET", "/v1/show")
def show(queries: Queries, user: UrlId, n: NeighborCount = 20, rank_by: Ranking = "jaccard") -> Holdings:
    """All that is held on a user: their items, ratings and times, their list, and what was dropped."""
    return queries.show(user, n, rank_by)


@_route("GET", "/v1/users", bulk=True)
def users(queries: Queries) -> list[str]:
    """Every user with a rating."""
    return queries.users()


@_route("GET", "/v1/status")
def status(queries: Queries) -> Status:
    """The number of users, and the server's release."""
    return Status(len(queries), _VERSION)
