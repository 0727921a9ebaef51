"""The sketch step, which `Model`, the file runner and the worker share."""

import sys
from collections.abc import Iterator

from sketchcf.population.population import Population
from sketchcf.sketch.grouping import Batch
from sketchcf.sketch.sketcher import Change, Fetch

_AMPLE_EVENTS, _AMPLE_FOR_A_USER = 4_000_000, 64


def is_ample(batch: Batch) -> bool:
    """A batch rewrites every sketch that it touches, so events gather until more would save little."""
    return batch.size >= max(_AMPLE_EVENTS, _AMPLE_FOR_A_USER * batch.users.size)


def sketch_batch(
    population: Population,
    batch: Batch,
    fetch: Fetch,
    horizon: int,
    partition: int = 0,
    most_expired: int = sys.maxsize,
) -> Iterator[Change]:
    """What the events, and a window's horizon, do to one partition's records. No user is in two changes."""
    expired = set(population.expired(horizon, partition, most_expired))
    for change in population.sketcher.apply(batch, fetch, horizon) if batch.size else ():
        if expired:
            expired.difference_update(change.records)  # those have just been brought up to the horizon
        yield change
    yield from population.sketcher.expire(sorted(expired), fetch, horizon)
