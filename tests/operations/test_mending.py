"""Erasing and replaying on a deployment whose topic has field names of its own."""

import json
import time
from contextlib import closing
from dataclasses import replace
from functools import cached_property

import msgspec
import pytest
from confluent_kafka import Producer, TopicPartition

from stream.api.client import RemoteQueries
from stream.deployment.input_options import InputOptions
from stream.errors import StreamError
from stream.input.formats import FormatSettings
from stream.kafka.settings import ClusterSettings, TopicSettings
from stream.operations.existing import Existing
from tests.operations.support import Shop, review
from tests.support.pipeline import wait_until

REVIEWS = [review(f"u{user}", f"i{item}") for user in range(6) for item in range(3)]


class QuickShop(Shop):
    """A new client for each step would take half of this test's time."""

    @cached_property
    def producer(self):
        return Producer(self.client)

    def send(self, events, *, partition=0, topic=None, key=None):
        for it in events:
            value = json.dumps(it).encode() if isinstance(it, dict) else it
            self.producer.produce(topic or self.input, value, key, partition)
        assert self.producer.flush(60) == 0

    @cached_property
    def deployment(self):
        return Existing(ClusterSettings(self.brokers), TopicSettings(name=self.name))

    def read(self, topic):
        deployment = self.deployment
        starts, ends = deployment.starts(topic), deployment.ends(topic, stable=True)
        with closing(deployment.reader()) as reader:
            return [record for it, end in ends.items() for record in reader.between(it, starts[it], end)]


def ratings(worker, user):
    with RemoteQueries(worker.url("api")) as remote:
        return {it.item: it.rating for it in remote.show(user).ratings}


def named(lists):
    return {*lists, *(it["user"] for neighbors in lists.values() for it in neighbors)}


def test_a_day_of_mending(brokers, tmp_path):
    with QuickShop(brokers, tmp_path, **{"rating-range": "1..5"}) as shop:
        shop.send(REVIEWS, partition=0)
        worker = shop.start()
        shop.caught_up()
        erase_while_running(shop, worker)
        reject(shop)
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
        worker = shop.start("--rating-range", "1..10")
        shop.caught_up()
        assert ratings(worker, "u2") == {"afterwards": 4}
        replay(shop, worker)


def erase_while_running(shop, worker):
    with pytest.raises(StreamError, match=r"at most 1,024 bytes: 'xxx.*nobody was erased"):
        shop.run("erase", "u5", "x" * 1025)
    wait_until(lambda: len(shop.lists()) == 6, "the lists")
    found = shop.ask("erase", "u0", "--users-file", "-", "--wait", given="u1\r\nu0\nnobody\n")
    assert found == {"users": 3, "stage": "published", "still_named": []}
    assert named(shop.lists()) == {"u2", "u3", "u4", "u5"}
    assert ratings(worker, "u0") == {}
    assert len(shop.read(shop.input)) == len(REVIEWS)


def reject(shop):
    """Ratings of 6 to 10 pass once the range is wider."""
    shop.send([review("u3", "long and gone", 6, text="x" * 2000), review("u3", "short", 6)], partition=1)
    bad = [
        review("u3", "long", 7, text="é" * 2000),
        review("u3", "rated again", 8),
        review("u2", "erased", 9),
    ]
    shop.send(
        [*bad, review("u4", "dated", 10, timestamp=1000), review("u4", "i0", 11), b"\x1b[2J"], partition=0
    )
    time.sleep(0.01)
    shop.send([review("u3", "rated again", 2)], partition=0)
    shop.caught_up()
    for deleting in shop.admin.delete_records([TopicPartition(shop.input, 1, 2)]).values():
        deleting.result()

    common, rare = shop.ask("rejected", "--examples", 2)
    assert (common["code"], common["records"], len(common["examples"])) == ("bad_rating", 7, 2)
    assert common["cause"] == "stars is not a number within --rating-range 1..5"
    assert (rare["code"], rare["cause"], rare["records"]) == ("malformed", "the record is not valid JSON", 1)
    printed = shop.run("rejected").stdout
    assert printed.splitlines()[-1].split() == ["malformed", f"{shop.input}/0@23", "\\x1b[2J"]
    assert shop.ask("rejected", "--replay") == {"replayed": 0, "still_rejected": 7, "gone": 1}


def replay(shop, worker):
    (long,) = (it for it in shop.read(shop.input) if b'"long"' in it.value())
    assert shop.ask("rejected", "--replay") == {"replayed": 5, "still_rejected": 2, "gone": 1}
    assert shop.caught_up()["rejections"] == {"bad_rating": 2, "malformed": 1}
    wait_until(lambda: "dated" in ratings(worker, "u4") and "long" in ratings(worker, "u3"), "the replay", 30)
    wait_until(lambda: worker.metrics()["settled"], "the worker to settle", 30)
    assert ratings(worker, "u3") == {"i0": 4, "i1": 4, "i2": 4, "short": 6, "long": 7, "rated again": 2}
    assert ratings(worker, "u2") == {"afterwards": 4}
    with RemoteQueries(worker.url("api")) as remote:
        times = {it.item: it.time.timestamp() for user in ("u3", "u4") for it in remote.show(user).ratings}
    assert (times["dated"], times["long"]) == (1000, long.timestamp()[1] / 1000)

    events = shop.deployment.ends(f"{shop.name}-events", stable=False)
    shop.send([b"[1]"], topic=(progress := f"{shop.name}-progress"), key=b"replayed:an-earlier-topic:0")
    assert shop.ask("rejected", "--replay") == {"replayed": 0, "still_rejected": 2, "gone": 1}
    notes = {it.key(): it.value() for it in shop.read(progress) if it.key().startswith(b"replayed:")}
    assert [value and len(json.loads(value)) for value in notes.values()] == [5, None]
    assert shop.deployment.ends(f"{shop.name}-events", stable=False) == events

    # As an earlier release wrote them: without a time. The second quotes a record that is not there.
    first = next(it for it in shop.rejected() if '"rated again"' in it["value"])
    del first["arrived"]
    applied = worker.metrics()["events_applied_total"]
    shop.send([first, first | {"offset": 0}], topic=f"{shop.name}-rejected")
    assert shop.ask("rejected", "--replay") == {"replayed": 1, "still_rejected": 2, "gone": 2}
    wait_until(lambda: worker.metrics()["events_applied_total"] == applied + 1, "the replay", 30)
    assert ratings(worker, "u3")["rated again"] == 2


def test_a_replay_takes_the_workers_options_and_the_caller_s_registry():
    registry = FormatSettings(
        registry_url="http://registry.example", registry_user="me", registry_password="secret"
    )
    workers = replace(registry, format="avro", user_from_key=True, event_rating=("view=1", "*=ignore"))

    def announced(formats):
        return msgspec.json.decode(
            msgspec.json.encode(InputOptions.of(TopicSettings(), formats)), type=InputOptions
        )

    assert announced(workers).format_settings(registry) == workers
    with pytest.raises(StreamError, match="give their --config, or --registry-url"):
        announced(workers).format_settings(FormatSettings())
    changes = FormatSettings(format="debezium")
    assert announced(changes).format_settings(registry) == changes
