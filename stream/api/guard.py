"""What a request must pass before it reaches a route. This part is light enough to start at once."""

import asyncio
import hashlib
import hmac
import re
import time
from collections.abc import Awaitable, Callable

from stream.api.messages import MAX_BODY_BYTES, Refusal
from stream.api.settings import is_loopback
from stream.http.server import MAX_HEAD_BYTES, App, Message, Receive, Send, reply

DOCUMENT_PATH = "/openapi.json"
_BODY_SECONDS = 30
_MAX_HELD_BYTES = 8 * MAX_BODY_BYTES
_HOST = re.compile(r"(?:\[(.+)\]|([^:]+))(?::\d*)?")


def _digest(token: bytes) -> bytes:
    """Digests have one length, so comparing them does not show the token's."""
    return hashlib.sha256(token).digest()


class Guard:
    def __init__(
        self,
        token: str | None,
        application: Callable[[], Awaitable[App]],
        observe: Callable[[str, int, float], None],
    ) -> None:
        """`application` may raise a Refusal. `observe` is told each request's route, status and seconds."""
        self._token = token and _digest(token.encode())
        self._application, self._observe = application, observe
        self._held = 0  # bytes in the bodies of requests that are under way

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        started, status, body = time.perf_counter(), 500, bytearray()

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        async def whole_body() -> Message:
            return {"type": "http.request", "body": bytes(body)}

        try:
            self._check_head(scope)
            application = await self._application()
            await self._read(receive, body)
            await application(scope, whole_body, noting_status)
        except Refusal as refusal:
            await reply(noting_status, refusal.status, refusal.body, "application/json", refusal.headers)
        finally:
            self._held -= len(body)
            # A route's name, never the client's path: labels must be few, and hold no user data.
            self._observe(getattr(scope.get("route"), "name", "none"), status, time.perf_counter() - started)

    def _check_head(self, scope: Message) -> None:
        headers = dict(scope["headers"])
        if not self._token:
            # A web page can point a name of its own at 127.0.0.1, and then read what answers there.
            host = _HOST.fullmatch(headers.get(b"host", b"").decode("latin-1"))
            if not host or not is_loopback(host[1] or host[2]):
                raise Refusal(403, "without a token, the API answers only as localhost or a loopback address")
        elif scope["path"] != DOCUMENT_PATH:
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(_digest(token.strip()), self._token):
                raise Refusal(401, "the bearer token is missing or wrong")
        if len(scope["query_string"]) > MAX_HEAD_BYTES:
            raise Refusal(400, f"a URL may hold at most {MAX_HEAD_BYTES // 1024} KiB; use POST")
        _require_fitting(int(headers.get(b"content-length", 0)))

    async def _read(self, receive: Receive, body: bytearray) -> None:
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                while (message := await receive())["type"] == "http.request":
                    body += (chunk := message.get("body", b""))
                    self._held += len(chunk)
                    _require_fitting(len(body))
                    if chunk and self._held > _MAX_HELD_BYTES:
                        raise Refusal(429, "too many large requests are under way; try again")
                    if not message.get("more_body"):
                        return
        except TimeoutError:
            pass
        raise Refusal(408, f"the body did not arrive whole within {_BODY_SECONDS} seconds")


def _require_fitting(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise Refusal(413, f"a request body may hold at most {MAX_BODY_BYTES // 2**20} MiB")
