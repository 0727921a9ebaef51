"""Erasing and replaying on a deployment whose topic has field names of its own."""

import json
import time

import pytest

from stream.api.client import RemoteQueries
from stream.errors import StreamError
from tests.operations.support import Shop, review
from tests.support.pipeline import wait_until

REVIEWS = [review(f"u{user}", f"i{item}") for user in range(6) for item in range(3)]


def ratings(worker, user):
    with RemoteQueries(worker.url("api")) as remote:
        return {it.item: it.rating for it in remote.show(user).ratings}


def named(lists):
    return {*lists, *(it["user"] for neighbors in lists.values() for it in neighbors)}


def test_a_day_of_mending(brokers, tmp_path):
    with Shop(brokers, tmp_path) as shop:
        shop.send(REVIEWS, partition=0)
        worker = shop.start()
        shop.caught_up()
        erase_while_running(shop, worker)
        assert worker.stop() == 0

        # The erase overtakes the unread ratings. Only the one that comes after it may count.
        for partition in 0, 1:
            shop.send([review("u2", f"unread {partition}")], partition=partition)
        time.sleep(0.01)
        late = shop.run("erase", "u2", "--wait", "--timeout", "1s", "--json")
        assert late.return_value == 3
        assert json.loads(late.stdout) == {"users": 1, "stage": "sent", "still_named": ["u2"]}
        assert "Workers are missing" in late.stderr
        shop.send([review("u2", "afterwards")], partition=0)
        worker = shop.start()
        shop.caught_up()
        assert ratings(worker, "u2") == {"afterwards": 4}


def erase_while_running(shop, worker):
    with pytest.raises(StreamError, match=r"at most 1,024 bytes: 'xxx.*nobody was erased"):
        shop.run("erase", "u5", "x" * 1025)
    wait_until(lambda: len(shop.lists()) == 6, "the lists")
    found = shop.ask("erase", "u0", "--users-file", "-", "--wait", given="u1\r\nu0\nnobody\n")
    assert found == {"users": 3, "stage": "published", "still_named": []}
    assert named(shop.lists()) == {"u2", "u3", "u4", "u5"}
    assert ratings(worker, "u0") == {}
    assert len(shop.read(shop.input)) == len(REVIEWS)
