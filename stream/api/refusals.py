"""Requests that get no answer."""

import msgspec

from stream.api.messages import Problem

_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}, 503: {"retry-after": "2"}}


class Refusal(Exception):
    def __init__(self, status: int, cause: str, user: str | None = None) -> None:
        self.status, self.headers = status, _HEADERS.get(status, {})
        self.body = msgspec.json.encode(Problem(cause, user))
