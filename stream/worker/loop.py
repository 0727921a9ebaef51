"""The worker's loop. One thread takes the stages in turn; only searching and the API use others.

Data flows one way, and only the loop hands it on:

    intake stage -> events topic -> sketch stage -+-> state -> matcher -> match stage -> output
    other workers' sketches      -> follower     -+              ^
    other shards' sketches and answers ---------------------------+
"""

import threading
import time
from contextlib import ExitStack, closing, suppress

from sketchcf.shards import Everyone
from stream.deployment.deployment import Deployment
from stream.input.formats import FormatSettings
from stream.kafka.cluster import Unreachable
from stream.kafka.settings import WorkerSettings
from stream.kafka.transactions import Transactions
from stream.observability.status import Status
from stream.settings import ListSettings
from stream.shards.foreign import ForeignSketches
from stream.shards.others import OtherShards
from stream.state.state import State
from stream.steps.match import Matcher
from stream.worker.barrier import Barrier, Watermark
from stream.worker.event_buffer import EventBuffer
from stream.worker.follower import Committed, Follower
from stream.worker.intake_stage import IntakeStage
from stream.worker.maintenance import Maintenance
from stream.worker.match_stage import MatchStage
from stream.worker.memory import return_free_memory
from stream.worker.ownership import Ownership
from stream.worker.scheduler import Facts, Peers, Round, Scheduler, Task, Tuning
from stream.worker.sketch_stage import SketchStage

# A worker that has been behind on other workers' sketches for this long is not ready.
_BEHIND_SECONDS = 30.0


class Worker:
    def __init__(
        self,
        deployment: Deployment,
        state: State,
        others: OtherShards,
        settings: WorkerSettings,
        formats: FormatSettings,
        lists: ListSettings,
        tuning: Tuning,
        status: Status,
        stack: ExitStack,
    ) -> None:
        """Catch up with the sketches topic, and only then ask the groups for work."""
        names, metrics, population = deployment.names, status.metrics, state.population
        self._state, self._population, self._status, self._metrics = state, population, status, metrics
        self._health = status.health
        self._partitions, self._scheduler = deployment.partitions, Scheduler(tuning, time.monotonic)
        worker_id = f"{names.name}-{settings.worker_id or state.manifest.worker_id}"
        transactions = Transactions(
            deployment.cluster, worker_id, deployment.largest_message, metrics, status.waiting
        )
        self._others, self._foreign = (
            others,
            stack.enter_context(closing(ForeignSketches(deployment, others.peers))),
        )
        everyone = Everyone(population, others.for_lists(self._foreign.required))
        self._matcher = Matcher(everyone, lists, deployment.partitions, self._foreign.keys_since_marks)
        self._written: set[int] = set()  # partitions that this worker has lately written sketches to
        self._follower = stack.enter_context(closing(Follower(deployment, state)))
        self._restore(deployment)

        owners = stack.enter_context(closing(deployment.join_owners(transactions, metrics)))
        readers = stack.enter_context(closing(deployment.join_intake(transactions, metrics)))
        self._ownership = ownership = Ownership(deployment, owners)
        self._intake = IntakeStage(
            deployment, readers, formats, settings.stop_on_rejects, tuning, transactions, metrics
        )
        self._events = EventBuffer(deployment, tuning)
        self._sketch = SketchStage(
            names, state, others.queries, self._events, ownership, transactions, metrics
        )
        self._match = MatchStage(
            deployment,
            (lists, population.search_settings),
            self._matcher,
            self._foreign,
            ownership,
            transactions,
            metrics,
            self._scheduler.now,
        )
        self._maintenance = Maintenance(deployment, state, transactions, metrics)
        for part in self._intake, self._events, self._match, self._maintenance:
            stack.callback(part.close)
        self._peers = Barrier(deployment, readers, owners, self._follower.has_reached)
        self._watermark = Watermark(
            population, Barrier(deployment, readers, owners, self._follower.has_reached)
        )
        self._worked = self._is_settled = False
        self._current_at: float | None = None  # when this worker last had everyone's sketches

    def run(self, stop: threading.Event) -> None:
        scheduler = self._scheduler
        while not stop.is_set():
            self._worked = False
            for name, stage in (
                ("follow", self._follow),
                ("intake", self._take_input),
                ("sketch", self._apply_events),
            ):
                with self._metrics.timing(name):
                    stage()
            self._others.report(not self._follower.was_cut_short, bool(scheduler.backlog(self._facts())))
            with self._metrics.timing("match"):
                scheduler.match(self._facts(), self._publish)
            scheduler.run_if_due(Task.MARK, self._mark)
            scheduler.run_if_due(Task.MAINTENANCE, self._maintain)
            self._take_stock()
            if pause := scheduler.pause(self._worked):
                self._intake.wait(pause)
        self._match.mark(self._state.positions)

    def _facts(self) -> Facts:
        return Facts(
            input_cut_short=self._intake.was_cut_short,
            input_lags=self._intake.lags,
            decoder_is_down=self._intake.decoder_is_down,
            events_overflow=self._sketch.overflows,
            buffered_users=self._sketch.buffered_users,
            sketches_cut_short=self._follower.was_cut_short,
            has_peers=len(self._ownership.active) < self._partitions,
            peers_wait_at=self._peers.waits_at,
            other_shards_lag=self._others.peers.have_backlog(),
            shard_is_down=bool(self._others.peers.missing()),
            foreign_cut_short=self._foreign.was_cut_short,
            lists_wait=not self._matcher.is_settled or bool(self._foreign.waiting()),
            is_sweeping=self._matcher.is_sweeping,
            changed_users=self._matcher.changed_users,
        )

    def _follow(self) -> None:
        self._store(self._follower.step(self._scheduler.reading_timer()), are_own=False)
        self._release_lost()
        self._match.claim(self._ownership.claim())
        if claims := self._ownership.claims:
            self._worked |= self._match.read_back(self._state.positions, self._scheduler.reading_timer())
            ready = [
                number
                for number, claim in claims.items()
                if self._follower.has_reached(claim.sketches)
                and self._match.has_read_back(number, claim, self._state.positions)
            ]
            if ready:
                starts, self._worked = self._ownership.activate(ready), True
                for part in self._follower, self._sketch, self._match:
                    part.adopt(starts)

    def _release_lost(self) -> None:
        if lost := self._ownership.lost():
            for part in self._follower, self._sketch, self._match:
                part.release(lost)

    def _take_input(self) -> None:
        self._intake.follow_assignment()
        self._scheduler.take_input(self._facts(), self._forward)

    def _forward(self) -> bool:
        forwarded = self._intake.step(self._scheduler.transaction_timer(), self._scheduler.now())
        self._events.expect(forwarded)
        self._worked |= bool(forwarded) or self._intake.was_cut_short
        return bool(forwarded) or self._intake.decoder_is_down

    def _apply_events(self) -> None:
        scheduler = self._scheduler
        match scheduler.about_peers(self._facts()):
            case Peers.RESTART:
                self._peers.restart()
            case Peers.CANCEL:
                self._peers.cancel()
            case Peers.POLL:
                scheduler.run_if_due(Task.BARRIER, self._peers.poll)
        scheduler.run_if_due(Task.WATERMARK, lambda: self._watermark.advance(list(self._ownership.active)))
        had_backlog = scheduler.backlog(self._facts())  # asked first, since a planned pass counts as one
        if self._sketch.plan(scheduler.gathers(self._facts()), self._watermark.horizon):
            if not had_backlog:
                scheduler.run_if_due(Task.SAMPLE, self._sketch.sample_predictions)
            self._store(
                self._sketch.apply(self._watermark.horizon, scheduler.transaction_timer()), are_own=True
            )
        self._release_lost()

    def _publish(self, plan: Round) -> int:
        was_sweeping = self._matcher.is_sweeping
        updates = self._match.step(plan, self._scheduler.transaction_timer())
        self._population.tidy_items()  # other shards' sketches bring items too
        self._worked |= (
            bool(updates)
            or self._foreign.was_cut_short
            or (was_sweeping and self._population.renew_index(wants_fresh=True))
        )
        return sum(int(update.ranked.searched.sum()) for update in updates)

    def _mark(self) -> None:
        self._match.mark(self._state.positions)
        self._release_lost()
        self._follow_quiet_partitions()
        if not self._scheduler.backlog(self._facts()):
            self._population.renew_index()

    def _follow_quiet_partitions(self) -> None:
        """Markers and aborted records take offsets too. Other shards would think that this worker lags."""
        if self._others.peers.shards:
            self._follower.release(self._ownership.active.keys() - self._written)
            self._written = set()

    def _maintain(self) -> None:
        active, is_complete = self._ownership.active, self._ownership.is_complete
        self._maintenance.step(active, is_complete, is_current=not self._follower.was_cut_short)

    def _store(self, commits: list[Committed], are_own: bool) -> None:
        """Only committed sketches reach the state, so an aborted transaction leaves nothing to undo."""
        metrics = self._metrics
        for partition, changes, position, events, arrived in commits:
            metrics.settled.set(0)  # before the counts move, or a reader could take them for final
            ignored = 0
            for change in changes:
                self._matcher.note(self._state.commit(change, partition), self._scheduler.now(), arrived)
                ignored += change.ignored
            if position is not None:
                self._state.set_position(partition, position)
                if are_own:
                    self._follower.adopt([partition])
                    self._written.add(partition)
            metrics.events.labels("accepted").inc(events - ignored)
            metrics.events.labels("ignored").inc(ignored)
            metrics.applied.inc(events)
        if commits:
            self._worked = True
            self._scheduler.note_sketches(are_own)
            self._population.tidy_items()

    def _restore(self, deployment: Deployment) -> None:
        ends, positions = None, self._state.positions
        while ends is None:
            self._status.waiting()
            with suppress(Unreachable):
                ends = deployment.kept_ends(deployment.names.sketches, stable=True)
        first, last = sum(positions), sum(ends.values())
        while not self._follower.has_reached(ends):
            with self._metrics.timing("follow"):
                self._store(commits := self._follower.step(self._scheduler.reading_timer()), are_own=False)
            self._metrics.users.set(self._population.size)
            self._status.restoring("Kafka", (sum(positions) - first) / max(1, last - first))
            time.sleep(self._scheduler.pause(bool(commits)))
        self._population.renew_index(wait=True)
        self._status.restored(self._population.size)

    def _take_stock(self) -> None:
        self._health.beat()
        was_settled, self._is_settled = self._is_settled, not self._worked and self._has_nothing_to_do()
        if self._is_settled and not was_settled:
            self._metrics.settled_at.set_to_current_time()
            self._report()
            self._state.release_write_buffer()
            return_free_memory()
        elif not self._is_settled:
            self._scheduler.run_if_due(Task.TRIM, return_free_memory)
        self._scheduler.run_if_due(Task.REPORT, self._report)
        self._metrics.settled.set(self._is_settled)

    def _has_nothing_to_do(self) -> bool:
        return (
            self._ownership.is_complete
            and all(part.is_settled for part in (self._matcher, self._follower, self._foreign, self._intake))
            and self._sketch.is_settled(self._watermark.horizon)
            and self._watermark.is_settled(list(self._ownership.active))
        )

    def _report(self) -> None:
        metrics, now = self._metrics, self._scheduler.now()
        if not self._follower.was_cut_short and (self._current_at or self._ownership.is_complete):
            self._current_at = now
        is_behind = self._current_at is None or now - self._current_at > _BEHIND_SECONDS
        self._status.set_ready("catching up" if is_behind else None)
        waiting, oldest = self._matcher.overdue(now)
        metrics.lists_waiting.set(waiting)
        metrics.oldest_waiting.set(oldest)
        metrics.lag.labels("input").set(self._intake.lag())
        metrics.lag.labels("events").set(self._events.lag())
        metrics.lag.labels("sketches").set(self._follower.lag() + self._foreign.waiting())
        metrics.users.set(self._population.size)
        metrics.partitions.set(len(self._ownership.active))
        metrics.index_bytes.set(self._population.nbytes + self._matcher.nbytes)
        metrics.store_bytes.set(self._state.nbytes)
