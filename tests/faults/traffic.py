"""A seeded stream of events, good and bad, that flows while faults happen."""

import json
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import KafkaError, Message, Producer

from tests.support.oracle import Event
from tests.support.pipeline import Pipeline

_EPOCH = 1_600_000_000
_EVENTS_A_SECOND = 3  # of event time, so that timestamps tie
# Users and items come and go, so later events do not paper over an earlier mistake.
_EVENTS_A_USER, _ACTIVE_USERS, _CURRENT_ITEMS = 25, 24, 40
_PASSERS_BY = 0.1  # the share of events whose users do not come back
_BURST, _SECONDS_BETWEEN_BURSTS = 40, 1.0
_BAD_RECORDS = (
    b'{"user": "bad-%d", "item": "i1"',
    b'{"user": "bad-%d", "item": "i1", "rating": null}',
    b'{"user": "bad-%d", "item": "i1", "rating": 1e999}',
    b'{"user": "bad-%d", "rating": 3}',
    b"\xff\xfe bad-%d",
)


class Script:
    """The records, which depend on the seed alone."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self.events: list[Event] = []
        self.bad: list[bytes] = []

    def next(self, bad_share: float) -> Event | bytes:
        if self._random.random() < bad_share:
            self.bad.append(self._random.choice(_BAD_RECORDS) % len(self.bad))
            return self.bad[-1]
        self.events.append(self._event())
        return self.events[-1]

    def _event(self) -> Event:
        pick, count = self._random, len(self.events)
        now, oldest = _EPOCH + count // _EVENTS_A_SECOND, count // _EVENTS_A_USER
        user, item = (
            f"u{oldest + pick.randrange(_ACTIVE_USERS)}",
            f"i{oldest + pick.randrange(_CURRENT_ITEMS)}",
        )
        if pick.random() < _PASSERS_BY:
            user = f"passer-{count}"
        fresh = Event("rate", user, item, pick.randint(1, 5), now)
        earlier = pick.choice(self.events[-200:] or [fresh])
        about_earlier = fresh._replace(user=earlier.user, item=earlier.item or item)
        weights = {
            fresh: 70,
            fresh._replace(time=now - pick.randint(1, 200)): 6,
            fresh._replace(op="erase", item=""): 0.5,
            earlier: 6,
            about_earlier: 8,
            about_earlier._replace(time=earlier.time - pick.randint(0, 1)): 4,
            about_earlier._replace(op="unrate"): 5,
        }
        return pick.choices(list(weights), list(weights.values()))[0]


def as_json(event: Event) -> bytes:
    fields = {"op": event.op, "user": event.user, "timestamp": event.time}
    if event.op != "erase":
        fields["item"] = event.item
    if event.op == "rate":
        fields["rating"] = event.rating
    return json.dumps(fields).encode()


class Traffic:
    """Sends a script from a thread. A user stays on one input partition, so their order is defined."""

    def __init__(self, pipeline: Pipeline, seed: int) -> None:
        self.script = Script(seed)
        self._pipeline = pipeline
        self._homes: dict[str, int] = {}
        self._errors: list[KafkaError] = []
        self._sending, self._done = threading.RLock(), threading.Event()
        self._connect()
        self._thread = threading.Thread(target=self._flow, daemon=True)
        self._thread.start()

    def send(self, count: int, bad_share: float = 0.08) -> None:
        with self._sending:
            for _ in range(count):
                record = self.script.next(bad_share)
                if isinstance(record, bytes):
                    value, partition = record, len(self.script.bad) % self._partitions
                else:
                    value = as_json(record)
                    partition = self._homes.setdefault(record.user, len(self._homes) % self._partitions)
                self._producer.produce(self._pipeline.input, value, None, partition, self._delivered)
            self._producer.poll(0)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """All that was sent is in Kafka during the block, which may change the input topic."""
        with self._sending:
            assert self._producer.flush(120) == 0 and not self._errors, self._errors
            yield
            assert self._producer.flush(120) == 0  # what the block itself has sent
            self._connect()

    def close(self) -> None:
        self._done.set()
        self._thread.join()

    def _connect(self) -> None:
        self._producer = Producer({**self._pipeline.client, "enable.idempotence": True})
        self._partitions = len(self._pipeline.partitions(self._pipeline.input))

    def _delivered(self, error: KafkaError | None, _: Message) -> None:
        if error:
            self._errors.append(error)

    def _flow(self) -> None:
        while not self._done.wait(_SECONDS_BETWEEN_BURSTS):
            self.send(_BURST)
