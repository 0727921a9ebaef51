"""The match step on Kafka: changed lists to the output topic."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np

from sketchcf.sketch import FormatError
from stream.deployment.deployment import Deployment
from stream.errors import StreamError
from stream.kafka.cluster import Partition
from stream.kafka.transactions import Aborted, Records, Transactions
from stream.observability.metrics import Metrics
from stream.steps.match import Matcher, Update
from stream.steps.stale_lists import OWN_CHANGE, UNCHECKED
from stream.worker.ownership import Claim, Ownership
from stream.worker.scheduler import Round, Timer

_PART = 2000  # lists for each thread; fewer would share too little of the index
_READ_AT_ONCE = 10_000
_LATENCIES_SAMPLED = 256


class MatchStage:
    def __init__(
        self,
        deployment: Deployment,
        matcher: Matcher,
        ownership: Ownership,
        transactions: Transactions,
        metrics: Metrics,
    ) -> None:
        self._output, self._matcher, self._metrics = deployment.names.output, matcher, metrics
        self._ownership, self._transactions = ownership, transactions
        self._reader = deployment.reader("restart the worker")

    def claim(self, claims: Mapping[int, Claim]) -> None:
        self._reader.start({(self._output, number): it.output.start for number, it in claims.items()})

    def read_back(self, is_time_up: Timer) -> bool:
        """Learn what was last published, so that nothing already true is published again."""
        latest: dict[bytes, bytes | None] = {}
        for chunk in self._reader.chunks(slack=2 * len(self._reader.positions)):
            latest.update((key, message.value()) for message in chunk if (key := message.key()))
            if is_time_up() or len(latest) > _READ_AT_ONCE:
                break
        try:
            self._matcher.remember(latest)
        except FormatError as error:
            raise StreamError(
                f"in the topic {self._output}, {error}; only sketchcf may write there. "
                "Delete the topic and restart the workers, which publish every list again"
            ) from None
        return bool(latest)

    def has_read_back(self, number: int, claim: Claim) -> bool:
        return self._reader.positions[self._output, number] >= claim.output.stop

    def adopt(self, starts: Mapping[int, int]) -> None:
        self._reader.stop((self._output, number) for number in starts)
        self._matcher.adopt(starts, just_published=True)

    def release(self, numbers: Collection[int]) -> None:
        self._reader.stop((self._output, number) for number in numbers)
        self._matcher.release(numbers)

    def close(self) -> None:
        self._reader.close()

    def step(self, plan: Round, is_time_up: Timer) -> int:
        """Returns how many lists were searched. Kafka takes each part while the next one is."""
        users = self._matcher.choose(plan.searches, UNCHECKED if plan.sweep else OWN_CHANGE)
        if users is None:
            return 0
        updates: list[Update] = []
        try:
            for some in np.array_split(users, max(1, len(users) // (_PART * self._matcher.threads))):
                updates.append(self._matcher.search_for(some))
                if updates[-1].keys:
                    self._transactions.send(self._records(updates[-1]))
                if is_time_up():
                    break
            if written := {number for update in updates for number in update.partitions}:
                self._ownership.commit({number: self._ownership.active[number] for number in written})
        except Aborted:
            return 0
        finally:
            self._transactions.abandon()
        for update in updates:
            self._account_for(update)
        return sum(len(update.searched) for update in updates)

    def _records(self, update: Update) -> Records:
        records: dict[Partition, list[tuple[bytes | None, bytes | None]]] = defaultdict(list)
        for number, key, value in zip(update.partitions, update.keys, update.values, strict=True):
            records[self._output, number].append((key, value))
        return records

    def _account_for(self, update: Update) -> None:
        latencies = np.maximum(time.time() - self._matcher.commit(update), 0)
        for latency in latencies[:: 1 + len(latencies) // _LATENCIES_SAMPLED].tolist():
            self._metrics.publish_latency.observe(latency)
        deleted = update.values.count(None)
        self._metrics.lists.labels("deleted").inc(deleted)
        self._metrics.lists.labels("published").inc(len(update.keys) - deleted)
        self._metrics.lists.labels("suppressed").inc(len(update.searched) - len(update.keys))
