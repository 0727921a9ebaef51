"""`evaluate` in time order, against a `Model` and plain counting at each moment."""

from collections import Counter

import numpy as np
import pytest

from sketchcf import Model, SketchSettings
from sketchcf.evaluation.replay import Timeline
from sketchcf.evaluation.report import EvaluationSettings
from sketchcf.evaluation.run import evaluate
from sketchcf.events import checks
from sketchcf.synthetic import generate

DAY = 86_400
USERS, ITEMS, RATINGS = generate(120, 150, 15)
# Over 100 days, out of order, and with many ties.
TIMES = 1_600_000_000 + np.random.default_rng(0).integers(0, 400, len(USERS)) * (DAY // 4)


def events_of(users=USERS, items=ITEMS, ratings=RATINGS, times=TIMES):
    return checks.check(users, items, ratings, times, received=np.full(len(users), 17 * 10**17))[0]


def report_of(events, **settings):
    return evaluate(events, SketchSettings(), EvaluationSettings("8", sample=25, **settings))


def moments_of(settings):
    """For each: the earlier rows, as columns, and its own."""
    order = np.argsort(TIMES, kind="stable")
    columns = [column[order] for column in (USERS, ITEMS, RATINGS, TIMES)]
    for moment in Timeline(events_of(), settings).moments:
        assert moment >= int(0.8 * len(order)) and columns[0][moment] in columns[0][:moment]
        yield [column[:moment] for column in columns], [column[moment].item() for column in columns]


@pytest.mark.parametrize("window", [None, "20d"])
def test_each_moment_is_answered_from_what_came_before_it(window):
    settings = EvaluationSettings("8", sample=25, split="time", window=window)
    report = evaluate(events_of(), SketchSettings(), settings)
    assert (report.methods, report.replay.tested_ratings, report.replay.window) == ([], 25, window)
    for found, k in zip(report.replay.methods, (8, 4096), strict=False):
        hits, errors = Counter(), []
        for earlier, (user, item, rating, _) in moments_of(settings):
            model = Model(k, window=window)
            model.update(*earlier)
            for by in settings.by:
                hits[by] += str(item) in [each.item for each in model.recommend(user, by=by)]
            errors.append([model.predict(user, item, by).rating - rating for by in ("kendall", "fit")])
        assert found.next_item == {by: hits[by] / 25 for by in ("votes", "rating", "recent")}
        assert [found.rating_rmse, found.fit_rmse] == pytest.approx(np.mean(np.square(errors), axis=0) ** 0.5)
    assert hits["votes"] > 0


def test_trending_lists_match_plain_counting():
    settings = EvaluationSettings("8", sample=150, split="time", by=("recent",))
    found = {
        each.method: each.next_item for each in Timeline(events_of(), settings).replay([], print).methods
    }
    for method, days in ("trending, 1d", 1), ("trending, 7d", 7), ("trending, 30d", 30), ("popularity", 999):
        hits = 0
        for (users, items, _, times), (user, item, _, now) in moments_of(settings):
            ever, lately = Counter(items.tolist()), Counter(items[times >= now - days * DAY].tolist())
            ranked = sorted(ever, key=lambda it: (lately[it], ever[it]))[::-1]
            own = set(items[users == user].tolist())
            hits += item in [it for it in ranked if it not in own][:10]
        assert hits and found[method] == {"recent": hits / 150}


def test_both_splits_are_the_default_where_there_are_times():
    both, random = report_of(events_of()), report_of(events_of(), split="random")
    assert both.replay == report_of(events_of(), split="time").replay
    assert both.methods == random.methods and random.replay is None


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"times": None}, "needs timestamps, and"),
        ({"times": TIMES * 0}, "all are the same"),
        ({"users": np.arange(len(USERS))}, "who has rated before"),
    ],
)
def test_ratings_without_a_timeline_are_split_at_random_or_refused(columns, cause, caplog):
    events = events_of(**columns)
    assert report_of(events, window="1d").replay is None
    assert "window has no effect" in caplog.text
    with pytest.raises(ValueError, match=cause):
        report_of(events, split="time")


def test_a_few_undated_ratings_are_left_out():
    times = [None] * 9 + TIMES[9:].tolist()
    found = report_of(events_of(times=times), split="time").replay
    rest = report_of(events_of(USERS[9:], ITEMS[9:], RATINGS[9:], TIMES[9:]), split="time").replay
    assert (found.undated_ratings, found.methods) == (9, rest.methods)


def test_wild_ratings_are_counted_and_kept_out_of_every_rmse():
    ratings = np.where(np.arange(len(USERS)) % 100, RATINGS, 1_700_000_000)
    settings = EvaluationSettings("8", held_out=0.1, by=("votes",))
    report = evaluate(events_of(ratings=ratings), SketchSettings(), settings)
    assert report.wild_ratings and report.replay.wild_ratings
    errors = [
        it for each in report.methods + report.replay.methods for it in (each.rating_rmse, each.fit_rmse)
    ]
    assert 0.5 < max(filter(None, errors)) < 1.5
