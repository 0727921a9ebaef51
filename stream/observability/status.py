"""What a worker tells the outside about itself, and how it is told to stop."""

import logging
import threading
import time

from stream.observability.metrics import Metrics
from stream.observability.probes import Health

log = logging.getLogger(__name__)

_PROGRESS_SECONDS = 2.0
# How long a worker that was told to stop waits for Kafka to take its last transaction.
_STOP_SECONDS = 8.0


class Stopping(Exception):
    """The worker was told to stop, and has nothing left that it can commit."""


class Status:
    def __init__(self, stop: threading.Event) -> None:
        self.metrics, self.health = Metrics(), Health()
        self.has_restored = False  # until then, queries would miss users
        self.awaits_catalog = False  # until it is read, queries could give hidden items
        self._not_ready = self.health.not_ready  # for the stream's own reasons
        self._lock = threading.RLock()
        self._stop = stop
        self._give_up_at: float | None = None
        self._started = self._logged_at = time.monotonic()

    def why_not_ready(self) -> str | None:
        return self.health.not_ready

    def waiting(self) -> None:
        """Kafka is slow to answer. That is not the worker's death."""
        self.health.beat()
        if self._stop.is_set():
            self._give_up_at = self._give_up_at or time.monotonic() + _STOP_SECONDS
            if time.monotonic() > self._give_up_at:
                log.warning("stopping without Kafka's answer; the work will be repeated if need be")
                raise Stopping

    def restoring(self, source: str, done: float) -> None:
        self.health.beat()
        if self._stop.is_set():
            raise Stopping
        self.has_restored = False
        done = min(done, 0.99)
        self.metrics.restore.set(done)
        self.set_ready(f"restoring from {source}: {done:.0%}")
        if time.monotonic() - self._logged_at > _PROGRESS_SECONDS:
            self._logged_at = time.monotonic()
            log.info("restoring", extra={"source": source, "percent": round(100 * done)})

    def restored(self, users: int) -> None:
        self.has_restored = True
        self.metrics.restore.set(1)
        self.set_ready("catching up")
        log.info("restored", extra={"users": users})

    def await_catalog(self, waiting: bool) -> None:
        with self._lock:
            self.awaits_catalog = waiting
            self.set_ready(self._not_ready)

    def set_ready(self, unless: str | None) -> None:
        with self._lock:
            self._not_ready = unless
            unless = unless or ("reading the catalog" if self.awaits_catalog else None)
            if unless is None and self.health.not_ready:
                log.info("ready", extra={"seconds_since_start": round(time.monotonic() - self._started, 2)})
            self.health.not_ready = unless
            self.metrics.ready.set(unless is None)
