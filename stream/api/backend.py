"""Where queries run: off the event loop, one at a time in each of two lanes."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from stream.api.messages import Refusal, unavailable
from stream.http.throttle import Allowance

if TYPE_CHECKING:
    from sketchcf.queries import Queries


class Lane:
    """More threads would gain nothing: every query holds the one lock on the sketches."""

    def __init__(self, most_waiting: int, cpu_share: float) -> None:
        self._room, self._allowance = most_waiting, Allowance(cpu_share)
        self._thread = ThreadPoolExecutor(1, "query")

    async def run[T](self, work: Callable[[], T]) -> T:
        def in_turn() -> T:
            self._allowance.rest_if_spent()  # the stream needs the lock too, and locks are not fair
            return work()

        if not self._room:
            raise Refusal(429, "too many queries are waiting; try again")
        self._room -= 1
        try:
            return await asyncio.wrap_future(self._thread.submit(in_turn))
        finally:
            self._room += 1


class Backend:
    def __init__(self, cpu_share: float) -> None:
        self.quick, self.bulk = Lane(128, cpu_share), Lane(8, cpu_share)
        # Gives the present sketches, or raises a Refusal that says why there are none.
        self.queries: Callable[[], Queries] = lambda: unavailable("restoring")
