"""`worker --output-form pairs`"""

import json

from tests.support.checks import assert_same_lists, lists_of, model_of
from tests.worker.test_publishing import EVENTS
from tests.worker.test_refusals import error_of

OPTIONS = "--min-change", 0, "--partitions", 2, "--neighbors", 5, "--output-form", "pairs"
ERASE = {"op": "erase", "user": 7}


def test_pairs_follow_an_erase_and_a_restart_publishes_nothing(pipeline):
    pipeline.send(EVENTS)
    worker = pipeline.start(*OPTIONS)
    pipeline.settle()
    assert_same_lists(pipeline.lists_from_pairs(), lists_of(model_of(EVENTS), 5))
    first = pipeline.history()

    pipeline.send([ERASE])
    pipeline.settle()
    assert_same_lists(pipeline.lists_from_pairs(), lists_of(model_of([*EVENTS, ERASE]), 5))
    second = pipeline.history()
    # Only the pairs that name the user go, and only a pair that takes such a place comes.
    gone = {key for key, values in first.items() if values[-1] and "7" in json.loads(key).values()}
    news = {key: values[len(first.get(key, [])) :] for key, values in second.items()}
    assert {key for key, values in news.items() if values == [None]} == gone
    assert 5 < len(gone) <= sum(map(len, news.values())) <= 2 * len(gone) - 5

    assert worker.stop() == 0
    worker = pipeline.start(*OPTIONS)
    pipeline.settle()
    assert pipeline.history() == second
    assert worker.stop() == 0

    assert "output-form is pairs there and lists here" in error_of(pipeline.start("--partitions", 2))
