"""Which partitions this worker may write for.

1. The group assigns a partition.
2. The worker claims it: it waits for the last owner's transactions to end, and notes where they did.
3. Once it has read the sketches and the output that far, the partition is active.
4. A partition is lost when the group takes it, or when it is unknown whether a commit went through.
"""

import logging
from collections.abc import Collection, Iterable
from typing import NamedTuple

from stream.deployment.deployment import Deployment
from stream.deployment.progress import Group, Mark
from stream.deployment.settings_topic import START_ANEW
from stream.errors import StreamError
from stream.kafka.cluster import Offsets, Unreachable
from stream.kafka.transactions import InDoubt

log = logging.getLogger(__name__)

EVENTS_GONE = f"events were deleted before they were applied; {START_ANEW}"


class Claim(NamedTuple):
    start: int  # in the events topic
    sketches: Offsets  # what must be read first
    output: range
    mark: Mark | None


class Ownership:
    def __init__(self, deployment: Deployment, group: Group) -> None:
        self._deployment, self._names, self._group = deployment, deployment.names, group
        self._given_up: set[int] = set()
        self.claims: dict[int, Claim] = {}
        self.active: dict[int, int] = {}  # each one's committed offset in the events topic

    @property
    def is_complete(self) -> bool:
        return self._group.joined and len(self.active) == len(self._group.assigned)

    def lost(self) -> set[int]:
        """The partitions lost since the last call."""
        self.give_up([number for _, number in self._group.taken()])
        lost, self._given_up = self._given_up, set()
        return lost

    def give_up(self, numbers: Collection[int]) -> None:
        """Those that are still assigned will be claimed again, from what Kafka says is committed."""
        self._given_up.update(numbers)
        for number in numbers:
            self.claims.pop(number, None)
            self.active.pop(number, None)

    def claim(self) -> dict[int, Claim]:
        """Claim the newly assigned partitions, if Kafka answers."""
        new = {number for _, number in self._group.assigned} - self.active.keys() - self.claims.keys()
        try:
            claims = self._claims_of(new) if new else {}
        except Unreachable:
            return {}
        self.claims |= claims
        return claims

    def activate(self, numbers: Iterable[int]) -> dict[int, int]:
        """Returns where their events start."""
        starts = {number: self.claims.pop(number).start for number in numbers}
        self.active |= starts
        log.info("writing for partitions", extra={"partitions": sorted(self.active)})
        return starts

    def commit(self, offsets: dict[int, int]) -> Offsets:
        """Commit what was sent for these partitions, and move them to these offsets. Raises Aborted."""
        try:
            ends = self._group.commit({}, {(self._names.events, it): at for it, at in offsets.items()})
        except InDoubt:
            self.give_up(offsets)
            raise
        self.active |= offsets
        return ends

    def commit_lists(self, numbers: Collection[int]) -> None:
        """Commit what was sent for these partitions, and their marks. Raises Aborted."""
        self.commit({number: self.active[number] for number in numbers})

    def mark(self, numbers: Collection[int], mark: Mark | None) -> bool:
        """Have later commits carry this mark. Returns whether that is news."""
        marks = {(self._names.events, number): mark for number in numbers}
        is_news = any(self._group.marks[partition] != mark for partition in marks)
        self._group.marks |= marks
        return is_news

    def _claims_of(self, numbers: set[int]) -> dict[int, Claim]:
        deployment, names, claims = self._deployment, self._names, {}
        deployment.check_sharding()
        starts = deployment.starts(names.events, names.output)
        # This answers only when the last owner's transactions have ended, so the ends below cover them.
        committed = self._group.claim(deployment.event_starts(numbers, starts))
        # A crashed worker's open transaction can hide committed records from the stable end.
        ends = deployment.ends(names.events, names.sketches, names.output, stable=False)
        everyone = deployment.kept_ends(names.sketches, stable=True)
        for number in numbers:
            events, sketches, output = ((it, number) for it in (names.events, names.sketches, names.output))
            if not starts[events] <= committed[events] <= ends[events]:
                raise StreamError(f"in partition {number} of {names.events}, {EVENTS_GONE}")
            mark = self._group.marks[events]
            if mark and mark.sketches[number] > ends[sketches]:
                raise StreamError(
                    f"Kafka has lost sketches in partition {number} of {names.sketches}. "
                    f"Bring back the broker's disk, or {START_ANEW}"
                )
            to_read = everyone | {sketches: ends[sketches]}
            claims[number] = Claim(committed[events], to_read, range(starts[output], ends[output]), mark)
        return claims
