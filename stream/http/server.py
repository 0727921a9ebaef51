"""An HTTP server on a thread of its own, with bounded connections and a bounded share of the CPU."""

import asyncio
import errno
import logging
import selectors
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from stream.errors import StreamError
from stream.http.throttle import Allowance

type Message = MutableMapping[str, Any]
type Receive = Callable[[], Awaitable[Message]]
type Send = Callable[[Message], Awaitable[None]]
type App = Callable[[Message, Receive, Send], Awaitable[None]]

MAX_HEAD_BYTES = 32 * 1024
# Longer than the 60 s for which common load balancers reuse a connection.
_KEEP_ALIVE_SECONDS = 75


def listen(host: str, port: int | None, default: int, option: str) -> socket.socket:
    """Listen on the port given. Without one, on the default, or on a free port if that is taken."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, default if port is None else port), family=family, backlog=512)
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return listen(host, 0, default, option)
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise StreamError(f"cannot listen on {host} port {port or default} ({option}): {cause}") from None


async def reply(
    send: Send, status: int, body: bytes, content_type: str, headers: Mapping[str, str] | None = None
) -> None:
    headers = {"content-type": content_type, "content-length": str(len(body)), **(headers or {})}
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": status, "headers": encoded})
    await send({"type": "http.response.body", "body": body})


def _bounded_protocol(most: int) -> type[H11Protocol]:
    """Past `most` connections the longest silent one is dropped.

    So idle clients can neither lock others out nor use up the descriptors that RocksDB and Kafka need.
    """
    by_last_word: dict[H11Protocol, asyncio.Transport] = {}

    class Bounded(H11Protocol):
        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            # asyncio does not recognise this listener as TCP, and a reply's body would wait 40 ms.
            transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            by_last_word[self] = transport
            if len(by_last_word) > most:
                by_last_word.pop(next(iter(by_last_word))).abort()

        def data_received(self, data: bytes) -> None:
            if self in by_last_word:
                by_last_word[self] = by_last_word.pop(self)
            super().data_received(data)

        def connection_lost(self, exc: Exception | None) -> None:
            by_last_word.pop(self, None)
            super().connection_lost(exc)

    return Bounded


class _PacedSelector(selectors.DefaultSelector):
    """Paces the whole event loop, so that requests which are refused or malformed count too."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self._allowance = Allowance(share)

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        self._allowance.rest_if_spent()
        return super().select(timeout)


@contextmanager
def serving_http(app: App, listener: socket.socket, *, connections: int, cpu_share: float) -> Iterator[str]:
    """Serve until the block ends. Gives the URL."""
    # Its warnings are about clients' mistakes, one line each, and would let anyone fill the log.
    logging.getLogger("uvicorn").setLevel(logging.ERROR)
    config = uvicorn.Config(
        app,
        http=_bounded_protocol(connections),
        interface="asgi3",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,  # URLs hold user IDs
        proxy_headers=False,
        server_header=False,
        backlog=connections // 2,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        h11_max_incomplete_event_size=MAX_HEAD_BYTES,
    )
    server = uvicorn.Server(config)

    def run() -> None:
        with asyncio.Runner(
            loop_factory=lambda: asyncio.SelectorEventLoop(_PacedSelector(cpu_share))
        ) as loop:
            loop.run(server.serve([listener]))

    host, port = listener.getsockname()[:2]
    thread = threading.Thread(target=run, name="http", daemon=True)
    thread.start()
    try:
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    finally:
        server.should_exit = True
        thread.join(2)  # a client that never finishes must not hold up the stop
