"""Every index against brute force. LSH answers for its candidates: those with a band key in common."""

import threading
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sketchcf import Model, synthetic
from sketchcf.events.id_column import IdColumn
from sketchcf.index import lsh, postings, tiles
from sketchcf.index.bands import Banding
from sketchcf.kernels import simd
from sketchcf.population.population import Population
from sketchcf.shards import Everyone
from sketchcf.similarity.estimates import NOBODY
from tests.support import datasets
from tests.support.histories import batches, histories
from tests.support.oracle import feed

LSH = {"search": "lsh", "lsh_bands": 8, "lsh_rows": 2}
INDEXES = {
    "scan": {},
    "postings": {"search": "scan"},
    "positional": {"scheme": "k-hash"},
    "lsh": LSH,
    "k-hash-lsh": {"scheme": "k-hash", **LSH},
}
pytestmark = pytest.mark.parametrize("kind", INDEXES.values(), ids=INDEXES)


@pytest.fixture(autouse=True, scope="module")
def whole_buckets():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lsh, "BUCKET_CAP", 5000)
        yield


@pytest.fixture(autouse=True)
def chosen_index(kind, monkeypatch):
    monkeypatch.setattr(postings, "SPARSE", np.inf if kind is INDEXES["postings"] else 0)


class Crowd(NamedTuple):
    population: Population
    users: np.ndarray  # those who are asked about
    members: np.ndarray
    estimates: np.ndarray  # users by members
    scores: np.ndarray  # zero where the index may not offer the member


def brute_force(model, most=120):
    model.flush()
    population = model._population
    members = population.members()
    users = np.random.default_rng(len(members)).permutation(members)[:most]
    estimates = population.compare(users, np.tile(members, (len(users), 1)))
    scores = estimates["jaccard"] * (users[:, None] != members)
    if population.search_settings.search == "lsh":
        banding = Banding.of(population.sketch_settings, population.search_settings)
        own, theirs = (
            banding.keys(population.profiles, x, population.items.hashes) for x in (users, members)
        )
        scores *= (own[:, None] == theirs).any(axis=2)
    return Crowd(population, users, members, estimates, scores)


def top(crowd, scores, n):
    """Columns of each row's n best: by score, then by the nearest priority below the asker's, on a ring."""
    priorities = crowd.population.profiles.heads["priority"].astype(np.int64)
    ranks = (priorities[crowd.members] - priorities[crowd.users, None]) % 2**31
    return np.lexsort((ranks, scores))[:, ::-1][:, :n]


def check(model, sizes=(1, 20), scores=None, **options):
    crowd = brute_force(model)
    population, scores = crowd.population, crowd.scores if scores is None else scores
    for n in sizes:
        found = population.index.search(population.profiles, crowd.users, n, selves=crowd.users, **options)
        columns = top(crowd, scores, n)
        expected = np.take_along_axis(scores, columns, axis=1)
        width = columns.shape[1]
        assert np.array_equal(found.scores[:, :width], expected)
        assert np.array_equal(found.users[:, :width], np.where(expected > 0, crowd.members[columns], NOBODY))
        assert (found.users[:, width:] == NOBODY).all()
    return crowd


def generated(kind, users=1300, items=400, median=15, k=32, **options):
    model = Model(k, **kind, **options)
    model.update(*synthetic.generate(users, items, median, seed=users))
    return model


@settings(max_examples=settings().max_examples // 5)
@given(events=histories(), data=st.data())
def test_small_histories(kind, events, data):
    model = Model(16, **kind)
    for batch in batches(data, events):
        check(feed(model, batch), sizes=(1, 3))


@pytest.mark.parametrize("threads", [1, 2])
def test_several_tiles_of_light_and_heavy_users(kind, threads):
    model = generated(kind)
    crowd = check(model, sizes=(1, 20, 700), threads=threads)
    assert (crowd.population.profiles.heads["theta"][crowd.members] < 1).mean() > 0
    assert np.count_nonzero(crowd.scores) > 2000


def test_threads_and_batches_do_not_change_the_answer(kind):
    alone, together = generated(kind, threads=1), generated(kind, threads=3)
    lists = together.neighbors_many(range(1300), n=5)
    assert lists == alone.neighbors_many(range(1300), n=5)
    assert lists[:40] == [alone.neighbors(user, n=5) for user in range(40)]


@pytest.mark.parametrize("name", ["ml-100k", "movietweetings", "jester5k"])
def test_real_ratings(kind, data_dir, name):
    model = Model(64, **kind)
    model.update(*datasets.load(data_dir, name))
    check(model, sizes=(20,))


def test_items_that_share_rows(kind):
    model = generated(kind, items=30_000, median=60, k=128)
    assert check(model).population.items.size > 3 * tiles.ROWS


def test_updates_erasures_and_newcomers_past_a_tile(kind):
    random, first = np.random.default_rng(1), 2 * simd.BITS - 30
    model = generated(kind, users=first)
    indexes = [check(model).population.index]
    for step in range(14):
        changed = np.repeat(random.integers(first, size=12), random.integers(1, 80, 12))
        users = np.concatenate([changed, np.repeat(first + 15 * step + np.arange(15), 10)])
        items = random.zipf(1.3, len(users)) % (400 + 300 * step)  # with items that the index never saw
        model.update(users, items, random.integers(5, size=len(users)))
        model.unrate(users[::7], items[::7])
        model.erase([*random.integers(first, size=5).tolist(), step])
        model.update([step // 2] * 3, [1, 2, 3], [1, 2, 3])  # comes back
        indexes.append(check(model).population.index)
    assert indexes[1] is indexes[0] or kind == INDEXES["positional"]


def test_overlaps_past_the_counters_limit(kind):
    random, model = np.random.default_rng(2), Model(700, **kind)
    sizes = [*random.integers(200, 1000, 90), 255, 256, 257, 511, 512, 513]
    for user, size in enumerate(sizes):
        items = random.permutation(1000)[:size] if user % 2 and user < 90 else np.arange(size)
        model.update(np.full(size, user), items, np.ones(size))
    assert check(model, sizes=(1, 5, 20)).estimates["shared"].max() > 400


def tied(kind, users=1500):
    """Everyone rates the same six items, and every third user one more."""
    model = Model(16, **kind)
    model.update(np.repeat(np.arange(users), 6), np.tile(np.arange(6), users), np.ones(6 * users))
    model.update(np.arange(0, users, 3), np.arange(0, users, 3) % 4 + 6, np.ones(users // 3))
    return model


def test_huge_ties(kind):
    check(tied(kind), sizes=(1, 20, 300))


def test_listed_neighbors_keep_their_place_in_a_tie(kind):
    model = tied(kind)
    model.flush()
    user, *listed = model._population.find(IdColumn.of_list([1, 500, 2, 1001, 4]))
    found = Everyone(model._population).neighbors(
        np.array([user]), 4, "jaccard", np.array([listed], np.int32)
    )
    assert sorted(found["user"][0]) == sorted(listed)


def test_stale_lists_do_not_change_the_scores(kind):
    model = generated(kind)
    crowd = brute_force(model)
    population = crowd.population
    listed = population.neighbors(crowd.users, 10, "jaccard")["user"].astype(np.int32)
    model.erase(population.users.ids.take(np.setdiff1d(listed[:, 0], [NOBODY, *crowd.users])).to_text())
    model.update(np.arange(100), np.full(100, 7), np.ones(100))
    model.flush()
    fresh = population.neighbors(crowd.users, 10, "jaccard")["jaccard"]
    kept = Everyone(population).neighbors(crowd.users, 10, "jaccard", listed)
    assert np.array_equal(kept["jaccard"], fresh)
    for row in kept:
        row = row[row["user"] != NOBODY]
        assert len(set(row["user"])) == len(row)
        assert (row["jaccard"] > 0).all()


def test_a_floor_leaves_out_lower_scores(kind):
    model = generated(kind)
    scores = brute_force(model).scores
    floor = np.quantile(scores[scores > 0], 0.99, method="nearest")
    check(model, scores=scores * (scores >= floor), floor=floor)


@pytest.mark.parametrize("crowded", [generated, tied])
def test_a_reverse_search_finds_every_guard_that_is_beaten(kind, crowded):
    if kind.get("search") == "lsh":
        return  # it gives no such promise
    crowd, random = brute_force(crowded(kind)), np.random.default_rng(4)
    population, scores = crowd.population, crowd.scores
    guards = np.sort(scores, axis=0)[random.integers(-4, 0, scores.shape[1]), np.arange(scores.shape[1])]
    guards[::7], guards[::501] = np.inf, 0
    population.index.search(population.profiles, crowd.users, 1)  # built before the guards are known
    population.set_guards(crowd.members, guards)
    forward, nobody = random.random(len(crowd.users)) < 0.5, np.zeros((len(crowd.users), 0), np.int32)
    found = population.search(crowd.users, 5, nobody, forward, reverse=True)
    rows, columns = np.nonzero(scores > guards)
    assert len(rows) > 100
    assert (
        np.unique(found.entries, axis=0).tolist() == np.column_stack([rows, crowd.members[columns]]).tolist()
    )
    assert np.array_equal(found.scores, np.sort(scores)[:, :-6:-1] * forward[:, None])


def test_sparse_ratings_with_a_few_heavy_users(kind):
    check(generated(kind, users=4000, items=20_000, median=1, k=16), sizes=(1, 20, 300))


def test_a_required_item(kind):
    model = generated(kind, items=5000, median=30)
    crowd = brute_force(model)
    profiles = crowd.population.profiles
    held = [profiles.words[head["start"] :][: head["count"]] for head in profiles.heads[crowd.members]]
    required = np.random.default_rng(3).choice(np.concatenate(held), len(crowd.users)).astype(np.int64)
    holds = np.array([np.isin(required, items) for items in held]).T
    assert (crowd.scores * holds).any()
    check(model, scores=crowd.scores * holds, required=required)


@pytest.mark.parametrize("rank_by", ["kendall", "spearman"])
def test_ranking_by_correlation(kind, rank_by):
    crowd = brute_force(generated(kind), most=30)
    found = crowd.population.neighbors(crowd.users, 4, rank_by)
    for row, columns in enumerate(top(crowd, crowd.scores, 40)):
        pool = crowd.estimates[row, columns[crowd.scores[row, columns] > 0]]
        weighted = np.nan_to_num(pool[rank_by] * pool["shared"] / (pool["shared"] + 25), nan=-2)
        expected = pool["user"][np.argsort(-weighted, kind="stable")][:4].tolist()
        assert found["user"][row].tolist() == expected + [NOBODY] * (4 - len(expected))


def test_forgetting_departed_users_and_their_items_changes_no_answer(kind):
    model, passers = Model(32, **kind), np.arange(100_000, 125_000)
    model.update(passers, passers, np.ones(len(passers)))
    model.flush()
    model.update(*synthetic.generate(600, 400, 15, seed=600))
    before = model.neighbors_many(range(600))
    model.erase(passers)
    model.update(np.full(60_000, -1), np.arange(200_000, 260_000), np.ones(60_000))
    model.erase([-1])
    assert model._population.users.size <= 601
    assert model._population.items.size <= 401
    assert model.neighbors_many(range(600)) == before
    model.update([0, 1, 900], ["new", "new", "new"], [1, 2, 3])
    check(model)


def test_queries_while_another_thread_writes(kind):
    model, problems = generated(kind, users=300), []

    def ask():
        try:
            for _ in range(30):
                for found in model.neighbors_many(range(100, 140)):
                    scores = [neighbor.jaccard for neighbor in found]
                    assert scores == sorted(scores, reverse=True)
        except Exception as error:
            problems.append(error)

    asker = threading.Thread(target=ask)
    asker.start()
    for step in range(30):
        model.update(
            np.arange(step, 600, 7), np.arange(step, 600, 7) + step, np.ones(len(range(step, 600, 7)))
        )
        model.erase([step])
    asker.join()
    assert problems == []
    check(model)
