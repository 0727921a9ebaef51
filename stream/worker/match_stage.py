"""The match step on Kafka: changed lists to the output topic, and marks of how far they are current.

A mark holds offsets of the sketches topic, and is committed with a partition's progress. A new owner:

1. reads the partition's output back, so that nothing already true is published again;
2. reads the sketches topic from the mark on, and takes only those users for changed;
3. searches every list if there is no mark, or if it was made under other settings.
"""

import hashlib
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from confluent_kafka import Message

from sketchcf.events import IdColumn
from sketchcf.results import ShardUnavailable
from sketchcf.settings import SearchSettings
from sketchcf.sketch import KEY_BYTES, FormatError, user_of
from stream.deployment.deployment import Deployment
from stream.deployment.progress import MOST_MARKED_OFFSETS, MOST_MARKED_PARTITIONS, Mark
from stream.errors import StreamError
from stream.kafka.cluster import Partition
from stream.kafka.reader import has_reached
from stream.kafka.transactions import Aborted, Records, Transactions
from stream.observability.metrics import Metrics
from stream.settings import ListSettings
from stream.shards.foreign import ForeignSketches
from stream.steps.match import Matcher, Update
from stream.worker.ownership import Claim, Ownership
from stream.worker.scheduler import Round, Timer

_READ_AT_ONCE = 4000


def settings_digest(deployment: Deployment, lists: ListSettings, search: SearchSettings) -> str:
    """Of all that decides what the lists hold. An output topic that was made again holds none."""
    output = deployment.topics[deployment.names.output].id
    decisive = repr((replace(lists, min_interval="0s"), replace(search, threads=None), output))
    return hashlib.sha256(decisive.encode()).hexdigest()[:16]


class MatchStage:
    def __init__(
        self,
        deployment: Deployment,
        settings: tuple[ListSettings, SearchSettings],
        matcher: Matcher,
        foreign: ForeignSketches,
        ownership: Ownership,
        transactions: Transactions,
        metrics: Metrics,
        clock: Callable[[], float],
    ) -> None:
        self._output, self._sketches = deployment.names.output, deployment.names.sketches
        self._matcher, self._ownership, self._transactions = matcher, ownership, transactions
        self._foreign, self._kept = foreign, deployment.sharding.kept
        self._metrics, self._clock = metrics, clock
        self._reader = deployment.reader("restart the worker")
        self._settings = settings_digest(deployment, *settings)
        self._marks: dict[int, Mark] = {}  # of the claimed partitions that can resume
        self._changed: set[bytes] = set()  # the users whose sketch was written after one of those
        self._positions: deque[tuple[float, list[int]]] = deque()  # in the sketches topic, by time

    def claim(self, claims: Mapping[int, Claim]) -> None:
        self._reader.start({(self._output, number): it.output.start for number, it in claims.items()})
        marks = {n: it.mark for n, it in claims.items() if it.mark and it.mark.settings == self._settings}
        self._ownership.mark(claims.keys() - marks.keys(), None)
        if marks:
            self._marks |= marks
            oldest = map(min, zip(*(mark.sketches for mark in self._marks.values()), strict=True))
            starts = {
                (self._sketches, number): offset
                for number, offset in enumerate(oldest)
                if number in self._kept
            }
            self._reader.stop(starts)
            self._reader.start(starts)

    def read_back(self, positions: Sequence[int], is_time_up: Timer) -> bool:
        """`positions` are the state's, in the sketches topic. Returns whether there was anything to read."""
        latest: dict[bytes, Message] = {}
        count, slack = 0, 2 * len(self._reader.positions)
        for chunk in self._reader.chunks(slack, until=self._to_read(positions)):
            for message in chunk:
                if message.topic() == self._output:
                    latest[message.key() or b""] = message
                elif len(message.key() or b"") == KEY_BYTES:
                    self._changed.add(user_of(message.value()))
            count += len(chunk)
            if is_time_up() or len(latest) >= _READ_AT_ONCE:
                break
        latest.pop(b"", None)
        ages = time.time() - np.array([message.timestamp()[1] for message in latest.values()]) / 1000
        try:
            records = {key: message.value() for key, message in latest.items()}
            self._matcher.remember(records, self._clock() - np.maximum(ages, 0))
        except FormatError as error:
            raise StreamError(
                f"in the topic {self._output}, {error}; only sketchcf may write there. "
                "Delete the topic and restart the workers, which publish every list again"
            ) from None
        return count > 0

    def has_read_back(self, number: int, claim: Claim, positions: Sequence[int]) -> bool:
        ends = self._to_read(positions) | {(self._output, number): claim.output.stop}
        return has_reached(self._reader.positions, ends)

    def adopt(self, starts: Mapping[int, int]) -> None:
        if resumed := starts.keys() & self._marks.keys():
            marks = [self._marks[number].sketches for number in resumed]
            self._foreign.go_back(marks, is_alone=len(self._ownership.active) == len(starts))
            self._matcher.adopt(resumed, self._clock(), IdColumn.of_bytes(list(self._changed)))
        if others := starts.keys() - resumed:
            self._matcher.adopt(others, self._clock())
        self._positions.clear()  # the new lists were not known to be current then
        self._stop_reading(starts)

    def release(self, numbers: Collection[int]) -> None:
        self._stop_reading(numbers)
        self._matcher.release(numbers)

    def close(self) -> None:
        self._reader.close()

    def step(self, plan: Round, is_time_up: Timer) -> list[Update]:
        """Returns the updates that were committed. Kafka takes each while the next one is made."""
        updates: list[Update] = []
        try:
            with suppress(ShardUnavailable):
                self._follow_other_shards()
                for update in self._matcher.round(plan.searches, self._clock(), plan.sweep):
                    updates.append(update)
                    if update.records.keys:
                        self._transactions.send(self._records(update))
                    if is_time_up():
                        break
            if written := {number for update in updates for number in update.partitions.tolist()}:
                self._ownership.commit_lists(written)
        except Aborted:
            return []
        finally:
            self._transactions.abandon()
        for update in updates:
            self._matcher.commit(update, self._clock())
            self._count(update)
        return updates

    def mark(self, positions: Sequence[int]) -> None:
        """Commit how far the lists are current, if that has moved."""
        if len(positions) > MOST_MARKED_PARTITIONS or len(positions) * len(self._kept) > MOST_MARKED_OFFSETS:
            return
        followed = [self._foreign.positions.get(number, at) for number, at in enumerate(positions)]
        self._positions.append((self._clock(), followed))
        current_before, mark = self._matcher.current_before(), None
        while self._positions and self._positions[0][0] < current_before:
            mark = Mark(self._settings, self._positions.popleft()[1])
        if mark and self._ownership.mark(self._ownership.active, mark):
            with suppress(Aborted):
                self._ownership.commit_lists(self._ownership.active)

    def _follow_other_shards(self) -> None:
        foreign, matcher = self._foreign, self._matcher
        if not foreign.waiting():
            return
        if matcher.can_skip_foreign(foreign.waiting()):
            foreign.skip()
            matcher.skip_foreign(self._clock())
        elif not matcher.is_resuming and (taken := foreign.take()).records:
            try:
                matcher.note_foreign(taken.records, self._clock(), taken.written)
            except FormatError as error:
                raise StreamError(f"in {self._sketches}, {error}") from None

    def _to_read(self, positions: Sequence[int]) -> dict[Partition, int]:
        return {(self._sketches, number): positions[number] for number in self._kept if self._marks}

    def _stop_reading(self, numbers: Collection[int]) -> None:
        self._reader.stop((self._output, number) for number in numbers)
        self._marks = {number: mark for number, mark in self._marks.items() if number not in numbers}
        if not self._marks:
            self._reader.stop([it for it in self._reader.positions if it[0] == self._sketches])
            self._changed = set()

    def _records(self, update: Update) -> Records:
        records: dict[Partition, list[tuple[bytes | None, bytes | None]]] = defaultdict(list)
        _, keys, values, _ = update.records
        for number, key, value in zip(update.partitions.tolist(), keys, values, strict=True):
            records[self._output, number].append((key, value))
        return records

    def _count(self, update: Update) -> None:
        metrics, changed = self._metrics, update.difference.changed
        latencies = time.time() - update.waiting.event_time[changed]
        for latency in latencies[~np.isnan(latencies)].tolist():
            metrics.publish_latency.observe(max(latency, 0))
        deleted = int(np.count_nonzero(changed & (update.ranked.estimates["jaccard"][:, 0] == 0)))
        metrics.lists.labels("deleted").inc(deleted)
        metrics.lists.labels("published").inc(int(changed.sum()) - deleted)
        metrics.lists.labels("suppressed").inc(int((~changed).sum()))
        metrics.lists_searched.inc(int(update.ranked.searched.sum()))
