"""Which users this worker may write for, and the catching up that earns it the right."""

import logging
import sys
import time
from collections.abc import Collection
from dataclasses import dataclass

from sketchcf.sketch import FormatError
from stream.deployment.deployment import Deployment
from stream.deployment.settings_topic import START_ANEW
from stream.errors import StreamError
from stream.kafka.cluster import Offsets, Partition, Unreachable
from stream.kafka.membership import Membership
from stream.kafka.reader import Reader, has_reached
from stream.kafka.transactions import InDoubt, Records, Transactions
from stream.observability.metrics import Metrics
from stream.steps.match import Matcher
from stream.worker.event_buffer import EventBuffer
from stream.worker.follower import Follower

log = logging.getLogger(__name__)

_ASKING_SECONDS = 2.0
_READBACK_SECONDS = 0.25
_EVENTS_GONE = f"events were deleted before they were applied; {START_ANEW}"


@dataclass(frozen=True)
class _Claim:
    """An assigned partition that is catching up."""

    start: int  # in the events topic
    sketches: Offsets  # what must be read first
    output: Offsets


class Ownership:
    def __init__(
        self,
        deployment: Deployment,
        follower: Follower,
        matcher: Matcher,
        transactions: Transactions,
        metrics: Metrics,
    ) -> None:
        self._deployment, self._names = deployment, deployment.names
        self._follower, self._matcher, self._transactions = follower, matcher, transactions
        cluster, group = deployment.cluster, self._names.owner_group
        self._member = Membership(cluster, group, [self._names.events], metrics)
        self._readback = Reader(cluster, group, "restart the worker")
        self.inbox = EventBuffer(cluster, self._names.events, group, _EVENTS_GONE)
        self._claims: dict[int, _Claim] = {}
        # For each partition that may be written for: its committed offset in the events topic.
        self.active: dict[int, int] = {}

    @property
    def is_complete(self) -> bool:
        return self._member.joined and len(self.active) == len(self._member.assigned)

    def close(self) -> None:
        for client in self._member, self._readback, self.inbox:
            client.close()

    def step(self) -> bool:
        """Follow the group's decisions. Returns whether any catching up was done."""
        self._release({number for _, number in self._member.taken()})
        new = {number for _, number in self._member.assigned} - self.active.keys() - self._claims.keys()
        if new:
            try:
                self._claim(new)
            except Unreachable:
                return False
        if not self._claims:
            return False
        worked = self._read_back()
        # An active partition is no longer read, and has no committed record that this worker lacks.
        seen = self._follower.positions | {(self._names.sketches, it): sys.maxsize for it in self.active}
        ready = [
            number
            for number, claim in self._claims.items()
            if has_reached(seen, claim.sketches) and has_reached(self._readback.positions, claim.output)
        ]
        if ready:
            self._activate(ready)
        return worked or bool(ready)

    def commit(self, records: Records, offsets: dict[int, int]) -> Offsets:
        """Write for the partitions named in `offsets`, and move them there. Raises Aborted."""
        try:
            by_partition = {(self._names.events, number): offset for number, offset in offsets.items()}
            ends = self._deployment.progress.commit(self._transactions, records, self._member, by_partition)
        except InDoubt:
            self._release(offsets)  # and so claim them again, which finds out
            raise
        self.active.update(offsets)
        return ends

    def progress(self, partitions: list[Partition]) -> Offsets:
        """How far all workers together have applied these partitions of the events topic."""
        return self._deployment.progress.reached(self._member, partitions)

    def claim_again(self) -> None:
        """Start over from what Kafka says is committed."""
        self._release(list(self.active))

    def _claim(self, numbers: set[int]) -> None:
        cluster, names = self._deployment.cluster, self._names
        events, sketches, output = (
            [(it, n) for n in numbers] for it in (names.events, names.sketches, names.output)
        )
        starts = cluster.starts(events + output, _ASKING_SECONDS)
        inherited = self._deployment.settings_topic.began_with_group_offsets  # which may have expired
        firsts = {it: starts[it] if inherited else 0 for it in events}
        # This answers only when the last owner's transactions have ended, so the ends below cover them.
        committed = self._deployment.progress.claim(self._transactions, self._member, firsts)
        # A crashed worker's open transaction can hide committed records from the stable end.
        own_ends = cluster.ends(events + sketches + output, stable=False, timeout=_ASKING_SECONDS)
        everyone = cluster.ends(self._follower.reader.positions, stable=True, timeout=_ASKING_SECONDS)
        for event_log, changelog, lists in zip(events, sketches, output, strict=True):
            start = committed[event_log]
            if not starts[event_log] <= start <= own_ends[event_log]:
                raise StreamError(f"in partition {event_log[1]} of {names.events}, {_EVENTS_GONE}")
            targets = everyone | {changelog: own_ends[changelog]}, {lists: own_ends[lists]}
            self._claims[event_log[1]] = _Claim(start, *targets)
        self._readback.start({partition: starts[partition] for partition in output})

    def _read_back(self) -> bool:
        """Learn what was last published, so that nothing already true is published again."""
        latest: dict[bytes, bytes | None] = {}
        deadline = time.monotonic() + _READBACK_SECONDS
        for chunk in self._readback.chunks(slack=2 * len(self._claims)):
            latest.update((key, message.value()) for message in chunk if (key := message.key()))
            if time.monotonic() > deadline or len(latest) > 10_000:
                break
        if latest:
            try:
                self._matcher.remember(latest)
            except FormatError as error:
                raise StreamError(
                    f"in the topic {self._names.output}, {error}; only sketchcf may write there. "
                    "Delete the topic and restart the workers, which publish every list again"
                ) from None
        return bool(latest)

    def _activate(self, numbers: list[int]) -> None:
        starts = {number: self._claims.pop(number).start for number in numbers}
        self._readback.stop((self._names.output, number) for number in numbers)
        self._follower.pause(numbers)
        self.inbox.start(starts)
        self.active.update(starts)
        self._matcher.adopt(numbers, just_published=True)
        log.info("writing for partitions", extra={"partitions": sorted(self.active)})

    def _release(self, numbers: Collection[int]) -> None:
        if not numbers:
            return
        self._readback.stop((self._names.output, number) for number in numbers)
        self.inbox.stop(numbers)
        self._follower.resume(numbers)
        self._matcher.release(numbers)
        for number in numbers:
            for held in self._claims, self.active:
                held.pop(number, None)
