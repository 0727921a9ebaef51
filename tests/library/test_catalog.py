"""The catalog: hidden items, `tags` and `only`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sketchcf import Model
from tests.support.shops import ORDERS, fitted, items_of, shop

QUESTIONS = [
    *(lambda model, by=by, **narrowing: model.recommend(7, by=by, **narrowing) for by in ORDERS),
    lambda model, **narrowing: model.recommend("nobody", **narrowing),
    lambda model, **narrowing: model.recommend("nobody", by="recent", **narrowing),
    lambda model, **narrowing: model.recommend_many([7], **narrowing)[0],
    lambda model, **narrowing: model.similar_items(7, **narrowing),
]


@pytest.mark.parametrize("ask", QUESTIONS)
def test_narrowing_comes_before_the_best_are_chosen(ask):
    model = fitted()
    everything = items_of(ask(model, n=1000))
    hidden, tagged = everything[:5], everything[3::20]
    model.update_catalog({item: {"tags": ["sale", f"tag {item}"]} for item in tagged})
    model.update_catalog({item: {"hidden": True, "tags": ["sale"], "price": 3} for item in hidden})
    assert items_of(ask(model, n=1000)) == everything[5:]
    assert items_of(ask(model, tags=["sale"])) == items_of(ask(model, only=tagged)) == tagged[1:11]
    assert items_of(ask(model, tags=["sale", f"tag {tagged[2]}"])) == [tagged[2]]
    assert items_of(ask(model, tags=["sale"], only=tagged[:4], exclude=tagged[2:3])) == [tagged[1], tagged[3]]
    assert ask(model, tags=["unheard of"]) == ask(model, only=[]) == ask(model, only=["unheard of"]) == []


def test_a_small_category_gets_personal_results_from_further_off():
    model = shop((1500, "phone case"), (30, "phone tripod lens bag"), (900, "socks strap"))
    model.update_catalog({item: {"tags": ["photo"]} for item in ("tripod", "strap")})
    for found in (
        model.recommend(history={"phone": 1}, tags=["photo"]),
        model.similar_items("phone", tags=["photo"]),
    ):
        assert [(each.item, each.fallback) for each in found] == [("tripod", None), ("strap", "popular")]
    found = model.recommend(history={"phone": 1}, tags=["photo"], by="recent")
    assert ("tripod", None) in [(each.item, each.fallback) for each in found]


ITEMS, TAGS = st.integers(0, 9), st.lists(st.sampled_from("abc"), max_size=2)
ENTRIES = st.none() | st.fixed_dictionaries({}, optional={"tags": st.none() | TAGS, "hidden": st.booleans()})


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(ITEMS, st.dictionaries(ITEMS, ENTRIES, max_size=3), TAGS), max_size=12))
def test_answers_follow_every_change(steps):
    model, catalog, rated = Model(), {}, set()
    for item, entries, tags in steps:
        model.update(["someone"], [item], [1])
        model.update_catalog(entries)
        rated.add(item)
        catalog |= entries
        known = {item: catalog.get(item) or {} for item in rated}
        due = [
            str(item)
            for item, entry in known.items()
            if not entry.get("hidden") and set(tags) <= set(entry.get("tags") or ())
        ]
        assert sorted(items_of(model.recommend(tags=tags))) == sorted(due)


def test_hidden_items_stay_hidden_through_floods_and_new_numbers():
    model, many = Model(), np.arange(50_000)
    model.update(["a", "b"], ["x", "y"], [1, 1])
    model.update_catalog({"x": {"hidden": True}})
    assert items_of(model.recommend()) == ["y"]
    model.update_catalog({"x": None, "y": {"hidden": True}} | {item: {"hidden": True} for item in many})
    assert items_of(model.recommend()) == ["x"]
    model.update(np.zeros(len(many), int), many, np.ones(len(many)))
    assert items_of(model.recommend()) == ["x"]
    assert model._population.items.size < 1000


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"b": {"hidden": "yes"}}, "'b'.*hidden"),
        ({"b": {"tags": "shoes"}}, "'b'.*tags"),
        ({"b": {"tags": [""]}}, "'b'.*tags"),
        ({"b": {"tags": ["a"] * 257}}, "256"),
        ({"b": ["shoes"]}, "'b'"),
        ({"": None}, "item IDs"),
    ],
)
def test_a_bad_entry_names_its_cause_and_applies_none(entries, cause):
    model = shop((1, "a"))
    with pytest.raises(ValueError, match=cause):
        model.update_catalog({"a": {"hidden": True}} | entries)
    assert items_of(model.recommend()) == ["a"]
