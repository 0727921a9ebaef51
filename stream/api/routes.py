"""The API's routes, each with the query that answers it. A docstring is the route's summary."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, TypeAlias, get_type_hints

from sketchcf.population import paced
from sketchcf.queries import Queries
from sketchcf.results import Lookalike, Neighbor, NeighborList, Prediction, Recommendation, Similarity
from stream.api import messages

Answer: TypeAlias = Callable[[Queries, Any], Any]

_VERSION = version("sketchcf")


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    answer: Answer
    question: type[messages.Question]
    result: Any
    bulk: bool  # may take seconds, so it waits apart from the others


ROUTES: list[Route] = []


def _route(method: str, path: str, *, bulk: bool = False) -> Callable[[Answer], Answer]:
    def register(answer: Answer) -> Answer:
        hints = get_type_hints(answer)
        ROUTES.append(Route(method, path, answer, hints["asked"], hints["return"], bulk))
        return answer

    return register


def _in_slices(search: Callable[..., list[Any]], asked: messages.AskManyNeighbors) -> list[Any]:
    """One search would keep the lock, and so hold up the stream, for the whole batch."""
    slices = paced(len(asked.users), 2, 1024)
    return [row for some in slices for row in search(asked.users[some], asked.n, asked.rank_by)]


@_route("GET", "/v1/neighbors")
def neighbors(queries: Queries, asked: messages.AskNeighbors) -> NeighborList:
    """The users most like one user, as the worker publishes them."""
    return queries.neighbor_records([asked.user], asked.n, asked.rank_by)[0]


@_route("POST", "/v1/neighbors", bulk=True)
def neighbors_many(queries: Queries, asked: messages.AskManyNeighbors) -> list[NeighborList]:
    """The neighbors of many users, in order."""
    return _in_slices(queries.neighbor_records, asked)


@_route("POST", "/v1/neighbors/detailed", bulk=True)
def neighbors_detailed(queries: Queries, asked: messages.AskManyNeighbors) -> list[list[Neighbor]]:
    """The neighbors of many users, unrounded and with cosine and Hamming distance."""
    return _in_slices(queries.neighbors_many, asked)


@_route("GET", "/v1/similarity")
def similarity(queries: Queries, asked: messages.AskSimilarity) -> Similarity:
    """How alike two users are."""
    return queries.similarity(asked.user, asked.other)


@_route("GET", "/v1/predict")
def predict(queries: Queries, asked: messages.AskPrediction) -> Prediction:
    """The rating that a user would give an item."""
    return queries.predict(asked.user, asked.item, asked.weight)


@_route("POST", "/v1/predict", bulk=True)
def predict_many(queries: Queries, asked: messages.AskManyPredictions) -> list[Prediction]:
    """Predictions for many pairs, in order."""
    return queries.predict_many(asked.users, asked.items, asked.weight)


@_route("GET", "/v1/recommend")
def recommend(queries: Queries, asked: messages.AskRecommendations) -> list[Recommendation]:
    """Items that a user has not rated, best first."""
    return queries.recommend(asked.user, asked.n, by=asked.by, exclude=asked.exclude)


@_route("POST", "/v1/recommend")
def recommend_ad_hoc(queries: Queries, asked: messages.AskAdHocRecommendations) -> list[Recommendation]:
    """Recommendations for a history that is not stored, or with a long list of exclusions."""
    return queries.recommend(asked.user, asked.n, by=asked.by, exclude=asked.exclude, history=asked.history)


@_route("POST", "/v1/lookalikes", bulk=True)
def lookalikes(queries: Queries, asked: messages.AskLookalikes) -> list[Lookalike]:
    """The other users most like any of the seeds."""
    return queries.lookalikes(asked.seeds, asked.n, skip_unknown=asked.skip_unknown)


@_route("GET", "/v1/users", bulk=True)
def users(queries: Queries, asked: messages.Question) -> list[str]:
    """Every user with a rating."""
    return queries.users()


@_route("GET", "/v1/status")
def status(queries: Queries, asked: messages.Question) -> messages.Status:
    """The number of users, and the server's release."""
    return messages.Status(len(queries), _VERSION)
