"""Long queries work in slices, and give up the lock between them so that the stream goes on."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from sketchcf.population.population import Population

# Holds the lock. User and item numbers last for one hold; only names carry over to the next.
type Reading = Callable[[], AbstractContextManager[Population]]

_HOLD_SECONDS = 0.1
# Locks are not fair: without a pause, the thread that let go would take it straight back.
_PAUSE_SECONDS = 0.0005


def paced(count: int, least: int, most: int) -> Iterator[slice]:
    """Slices that cover `count` rows, sized so that the caller spends about one hold on each."""
    first, size = 0, least
    while first < count:
        started = time.perf_counter()
        yield slice(first, min(first + size, count))
        first += size
        if first < count:
            fitting = size * _HOLD_SECONDS / max(time.perf_counter() - started, _HOLD_SECONDS / 4)
            size = max(least, min(most, int(fitting)))
            pause()


def pause() -> None:
    time.sleep(_PAUSE_SECONDS)
