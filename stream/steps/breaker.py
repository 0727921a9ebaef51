"""Telling a wrong setting, which rejects nearly everything, from a burst of bad records."""

from collections import Counter
from enum import Enum, auto

from sketchcf.reasons import Reason
from stream.steps.intake import IntakeBatch

NEARLY_ALL = 0.95
# This many good records in a row show that a burst is over.
_GOOD_STREAK = 10
# While the way of decoding has never been seen to fit: how many rejections are suspect,
# and how long they are held back in the hope of good records.
_SUSPECT, _SUSPECT_IF_ALIKE, _HOLD_SECONDS = 100, 20, 5.0
# Once it has: a flood is no burst if it is this large, or this steady for this long.
_FLOOD, _STEADY_COUNT, _STEADY_BATCHES, _STEADY_SECONDS = 500_000, 1000, 20, 60.0


class Verdict(Enum):
    COMMIT = auto()
    HOLD = auto()
    STOP = auto()


def fits(batch: IntakeBatch) -> bool:
    """Only ratings count: an unrate or an erase decodes even with the wrong rating field."""
    if batch.ratings and batch.good_streak >= _GOOD_STREAK:
        return True
    return len(batch.rejected) < NEARLY_ALL * (len(batch.rejected) + batch.ratings)


class Breaker:
    def __init__(self) -> None:
        self._reasons: Counter[Reason] = Counter()  # of what was committed since the last batch that fit
        self._batches = 0
        self._began = 0.0
        self._held_since: float | None = None

    def judge(self, batch: IntakeBatch, trusted: bool, drained: bool, full: bool, now: float) -> Verdict:
        """`drained`: no more input is waiting. `full`: the batch can take no more."""
        if fits(batch) or not batch.rejected:
            return Verdict.COMMIT
        reasons = self._reasons + batch.reasons
        if trusted:
            steady = self._batches >= _STEADY_BATCHES and now - self._began >= _STEADY_SECONDS
            return (
                Verdict.STOP if reasons.total() >= (_STEADY_COUNT if steady else _FLOOD) else Verdict.COMMIT
            )
        if reasons.total() < (_SUSPECT_IF_ALIKE if len(reasons) == 1 else _SUSPECT):
            return Verdict.COMMIT
        self._held_since = now if self._held_since is None else self._held_since
        return Verdict.STOP if full or (drained and now - self._held_since >= _HOLD_SECONDS) else Verdict.HOLD

    def committed(self, batch: IntakeBatch, now: float) -> None:
        self._held_since = None
        if fits(batch):
            self._reasons, self._batches = Counter(), 0
        elif batch.rejected:
            self._began = self._began if self._batches else now
            self._reasons += batch.reasons
            self._batches += 1
