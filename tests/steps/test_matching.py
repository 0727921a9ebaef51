"""The match step, driven by hand."""

import itertools
import json
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sketchcf import Model
from sketchcf.population import Population
from sketchcf.sketch.grouping import Batch
from sketchcf.sketch.records import FormatError
from sketchcf.synthetic import generate
from stream.settings import ListSettings
from stream.steps.match import Matcher
from stream.steps.stale_lists import AFFECTED, OWN_CHANGE, UNCHECKED, StaleLists
from tests.support.checks import assert_same_lists, lists_of


class Driven(Model):
    """A model whose changes go to a matcher, and whose lists go to a dictionary."""

    def __init__(self, lists, **settings):
        super().__init__(**settings)
        self.output, self.searched = {}, 0
        self.restart(lists)

    def restart(self, lists):
        self.matcher = Matcher(self._population, lists, 3, itertools.count(1).__next__)
        self.matcher.remember(self.output)
        self.matcher.adopt(range(3))

    def flush(self):
        for change in self._population.sketcher.apply(self._waiting, self._store.fetch):
            self._store._sealed.update(change.records)
            self.matcher.note(self._population.load(change))
        self._waiting = Batch()

    def round(self, most=1000):
        self.flush()
        if (done := self.matcher.search(most)) is None:
            return []
        self.output.update(zip(done.keys, done.values, strict=True))
        self.matcher.commit(done)
        self.searched += len(done.searched)
        return [key.decode() for key in done.keys]

    def settle(self):
        published = self.round()
        while not self.matcher.is_settled:
            published += self.round()
        return published

    def lists(self):
        return {key.decode(): json.loads(value)["neighbors"] for key, value in self.output.items() if value}


USERS, ITEMS = st.integers(0, 130), st.integers(0, 40)
STEPS = st.one_of(
    st.tuples(st.just("update"), USERS, ITEMS, st.integers(1, 5)),
    st.tuples(st.just("unrate"), USERS, ITEMS),
    st.tuples(st.just("erase"), USERS),
    st.tuples(st.sampled_from(["round", "settle"])),
)


@given(st.lists(STEPS, max_size=25), st.sampled_from([0, 0.05]), st.sampled_from(["bottom-k", "k-hash"]))
def test_lists_settle_to_the_top_n_whenever_rounds_come(steps, min_change, scheme):
    driven = Driven(ListSettings(4, min_change), k=8, scheme=scheme)
    driven.update(*generate(128, 40, 4, seed=1))
    driven.settle()
    for name, *arguments in steps:
        if name == "round":
            driven.round(most=3)
        else:
            getattr(driven, name)(*([argument] for argument in arguments))
    driven.settle()
    assert_same_lists(driven.lists(), lists_of(driven, 4), min_change)
    driven.restart(ListSettings(4, min_change))
    assert driven.settle() == []


def test_one_change_searches_few_lists_yet_finds_those_it_enters():
    driven = Driven(ListSettings(5, 0))
    users, items, ratings = generate(2000, 500, 12, seed=2)
    driven.update(users, items, ratings)
    driven.settle()
    driven.searched = 0
    driven.update(["twin"] * np.sum(users == 9), items[users == 9], ratings[users == 9])
    assert {"twin", "9"} <= set(driven.settle())
    assert driven.searched < 200
    assert_same_lists(driven.lists(), lists_of(driven, 5))


def test_small_moves_add_up_from_the_published_value():
    driven = Driven(ListSettings(min_change=0.025))
    driven.update(["a"] * 100 + ["b"] * 50, [*range(100), *range(50)], [1] * 150)
    driven.settle()
    published = []
    for item in range(50, 56):
        driven.update(["b"], [item], [1])
        published.append(sorted(driven.settle()))
    assert published == [[], [], ["a", "b"]] * 2


def test_a_correlation_that_becomes_a_number_is_published():
    driven = Driven(ListSettings(min_change=2.0))
    driven.update(["a", "a", "b", "b"], [1, 2, 1, 2], [1, 2, 3, 3])
    driven.settle()
    driven.update(["b"], [2], [4])
    assert sorted(driven.settle()) == ["a", "b"]
    assert driven.lists()["a"][0]["kendall"] == 1


def test_a_listed_neighbor_keeps_its_place_in_a_tie():
    driven = Driven(ListSettings(2, 0))
    driven.update(["a", "b", "c"], [1] * 3, [1] * 3)
    driven.settle()
    driven.update(range(50), [1] * 50, [1] * 50)
    assert not {"a", "b", "c"} & set(driven.settle())


@pytest.mark.parametrize("lists", [ListSettings(2), ListSettings(9), ListSettings(5, rank_by="kendall")])
def test_a_restart_with_other_list_settings_republishes(lists):
    driven = Driven(ListSettings(5))
    driven.update(*generate(6, 30, 20, seed=4))
    driven.update(*generate(8 if lists.rank_by == "jaccard" else 6, 30, 20, seed=4))
    driven.settle()
    driven.restart(lists)
    assert driven.settle()
    assert driven.lists() == lists_of(driven, lists.neighbors, lists.rank_by)


def test_a_key_that_is_no_id_is_harmless_as_a_tombstone_and_refused_with_a_list():
    driven = Driven(ListSettings(4))
    driven.output[b"\xff"] = None
    driven.restart(ListSettings(4))
    driven.update(*generate(30, 20, seed=1))
    assert sorted(driven.settle()) == sorted(driven.users())
    with pytest.raises(FormatError, match="not a list of neighbors"):
        driven.matcher.remember({b"\xff": driven.output[b"0"]})


def test_a_round_that_is_not_committed_comes_again():
    driven = Driven(ListSettings())
    driven.update([1, 2], [1, 1], [1, 1])
    driven.flush()
    assert driven.matcher.search(10).values == driven.matcher.search(10).values != []


def test_departed_users_are_forgotten_without_harm_to_lists(monkeypatch):
    monkeypatch.setattr("sketchcf.model.Population", partial(Population, spare_ids=10))
    driven = Driven(ListSettings(3, 0))
    for wave in range(12):
        users, items, ratings = generate(40, 30, 5, seed=wave)
        driven.update(users + 40 * wave, items, ratings)
        driven.erase(range(40 * wave - 40, 40 * wave - 2))
        driven.settle()
        assert_same_lists(driven.lists(), lists_of(driven, 3))
    assert driven._population.users.size < 250


def test_no_urgency_and_no_user_starves():
    waiting = StaleLists()
    waiting.grow(3000)
    groups = dict(zip((OWN_CHANGE, AFFECTED, UNCHECKED), np.arange(3000).reshape(3, -1), strict=True))
    served = []
    for _ in range(170):
        for urgency, users in groups.items():  # everyone is due again at once, in every round
            waiting.add(users, urgency, 1.0)
        served.append(waiting.take(100, 2.0))
        waiting.remove(served[-1])
    assert np.isin(served[0][:80], groups[OWN_CHANGE]).all()
    assert len(np.unique(served)) == 3000
