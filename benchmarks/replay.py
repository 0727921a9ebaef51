"""A backlog of events through a real worker."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks import processes, topics
from benchmarks.bench import CHECKOUT, Bench
from benchmarks.inputs import Dataset
from benchmarks.processes import Metrics, Worker

STEPS = "intake", "sketch", "follow", "match"
_WARM_UP_RUNS = 10
# Seconds between scrapes, which slow the worker: while the end is far, and where the worker dates it.
_SELDOM, _RARELY = 0.1, 0.5
_STARTING_SECONDS = 1.0  # for the bare loop, which must be waiting before its clock starts


@dataclass(frozen=True)
class Replay:
    """Times count from the commit that showed the whole backlog to the idle worker."""

    worker: Worker
    topic: str
    dataset: Dataset
    start: float
    idle: Metrics

    def spent(self) -> Metrics:
        """The counters, without the worker's start and its wait for the backlog."""
        return self.worker.metrics().since(self.idle)

    def seconds_to_sketches(self) -> float:
        """Wait until every event is in a committed sketch."""
        self.worker.wait_until(lambda: self.worker.metrics().forwarded >= self.dataset.events, _SELDOM)
        self.worker.wait_until(lambda: self.worker.metrics().applied >= self.dataset.events)
        return time.time() - self.start

    def seconds_to_settled(self) -> float:
        """Wait until every list is published too."""
        self.worker.wait_until(self.is_settled, _RARELY)
        return self.worker.metrics()["settled_timestamp_seconds"] - self.start

    def resident_when_idle(self) -> int:
        self.worker.wait_until(self.is_settled)
        time.sleep(2)  # lets the last batch's buffers go
        return self.worker.resident_bytes()

    def is_settled(self) -> bool:
        return has_settled([self.worker.metrics()], self.dataset)


def has_settled(group: list[Metrics], dataset: Dataset) -> bool:
    """Gauges trail the counters, so the count of users shows that `settled` is about this backlog."""
    applied = sum(each.applied for each in group) >= dataset.events
    return applied and all(each["settled"] and each["users"] == dataset.users for each in group)


@contextmanager
def replay(
    bench: Bench,
    dataset: Dataset,
    *options: object,
    encode: topics.Encoder = topics.plain_json,
    source: Path = CHECKOUT,
) -> Iterator[Replay]:
    topic = topics.new_topic(bench.brokers)
    with processes.worker(bench, topic, *options, source=source) as worker:
        worker.wait_until(lambda: worker.metrics()["settled"])
        topics.fill(bench.brokers, topic, dataset, encode)
        yield Replay(worker, topic, dataset, time.time(), worker.metrics())


def warm_up(bench: Bench) -> None:
    """A new broker is slow until Java has compiled its code, which would count against whoever came first."""
    for _ in range(1 if bench.small else _WARM_UP_RUNS):
        settled_rate(bench, bench.inputs.light(16_000))


def settled_rate(
    bench: Bench,
    dataset: Dataset,
    *options: object,
    encode: topics.Encoder = topics.plain_json,
    source: Path = CHECKOUT,
) -> float:
    """Events a second, from topic to settled output."""
    with replay(bench, dataset, *options, encode=encode, source=source) as running:
        return dataset.events / running.seconds_to_settled()


def bare_rate(bench: Bench, dataset: Dataset) -> float:
    """On the worker's clock: from the commit that shows the backlog to a waiting reader."""
    task = {"brokers": bench.brokers, "topic": topics.new_topic(bench.brokers), "events": dataset.events}
    with ThreadPoolExecutor(1) as pool:
        finished = pool.submit(bench.isolated, "bare_loop:consume", **task)
        time.sleep(_STARTING_SECONDS)
        topics.fill(bench.brokers, task["topic"], dataset)
        start = time.time()
        return dataset.events / (finished.result() - start)
