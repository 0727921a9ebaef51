"""Undated events, dates in the future and raises, against applying events one after another."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sketchcf import Model, SketchSettings
from sketchcf.evaluation.split import standing_ratings
from sketchcf.events.times import NEVER, SECOND
from tests.support.histories import LAST_TIME, batches, histories, sketch_settings
from tests.support.oracle import Event, Oracle, Store, as_events, replayed, standing

randoms = st.randoms(use_true_random=True)


def with_raises(events, random, share=0.7):
    return [
        it._replace(op="raise", rating=random.randint(1, 5))
        if it.op == "rate" and random.random() < share
        else it
        for it in events
    ]


def one_a_second(events):
    return [event._replace(time=(1 + at) * SECOND) for at, event in enumerate(events)]


def undated(events, tag):
    return [event._replace(time=event.time * 60 * SECOND + tag, undated=True) for event in events]


def assert_holds(store, chosen, events):
    oracle = Oracle(chosen, replayed(events))
    for user in {event.user for event in events}:
        expected = oracle.sample(user) if user in oracle.histories else {}
        assert {item: it.rating for item, it in store.entries(user).items()} == {
            item: it.rating for item, it in expected.items()
        }


def stored(chosen, parts, horizon=NEVER):
    store = Store(chosen)
    for part in parts:
        store.apply(part, horizon)
    return store


@given(sketch_settings(), histories(), randoms, st.sampled_from([0, 7]), st.data())
def test_undated_events_of_a_partition_apply_in_order_whatever_their_times(chosen, events, random, tag, data):
    events = undated(with_raises(events, random), tag)
    store = stored(chosen, batches(data, events))
    assert_holds(store, chosen, events)
    assert store.records == stored(chosen, [events]).records


@given(sketch_settings(), histories(erase=False), randoms)
def test_undated_events_of_different_partitions_go_by_their_times(chosen, events, random):
    events = [it._replace(time=it.time + random.randint(1, 3), undated=True) for it in one_a_second(events)]
    assert_holds(stored(chosen, [sorted(events, key=lambda it: -(it.time % SECOND))]), chosen, events)


@pytest.mark.parametrize("erase", [(100 * SECOND, False), (100 * SECOND + 1, True)])
def test_a_lagging_partition_does_not_bring_back_an_erased_user(erase):
    late = Event("rate", "ann", "a", 1, 50 * SECOND + 2, undated=True)
    assert standing(as_events([Event("erase", "ann", "", 0, *erase), late])) == {}


@given(sketch_settings(), histories(), randoms, st.data())
def test_dated_raises_and_their_duplicates(chosen, events, random, data):
    events, repeated = one_a_second(with_raises(events, random)), []
    for event in events:
        repeated += [event, random.choice([event, *repeated])]
    store = stored(chosen, batches(data, repeated))
    assert_holds(store, chosen, events)
    assert store.records == stored(chosen, [events]).records


@given(sketch_settings(), histories(erase=False), randoms)
def test_raises_alone_may_come_in_any_order(chosen, events, random):
    events = with_raises([event._replace(op="rate") for event in events], random, share=1)
    store = stored(chosen, [random.sample(events, len(events))])
    assert_holds(store, chosen, events)
    assert store.records == stored(chosen, [events]).records


@given(sketch_settings("10s"), histories(erase=False), randoms, st.integers(0, LAST_TIME), st.data())
def test_in_a_window_raises_do_not_depend_on_batches_or_duplicates(chosen, events, random, horizon, data):
    events = [it._replace(time=it.time * SECOND + at) for at, it in enumerate(with_raises(events, random))]
    in_order = sorted(events, key=lambda event: event.time)
    for given_, again in (events, []), (in_order, random.sample(events, len(events))):
        whole = stored(chosen, [given_], horizon * SECOND)
        pieces = stored(chosen, [*batches(data, given_), again], horizon * SECOND)
        for user in {event.user for event in events}:
            assert pieces.entries(user) == whole.entries(user)


@pytest.mark.parametrize(("seconds", "rating"), [(9, 5), (10, 1)])
def test_in_a_window_a_raise_renews_a_rating_that_has_not_expired(seconds, rating):
    events = [Event("raise", "ann", "a", 5, 0), Event("raise", "ann", "a", 1, seconds * SECOND)]
    for order in events, events[::-1]:
        assert stored(SketchSettings(window="10s"), [order]).entries("ann") == {
            "a": (seconds * SECOND, rating)
        }


@given(histories(), randoms)
def test_evaluation_takes_the_ratings_that_the_sketches_hold(events, random):
    events = with_raises(events, random)
    for each in as_events(one_a_second(events)), as_events(undated(events, 0)):
        found = standing_ratings(each)
        pairs = zip(found.users.to_text(), found.items.to_text(), strict=True)
        assert dict(zip(pairs, found.ratings.tolist(), strict=True)) == standing(each)


def ratings(model, user):
    signature = model.signature(user)
    return dict(zip(signature.items, signature.ratings, strict=True))


def test_a_fast_clock_blocks_no_erase_rating_or_unrate():
    model = Model()
    for _ in range(2):
        model.update(["ann"], ["a"], [5], [time.time() + 600])
        assert "ann" in model
        model.erase(["ann"])
        assert "ann" not in model
    model.erase(["ann"], [time.time() + 600])
    model.update(["ann"] * 3, ["a", "b", "c"], [5] * 3, [time.time() + 600] * 3)
    model.update(["ann", "ann"], ["a", "d"], [1, 2], [time.time()] * 2)
    model.unrate(["ann"], ["b"], [time.time()])
    model.update(["ann"], ["c"], [3], [1_000_000_000])  # a backfill
    assert ratings(model, "ann") == {"a": 1, "b": None, "c": 5, "d": 2}


def test_fast_clocks_do_not_keep_a_windows_time_running(monkeypatch):
    model, start = Model(window="1h"), time.time_ns()
    model.update(["a", "b", "c"], [1] * 3, [1] * 3, [time.time() + 80_000] * 3)
    model.update(["ann"], [1], [1])
    monkeypatch.setattr(time, "time_ns", lambda: start + 7200 * SECOND)
    assert "ann" in model
