"""The match step, driven by hand."""

import json
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sketchcf import SearchSettings, SketchSettings
from sketchcf.events.checks import ERASE, RATE, UNRATE, check
from sketchcf.events.id_column import IdColumn
from sketchcf.events.times import NEVER, SECOND
from sketchcf.index import base, postings
from sketchcf.population import Population
from sketchcf.sketch.grouping import Batch
from sketchcf.sketch.records import FormatError, user_of
from sketchcf.synthetic import generate
from stream.settings import ListSettings
from stream.steps.match import Matcher
from stream.steps.partitioning import partitions_of

PARTITIONS = 3
LSH = {"search": "lsh", "lsh_bands": 8, "lsh_rows": 1}


class Worker:
    def __init__(self, cluster):
        self.population = Population(cluster.sketch, cluster.search, **cluster.limits)
        self.matcher = Matcher(self.population, cluster.lists, PARTITIONS)
        self.records, self.adopted_at = {}, 0

    def fetch(self, keys):
        return [self.records.get(key) for key in keys]

    def follow(self, records, now):
        change = self.population.sketcher.read(records, self.fetch)
        self.records.update(records)
        self.matcher.note(self.population.load(change), now)


class Cluster:
    """Two workers that share three partitions, with lists in place of topics, and a clock that steps."""

    def __init__(self, lists, search=None, limits=None, **sketch):
        self.limits = limits or {}
        self.lists, self.sketch, self.search = lists, SketchSettings(**sketch), SearchSettings(**search or {})
        self.now, self.searched = 1.0, 0
        self.sketches, self.output = [], []  # (time, records) and (key, value)
        self.workers = [Worker(self), Worker(self)]
        self.owners, self.marks = {}, {}
        for partition in range(PARTITIONS):
            self.hand_over(partition, 0)

    def send(self, op, users, items=None, ratings=None):
        self.now += 1
        first, count = self.workers[0], len(users)
        times = int(self.now) * SECOND + np.arange(count)
        events, _ = check(users, items, ratings, times / SECOND, np.full(count, op, np.uint8), received=times)
        self._write(first.population.sketcher.apply(Batch(events), first.fetch))

    def rate(self, users, items, ratings=None):
        self.send(RATE, users, items, np.ones(len(users)) if ratings is None else ratings)

    def expire(self, horizon):
        self.now += 1
        first = self.workers[0]
        keys = [key for key, record in first.records.items() if record]
        self._write(first.population.sketcher.expire(keys, first.fetch, max(NEVER, int(horizon * SECOND))))

    def _write(self, changes):
        for records in [change.records for change in changes if change.records]:
            self.sketches.append((self.now, records))
            for worker in self.workers:
                worker.follow(records, self.now)

    def hand_over(self, partition, owner, resume=True, meanwhile=False):
        self.now += 1
        if partition in self.owners:
            self.workers[self.owners.pop(partition)].matcher.release([partition])
        matcher = self.workers[owner].matcher
        own = [(key, value) for at, key, value in self.output if at == partition]
        for first in range(0, len(own), 97):
            matcher.remember(dict(own[first : first + 97]))
        if meanwhile:  # the other partitions go on while one is read back
            self.round()
        changed = None
        if resume and partition in self.marks:
            later = [records for at, records in self.sketches if at >= self.marks[partition]]
            changed = IdColumn.of_bytes([user_of(record) for records in later for record in records.values()])
        matcher.adopt([partition], self.now, changed)
        self.owners[partition], self.workers[owner].adopted_at = owner, self.now

    def restart(self, number, lists=None):
        self.lists = lists or self.lists
        self.workers[number] = Worker(self)
        for _, records in self.sketches:
            self.workers[number].follow(records, self.now)
        own = [partition for partition, owner in self.owners.items() if owner == number]
        self.owners = {partition: owner for partition, owner in self.owners.items() if owner != number}
        for partition in own:
            self.hand_over(partition, number, resume=lists is None)

    def round(self, searches=1000, commit=True):
        """Returns the users who got a record."""
        self.now += 1
        before = len(self.output)
        for number, worker in enumerate(self.workers):
            updates = list(worker.matcher.round(searches, self.now))
            for update in updates if commit else []:
                assert all(self.owners.get(it) == number for it in update.partitions.tolist())
                self.output += zip(update.partitions.tolist(), *update.records[1:3], strict=True)
                self.searched += int(update.ranked.searched.sum())
                worker.matcher.commit(update, self.now)
            mark = min(self.now, worker.matcher.current_before())
            if mark > worker.adopted_at:  # what is noted at adoption stands for changes since the old mark
                self.marks |= {it: mark for it, owner in self.owners.items() if owner == number}
        return [self.user_of(key) for _, key, _ in self.output[before:]]

    def settle(self):
        published = self.round()
        while not all(worker.matcher.is_settled for worker in self.workers):
            published += self.round()
        return published

    def user_of(self, key):
        return json.loads(key)["user"] if self.lists.output_form == "pairs" else key.decode()

    def published(self):
        """For each user, their neighbors' records by neighbor."""
        lists = defaultdict(dict)
        for key, value in {key: value for _, key, value in self.output}.items():
            if value and self.lists.output_form == "pairs":
                pair = json.loads(value)
                assert json.loads(key) == {"user": pair["user"], "neighbor": pair["neighbor"]}
                lists[pair["user"]][pair["neighbor"]] = pair
            elif value:
                lists[key.decode()] = {it["user"]: it for it in json.loads(value)["neighbors"]}
        return lists

    def check(self):
        """Every list against all pairs, but for who is tied for last."""
        everyone, published, n = self.workers[0].population, self.published(), self.lists.neighbors
        members = everyone.members()
        names = everyone.users.ids.take(members).to_text()
        pairs = everyone.compare(members, np.tile(members, (len(members), 1)))
        scores = pairs["jaccard"] * ~np.eye(len(members), dtype=bool)
        chosen = None
        if self.lists.rank_by != "jaccard" or self.search.search == "lsh":
            chosen = everyone.neighbors(members, n, self.lists.rank_by)  # the index contract checks these
        assert published.keys() <= set(names)
        for partition, key, _ in self.output[-50:]:
            assert partitions_of(IdColumn.of_list([self.user_of(key)]), PARTITIONS) == [partition]
        for row, name in enumerate(names):
            columns = [names.index(neighbor) for neighbor in published.get(name, {})]
            best = np.sort(scores[row])[::-1][:n] if chosen is None else chosen["jaccard"][row]
            assert sorted(scores[row, columns]) == sorted(best[best > 0])
            for column, record in zip(columns, published.get(name, {}).values(), strict=True):
                for field in "jaccard", "kendall", "spearman":
                    told = np.nan if record[field] is None else record[field]
                    allowed = max(self.lists.min_change, 5.1e-7)
                    assert told == pytest.approx(pairs[field][row, column], abs=allowed, nan_ok=True)


USERS, ITEMS = st.integers(0, 70), st.integers(0, 24)
CHANGES = st.one_of(
    st.tuples(st.just(RATE), USERS, st.lists(ITEMS, min_size=1, max_size=6)),
    st.tuples(st.just(UNRATE), USERS, st.lists(ITEMS, min_size=1, max_size=9)),
    st.tuples(st.just(ERASE), USERS, st.just([0])),
)
MISHAPS = st.one_of(
    st.tuples(st.just("restart"), st.integers(0, 1)),
    st.tuples(
        st.just("hand_over"), st.integers(0, PARTITIONS - 1), st.integers(0, 1), st.just(True), st.booleans()
    ),
    st.tuples(st.just("expire"), st.floats(4, 12)),
    st.tuples(st.just("round"), st.integers(1, 4), st.booleans()),
)
KINDS = {
    "scan": ({}, {}, {}),
    "postings": ({}, {}, {}),
    "k-hash": ({}, {}, {"scheme": "k-hash"}),
    "lsh": ({}, LSH, {}),
    "kendall": ({"rank_by": "kendall"}, {}, {}),
    "k-hash-spearman": ({"rank_by": "spearman"}, {}, {"scheme": "k-hash"}),
}


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=settings().max_examples // 2)
@given(
    rounds=st.lists(st.lists(CHANGES | CHANGES | MISHAPS, min_size=1, max_size=8), min_size=4, max_size=10),
    min_change=st.sampled_from([0, 0.05]),
    form=st.sampled_from(["lists", "pairs"]),
    seed=st.integers(0, 5),
)
def test_every_list_is_exact_after_every_round(kind, rounds, min_change, form, seed):
    ranking, search, sketch = KINDS[kind]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(postings, "SPARSE", np.inf if kind == "postings" else 0)
        cluster = Cluster(
            ListSettings(3, min_change, output_form=form, **ranking), search, k=8, window="1d", **sketch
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
        for number in 0, 1:
            cluster.restart(number)
        assert cluster.settle() == []
        cluster.hand_over(0, 1, resume=False)
        assert cluster.settle() == []


def crowd(users=1500, **lists):
    cluster = Cluster(ListSettings(5, 0, **lists))
    cluster.columns = generate(users, 500, 12, seed=2)
    cluster.rate(*cluster.columns)
    cluster.hand_over(1, 1)
    cluster.settle()
    cluster.searched = 0
    return cluster


def add_twin(cluster, user):
    users, items, ratings = cluster.columns
    cluster.rate([f"twin of {user}"] * np.sum(users == user), items[users == user], ratings[users == user])


def test_one_round_and_one_search_show_a_change_in_every_list():
    cluster = crowd()
    add_twin(cluster, 9)
    assert {"twin of 9", "9"} <= set(cluster.round())
    cluster.send(ERASE, ["10"])
    assert len(cluster.round()) > 1
    assert cluster.searched == 2
    cluster.check()


def test_a_restart_searches_only_for_what_changed_since_the_lists_were_current():
    cluster = crowd()
    add_twin(cluster, 9)
    cluster.send(ERASE, ["10"])
    cluster.restart(0)
    cluster.restart(1)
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


def test_departed_users_are_forgotten_without_harm_to_lists():
    cluster = Cluster(ListSettings(3, 0), limits={"spare_ids": 10})
    for wave in range(12):
        users, items, ratings = generate(40, 30, 5, seed=wave)
        cluster.rate(users + 40 * wave, items, ratings)
        cluster.send(ERASE, range(40 * wave - 40, 40 * wave - 2))
        cluster.settle()
        cluster.rate([40 * wave], [wave])
        cluster.settle()
        cluster.check()
    assert cluster.workers[0].population.users.size < 250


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
