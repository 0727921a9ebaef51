"""Following a backlog through the other workers.

Workers finish their shares at different moments. One that went on alone would rewrite its sketches
when the rest of the events came, and search its lists again when the others' sketches did.
"""

import time
from collections.abc import Iterator

from stream.deployment.deployment import Deployment
from stream.kafka.cluster import Unreachable
from stream.kafka.reader import has_reached
from stream.worker.follower import Follower
from stream.worker.intake_stage import IntakeStage
from stream.worker.ownership import Ownership

# The others get this long after this worker's own share. One of them may be dead.
_PATIENCE_SECONDS = 8.0
_SECONDS_BETWEEN_STEPS, _ASKING_SECONDS = 0.1, 1.0


class Backlog:
    def __init__(
        self, deployment: Deployment, forwarder: IntakeStage, ownership: Ownership, follower: Follower
    ) -> None:
        self._deployment = deployment
        self._forwarder, self._ownership, self._follower = forwarder, ownership, follower
        self._stages: Iterator[str] = iter(())
        self._stage: str | None = None
        self._next_step = self._deadline = 0.0

    @property
    def is_at_intake(self) -> bool:
        return self._stage == "intake"

    @property
    def is_passing(self) -> bool:
        return self._stage is not None

    def step(self, in_intake: bool, in_sketching: bool) -> None:
        """The arguments say where this worker itself has a backlog."""
        now, is_alone = time.monotonic(), len(self._ownership.active) == self._deployment.partitions
        if (in_intake or (in_sketching and not self.is_passing)) and not is_alone:
            self._stages, self._stage = self._follow(), "intake"
            self._deadline, self._next_step = now + _PATIENCE_SECONDS, now
        elif in_sketching and not self.is_at_intake:
            self._deadline = now + _PATIENCE_SECONDS
        if self.is_passing and not in_intake and now >= self._next_step:
            try:
                self._stage = next(self._stages, None) if now < self._deadline else None
            except Unreachable:
                self._stage = None
            self._next_step = time.monotonic() + _SECONDS_BETWEEN_STEPS

    def _follow(self) -> Iterator[str]:
        """Yields the step at which the input that exists now still waits, until its sketches are here."""
        cluster, names = self._deployment.cluster, self._deployment.names
        for _ in self._forwarder.until_forwarded():
            yield "intake"
        events = self._deployment.partitions_of(names.events)
        ends = cluster.ends(events, stable=True, timeout=_ASKING_SECONDS)
        while not has_reached(self._ownership.progress(events), ends):
            yield "sketch"
        followed = self._follower.reader.positions
        ends = cluster.ends(followed, stable=True, timeout=_ASKING_SECONDS)
        while any(followed.get(partition, end) < end for partition, end in ends.items()):
            yield "follow"
