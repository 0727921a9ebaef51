"""An operator's day on a deployment whose topic has field names of its own."""

import time

import pytest
from confluent_kafka import TopicPartition

from stream.errors import StreamError
from tests.operations.support import Shop, review, run

REVIEWS = [review(f"u{user}", f"i{item}", 1 + user * item % 5) for user in range(8) for item in range(5)]


@pytest.fixture
def shop(brokers, tmp_path):
    with Shop(brokers, tmp_path) as made:
        yield made


def problems(status):
    return [(it["verdict"], it["text"].partition(";")[0]) for it in status["problems"]]


def test_status_follows_a_deployment_from_healthy_to_down(shop):
    with pytest.raises(StreamError, match=f"no worker has run under the name {shop.name}"):
        shop.run("status")
    shop.send([*REVIEWS, b"junk"], partition=0)
    worker = shop.start("--worker-id", "a", "--k", 32, "--registry-option", "password=hunter2")
    status = shop.caught_up()
    assert (status["verdict"], status["problems"], status["rejections"]) == ("healthy", [], {"malformed": 1})
    assert [(it["worker"], it["partitions"]) for it in status["workers"]] == [(f"{shop.name}-a", 3)]
    assert {"k": 32, "user-field": "actor.id", "input": [shop.input]}.items() <= status["settings"].items()
    assert {"topic": shop.output, "partitions": 3, "replicas": 1, "in_sync": 1, "min_in_sync": 1} in status[
        "topics"
    ]
    assert not any(b"hunter2" in it.value() for it in shop.read(f"{shop.name}-progress"))
    plain = run("status", "--brokers", shop.brokers, "--name", shop.name)
    assert (plain.return_value, plain.stdout.splitlines()[-1]) == (0, f"{shop.name} is healthy.")
    short = shop.run("status", "--replication-factor", 3)
    assert short.return_value == 3
    assert "too few replicas to outlast a broker" in short.stdout

    shop.send([b"junk"] * 9, partition=1)
    assert problems(shop.caught_up()) == [("degraded", "20% of the latest input was rejected")]

    shop.send(REVIEWS * 2, partition=0)
    assert shop.caught_up()["verdict"] == "healthy"
    assert worker.stop() == 0
    shop.send(REVIEWS[:5], partition=1)
    time.sleep(1.1)
    status = shop.ask("status", "--max-wait", "1s")
    assert [it["unread"] for it in status["backlog"]] == [5, 0]
    stopped, late = problems(status)
    assert stopped == ("down", "no worker is running, unless one is still restoring")
    assert late[0] == "degraded"
    assert late[1].endswith(f"s in {shop.input}")

    for deleting in shop.admin.delete_records([TopicPartition(shop.input, 1, 11)]).values():
        deleting.result()
    result = shop.run("status")
    assert result.return_value == 4
    assert "retention has deleted unread events" in result.stdout
