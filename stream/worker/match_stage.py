"""The match step on Kafka: changed lists to the output topic."""

import time
from collections import defaultdict

import numpy as np

from sketchcf.kernels import Array
from stream.kafka.cluster import Partition
from stream.kafka.transactions import GATHERING_SECONDS, Aborted, Records, Transactions
from stream.observability.metrics import Metrics
from stream.steps.match import Matcher, Round
from stream.steps.stale_lists import OWN_CHANGE, UNCHECKED
from stream.worker.ownership import Ownership

# A round is sized to take about this long, so that new events do not wait behind it.
# While none come it may be longer, which is cheaper for each list.
_ROUND_SECONDS, _QUIET_ROUND_SECONDS = 0.1, 0.6
# The smallest is for distant brokers, where even an empty transaction takes that long.
_SMALLEST_ROUND, _LARGEST_ROUND = 512, 8192
# Under a backlog, lists would be out of date at once, so rounds are this far apart and get this share.
_BACKLOG_SECONDS, _BACKLOG_SHARE = 5.0, 0.05
# While events flow, other users' lists get this share of the time. After this long without, all of it.
_SWEEP_SHARE, _QUIET_SECONDS = 0.4, 1.0
_PART = 2000  # lists for each thread; fewer would share too little of the index
_LATENCIES_SAMPLED = 256


class MatchStage:
    def __init__(
        self,
        output: str,
        matcher: Matcher,
        ownership: Ownership,
        transactions: Transactions,
        metrics: Metrics,
    ) -> None:
        self._transactions, self._threads = transactions, matcher.threads
        self._output, self._matcher, self._ownership, self._metrics = output, matcher, ownership, metrics
        self._lists_a_second = 20_000.0
        self._next_in_backlog: float | None = None
        self._next_sweep = 0.0

    def step(self, backlog: bool, last_change: float) -> bool:
        """Search and publish one round. Returns whether there was one."""
        started = time.monotonic()
        if settled := self._matcher.is_settled:
            self._next_in_backlog = None
        elif backlog:
            self._next_in_backlog = self._next_in_backlog or started + _BACKLOG_SECONDS
        if settled or (backlog and started < (self._next_in_backlog or 0)):
            return False
        quiet = started - last_change > _QUIET_SECONDS
        short, long = self._lists_a_second * _ROUND_SECONDS, self._lists_a_second * _QUIET_ROUND_SECONDS
        # A new event's list would take its turn behind those of the users who have changed anyway.
        fitting = long if quiet else short if backlog else max(short, min(long, self._matcher.changed_users))
        size = int(min(_LARGEST_ROUND, max(_SMALLEST_ROUND, fitting)))
        sweep = quiet or started >= self._next_sweep
        users = self._matcher.choose(size, UNCHECKED if sweep else OWN_CHANGE)
        searched = 0 if users is None else self._publish(users)
        spent = time.monotonic() - started
        # A round may have to build the index anew, which takes long among many users.
        self._next_in_backlog = started + max(_BACKLOG_SECONDS, spent / _BACKLOG_SHARE) if backlog else None
        if users is None:
            return False
        if searched >= min(size // 2, _PART):
            self._lists_a_second = max(self._lists_a_second / 2, searched / spent)
        if sweep:
            self._next_sweep = started + min(spent, 2 * _ROUND_SECONDS) / _SWEEP_SHARE
        return True

    def _publish(self, users: Array) -> int:
        """Returns how many lists were searched. Kafka takes each part while the next one is."""
        parts: list[Round] = []
        started, count = time.monotonic(), len(users) // (_PART * self._threads)
        try:
            for some in np.array_split(users, max(1, count)):
                parts.append(self._matcher.search_for(some))
                if parts[-1].keys:
                    self._transactions.send(self._records(parts[-1]))
                if time.monotonic() - started > GATHERING_SECONDS:
                    break
            if written := {number for part in parts for number in part.partitions}:
                self._ownership.commit({}, {number: self._ownership.active[number] for number in written})
        except Aborted:
            return 0
        finally:
            self._transactions.abandon()
        for part in parts:
            self._account_for(part)
        return sum(len(part.searched) for part in parts)

    def _records(self, done: Round) -> Records:
        records: dict[Partition, list[tuple[bytes | None, bytes | None]]] = defaultdict(list)
        for number, key, value in zip(done.partitions, done.keys, done.values, strict=True):
            records[self._output, number].append((key, value))
        return records

    def _account_for(self, done: Round) -> None:
        latencies = self._matcher.commit(done)
        for latency in latencies[:: 1 + len(latencies) // _LATENCIES_SAMPLED].tolist():
            self._metrics.publish_latency.observe(latency)
        deleted = done.values.count(None)
        self._metrics.lists.labels("deleted").inc(deleted)
        self._metrics.lists.labels("published").inc(len(done.keys) - deleted)
        self._metrics.lists.labels("suppressed").inc(len(done.searched) - len(done.keys))
