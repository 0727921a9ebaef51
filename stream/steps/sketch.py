"""Sketch: one partition's packed events, gathered and turned into changed sketches."""

from sketchcf.events import LATEST, Events
from sketchcf.population import Population, sketch_batch
from sketchcf.sketch import Batch, Change, Fetch
from stream.steps.packing import unpack

_USER_WEIGHT = 400  # about the bytes of a sketch
_EXPIRED_AT_ONCE = 10_000


class PartitionBuffer:
    """What has been read from one partition of the events topic, and not yet applied."""

    def __init__(self, partition: int, start: int) -> None:
        self._partition = partition
        self.start = self.end = start
        self.batch = Batch()
        self.first_events: Events | None = None
        self.arrived = LATEST  # of the oldest event
        self.rejected: list[bytes] = []
        self._nbytes = 0

    @property
    def weight(self) -> int:
        """The bytes that applying it takes."""
        return self._nbytes + _USER_WEIGHT * self.batch.users.size

    def add(self, record: bytes) -> None:
        """Raises FormatError for a damaged record."""
        self._nbytes += len(record)
        events, arrived = unpack(record)
        self.batch.add(events)
        self.first_events = self.first_events or events
        self.arrived = min(self.arrived, arrived)

    def has_work(self, population: Population, horizon: int) -> bool:
        return self.end != self.start or bool(population.expired(horizon, self._partition, 1))

    def sketch(self, population: Population, fetch: Fetch, horizon: int) -> list[Change]:
        return list(sketch_batch(population, self.batch, fetch, horizon, self._partition, _EXPIRED_AT_ONCE))
