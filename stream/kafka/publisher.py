"""The match step on Kafka: changed lists to the output topic."""

import time
from collections import defaultdict

from stream.kafka.cluster import Partition
from stream.kafka.ownership import Ownership
from stream.kafka.transactions import Aborted
from stream.metrics import Metrics
from stream.steps.agenda import OWN_CHANGE, UNCHECKED
from stream.steps.match import Matcher, Round

# A round is sized to take about this long, so that new events do not wait behind it.
# While none come it may be longer, which is cheaper for each list.
_ROUND_SECONDS, _QUIET_ROUND_SECONDS = 0.1, 0.6
# The smallest is for distant brokers, where even an empty transaction takes that long.
_SMALLEST_ROUND, _LARGEST_ROUND = 512, 8192
# Under a backlog, lists would be out of date at once, so rounds are this far apart and get this share.
_BACKLOG_SECONDS, _BACKLOG_SHARE = 5.0, 0.05
# While events flow, other users' lists get this share of the time. After this long without, all of it.
_SWEEP_SHARE, _QUIET_SECONDS = 0.4, 1.0
_LATENCIES_SAMPLED = 256


class Publisher:
    def __init__(self, output: str, matcher: Matcher, ownership: Ownership, metrics: Metrics) -> None:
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
        done = self._matcher.search(size, UNCHECKED if sweep else OWN_CHANGE)
        # A round may have to build the index anew, which takes long among many users.
        pause = max(_BACKLOG_SECONDS, (time.monotonic() - started) / _BACKLOG_SHARE)
        self._next_in_backlog = started + pause if backlog else None
        if done is None:
            return False
        self._publish(done)
        spent = time.monotonic() - started
        if len(done.searched) >= size // 2:
            self._lists_a_second = max(self._lists_a_second / 2, len(done.searched) / spent)
        if sweep:
            self._next_sweep = started + min(spent, 2 * _ROUND_SECONDS) / _SWEEP_SHARE
        return True

    def _publish(self, done: Round) -> None:
        records: dict[Partition, list[tuple[bytes, bytes | None]]] = defaultdict(list)
        for number, key, value in zip(done.partitions, done.keys, done.values, strict=True):
            records[self._output, number].append((key, value))
        if records:
            try:
                self._ownership.commit(
                    records, {number: self._ownership.active[number] for _, number in records}
                )
            except Aborted:
                return
        latencies = self._matcher.commit(done)
        for latency in latencies[:: 1 + len(latencies) // _LATENCIES_SAMPLED].tolist():
            self._metrics.publish_latency.observe(latency)
        deleted = done.values.count(None)
        self._metrics.lists.labels("deleted").inc(deleted)
        self._metrics.lists.labels("published").inc(len(done.keys) - deleted)
        self._metrics.lists.labels("suppressed").inc(len(done.searched) - len(done.keys))
