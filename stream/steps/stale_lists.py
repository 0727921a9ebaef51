"""Which lists may be out of date, and in what order to search them."""

import numpy as np

from sketchcf.kernels import Array, grown

# How sure it is that a list is out of date.
CURRENT, UNCHECKED, AFFECTED, OWN_CHANGE = range(4)
SECONDS_BETWEEN_LISTS = 0.5
# Of a round, the most that each urgency takes while the lower ones have lists waiting.
_SHARES = {OWN_CHANGE: 0.8, AFFECTED: 0.7, UNCHECKED: 1.0}


class StaleLists:
    def __init__(self) -> None:
        self._urgency = np.zeros(0, np.uint8)
        self._since = np.zeros(0)
        self._published_at = np.zeros(0)
        self._cursors = dict.fromkeys(_SHARES, 0)

    def grow(self, users: int) -> None:
        self._urgency, self._since = grown(self._urgency, users), grown(self._since, users)
        self._published_at = grown(self._published_at, users)

    def keep(self, kept: Array) -> None:
        self._urgency, self._since = self._urgency[kept], self._since[kept]
        self._published_at = self._published_at[kept]

    def __len__(self) -> int:
        return int(np.count_nonzero(self._urgency))

    def count(self, urgency: int) -> int:
        return int(np.count_nonzero(self._urgency == urgency))

    def waiting(self) -> Array:
        return np.flatnonzero(self._urgency)

    def current(self, users: Array) -> Array:
        """Those of the users who are not waiting."""
        return users[self._urgency[users] == CURRENT]

    def oldest(self, now: float) -> float:
        """Seconds that the longest waiting list has waited."""
        return now - float(self._since.min(where=self._urgency > 0, initial=now))

    def add(self, users: Array, urgency: int, now: float) -> None:
        before = self._urgency[users]
        self._since[users[before == CURRENT]] = now
        self._urgency[users] = np.maximum(before, urgency)

    def remove(self, users: Array) -> None:
        self._urgency[users] = CURRENT

    def note_published(self, users: Array, now: float) -> None:
        self._published_at[users] = now

    def take(self, most: int, now: float, lowest: int = UNCHECKED) -> Array:
        """Up to `most` lists to search now. Each urgency goes round in turn, so that none starves."""
        ready = {}
        for urgency in _SHARES:
            users = np.flatnonzero(self._urgency == urgency) if urgency >= lowest else np.zeros(0, np.int64)
            turn = np.searchsorted(users, self._cursors[urgency])
            users = np.concatenate([users[turn : turn + 4 * most], users[: min(turn, 4 * most)]])
            ready[urgency] = users[self._published_at[users] <= now - SECONDS_BETWEEN_LISTS]
        chosen = []
        for urgency, share in _SHARES.items():
            lower = sum(len(users) for other, users in ready.items() if other < urgency)
            chosen.append(ready[urgency][: max(round(share * most), most - lower)])
            most -= len(chosen[-1])
            if len(chosen[-1]):
                self._cursors[urgency] = int(chosen[-1][-1]) + 1
        return np.concatenate(chosen)
