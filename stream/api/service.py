"""The API's port, open from a process's start, and the sketches that come to stand behind it."""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING

from stream.api.backend import Backend
from stream.api.guard import Guard
from stream.api.messages import Refusal, unavailable
from stream.api.settings import ApiSettings
from stream.http.server import App, listen, serving_http
from stream.observability.metrics import Metrics
from stream.observability.status import Status

if TYPE_CHECKING:
    from sketchcf.queries import Queries

log = logging.getLogger(__name__)

DEFAULT_PORT = 8080
MAX_CONNECTIONS = 256


class Api:
    def __init__(self, cpu_share: float, sharded: bool) -> None:
        self.url = ""
        self._backend = Backend(cpu_share, sharded)
        self._built: Future[App] = Future()
        self._built.set_running_or_notify_cancel()  # so that no request that gives up can cancel it
        self._metrics: Metrics | None = None

    @contextmanager
    def answering(self, source: Callable[[], Queries], metrics: Metrics) -> Iterator[None]:
        """Answer until the block ends. `source` gives the present sketches, or raises a Refusal."""
        self._backend.queries, self._metrics = source, metrics
        log.info("listening for queries", extra={"api": self.url})
        ended = threading.Event()
        builder = threading.Thread(target=self._build, args=(ended,), name="api-import")
        builder.start()
        try:
            yield
        finally:
            self._backend.queries = lambda: unavailable("stopping")
            ended.set()
            builder.join()

    def answering_once_restored(self, queries: Queries, status: Status) -> AbstractContextManager[None]:
        def source() -> Queries:
            is_whole = status.has_restored and not status.awaits_catalog
            return queries if is_whole else unavailable(status.why_not_ready())

        return self.answering(source, status.metrics)

    def _build(self, ended: threading.Event) -> None:
        """Once restored, a worker waits for Kafka to give it partitions. The import hides in that wait."""
        while not ended.wait(0.02):
            with suppress(Refusal):
                self._backend.queries()
                break
        else:
            return
        try:
            from stream.api.application import build_application

            self._built.set_result(build_application(self._backend))
        except Exception as error:  # for the requests, which would otherwise wait for ever
            self._built.set_exception(error)

    async def application(self) -> App:
        self._backend.queries()
        return self._built.result() if self._built.done() else await asyncio.wrap_future(self._built)

    def observe(self, route: str, status: int, seconds: float) -> None:
        if self._metrics:
            self._metrics.api_latency.labels(route, status).observe(seconds)


@contextmanager
def serving_api(settings: ApiSettings, cpu_share: float, sharded: bool = False) -> Iterator[Api]:
    """Listen until the block ends, with 503 for an answer outside of `Api.answering`.

    `cpu_share` is the most of a core that the API's server, and each of its two lanes, may take.
    """
    api = Api(cpu_share, sharded)
    guard = Guard(settings.token(), api.application, api.observe)
    listener = listen(settings.api_host, settings.api_port, DEFAULT_PORT, "--api-port")
    with serving_http(guard, listener, connections=MAX_CONNECTIONS, cpu_share=cpu_share) as url:
        api.url = url
        yield api
