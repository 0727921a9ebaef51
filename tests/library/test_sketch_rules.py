"""The rules for events, against an oracle that keeps every rating."""

import itertools
import math
import subprocess
import sys
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from sketchcf import Model, SketchSettings
from sketchcf.sketch import seen
from tests.support.histories import ITEMS, batches, histories, sketch_settings
from tests.support.oracle import Event, Oracle, Store, feed


def scipy_correlation(function, first, second):
    with warnings.catch_warnings(action="ignore"):
        value = function(first, second).statistic if len(first) > 1 else math.nan
    return None if math.isnan(value) else pytest.approx(value, abs=1e-12)


def remembered(store, user, items):
    sketch = store.sketch(user)
    hashes = store.sketcher.items.hash([item.encode() for item in items])
    return seen.contains(sketch.seen[: sketch.seen_offsets[-1]], hashes)


@given(sketch_settings(), histories())
def test_records_hold_the_oracles_sample_and_remember_the_rest(chosen, events):
    store, oracle = Store(chosen), Oracle(chosen, events)
    store.apply(events)
    for user, history in oracle.histories.items():
        assert store.entries(user) == oracle.stored(user)
        dropped = history.keys() - oracle.stored(user).keys()
        assert set(itertools.compress(ITEMS, remembered(store, user, ITEMS))) == dropped


@given(sketch_settings(), histories(), st.data())
def test_batch_sizes_and_replays_leave_the_same_bytes(chosen, events, data):
    whole, pieces = Store(chosen), Store(chosen)
    whole.apply(events)
    for batch in batches(data, events):
        pieces.apply(batch)
        assert pieces.apply(batch) == 0
    assert pieces.records == whole.records
    assert pieces.apply(events) == 0


@given(sketch_settings(), histories(erase=False), st.randoms(use_true_random=True), st.data())
def test_order_and_duplicates_leave_the_same_bytes(chosen, events, random, data):
    untied = list({(event.user, event.item, event.time): event for event in events}.values())
    shuffled = untied + random.choices(untied, k=len(untied) // 2)
    random.shuffle(shuffled)
    ordered, disordered = Store(chosen), Store(chosen)
    ordered.apply(sorted(untied, key=lambda event: event.time))
    for batch in batches(data, shuffled):
        disordered.apply(batch)
    assert disordered.records == ordered.records


@settings(max_examples=settings().max_examples // 2)
@given(sketch_settings(), histories(), st.data())
def test_estimates_equal_the_oracles(chosen, events, data):
    model, oracle = Model(**vars(chosen)), Oracle(chosen, events)
    for batch in batches(data, events):
        feed(model, batch).flush()
    assert sorted(model.users()) == oracle.users()
    for user, other in itertools.combinations(oracle.users(), 2):
        found, (own, theirs) = model.similarity(user, other), oracle.shared(user, other)
        assert found.jaccard == pytest.approx(oracle.jaccard(user, other), abs=1e-12)
        assert found.shared == len(own)
        assert found.kendall == scipy_correlation(stats.kendalltau, own, theirs)
        assert found.spearman == scipy_correlation(stats.spearmanr, own, theirs)
        assert found.exact == (chosen.scheme == "bottom-k" and oracle.theta(user) == oracle.theta(other) == 1)


@pytest.mark.parametrize(
    "levels", [(1, 5), (2, 2), (5, 5), (12, 12), (12, 13), (16, 17), (256, 257), (3, 500), (10**6, 10**6)]
)
@pytest.mark.parametrize("size", [3, 40, 4096])
def test_users_who_fit_get_exact_values(size, levels):
    random = np.random.default_rng(size)
    lists = [
        dict(zip(random.permutation(size * 5 // 4)[:size], random.integers(0, most, size) - 2.0, strict=True))
        for most in levels
    ]
    model = Model(k=4096)
    for user, ratings in enumerate(lists):
        model.update([user] * size, np.array(list(ratings)), list(ratings.values()))
    shared = sorted(lists[0].keys() & lists[1].keys())
    own, theirs = ([ratings[item] for item in shared] for ratings in lists)
    found = model.similarity(0, 1)
    assert (found.exact, found.shared) == (True, len(shared))
    assert found.jaccard == len(shared) / (2 * size - len(shared))
    assert found.kendall == scipy_correlation(stats.kendalltau, own, theirs)
    assert found.spearman == scipy_correlation(stats.spearmanr, own, theirs)


def test_an_erase_reaches_the_newest_time_applied_even_of_a_dropped_item():
    store = Store(SketchSettings(k=1))
    store.apply([Event("rate", "ann", item, 1, 1) for item in ITEMS])
    dropped = next(item for item in ITEMS if item not in store.entries("ann"))
    store.apply([Event("rate", "ann", dropped, 1, 50), Event("erase", "ann", "", 0, 10)])
    assert not any(b"ann" in key + record for key, record in store.records.items())
    assert store.apply([Event("rate", "ann", "late", 1, 50)]) == 0
    store.apply([Event("rate", "ann", "new", 1, 51)])
    assert list(store.entries("ann")) == ["new"]


@pytest.mark.parametrize(("scheme", "items"), [("bottom-k", 1_000_000), ("k-hash", 200_000)])
def test_a_huge_history_holds_k_entries(scheme, items):
    model = Model(k=256, scheme=scheme)
    model.update(np.zeros(items, int), np.arange(items), np.ones(items))
    model.flush()
    (record,) = model._store.records().values()
    sketch = model._population.sketcher.decode([record])
    assert 250 <= sketch.offsets[-1] <= 256
    assert 4 * sketch.seen_offsets[-1] == 16 * 1024
    assert len(record) < 22 * 1024
    assert model._population.items.size <= 257
    assert model._population.profiles.heads["size"][0] == pytest.approx(items, rel=0.2)


@pytest.mark.parametrize("dropped", [100, seen.FULL - 1, seen.FULL, seen.FULL + 1, 20_000])
def test_the_seen_filter_misses_nothing_and_errs_at_a_bloom_filters_rate(dropped):
    events = [Event("rate", "ann", str(item), 1, 1) for item in range(dropped + 8)]
    store, backward = Store(SketchSettings(k=8)), Store(SketchSettings(k=8))
    store.apply(events)
    backward.apply(events[:50:-1])
    backward.apply(events[:51])
    assert backward.records == store.records
    assert store.sketch("ann").seen_offsets[-1] == min(dropped, seen.FULL)
    assert remembered(store, "ann", {event.item for event in events} - store.entries("ann").keys()).all()
    expected = (1 - math.exp(-seen.PROBES * dropped / (32 * seen.FULL))) ** seen.PROBES
    assert remembered(store, "ann", [f"x{item}" for item in range(10_000)]).mean() <= 1.2 * expected + 5e-4


def test_the_seen_filter_can_be_turned_off():
    store = Store(SketchSettings(k=2, seen_filter=False))
    store.apply([Event("rate", "ann", item, 1, 1) for item in ITEMS])
    assert store.sketch("ann").seen_offsets[-1] == 0


def test_the_library_loads_no_service_code():
    program = "import sys, sketchcf; sketchcf.Model(search='lsh'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True)
    modules = set(loaded.stdout.split())
    assert "sketchcf.model" in modules
    service = {"stream", "confluent_kafka", "rocksdict", "fastapi", "uvicorn", "httpx", "prometheus_client"}
    assert not modules & (service | {"http.server"})
