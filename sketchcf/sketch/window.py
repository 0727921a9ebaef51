"""The clock of a window, and which records have entries to expire."""

import heapq
import time
from collections import defaultdict

from sketchcf.events.times import NEVER, SECOND
from sketchcf.sketch.sketcher import Change

# The stream's time is one that this many users have reached, so one wrong clock cannot move it.
QUORUM = 3


class Window:
    """Is told of every change. Its state comes only from the records, so every process has the same."""

    def __init__(self, seconds: int) -> None:
        self._span = seconds * SECOND
        self._leaders: dict[bytes, int] = {}
        self._bar = NEVER  # the lowest of the leaders' times, once there are enough of them
        self._other_shards: list[int] = []  # their leaders' times
        self._oldest: dict[bytes, int] = {}
        self._queues: dict[int, list[tuple[int, bytes]]] = defaultdict(list)

    def horizon(self) -> int:
        """Ratings dated at or before this have left the window. It never runs ahead of the real time."""
        times = sorted([*self.leading_times(), *self._other_shards, *[NEVER] * QUORUM])
        return max(min(times[-QUORUM], time.time_ns()) - self._span, NEVER)

    def leading_times(self) -> list[int]:
        return list(self._leaders.values())

    def hear_of(self, other_shards: list[int]) -> None:
        """Takes the leading times of all other shards."""
        self._other_shards = other_shards

    def follow(self, change: Change, partition: int) -> None:
        queue = self._queues[partition]
        for key in change.records.keys() - change.ages.keys():
            self._oldest.pop(key, None)
        for key, (oldest, newest) in change.ages.items():
            if self._oldest.get(key) != oldest:
                self._oldest[key] = oldest
                heapq.heappush(queue, (oldest, key))
            if newest > self._bar:
                self._leaders[key] = newest
                if len(self._leaders) > QUORUM:
                    del self._leaders[min(self._leaders, key=self._leaders.__getitem__)]
                if len(self._leaders) == QUORUM:
                    self._bar = min(self._leaders.values())
        if len(queue) > 2 * len(self._oldest) // len(self._queues) + 4096:
            queue[:] = sorted({(oldest, key) for oldest, key in queue if self._oldest.get(key) == oldest})

    def due(self, horizon: int, partition: int, most: int) -> list[bytes]:
        """Keys of records with something to expire. They stay due until a change says otherwise."""
        queue = self._queues[partition]
        due: dict[bytes, int] = {}
        while queue and queue[0][0] <= horizon and len(due) < most:
            oldest, key = heapq.heappop(queue)
            if self._oldest.get(key) == oldest:
                due[key] = oldest
        for key, oldest in due.items():
            heapq.heappush(queue, (oldest, key))
        return list(due)
