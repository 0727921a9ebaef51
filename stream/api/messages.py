"""What the server and the client share: limits, refusals, and the answers that are not the library's."""

from typing import NoReturn

import msgspec

MAX_BODY_BYTES = 8 * 2**20
MAX_BATCH = 10_000  # users, or pairs, in one request
MAX_RECOMMENDED_USERS = 1000  # which keep the other bulk queries waiting for seconds
MAX_BATCH_ROWS = 100_000  # users times n

_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}, 503: {"retry-after": "2"}}


class Status(msgspec.Struct):
    """`users` counts those with a rating."""

    users: int
    version: str


class Rated(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """One rating of a history."""

    item: str | int
    rating: float


class Problem(msgspec.Struct, omit_defaults=True):
    """Why there is no answer. `user` is the ID that is unknown, if that is the cause."""

    error: str
    user: str | None = None


class Refusal(Exception):
    def __init__(self, status: int, cause: str, user: str | None = None) -> None:
        self.status, self.headers = status, _HEADERS.get(status, {})
        self.body = msgspec.json.encode(Problem(cause, user))


def unavailable(reason: str | None) -> NoReturn:
    raise Refusal(503, f"no answers for now: {reason}") from None
