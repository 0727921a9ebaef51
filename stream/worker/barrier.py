"""Waiting until the input that exists now is in this shard's sketches, whoever puts it there."""

from collections.abc import Callable, Iterator

from sketchcf.events import NEVER
from sketchcf.population import Population
from stream.deployment.deployment import Deployment
from stream.deployment.progress import Group
from stream.kafka.cluster import Offsets, Unreachable
from stream.kafka.reader import has_reached
from stream.worker.scheduler import Step


class Barrier:
    def __init__(
        self, deployment: Deployment, intake: Group, owners: Group, has_followed: Callable[[Offsets], bool]
    ) -> None:
        self._deployment, self._names = deployment, deployment.names
        self._intake, self._owners, self._has_followed = intake, owners, has_followed
        self._steps: Iterator[Step] = iter(())
        self.waits_at: Step | None = None

    def restart(self) -> None:
        self._steps, self.waits_at = self._follow_input(), Step.INTAKE

    def cancel(self) -> None:
        self._steps, self.waits_at = iter(()), None

    def poll(self) -> bool:
        """Ask Kafka how far the input has come. True once, when its sketches are here."""
        was_waiting = self.waits_at is not None
        try:
            self.waits_at = next(self._steps, None)
        except Unreachable:
            self.cancel()
            return False
        return was_waiting and self.waits_at is None

    def _follow_input(self) -> Iterator[Step]:
        ends = self._deployment.ends(*self._names.input, stable=True)
        while not has_reached(self._intake.reached(ends), ends):
            yield Step.INTAKE
        # The stable end may not show the last commit yet.
        ends = self._deployment.kept_ends(self._names.events, stable=False)
        while not has_reached(self._owners.reached(ends), ends):
            yield Step.SKETCH
        ends = self._deployment.kept_ends(self._names.sketches, stable=True)
        while not self._has_followed(ends):
            yield Step.FOLLOW


class Watermark:
    """A window's horizon, moved only past what every partition has delivered.

    The stream's time can run ahead on one partition while another lags. Expiring by it would remove
    users whose newer ratings are still on their way.
    """

    def __init__(self, population: Population, barrier: Barrier) -> None:
        self._population, self._barrier = population, barrier
        self.horizon = self._next_horizon = NEVER

    def is_settled(self, partitions: list[int]) -> bool:
        horizon = self._population.horizon()
        return not any(self._population.expired(horizon, number, 1) for number in partitions)

    def advance(self, partitions: list[int]) -> None:
        if not self._barrier.waits_at and not self.is_settled(partitions):
            self._next_horizon = self._population.horizon()
            self._barrier.restart()
        if self._barrier.poll():
            self.horizon = max(self.horizon, self._next_horizon)
