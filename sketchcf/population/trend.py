"""What is trending: each item's share of the latest ratings that the sketches hold.

"Latest" is counted in ratings and not in time, so it suits a busy shop and a quiet one alike. The list
follows from the sketches alone, so every worker has the same one, and erased ratings leave it.
"""

import numpy as np

from sketchcf.events.times import NEVER
from sketchcf.kernels.arrays import grown, move
from sketchcf.kernels.compiled import Array, kernel
from sketchcf.sketch.sketches import LATEST_RATING

# A rating's weight halves over this share of all ratings, within these bounds, and ends after four halvings.
_HALF_LIFE_SHARE, _SHORTEST, _LONGEST, _HALVINGS = 0.025, 100, 4096, 4
# More are kept than count, so that some may be taken back.
_KEPT, _MOST = 5 * _LONGEST, 8 * _LONGEST


class Trend:
    def __init__(self) -> None:
        self.floor = NEVER  # every rating after this time is held
        self._ratings = np.zeros(0, LATEST_RATING)
        self._count = 0
        self._is_sorted = True

    @property
    def nbytes(self) -> int:
        return self._ratings.nbytes

    def replace(self, users: Array, latest: Array, known: int) -> None:
        """These users' ratings after the floor are now `latest`, which names them by row."""
        changed = np.zeros(known, bool)
        changed[users] = True
        if len(latest) > _KEPT:
            self._raise_floor(latest)
        self._ratings = grown(self._ratings, self._count + min(len(latest), _KEPT))
        self._count = _replace(self._ratings, self._count, changed, users, latest, self.floor)
        if self._count > _MOST:
            self._raise_floor(self._ratings[: self._count])
            self._count = _replace(self._ratings, self._count, changed[:0], users, latest[:0], self.floor)
        self._is_sorted = False

    def renumber(self, field: str, kept: Array) -> None:
        """Users or items were numbered anew. `kept` has each new number's old one, ascending."""
        ratings = self._ratings[: self._count]
        self._ratings = ratings[np.isin(ratings[field], kept)]
        self._ratings[field] = np.searchsorted(kept, self._ratings[field])
        self._count = len(self._ratings)

    def shares(self, items: int, ratings: int) -> tuple[Array, int]:
        """By item number, among this many ratings in all. Also gives the half-life."""
        half_life = min(max(int(_HALF_LIFE_SHARE * ratings), _SHORTEST), _LONGEST)
        shares = np.zeros(items)
        _share_out(self.latest(_HALVINGS * half_life), 0.5 ** (1 / half_life), shares)
        return shares, half_life

    def latest(self, count: int = _HALVINGS * _LONGEST + 1) -> Array:
        """Up to this many, the oldest first. Of those that share a time, it has all or none."""
        held = self._ratings[: self._count]
        if not self._is_sorted:
            held[:] = held.take(np.argsort(held["time"], kind="stable"))  # quick, as most are in order
            self._is_sorted = True
        if len(held) <= count:
            return held
        return held[-count:][held["time"][-count:] > held["time"][-count - 1]]

    def _raise_floor(self, ratings: Array) -> None:
        self.floor = max(self.floor, int(np.partition(ratings["time"], -_KEPT - 1)[-_KEPT - 1]))


@kernel
def _replace(ratings: Array, count: int, changed: Array, users: Array, latest: Array, floor: int) -> int:
    kept = 0
    for old in range(count):
        if ratings[old].time > floor and not (len(changed) and changed[ratings[old].user]):
            move(ratings, kept, ratings, old, 1)
            kept += 1
    for new in range(len(latest)):
        if latest[new].time > floor:
            move(ratings, kept, latest, new, 1)
            ratings[kept].user = users[latest[new].user]
            kept += 1
    return kept


@kernel
def _share_out(ratings: Array, fading: float, shares: Array) -> None:
    weight = (1 - fading) / (1 - fading ** len(ratings))  # so that they add up to 1
    given = weight
    for place in range(len(ratings) - 1, -1, -1):
        shares[ratings[place].item] += given
        weight *= fading
        if place and ratings[place - 1].time < ratings[place].time:  # or the order of arrival would count
            given = weight
