"""Where queries run: off the event loop, in two lanes."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from stream.api.messages import Refusal, unavailable
from stream.http.throttle import Allowance

if TYPE_CHECKING:
    from sketchcf.queries import Queries

_SHARDED_THREADS = 4


class Lane:
    """A query holds the one lock on the sketches, so more threads gain only while it waits for shards."""

    def __init__(self, most_waiting: int, cpu_share: float, threads: int = 1) -> None:
        self._room, self._own = most_waiting, threading.local()
        self._threads = ThreadPoolExecutor(
            threads, "query", lambda: setattr(self._own, "allowance", Allowance(cpu_share / threads))
        )

    async def run[T](self, work: Callable[[], T]) -> T:
        def in_turn() -> T:
            self._own.allowance.rest_if_spent()  # the stream needs the lock too, and locks are not fair
            return work()

        if not self._room:
            raise Refusal(429, "too many queries are waiting; try again")
        self._room -= 1
        try:
            return await asyncio.wrap_future(self._threads.submit(in_turn))
        finally:
            self._room += 1


class Backend:
    def __init__(self, cpu_share: float, sharded: bool = False) -> None:
        self.quick = Lane(128, cpu_share, _SHARDED_THREADS if sharded else 1)
        self.bulk = Lane(8, cpu_share)
        # Gives the present sketches, or raises a Refusal that says why there are none.
        self.queries: Callable[[], Queries] = lambda: unavailable("restoring")
