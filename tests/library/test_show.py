"""All that is held on a user."""

from datetime import UTC, datetime

import pandas as pd
import polars as pl
import pytest

from sketchcf import HeldRating, Model, UnknownUserError


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def test_a_small_user_is_shown_whole(tmp_path):
    model = Model()
    model.update([*"aaab"], [*"ijki"], [4.2, 1, 3, 5], [30, 10.25, 20, 5])
    model.unrate(["a"], ["k"], [40])
    model.save(tmp_path / "saved")
    found = model.show("a")
    expected = [("j", 1, at(10.25)), ("i", 4.2, at(30)), ("k", None, at(40))]
    assert found.ratings == [HeldRating(*it) for it in expected]
    assert (found.user, found.size, found.dropped, found.newest, found.erased) == ("a", 2, 0, at(40), None)
    assert [(it.user, it.jaccard) for it in found.neighbors] == [("b", 0.5)]
    assert Model.load(tmp_path / "saved").show("a") == found
    assert pl.DataFrame(found.ratings)["item"].to_list() == [*"jik"]
    assert pd.DataFrame(found.ratings)["time"].tolist() == [time for _, _, time in expected]


def test_a_user_without_a_rating_is_shown_as_long_as_anything_is_held():
    model = Model()
    model.update([*"ab"], [*"ii"], 1, [10, 10])
    model.unrate(["a"], ["i"], [20])
    model.erase(["b"], [30])
    assert "a" not in model
    assert model.show("a").ratings == [HeldRating("i", None, at(20))]
    gone = model.show("b")
    assert (gone.ratings, gone.neighbors, gone.size, gone.newest, gone.erased) == ([], [], 0, at(10), at(30))
    with pytest.raises(UnknownUserError, match="'c'"):
        model.show("c")
    with pytest.raises(ValueError, match="n must be"):
        model.show("b", 0)


@pytest.mark.parametrize(("count", "tolerance"), [(1000, 0), (30_000, 0.02)])
def test_dropped_items_are_counted(count, tolerance):
    model, forgetful = Model(16), Model(16, seen_filter=False)
    for each in model, forgetful:
        each.update(["a"] * count, range(count), 1)
    found = model.show("a")
    assert {it.item for it in found.ratings} == set(model.signature("a").items)
    assert found.dropped == pytest.approx(count - 16, rel=tolerance)
    assert forgetful.show("a").dropped is None
    assert forgetful.show("a").size == found.size > 16
