"""Sketches that count only a span of event time."""

import itertools
import math
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sketchcf import Model, SketchSettings
from sketchcf.sketch import seen
from sketchcf.sketch.window import QUORUM
from tests.support import datasets
from tests.support.histories import LAST_TIME, batches, histories, sketch_settings
from tests.support.oracle import Event, Oracle, Store, feed

DAY = 86_400


@given(sketch_settings("1d"), histories(), st.data())
def test_records_hold_what_the_window_will_need_and_no_more(chosen, events, data):
    store, horizon = Store(chosen), 0
    for batch in batches(data, events):
        store.apply(batch, horizon)
        horizon = min(horizon + data.draw(st.integers(0, 6)), LAST_TIME)
        store.expire(horizon)
    oracle = Oracle(chosen, events, horizon)
    for user, history in oracle.histories.items():
        entries, sketch = store.entries(user), store.sketch(user)
        assert entries == oracle.stored(user)
        dropped = store.sketcher.items.hash([item.encode() for item in history.keys() - entries.keys()])
        assert seen.contains(sketch.seen[: sketch.seen_offsets[-1]], dropped).all()
    store.expire(LAST_TIME)
    assert store.records == {}


@settings(max_examples=settings().max_examples // 2)
@given(sketch_settings("10s"), histories(erase=False), st.booleans(), st.data())
def test_a_model_answers_as_one_given_only_the_events_inside(
    tmp_path_factory, chosen, events, in_order, data
):
    events = sorted(events, key=lambda event: event.time) if in_order else events
    model, path = Model(**vars(chosen)), tmp_path_factory.getbasetemp() / "windowed"
    for batch in batches(data, events):
        feed(model, batch).save(path)
        if data.draw(st.booleans()):
            model = Model.load(path)
    newest = {event.user: event.time for event in sorted(events, key=lambda event: event.time)}
    horizon = sorted(newest.values())[-QUORUM] - 10 if len(newest) >= QUORUM else 0
    plain = Model(**vars(chosen) | {"window": None})
    feed(plain, [event for event in events if event.time > horizon])
    assert sorted(model.users()) == sorted(plain.users())
    for user, other in itertools.combinations(plain.users(), 2):
        assert model.similarity(user, other) == plain.similarity(user, other)
    for user in plain.users():
        assert model.neighbors(user) == plain.neighbors(user)


@pytest.mark.parametrize("scheme", ["bottom-k", "k-hash"])
@pytest.mark.parametrize("items", [2000, 30_000])
def test_entries_grow_with_the_logarithm_of_the_history(scheme, items):
    store = Store(SketchSettings(k=64, scheme=scheme, window="1d"))
    store.apply([Event("rate", "ann", str(item), 1, item + 1) for item in range(items)])
    assert len(store.entries("ann")) == pytest.approx(64 * (1 + math.log(items / 64)), rel=0.2)


def test_one_wrong_clock_expires_nothing():
    model, then = Model(window="30d"), time.time() - 400 * DAY
    model.update(range(10), ["a"] * 10, [1] * 10, [then] * 10)
    model.update(["fast"] * 50, range(50), [1] * 50, [time.time()] * 50)
    assert len(model) == 11


def test_clocks_ahead_of_the_real_time_expire_nothing():
    model, now = Model(window="1h"), time.time()
    model.update(range(10), ["a"] * 10, [1] * 10, [now] * 5 + [now + DAY / 2] * 5)
    assert len(model) == 10


def test_an_endless_stream_leaves_no_record_of_users_who_left():
    model, daily = Model(window="2d"), 3000
    for day in range(1, 21):
        users = np.arange(day * daily, (day + 1) * daily)
        model.update(users, users // 2, np.ones(daily), np.full(daily, day * DAY))
        model.erase([f"erased on {day}"], [day * DAY])
        assert [neighbor.user for neighbor in model.neighbors(int(users[0]))] == [str(users[1])]
    assert len(model) == 2 * daily
    assert len(model._store.records()) == 2 * (daily + 1)
    assert max(model._population.users.size, model._population.items.size) < 30_000


def next_item_hits(ratings, window):
    """Replays in time order. Before each 200 events, tries to name the next item of each user in them."""
    order = np.argsort(ratings.timestamps, kind="stable")
    model, hits = Model(window=window), []
    model.update(*(column[order[:20_000]] for column in ratings))
    for rows in order[20_000:].reshape(-1, 200):
        users, firsts = np.unique(ratings.users[rows], return_index=True)
        for user, item in zip(users.tolist(), ratings.items[rows[firsts]], strict=True):
            hits.append(item in [found.item for found in model.recommend(user, 10)])
        model.update(*(column[rows] for column in ratings))
    stored = sum(map(len, model._store.records().values()))
    print(f"window {window}: {np.mean(hits):.1%} of {len(hits)}; {len(model)} users in {stored:,} bytes")
    return np.mean(hits), stored


def test_next_item_quality_on_movielens_100k(data_dir):
    ratings = datasets.load(data_dir, "ml-100k")
    hits, stored = zip(
        *(next_item_hits(ratings, window) for window in (None, "90d", "30d", "7d")), strict=True
    )
    assert hits[2] > hits[0] > 0.1
    assert stored == tuple(sorted(stored, reverse=True))
