"""What a worker does now and then: watch its topics, and bound how long old records last."""

import logging
import threading
import time
import zlib
from collections.abc import Collection, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from stream.deployment.deployment import Deployment
from stream.deployment.replication import Replication
from stream.errors import StreamError
from stream.kafka.cluster import Unreachable
from stream.kafka.transactions import Aborted, Transactions
from stream.observability.metrics import Metrics
from stream.state.state import State
from stream.state.store import StoreError

log = logging.getLogger(__name__)

_SYNC_SECONDS = 600
_NOBODY = b"sketchcf-no-such-user-5d1c0e7a"
_UNUSED_KEYS = {"lists": _NOBODY, "pairs": b'{"user":"%s","neighbor":"%s"}' % (_NOBODY, _NOBODY)}


class Maintenance:
    def __init__(
        self, deployment: Deployment, state: State, transactions: Transactions, metrics: Metrics
    ) -> None:
        self._deployment, self._cluster, self._names = deployment, deployment.cluster, deployment.names
        self._state, self._store, self._windowed = state, state.store, state.is_windowed
        self._transactions, self._metrics = transactions, metrics
        # Each worker has its own phase, or all would rewrite their stores at once.
        self._phase = zlib.crc32(state.manifest.worker_id.encode()) / 2**32
        self._replication = Replication(deployment, metrics)
        self._trimmed: dict[int, int] = {}
        self._trimming: list[Future[Any]] = []
        self._trim_failed = False
        self._period = self._current_period()
        self._purge: threading.Thread | None = None

    def step(self, applied: Mapping[int, int], owns_all_assigned: bool, is_current: bool) -> None:
        """`applied` has the offsets of this worker's partitions of the events topic."""
        try:
            self._deployment.check_unchanged()
            self._replication.check()
            self._trim_events(applied)
            self._note_sync(is_current)
            if self._period != self._current_period() and owns_all_assigned:
                self._close_segments(applied)
                self._purge_store()
                self._period = self._current_period()
        except Unreachable:
            self._metrics.kafka_up.set(0)
        except Aborted:
            pass
        self._cluster.poll()

    def close(self) -> None:
        if self._purge and self._purge.is_alive():
            self._store.stop_background_work()
            self._purge.join()

    def _current_period(self) -> int:
        # By the calendar, so that restarts do not put it off. A little longer than a segment lasts.
        return int(time.time() / (1.1 * self._names.roll_seconds) + self._phase)

    def _trim_events(self, applied: Mapping[int, int]) -> None:
        """Delete the events that have been applied."""
        cluster, topic = self._cluster, self._names.events
        if not all(future.done() for future in self._trimming):
            return
        try:
            for future in self._trimming:
                cluster.answer(future, f"delete applied records from {topic}")
            self._trim_failed = False
        except Unreachable as error:
            if not self._trim_failed:
                log.warning("applied events are not being deleted; retrying", extra={"cause": str(error)})
            self._trimmed, self._trim_failed = {}, True
        self._metrics.deletion_failing.set(self._trim_failed)
        moved = {(topic, number): at for number, at in applied.items() if at > self._trimmed.get(number, 0)}
        self._trimming = cluster.delete_records(moved)
        self._trimmed = dict(applied)

    def _note_sync(self, is_current: bool) -> None:
        if not self._windowed:
            return
        age = time.time() - (self._store.synced_at() or time.time() - _SYNC_SECONDS - 1)
        if age > self._deployment.stale_seconds:
            raise StreamError("this worker has long been behind and may have missed removals; restart it")
        if age > _SYNC_SECONDS and is_current:
            self._store.set_synced_at(int(time.time()))

    def _close_segments(self, active: Collection[int]) -> None:
        """Kafka cleans only closed segments, and only a new record closes one. An aborted one does too.

        Consumers that read even those see a tombstone for a user who does not exist.
        """
        names = self._names
        if active:
            topics = names.events, names.sketches, names.output
            key = _UNUSED_KEYS[self._deployment.output_form]
            self._transactions.write_and_abort({(it, n): [(key, None)] for it in topics for n in active})

    def _purge_store(self) -> None:
        def purge() -> None:
            with suppress(StoreError):  # the next write reports it
                self._store.purge()

        if (self._state.may_hold_erased or self._windowed) and not (self._purge and self._purge.is_alive()):
            self._state.may_hold_erased = False
            log.info("rewriting the store, to drop what was erased")
            self._purge = threading.Thread(target=purge, name="purge")
            self._purge.start()
