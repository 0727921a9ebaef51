"""Made-up people and their ratings."""

import itertools
import time
from collections.abc import Iterator

import numpy as np

from sketchcf.events import Events, ReadingClock, check
from sketchcf.kernels import Array
from sketchcf.synthetic import generate

TASTES = "action", "anime", "classics", "comedy", "documentary", "horror", "romance", "western"
USERS, ITEMS = 4000, 3000
_BATCH = 50_000
_SENDS_A_SECOND = 20


class Crowd:
    def __init__(self, seed: int = 0) -> None:
        self.users, self.items, self.ratings = generate(
            USERS, ITEMS, 60, seed, groups=len(TASTES), loyalty=0.7
        )
        self._names = np.array([f"{TASTES[user % len(TASTES)]}-fan-{user}" for user in range(USERS)])
        self._clock = ReadingClock()

    def batches(self, size: int = _BATCH) -> Iterator[Events]:
        for first in range(0, len(self.users), size):
            rows = slice(first, first + size)
            yield self._events(self._names[self.users[rows]], self.items[rows], self.ratings[rows])

    def favorites(self, user: str, taste: str, count: int) -> Events:
        """`user` rates what the fans of a taste rate most, as they do on average."""
        theirs = self.users % len(TASTES) == TASTES.index(taste)
        items, ratings = self.items[theirs], self.ratings[theirs]
        raters, everyone = np.bincount(items, minlength=ITEMS), np.bincount(self.items, minlength=ITEMS)
        chosen = np.argsort(-(raters**2) / (everyone + 1), kind="stable")[:count]
        means = np.bincount(items, ratings, ITEMS)[chosen] / raters[chosen]
        return self._events(np.full(count, user), chosen, np.round(2 * means) / 2)

    def _events(self, users: Array, items: Array, ratings: Array) -> Events:
        titles = [f"title-{item}" for item in items.tolist()]
        return check(users, titles, ratings, received=self._clock.advance(len(users)))[0]


def traffic(events_a_second: int) -> Iterator[Events]:
    """Ratings without end, at a steady rate."""
    started, sent = time.monotonic(), 0
    for seed in itertools.count():
        for batch in Crowd(seed).batches(max(1, events_a_second // _SENDS_A_SECOND)):
            yield batch
            sent += batch.size
            time.sleep(max(0.0, started + sent / events_a_second - time.monotonic()))
