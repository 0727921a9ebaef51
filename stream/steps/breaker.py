"""Telling a wrong setting, which rejects nearly everything, from a burst of bad records.

Only options that have never decoded the input are in question.
"""

from collections import Counter
from enum import Enum, auto

from sketchcf.events import Reason
from stream.steps.intake import IntakeBatch

NEARLY_ALL = 0.95
# This many good records in a row show that a burst is over, and this many in all that the options fit.
_GOOD_STREAK, _GOOD_IN_ALL = 10, 100
# How many rejections are suspect, and how long they are held back in the hope of good records.
_SUSPECT, _SUSPECT_IF_ALIKE, _HOLD_SECONDS = 100, 20, 5.0


class Verdict(Enum):
    COMMIT = auto()
    HOLD = auto()
    STOP = auto()


def fits(batch: IntakeBatch) -> bool:
    """Only ratings count: an unrate or an erase decodes even with the wrong rating field."""
    if batch.ratings >= _GOOD_IN_ALL or (batch.ratings and batch.good_streak >= _GOOD_STREAK):
        return True
    return len(batch.rejected) < NEARLY_ALL * (len(batch.rejected) + batch.ratings)


class Breaker:
    def __init__(self) -> None:
        self._reasons: Counter[Reason] = Counter()  # of what was committed since the last batch that fit
        self._held_since: float | None = None

    def judge(self, batch: IntakeBatch, drained: bool, full: bool, now: float) -> Verdict:
        """`drained`: no more input is waiting. `full`: the batch can take no more."""
        if fits(batch) or not batch.rejected:
            return Verdict.COMMIT
        reasons = self._reasons + batch.reasons
        if reasons.total() < (_SUSPECT_IF_ALIKE if len(reasons) == 1 else _SUSPECT):
            return Verdict.COMMIT
        self._held_since = now if self._held_since is None else self._held_since
        return Verdict.STOP if full or (drained and now - self._held_since >= _HOLD_SECONDS) else Verdict.HOLD

    def committed(self, batch: IntakeBatch) -> None:
        self._held_since = None
        self._reasons = Counter() if fits(batch) else self._reasons + batch.reasons
