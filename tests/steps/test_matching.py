"""The match step, driven by hand."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from sketchcf.events.checks import ERASE, RATE, UNRATE
from sketchcf.index import base, postings
from sketchcf.sketch.records import FormatError
from sketchcf.synthetic import generate
from stream.settings import ListSettings
from tests.steps.workers import PARTITIONS, Cluster

LSH = {"search": "lsh", "lsh_bands": 8, "lsh_rows": 1}
USERS, ITEMS = st.integers(0, 70), st.integers(0, 24)
CHANGES = st.one_of(
    st.tuples(st.just(RATE), USERS, st.lists(ITEMS, min_size=1, max_size=6)),
    st.tuples(st.just(UNRATE), USERS, st.lists(ITEMS, min_size=1, max_size=9)),
    st.tuples(st.just(ERASE), USERS, st.just([0])),
)
MISHAPS = st.one_of(
    st.tuples(st.just("restart"), st.integers(0, 5)),
    st.tuples(
        st.just("hand_over"), st.integers(0, PARTITIONS - 1), st.integers(0, 1), st.just(True), st.booleans()
    ),
    st.tuples(st.just("expire"), st.floats(4, 12)),
    st.tuples(st.just("round"), st.integers(1, 4), st.booleans(), st.integers(0, 3), st.integers(0, 3)),
)
KINDS = {
    "scan": ({}, {}, {}),
    "postings": ({}, {}, {}),
    "k-hash": ({}, {}, {"scheme": "k-hash"}),
    "lsh": ({}, LSH, {}),
    "kendall": ({"rank_by": "kendall"}, {}, {}),
    "k-hash-spearman": ({"rank_by": "spearman"}, {}, {"scheme": "k-hash"}),
}


@pytest.mark.parametrize(
    ("kind", "shards"),
    [
        *((kind, 1) for kind in KINDS),
        ("scan", 2),
        ("scan", 3),
        ("postings", 3),
        ("k-hash", 2),
        ("kendall", 3),
    ],
)
@settings(max_examples=settings().max_examples // 2, phases=[Phase.generate])  # shrinking takes many minutes
@given(
    rounds=st.lists(st.lists(CHANGES | CHANGES | MISHAPS, min_size=1, max_size=8), min_size=4, max_size=10),
    min_change=st.sampled_from([0, 0.05]),
    form=st.sampled_from(["lists", "pairs"]),
    seed=st.integers(0, 5),
)
def test_every_list_is_exact_after_every_round(kind, shards, rounds, min_change, form, seed):
    ranking, search, sketch = KINDS[kind]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(postings, "SPARSE", np.inf if kind == "postings" else 0)
        cluster = Cluster(
            ListSettings(3, min_change, output_form=form, **ranking),
            search,
            shards=shards,
            k=8,
            window="1d",
            **sketch,
        )
        columns = generate(64, 24, 5, seed=seed)
        for part in np.array_split(
            np.arange(len(columns[0])), [2, 4, 6, 10, 20]
        ):  # so that few expire at once
            cluster.rate(*(column[part] for column in columns))
        cluster.hand_over(2, 1)
        cluster.settle()
        for steps in rounds:
            for name, *arguments in steps:
                if isinstance(name, str):
                    getattr(cluster, name)(*arguments)
                else:
                    user, items = arguments
                    cluster.send(name, [user] * len(items), items, [(user * it) % 5 for it in items])
            cluster.settle()
            cluster.check()
        for number in range(2 * shards):
            cluster.restart(number)
        assert cluster.settle() == []
        cluster.hand_over(0, 1, resume=False)
        assert cluster.settle() == []
        cluster.reshard(shards % 3 + 1 if kind != "lsh" else 1)
        assert cluster.settle() == []


def crowd(users=1500, shards=1, **lists):
    cluster = Cluster(ListSettings(5, 0, **lists), shards=shards)
    cluster.columns = generate(users, 500, 12, seed=2)
    cluster.rate(*cluster.columns)
    cluster.hand_over(1, 1)
    cluster.settle()
    cluster.searched = 0
    return cluster


def add_twin(cluster, user):
    users, items, ratings = cluster.columns
    cluster.rate([f"twin of {user}"] * np.sum(users == user), items[users == user], ratings[users == user])


@pytest.mark.parametrize("shards", [1, 3])
def test_one_round_and_one_search_show_a_change_in_every_list(shards):
    cluster = crowd(shards=shards)
    add_twin(cluster, 9)
    assert {"twin of 9", "9"} <= set(cluster.round())
    cluster.send(ERASE, ["10"])
    assert len(cluster.round()) > 1
    assert cluster.searched == 2
    cluster.check()


@pytest.mark.parametrize("shards", [1, 3])
def test_a_restart_searches_only_for_what_changed_since_the_lists_were_current(shards):
    cluster = crowd(shards=shards)
    add_twin(cluster, 9)
    cluster.send(ERASE, ["10"])
    for number in range(2 * shards):
        cluster.restart(number)
    assert "9" in cluster.settle()
    assert cluster.searched < 30
    cluster.check()


def test_too_many_entries_lead_to_a_sweep(monkeypatch):
    cluster = crowd(300)
    monkeypatch.setattr(base, "MOST_ENTRIES", 1)
    add_twin(cluster, 9)
    cluster.settle()
    assert cluster.searched > 90
    cluster.check()


@pytest.mark.parametrize("kind", ["scan", "postings", "lsh"])
def test_lists_stay_exact_while_the_index_is_built_in_the_background(kind, monkeypatch):
    monkeypatch.setattr(postings, "SPARSE", np.inf if kind == "postings" else 0)
    cluster, random = (
        Cluster(ListSettings(3, 0), KINDS[kind][1], {"large_index": 0}, k=16),
        np.random.default_rng(5),
    )
    everyone, indexes = cluster.workers[0].population, set()
    for wave in range(14):
        for _ in range(2):  # the second comes while an index may be under way
            cluster.rate(random.integers(20 + 30 * wave, size=40), random.integers(60, size=40))
            cluster.send(ERASE, random.integers(200, size=2))
            everyone.renew_index()
        cluster.settle()
        cluster.check()
        indexes.add(everyone.index)
    assert len(indexes) > 2 or kind == "lsh"


@pytest.mark.parametrize("sparse", [0, np.inf])
def test_one_rating_in_a_huge_tie_changes_few_lists(sparse, monkeypatch):
    monkeypatch.setattr(postings, "SPARSE", sparse)
    cluster = Cluster(ListSettings())
    cluster.rate(range(3000), ["hit"] * 3000)
    cluster.settle()
    mentions = np.unique(
        [it for members in cluster.published().values() for it in members], return_counts=True
    )
    assert set(mentions[1]) == {20}
    cluster.rate([7], ["other"])
    assert len(cluster.settle()) == 21


def test_small_moves_add_up_from_the_published_value():
    cluster = Cluster(ListSettings(min_change=0.025))
    cluster.rate(["a"] * 100 + ["b"] * 50, [*range(100), *range(50)])
    cluster.settle()
    published = []
    for item in range(50, 56):
        cluster.rate(["b"], [item])
        published.append(sorted(cluster.settle()))
    assert published == [[], [], ["a", "b"]] * 2


def test_a_correlation_that_becomes_a_number_is_published():
    cluster = Cluster(ListSettings(min_change=2.0))
    cluster.rate(["a", "a", "b", "b"], [1, 2, 1, 2], [1, 2, 3, 3])
    cluster.settle()
    cluster.rate(["b"], [2], [4])
    assert sorted(cluster.settle()) == ["a", "b"]
    assert cluster.published()["a"]["b"]["kendall"] == 1


def test_a_listed_neighbor_keeps_its_place_in_a_tie():
    cluster = Cluster(ListSettings(2, 0))
    cluster.rate(["a", "b", "c"], [1] * 3)
    cluster.settle()
    cluster.rate(range(50), [1] * 50)
    assert not {"a", "b", "c"} & set(cluster.settle())


def test_a_list_waits_for_its_interval_and_holds_up_no_other():
    cluster = crowd(300, min_interval="1m")
    cluster.now += 60
    add_twin(cluster, 9)
    assert "9" in cluster.round()
    add_twin(cluster, 250)
    cluster.send(ERASE, ["twin of 9"])
    published = cluster.round()
    assert "250" in published
    assert not {"9", "twin of 9"} & set(published)
    assert all(worker.matcher.overdue(cluster.now) == (0, 0) for worker in cluster.workers)
    assert any(worker.matcher.overdue(cluster.now + 70)[1] > 5 for worker in cluster.workers)
    cluster.now += 60
    assert {"9", "twin of 9"} <= set(cluster.round())
    cluster.check()


def test_pairs_hold_only_what_changed():
    cluster = Cluster(ListSettings(2, 0, output_form="pairs"))
    cluster.rate(["a", "a", "b", "b", "c", "d", "d", "d"], [1, 2, 1, 2, 1, 1, 3, 4])
    cluster.settle()
    before = len(cluster.output)
    cluster.send(ERASE, ["b"])
    cluster.settle()
    entered = {"user": "a", "neighbor": "d", "jaccard": 0.25, "kendall": None, "spearman": None}
    assert [
        (key, value and json.loads(value)) for _, key, value in cluster.output[before:] if b'r":"a","n' in key
    ] == [
        (b'{"user":"a","neighbor":"b"}', None),
        (b'{"user":"a","neighbor":"d"}', entered | {"shared": 1, "exact": True}),
    ]


@pytest.mark.parametrize("form", ["lists", "pairs"])
@pytest.mark.parametrize("changed", [{"neighbors": 2}, {"neighbors": 9}, {"rank_by": "kendall"}])
def test_a_restart_with_other_list_settings_republishes_once(changed, form):
    cluster = Cluster(ListSettings(5, output_form=form))
    cluster.rate(*generate(14, 30, 20, seed=4))
    cluster.settle()
    cluster.restart(0, replace(cluster.lists, **changed))
    assert cluster.settle()
    cluster.check()
    cluster.restart(0, cluster.lists)
    assert cluster.settle() == []


@pytest.mark.parametrize("form", ["lists", "pairs"])
def test_a_foreign_key_is_harmless_as_a_tombstone_and_refused_with_a_value(form):
    cluster = Cluster(ListSettings(4, output_form=form))
    matcher = cluster.workers[0].matcher
    matcher.remember({b"\xff": None})
    cluster.rate(*generate(30, 20, seed=1))
    assert len(set(cluster.settle())) == 30
    with pytest.raises(FormatError, match=r"not a (list|pair) of neighbors"):
        matcher.remember({b"\xff": b'{"user":"0","neighbors":[]}'})


def test_a_round_that_is_not_committed_comes_again():
    cluster = crowd(300)
    add_twin(cluster, 9)
    assert cluster.round(commit=False) == []
    assert {"twin of 9", "9"} <= set(cluster.round())
    cluster.check()


@pytest.mark.parametrize("shards", [1, 2])
def test_departed_users_are_forgotten_without_harm_to_lists(shards):
    cluster = Cluster(ListSettings(3, 0), limits={"spare_ids": 10}, shards=shards)
    for wave in range(12):
        users, items, ratings = generate(40, 30, 5, seed=wave)
        cluster.rate(users + 40 * wave, items, ratings)
        cluster.send(ERASE, range(40 * wave - 40, 40 * wave - 2))
        cluster.settle()
        cluster.rate([40 * wave], [wave])
        cluster.settle()
        cluster.check()
    assert cluster.workers[0].population.users.size < 250
    assert cluster.workers[0].everyone.foreign_users < 60


@pytest.mark.parametrize("kind", ["scan", "postings", "lsh"])
def test_a_large_index_outlasts_the_forgetting_of_items(kind, monkeypatch):
    monkeypatch.setattr(postings, "SPARSE", np.inf if kind == "postings" else 0)
    cluster = Cluster(ListSettings(3, 0), KINDS[kind][1], {"large_index": 0, "spare_ids": 10}, k=16)
    everyone = cluster.workers[0].population
    cluster.rate(["crawler"] * 5000, range(1000, 6000))
    cluster.rate(*generate(100, 60, 6, seed=1))
    cluster.settle()
    cluster.rate([1, 2], ["new", "new"])
    index = everyone.index
    everyone.tidy_items()
    assert everyone.items.size < 100
    assert everyone.index is index or kind == "postings"
    cluster.rate([3, 3, 4], ["new", "newer", "newer"])
    cluster.settle()
    cluster.check()
