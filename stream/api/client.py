"""The methods of `Queries`, answered by a server. It imports no kernels, and so starts quickly."""

import math
import ssl
from collections.abc import Iterable
from typing import Any, Self

import httpx
import msgspec

from sketchcf.results import (
    MAX_RECOMMENDATIONS,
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
from sketchcf.settings import MAX_NEIGHBORS, Ranking, require_range
from stream.api.messages import MAX_BATCH_ROWS, Problem, Rated, Status
from stream.api.settings import HOW_TO_GIVE_A_TOKEN
from stream.errors import StreamError

# This many pairs of the longest IDs, spelled the longest way, still fit in one body.
_BATCH = 500
_TIMEOUT = httpx.Timeout(300, connect=10)


def _id(value: Any) -> str:
    if isinstance(value, bool) or not (isinstance(value, str) or hasattr(value, "__index__")):
        raise ValueError(f"IDs are integers or strings, not {value!r}")
    return str(value)


def _ids(values: Iterable[Any]) -> list[str]:
    if isinstance(values, str | bytes):
        raise TypeError(f"expected a list of IDs, not a single {type(values).__name__}")
    return list(map(_id, values))


def _history(history: History) -> list[Rated]:
    ratings = [Rated(_id(item), float(rating)) for item, rating in pairs_in(history)]
    for it in ratings:
        if not math.isfinite(it.rating):
            raise ValueError(f"the rating of item {it.item!r} in the history is not a finite number")
    return ratings


def _narrowing(exclude: Iterable[Any], tags: Iterable[str], only: Iterable[Any] | None) -> dict[str, Any]:
    if isinstance(tags, str | bytes):
        raise TypeError(f"expected a list of tags, not a single {type(tags).__name__}")
    listed = [str(tag) if isinstance(tag, str) else tag for tag in tags]  # NumPy's strings are not JSON
    return {"exclude": _ids(exclude), "tags": listed, "only": None if only is None else _ids(only)}


def _audience(seeds: Iterable[Any], n: int | str, by: Resemblance, skip_unknown: bool) -> dict[str, Any]:
    return {"seeds": _ids(seeds), "n": n, "by": by, "skip_unknown": skip_unknown}


def _address(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url if "://" in url else f"http://{url}")
    except httpx.InvalidURL, UnicodeError:
        address = httpx.URL()
    # The text is not repeated, because it may hold a password.
    if address.scheme not in ("http", "https") or not address.host or address.userinfo or address.query:
        raise StreamError("--url must be like http://HOST:PORT, without a user name, password or query")
    return address


class RemoteQueries:
    """Raises what `Queries` raises, and a StreamError when the server gives no answer."""

    def __init__(self, url: str, token: str | None = None) -> None:
        self._url = _address(url)
        self._http = httpx.Client(
            base_url=self._url,
            headers={"authorization": f"Bearer {token}"} if token else {},
            timeout=_TIMEOUT,
            trust_env=False,  # a proxy named in the environment would see the token
            # Loading the certificates takes longer than a query, so plain HTTP goes without.
            verify=ssl.create_default_context()
            if self._url.scheme == "https"
            else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        )

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        return self._ask("GET", "status", Status).users

    def __contains__(self, user: str | int) -> bool:
        try:
            return bool(self.neighbor_records([user], 1))
        except UnknownUserError, ValueError:
            return False

    def users(self) -> list[str]:
        return self._ask("GET", "users", list[str])

    def similarity(self, user: str | int, other: str | int) -> Similarity:
        return self._ask("GET", "similarity", Similarity, user=_id(user), other=_id(other))

    def neighbors(self, user: str | int, n: int = 20, rank_by: Ranking = "jaccard") -> list[Neighbor]:
        return self.neighbors_many([user], n, rank_by)[0]

    def neighbors_many(
        self, users: Iterable[Any], n: int = 20, rank_by: Ranking = "jaccard"
    ) -> list[list[Neighbor]]:
        return self._search("neighbors/detailed", list[list[Neighbor]], users, n, rank_by)

    def neighbor_records(
        self, users: Iterable[Any], n: int = 20, rank_by: Ranking = "jaccard"
    ) -> list[NeighborList]:
        return self._search("neighbors", list[NeighborList], users, n, rank_by)

    def show(self, user: str | int, n: int = 20, rank_by: Ranking = "jaccard") -> Holdings:
        return self._ask("GET", "show", Holdings, user=_id(user), n=n, rank_by=rank_by)

    def predict(self, user: str | int, item: str | int, weight: Weight = "kendall") -> Prediction:
        return self._ask("GET", "predict", Prediction, user=_id(user), item=_id(item), weight=weight)

    def predict_many(
        self, users: Iterable[Any], items: Iterable[Any], weight: Weight = "kendall"
    ) -> list[Prediction]:
        users, items, found = _ids(users), _ids(items), []
        if len(users) != len(items):
            raise ValueError(f"columns differ in length: {len(users):,} users, {len(items):,} items")
        for first in range(0, len(users), _BATCH):
            pairs = {"users": users[first : first + _BATCH], "items": items[first : first + _BATCH]}
            found += self._ask("POST", "predict", list[Prediction], weight=weight, **pairs)
        return found

    def recommend(
        self,
        user: str | int | None = None,
        n: int = 10,
        *,
        by: Order = "votes",
        exclude: Iterable[Any] = (),
        history: History | None = None,
        tags: Iterable[str] = (),
        only: Iterable[Any] | None = None,
        because: bool = False,
    ) -> list[Recommendation]:
        question = _narrowing(exclude, tags, only) | {
            "user": None if user is None else _id(user),
            "history": None if history is None else _history(history),
        }
        return self._ask("POST", "recommend", list[Recommendation], n=n, by=by, because=because, **question)

    def recommend_many(
        self,
        users: Iterable[Any],
        n: int = 10,
        *,
        by: Order = "votes",
        exclude: Iterable[Any] = (),
        tags: Iterable[str] = (),
        only: Iterable[Any] | None = None,
        because: bool = False,
    ) -> list[list[Recommendation]]:
        require_range("n", n, 1, MAX_RECOMMENDATIONS)
        question = _narrowing(exclude, tags, only) | {"by": by, "because": because}
        return self._for_each("recommend/many", list[list[Recommendation]], users, n, **question)

    def similar_items(
        self,
        item: str | int,
        n: int = 10,
        *,
        exclude: Iterable[Any] = (),
        tags: Iterable[str] = (),
        only: Iterable[Any] | None = None,
    ) -> list[Recommendation]:
        question = _narrowing(exclude, tags, only)
        return self._ask("POST", "similar-items", list[Recommendation], item=_id(item), n=n, **question)

    def lookalikes(
        self,
        seeds: Iterable[Any],
        n: int | str = 100,
        *,
        by: Resemblance = "common",
        skip_unknown: bool = False,
    ) -> list[Lookalike]:
        return self._ask("POST", "lookalikes", list[Lookalike], **_audience(seeds, n, by, skip_unknown))

    def lookalike_lift(
        self,
        seeds: Iterable[Any],
        n: int | str = 100,
        *,
        by: Resemblance = "common",
        skip_unknown: bool = False,
    ) -> Lift | None:
        return self._ask("POST", "lookalikes/lift", Lift | None, **_audience(seeds, n, by, skip_unknown))

    def _search(self, path: str, result: Any, users: Iterable[Any], n: int, rank_by: Ranking) -> list[Any]:
        require_range("n", n, 1, MAX_NEIGHBORS)
        return self._for_each(path, result, users, n, rank_by=rank_by)

    def _for_each(self, path: str, result: Any, users: Iterable[Any], n: int, **question: Any) -> list[Any]:
        names, batch = _ids(users), min(_BATCH, MAX_BATCH_ROWS // n)
        batches = (names[first : first + batch] for first in range(0, len(names), batch))
        return [row for it in batches for row in self._ask("POST", path, result, users=it, n=n, **question)]

    def _ask(self, method: str, path: str, result: Any, **question: Any) -> Any:
        try:
            if method == "GET":
                response = self._http.get(f"/v1/{path}", params=question)
            else:
                body, headers = msgspec.json.encode(question), {"content-type": "application/json"}
                response = self._http.post(f"/v1/{path}", content=body, headers=headers)
        except UnicodeError:
            raise ValueError("an ID is not valid Unicode text") from None
        except httpx.InvalidURL:
            raise ValueError("an ID is too long") from None
        except httpx.HTTPError as error:
            raise StreamError(f"no answer from {self._url}: {error}") from None
        status = response.status_code
        try:
            found = msgspec.json.decode(response.content, type=result if status == 200 else Problem)
        except msgspec.DecodeError, UnicodeError, RecursionError:
            raise StreamError(f"{self._url} answered HTTP {status}, and not as sketchcf's API does") from None
        if status == 200:
            return found
        if found.user is not None:
            raise UnknownUserError(found.user)
        if status in (400, 413):
            raise ValueError(found.error)
        remedy = f"; {HOW_TO_GIVE_A_TOKEN}" if status == 401 else ""
        raise StreamError(f"{self._url} answered HTTP {status}: {found.error}{remedy}")
