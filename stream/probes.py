"""The metrics port: /metrics, /healthz and /readyz. It serves no user data."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client.exposition import choose_encoder

from stream.listening import listen, url_of
from stream.metrics import Metrics
from stream.settings import MetricsSettings

log = logging.getLogger(__name__)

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

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                encode, content_type = choose_encoder(self.headers.get("Accept", ""))
                self._reply(200, encode(metrics.registry), content_type)
            elif path in ("/healthz", "/readyz"):
                trouble = "stuck" if health.stuck else health.not_ready if path == "/readyz" else None
                self._reply(503 if trouble else 200, f"{trouble or 'ok'}\n".encode())
            else:
                self._reply(404, b"try /metrics, /healthz or /readyz\n")

        def _reply(self, status: int, body: bytes, content_type: str = "text/plain") -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        def handle_error(self, request: Any, client_address: Any) -> None:
            log.debug("a metrics request failed", exc_info=True)  # as when a prober hangs up

    listener = listen(settings.metrics_host, settings.metrics_port, DEFAULT_PORT, "--metrics-port")
    with Server(("", 0), Handler, bind_and_activate=False) as server:
        server.socket.close()
        server.socket = listener
        threading.Thread(target=server.serve_forever, args=(0.2,), name="probes", daemon=True).start()
        try:
            yield url_of(listener)
        finally:
            server.shutdown()
