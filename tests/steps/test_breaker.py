"""When rejections stop a worker."""

import numpy as np

from sketchcf.events.checks import check
from sketchcf.events.reasons import Reason
from stream.input.decoded import Decoded, Rejection
from stream.steps.breaker import Breaker, Verdict
from stream.steps.intake import IntakeBatch


def batch(bad, good_before=0, good_after=0):
    good = good_before + good_after
    events, _ = check(np.arange(good), np.arange(good), np.ones(good), received=np.ones(good, np.int64))
    rejections = [Rejection(good_before + n, Reason.MISSING_RATING, "no rating") for n in range(bad)]
    made = IntakeBatch(1)
    made.add(Decoded(events, rejections), bad + good, 0, [b"{}"] * bad)
    return made


def verdicts(batches, seconds_apart):
    breaker, given = Breaker(), []
    for number, each in enumerate(batches):
        now = number * seconds_apart
        given.append(breaker.judge(each, drained=True, full=False, now=now))
        if given[-1] is Verdict.COMMIT:
            breaker.committed(each)
    return given


def test_a_first_start_holds_and_then_stops():
    assert verdicts([batch(1000, good_before=5)] * 3, 3) == [Verdict.HOLD, Verdict.HOLD, Verdict.STOP]


def test_good_records_after_a_burst_release_it():
    assert verdicts([batch(5000), batch(5000, good_after=10)], 9) == [Verdict.HOLD, Verdict.COMMIT]


def test_a_trickle_adds_up():
    assert verdicts([batch(1)] * 20, 1) == [Verdict.COMMIT] * 19 + [Verdict.HOLD]


def test_options_that_decoded_many_ratings_are_not_in_question():
    assert verdicts([batch(50_000, good_before=100)], 1) == [Verdict.COMMIT]
