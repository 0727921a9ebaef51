"""An operator's day on two shards that publish pairs."""

import click
import pytest

from stream.errors import StreamError
from tests.operations.support import Shop, review
from tests.support.pipeline import wait_until

REVIEWS = [review(f"u{user}", f"i{item}", 1 + (user + item) % 5) for user in range(8) for item in range(5)]


def test_two_shards_from_start_to_teardown(brokers, tmp_path):
    with Shop(brokers, tmp_path, **{"output-form": "pairs"}) as shop:
        shop.send(REVIEWS, partition=0)
        workers = shop.start_shards(2)
        shop.caught_up()
        wait_until(lambda: len(shop.lists_from_pairs()) == 8, "the pairs")
        for worker in workers:
            held = shop.ask("show", "u3", "--url", worker.url("api"))
            assert sorted((it["item"], it["rating"]) for it in held["ratings"]) == [
                (it["sku"], it["stars"]) for it in REVIEWS if it["actor"]["id"] == "u3"
            ]
            assert len(held["neighbors"]) == 7
        assert shop.ask("erase", *(f"u{it}" for it in range(6)), "--wait")["stage"] == "published"
        left = {user: [it["user"] for it in pairs] for user, pairs in shop.lists_from_pairs().items()}
        assert left == {"u6": ["u7"], "u7": ["u6"]}
        tear_down(shop, workers)


def tear_down(shop, workers):
    def in_kafka():
        groups = [it.group_id for it in shop.admin.list_consumer_groups().result().valid]
        return {it for it in (*groups, *shop.admin.list_topics(timeout=10).topics) if shop.name in it}

    shop.create_topic(others := f"{shop.name}-events-of-others", 1)
    before = in_kafka()
    listed = {it["name"]: it["fate"] for it in shop.ask("teardown")}
    assert listed == dict.fromkeys(before - {others}, "to delete") | {shop.input: "kept: input"}
    with pytest.raises(StreamError, match="a worker is still running"):
        shop.run("teardown", "--yes")
    assert in_kafka() == before

    for worker in workers:
        worker.process.terminate()
    assert [it.wait() for it in workers] == [0, 0]
    shop.run("reshard", "--shards", 3)
    progress = f"{shop.name}-progress"
    shop.admin.delete_topics([progress])[progress].result()
    wait_until(lambda: not shop.partitions(progress), "the deletion")
    shop.create_topic(progress, 1)
    assert f"{shop.name}-sketch-1-1  " in shop.run("teardown", "--yes").stdout
    wait_until(lambda: in_kafka() == {shop.input, others, progress}, in_kafka, 10)
    with pytest.raises(StreamError, match="no worker has run"):
        shop.run("teardown")


def test_a_config_file_cannot_say_yes(brokers, tmp_path):
    with Shop(brokers, tmp_path, yes=True) as shop, pytest.raises(click.UsageError, match="command line"):
        shop.run("teardown")
