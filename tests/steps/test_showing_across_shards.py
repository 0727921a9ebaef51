"""A user is shown alike from any shard."""

import pytest

from sketchcf.events.checks import ERASE, UNRATE
from sketchcf.results import UnknownUserError
from tests.steps.test_sharded_queries import both, shop


def test_items_that_the_asked_shard_has_not_heard_of_are_named():
    cluster, users = shop(users=60), [f"new {it}" for it in range(6)]
    one, several = both(cluster, fresh_seconds=3600)
    several.recommend("1")
    cluster.rate(users, [f"{it} likes" for it in users])
    cluster.send(UNRATE, users, [f"{it} returned" for it in users])
    cluster.send(ERASE, ["2"])
    for user in users:
        held = [(it.item, it.rating) for it in several.show(user).ratings]
        assert held == [(f"{user} likes", 1), (f"{user} returned", None)]
    for user in *users, *range(12):
        assert several.show(user, 5, "kendall") == one.show(user, 5, "kendall")
    assert several.show("1").neighbors
    assert several.show("2").erased
    with pytest.raises(UnknownUserError):
        several.show("nobody")
