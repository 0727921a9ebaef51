"""Each list's runners-up, which take a member's place without a search."""

import numpy as np

from sketchcf.kernels import Array, grown, kernel
from sketchcf.population import NOBODY
from sketchcf.shards import Renumber

SPARES = 4


class Spares:
    """A spare's stored score is at least the true one, unless that is below the list's guard anyway."""

    def __init__(self) -> None:
        self._users = np.zeros((0, SPARES), np.int32)  # plus one, so that untouched memory is empty
        self._scores = np.zeros((0, SPARES))

    def nbytes(self, users: int) -> int:
        return self._users[:users].nbytes + self._scores[:users].nbytes

    def of(self, users: Array | slice) -> Array:
        return self._users[users] - 1

    def set(self, users: Array, spares: Array, scores: Array) -> None:
        self._users[users], self._scores[users] = spares + 1, scores

    def offer(self, users: Array, candidates: Array, scores: Array) -> Array:
        """Keep the best. Returns, for each offer, the score of whoever it left without a place, or zero."""
        dropped = np.zeros(len(users))
        _offer(self._users, self._scores, users, candidates, scores, dropped)
        return dropped

    def grow(self, users: int) -> None:
        self._users, self._scores = grown(self._users, users), grown(self._scores, users)

    def renumber(self, kept: Array | slice, numbers: Renumber) -> None:
        spares = numbers(self._users[kept] - 1)
        self._users, self._scores = (spares + 1).astype(np.int32), self._scores[kept] * (spares != NOBODY)


@kernel
def _offer(
    spares: Array, known: Array, users: Array, candidates: Array, scores: Array, dropped: Array
) -> None:
    for i in range(len(users)):
        user, place = users[i], 0
        for other in range(SPARES):
            if spares[user, other] == candidates[i] + 1:
                place, known[user, other] = other, 0
                break
            if known[user, other] < known[user, place]:
                place = other
        dropped[i] = min(scores[i], known[user, place])
        if scores[i] > known[user, place]:
            spares[user, place], known[user, place] = candidates[i] + 1, scores[i]
