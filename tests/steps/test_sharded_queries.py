"""Every query gives the same answer from several shards as from one."""

import msgspec
import numpy as np
import pytest

from sketchcf.events.checks import ERASE
from sketchcf.queries import Catalog, Queries
from sketchcf.results import ShardUnavailable, UnknownUserError
from sketchcf.shards import ShardedQueries
from sketchcf.shards import queries as sharded_queries
from sketchcf.synthetic import generate
from stream.settings import ListSettings
from tests.steps.workers import Cluster
from tests.support.checks import assert_same_answers, every_answer


def both(cluster, fresh_seconds=0):
    whole = cluster.whole
    one = Queries(whole.population, lambda users: whole.population.sketcher.stored(users, whole.fetch))
    return one, ShardedQueries(cluster.workers[-1].shards, fresh_seconds)


def shop(shards=3, users=900, **sketch):
    cluster = Cluster(ListSettings(), shards=shards, **{"k": 32} | sketch)
    cluster.rate(*generate(users, 300, 16, seed=3))
    return cluster


@pytest.mark.parametrize(("shards", "sketch"), [(2, {}), (3, {"window": "1d"}), (3, {"scheme": "k-hash"})])
def test_every_query_gives_the_same_answer(shards, sketch):
    cluster = shop(shards, **sketch)
    queries = both(cluster)
    for each in queries:
        each.use_catalog(catalog := Catalog())
        catalog.update({item: {"tags": [f"tag {item % 7}"], "hidden": item % 11 == 0} for item in range(300)})
    for _ in range(2):
        assert_same_answers(*(every_answer(each, map(str, range(0, 900, 75))) for each in queries))
        cluster.send(ERASE, range(1, 900, 25))
        cluster.rate(*generate(200, 400, 5, seed=4))


def test_a_wild_rating_on_one_shard_is_judged_among_all_users():
    cluster = shop(users=300)
    cluster.rate(["wild"] * 3, [1, 2, 3], [1e6, 2, -1e5])
    one, several = (each.predict_many(["wild", "5", "6"], [4, 1, 3]) for each in both(cluster))
    assert_same_answers(*map(msgspec.to_builtins, (one, several)))
    assert all(1 <= it.rating <= 5 for it in several)


def test_an_audience_is_the_same_when_only_a_sample_of_the_others_is_gathered(monkeypatch):
    for module in "sketchcf.recommend.traits", sharded_queries.__name__:
        monkeypatch.setattr(f"{module}.SAMPLED_OTHERS", 100)
    one, several = (each.lookalikes(range(40), "10%") for each in both(shop()))
    assert len(one) == 90
    assert_same_answers(*map(msgspec.to_builtins, (one, several)))


def test_items_that_are_newer_than_the_totals_do_no_harm():
    cluster = shop(users=300)
    one, several = both(cluster, fresh_seconds=3600)
    several.recommend("1")
    cluster.rate(np.repeat(range(300), 3), [f"new {it % 50}" for it in range(900)])
    assert several.neighbors("1") == one.neighbors("1")
    for by in "votes", "rating", "recent":
        found = several.recommend("1", by=by, because=True)
        assert len(found) == 10
        assert all(np.isfinite(it.score) and it.item.isdigit() for it in found)


def test_the_first_users_count_at_once():
    cluster = Cluster(ListSettings(), shards=2)
    one, several = both(cluster, fresh_seconds=3600)
    assert several.recommend("ann") == []
    cluster.rate(["ann", "bo", "bo"], ["a", "a", "b"])
    assert [it.item for it in several.recommend("ann")] == [it.item for it in one.recommend("ann")] == ["b"]


def test_nothing_is_answered_from_some_of_the_shards():
    cluster = shop(users=100)
    _, several = both(cluster, fresh_seconds=3600)
    several.recommend()
    with pytest.raises(UnknownUserError):
        several.neighbors("nobody")
    cluster.answers_left = 0
    for ask in several.recommend, several.users, lambda: several.similarity("1", "2"):
        with pytest.raises(ShardUnavailable):
            ask()
