"""Users who wait for their turn, each once and in order of arrival."""

from typing import NamedTuple, Self

import numpy as np

from sketchcf.kernels import Array, grown
from sketchcf.shards import Renumber


class Waiting(NamedTuple):
    users: Array
    since: Array  # when the worker learned of the change that each waits for
    event_time: Array  # when that change's event arrived, or NaN

    @classmethod
    def of(cls, users: Array, since: float, event_time: float = np.nan) -> Self:
        return cls(users, np.full(len(users), since, float), np.full(len(users), event_time, float))

    @classmethod
    def concat(cls, parts: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: Array | slice) -> Self:
        return type(self)(*(column[rows] for column in self))


class Queue:
    def __init__(self) -> None:
        self.holds = np.zeros(0, bool)  # by user
        self._parts = [Waiting.of(np.zeros(0, np.int64), 0)]
        self._length = 0

    def __len__(self) -> int:
        return self._length

    @property
    def waiting(self) -> Waiting:
        if len(self._parts) > 1:
            self._parts = [Waiting.concat(self._parts)]
        return self._parts[0]

    def add(self, some: Waiting) -> None:
        """The users must be distinct. One who waits already keeps their place and times."""
        new = some.take(~self.holds[some.users])
        self.holds[new.users] = True
        self._parts.append(new)
        self._length += len(new.users)

    def remove(self, users: Array) -> None:
        if self.holds[users].any():
            self.holds[users] = False
            self._parts = [self.waiting.take(self.holds[self.waiting.users])]
            self._length = len(self.waiting.users)

    def pop(self, most: int) -> Waiting:
        first = self.waiting.take(slice(most))
        self.remove(first.users)
        return first

    def grow(self, users: int) -> None:
        self.holds = grown(self.holds, users)

    def renumber(self, kept: Array | slice, numbers: Renumber) -> None:
        self.holds = self.holds[kept]
        self._parts = [self.waiting._replace(users=numbers(self.waiting.users))]
