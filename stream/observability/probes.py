"""The metrics port: /metrics, /healthz and /readyz. It serves no user data."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client.exposition import choose_encoder

from stream.http.server import Message, Receive, Send, listen, reply, serving_http
from stream.observability.metrics import Metrics
from stream.settings import MetricsSettings

DEFAULT_PORT = 9464
# Far longer than any one piece of work, or than compiling on a slow machine.
_SECONDS_UNTIL_STUCK = 180


class Health:
    """What the worker says of itself."""

    def __init__(self) -> None:
        self.not_ready: str | None = "starting"
        self.beat()

    def beat(self) -> None:
        """The worker is working, or knowingly waiting."""
        self._last_beat = time.monotonic()

    @property
    def stuck(self) -> bool:
        return time.monotonic() - self._last_beat > _SECONDS_UNTIL_STUCK


@contextmanager
def serving_probes(settings: MetricsSettings, metrics: Metrics, health: Health) -> Iterator[str]:
    """Serve until the block ends. Gives the URL."""

    async def answer(scope: Message, receive: Receive, send: Send) -> None:
        path = scope["path"]
        if path == "/metrics":
            encode, content_type = choose_encoder(
                dict(scope["headers"]).get(b"accept", b"").decode("latin-1")
            )
            await reply(send, 200, encode(metrics.registry), content_type)
        elif path in ("/healthz", "/readyz"):
            trouble = "stuck" if health.stuck else health.not_ready if path == "/readyz" else None
            await reply(send, 503 if trouble else 200, f"{trouble or 'ok'}\n".encode(), "text/plain")
        else:
            await reply(send, 404, b"try /metrics, /healthz or /readyz\n", "text/plain")

    listener = listen(settings.metrics_host, settings.metrics_port, DEFAULT_PORT, "--metrics-port")
    with serving_http(answer, listener, connections=64, cpu_share=0.2) as url:
        yield url
