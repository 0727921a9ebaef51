"""The worker's loop. One thread takes the steps in turn; only searching and the API use others."""

import logging
import threading
import time
from contextlib import ExitStack, suppress

from stream.deployment.deployment import Deployment
from stream.input.formats import FormatSettings
from stream.kafka.cluster import Unreachable
from stream.kafka.reader import has_reached
from stream.kafka.settings import WorkerSettings
from stream.kafka.transactions import Transactions
from stream.observability.metrics import TOPICS
from stream.observability.status import Status
from stream.settings import ListSettings
from stream.state.state import State
from stream.steps.match import Matcher
from stream.worker.backlog import Backlog
from stream.worker.follower import Follower
from stream.worker.intake_stage import IntakeStage
from stream.worker.maintenance import Maintenance
from stream.worker.match_stage import MatchStage
from stream.worker.memory import return_free_memory
from stream.worker.ownership import Ownership
from stream.worker.sketch_stage import SketchStage
from stream.worker.watermark import Watermark

log = logging.getLogger(__name__)

# The pause between turns without work grows from the first of these to the second.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.003, 0.1
_REPORT_SECONDS, _TRIM_SECONDS = 0.5, 3.0
# A worker that has been behind on other workers' sketches for this long is not ready.
_BEHIND_SECONDS = 30.0


class Worker:
    def __init__(
        self,
        deployment: Deployment,
        state: State,
        settings: WorkerSettings,
        formats: FormatSettings,
        lists: ListSettings,
        status: Status,
        closing: ExitStack,
    ) -> None:
        """Catch up with the sketches topic, and only then ask the group for work."""
        names, metrics = deployment.names, status.metrics
        self._state, self._status, self._metrics = state, status, metrics
        metrics.topic_roles = {getattr(names, role): role for role in TOPICS}
        worker_id = f"{names.name}-{settings.worker_id or state.manifest.worker_id}"
        transactions = Transactions(
            deployment.cluster, worker_id, deployment.largest_message, metrics, status.waiting
        )
        self._matcher = Matcher(state.population, lists, deployment.partitions)
        self._follower = Follower(deployment, state, self._matcher)
        closing.callback(self._follower.reader.close)
        self._restore(deployment)

        self._ownership = Ownership(deployment, self._follower, self._matcher, transactions, metrics)
        closing.callback(self._ownership.close)
        self._forwarder = IntakeStage(deployment, formats, settings.stop_on_rejects, transactions, metrics)
        closing.callback(self._forwarder.close)
        self._applier = SketchStage(names, state, self._ownership, self._follower, transactions, metrics)
        self._backlog = Backlog(deployment, self._forwarder, self._ownership, self._follower)
        self._publisher = MatchStage(names.output, self._matcher, self._ownership, transactions, metrics)
        window = state.population.window
        steps = self._forwarder, self._ownership, self._applier
        self._horizon = window and Watermark(window, deployment, *steps)
        self._chores = Maintenance(deployment, state, transactions, self._ownership, self._follower, metrics)
        closing.callback(self._chores.close)
        self._last_change = self._next_report = 0.0
        self._trim_at: float | None = None
        self._was_settled = False
        self._current_at: float | None = None  # when this worker last had everyone's sketches

    def run(self, stop: threading.Event) -> None:
        pause = _SHORTEST_PAUSE
        while not stop.is_set():
            worked = self._turn()
            self._report(worked)
            pause = _SHORTEST_PAUSE if worked else min(_LONGEST_PAUSE, 1.1 * pause)
            if worked:
                self._trim_at = self._trim_at or time.monotonic() + _TRIM_SECONDS
            self._trim()
            if not worked:
                self._forwarder.reader.wait(pause)

    def _trim(self) -> None:
        now = time.monotonic()
        if self._trim_at and (self._was_settled or now > self._trim_at):
            if self._was_settled:
                self._state.store.release_write_buffer()
            return_free_memory()
            self._trim_at = None if self._was_settled else now + _TRIM_SECONDS

    def _turn(self) -> bool:
        timing = self._metrics.timing
        with timing("follow"):
            changed = self._follower.step()
            worked = self._ownership.step()
        with timing("intake"):
            worked |= self._forwarder.step()
        with timing("sketch"):
            self._ownership.inbox.expect(self._forwarder.forwarded)
            self._backlog.step(self._forwarder.has_backlog, self._applier.is_flooded)
            changed |= self._applier.step(self._forwarder.has_backlog or self._backlog.is_at_intake)
            if self._horizon:
                self._horizon.step()
            if changed:
                self._last_change = time.monotonic()
                self._state.population.tidy_items()
        with timing("match"):
            backlog = self._applier.has_backlog or self._follower.has_backlog or self._backlog.is_passing
            worked |= self._publisher.step(backlog, self._last_change)
        self._chores.step()
        return worked or changed

    def _restore(self, deployment: Deployment) -> None:
        follower, population = self._follower, self._state.population
        ends = None
        while ends is None:
            self._status.waiting()
            with suppress(Unreachable):
                ends = deployment.cluster.ends(follower.positions, stable=True)
        first, last = sum(follower.positions.values()), sum(ends.values())
        while not has_reached(follower.positions, ends):
            with self._metrics.timing("follow"):
                if not follower.step():
                    time.sleep(_SHORTEST_PAUSE)
            population.tidy_items()
            self._metrics.users.set(population.size)
            self._status.restoring("Kafka", (sum(follower.positions.values()) - first) / max(1, last - first))
        self._status.restored(population.size)

    def _report(self, worked: bool) -> None:
        metrics, now = self._metrics, time.monotonic()
        self._status.health.beat()
        if worked:
            metrics.settled.set(0)
            self._was_settled = False
        if now < self._next_report and (worked or self._was_settled or not self._matcher.is_settled):
            return
        self._next_report = now + _REPORT_SECONDS
        parts = self._forwarder, self._applier, self._matcher, self._horizon
        settled = self._ownership.is_complete and self._follower.reader.is_at_end()
        settled &= not worked and all(part.is_settled for part in parts if part)
        if settled and not self._was_settled:
            metrics.settled_at.set_to_current_time()
        self._was_settled = settled
        if not self._follower.has_backlog and (self._current_at or self._ownership.is_complete):
            self._current_at = now
        behind = self._current_at is None or now - self._current_at > _BEHIND_SECONDS
        self._status.set_ready("catching up" if behind else None)

        population = self._state.population
        waiting, oldest = self._matcher.waiting()
        metrics.lists_waiting.set(waiting)
        metrics.oldest_waiting.set(oldest)
        metrics.lag.labels("input").set(self._forwarder.lag())
        metrics.lag.labels("events").set(self._ownership.inbox.lag())
        metrics.lag.labels("sketches").set(self._follower.reader.lag())
        metrics.users.set(population.size)
        metrics.partitions.set(len(self._ownership.active))
        metrics.index_bytes.set(population.nbytes + self._matcher.nbytes)
        metrics.store_bytes.set(self._state.store.nbytes)
        metrics.settled.set(self._was_settled)
