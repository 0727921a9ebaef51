"""A window across workers, restarts, lagging partitions and wrong clocks."""

import time

import numpy as np

from sketchcf.synthetic import generate
from tests.support.checks import assert_same_lists, lists_of, model_of, rate
from tests.support.tuned import launcher

DAY, START = 86_400, 1_000_000_000
OPTIONS = "--window", "10d", "--k", 8, "--min-change", 0, "--partitions", 4


def test_lists_are_those_of_the_events_inside_the_window(pipeline):
    users, items, ratings = generate(120, 60, 25, seed=5)
    # Each user is active for a while, so that some leave altogether.
    days = users / 4 + np.random.default_rng(5).uniform(0, 12, len(users))
    rows = sorted(zip(days.tolist(), users.tolist(), items.tolist(), ratings.tolist(), strict=True))
    events = [rate(user, item, rating, START + int(day * DAY)) for day, user, item, rating in rows]
    wrong_clock = rate("wrong clock", 1, 3, int(time.time()))

    first, _ = pipeline.start(*OPTIONS), pipeline.start(*OPTIONS)
    third = len(events) // 3
    pipeline.send([*events[:third], wrong_clock])
    pipeline.settle()
    early = set(pipeline.lists())
    pipeline.send(events[third : 2 * third])
    assert first.stop() == 0
    pipeline.start(*OPTIONS, state=first.state.name)
    pipeline.send(events[2 * third :])
    pipeline.settle()

    newest = {event["user"]: event["timestamp"] for event in [*events, wrong_clock]}
    horizon = sorted(newest.values())[-3] - 10 * DAY
    inside = [event for event in [*events, wrong_clock] if event["timestamp"] > horizon]
    expected = lists_of(model_of(inside, k=8))
    assert len(expected) > 20 and len(early - expected.keys()) > 20
    assert_same_lists(pipeline.lists(), expected)
    stored = {message.key(): message.value() for message in pipeline.read(f"{pipeline.name}-sketches")}
    assert sum(map(bool, stored.values())) == len({event["user"] for event in inside})


def test_a_lagging_partition_does_not_lose_its_users(pipeline):
    pipeline.send([rate(user, "old", 3, START) for user in ("slow", "slower")], partition=0)
    worker = pipeline.start(*OPTIONS)
    pipeline.settle()
    assert worker.stop() == 0
    # Their newer ratings wait behind a long backlog, while another partition is far ahead.
    filler = b'{"user":"filler","item":"x","rating":1,"timestamp":%d}' % START
    pipeline.send([filler] * 1_500_000, partition=0)
    pipeline.send([rate(user, "new", 3, START + 95 * DAY) for user in ("slow", "slower")], partition=0)
    pipeline.send([rate(user, "other", 3, START + 100 * DAY) for user in "abc"], partition=1)
    # Without piling up, events are applied and the clock moves long before the backlog ends.
    pipeline.start(*OPTIONS, launcher=launcher(most_gathering=0))
    pipeline.settle()
    history = pipeline.history()
    assert None not in history["slow"]
    assert pipeline.lists()["slow"][0]["shared"] == 1
    assert pipeline.workers[-1].metrics()["users"] == 5
