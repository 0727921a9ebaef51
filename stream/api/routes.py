"""The API's routes. Each is one function, which takes the queries and then the request's parameters.

The signature gives the checks and the OpenAPI document, the docstring is the summary there, and the name is
the operation ID. `Field` states a limit for a URL, and `Meta` for a body.
"""

import inspect
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any, TypeAlias

import msgspec
from msgspec import Meta
from pydantic import Field, create_model

from sketchcf.population import paced
from sketchcf.queries import Queries
from sketchcf.results import (
    MAX_LISTED_ITEMS,
    MAX_LOOKALIKES,
    MAX_RECOMMENDATIONS,
    MAX_SEEDS,
    Lookalike,
    Neighbor,
    NeighborList,
    Order,
    Prediction,
    Recommendation,
    Similarity,
    Weight,
)
from sketchcf.settings import MAX_NEIGHBORS, Ranking
from stream.api.messages import MAX_BATCH, MAX_BATCH_NEIGHBORS, Status

Answer: TypeAlias = Callable[..., Any]
UrlId: TypeAlias = Annotated[str, Field(min_length=1, description="An ID of up to 1,024 bytes.")]
Id: TypeAlias = Annotated[str, Meta(min_length=1, description="An ID of up to 1,024 bytes.")] | int
Batch: TypeAlias = Annotated[list[Id], Meta(max_length=MAX_BATCH)]
NeighborCount: TypeAlias = Annotated[int, Field(ge=1, le=MAX_NEIGHBORS), Meta(ge=1, le=MAX_NEIGHBORS)]
ItemCount: TypeAlias = Annotated[int, Field(ge=1, le=MAX_RECOMMENDATIONS), Meta(ge=1, le=MAX_RECOMMENDATIONS)]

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


def _in_slices(search: Callable[..., list[Any]], users: Batch, n: int, rank_by: Ranking) -> list[Any]:
    """One search would keep the lock, and so hold up the stream, for the whole batch."""
    if len(users) * n > MAX_BATCH_NEIGHBORS:
        raise ValueError(f"the number of users times n may be at most {MAX_BATCH_NEIGHBORS:,}")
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
    queries: Queries, user: UrlId, n: ItemCount = 10, by: Order = "votes", exclude: tuple[UrlId, ...] = ()
) -> list[Recommendation]:
    """Items that a user has not rated, best first."""
    return queries.recommend(user, n, by=by, exclude=exclude)


@_route("POST", "/v1/recommend")
def recommend_ad_hoc(
    queries: Queries,
    user: Id | None = None,
    history: Annotated[dict[str, float], Meta(max_length=MAX_LISTED_ITEMS)] | None = None,
    n: ItemCount = 10,
    by: Order = "votes",
    exclude: Annotated[tuple[Id, ...], Meta(max_length=MAX_LISTED_ITEMS)] = (),
) -> list[Recommendation]:
    """Items for a stored user, or for a history that maps items to ratings. With neither, popular items."""
    return queries.recommend(user, n, by=by, exclude=exclude, history=history)


@_route("POST", "/v1/lookalikes", bulk=True)
def lookalikes(
    queries: Queries,
    seeds: Annotated[list[Id], Meta(min_length=1, max_length=MAX_SEEDS)],
    n: Annotated[int, Meta(ge=1, le=MAX_LOOKALIKES)] = 100,
    skip_unknown: bool = False,
) -> list[Lookalike]:
    """The other users most like any of the seeds."""
    return queries.lookalikes(seeds, n, skip_unknown=skip_unknown)


@_route("GET", "/v1/users", bulk=True)
def users(queries: Queries) -> list[str]:
    """Every user with a rating."""
    return queries.users()


@_route("GET", "/v1/status")
def status(queries: Queries) -> Status:
    """The number of users, and the server's release."""
    return Status(len(queries), _VERSION)
