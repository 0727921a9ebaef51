"""How long HTTP queries take while the same worker takes a steady stream of events."""

import http.client
import threading
import time
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import cycle

import numpy as np
from confluent_kafka import Producer

from benchmarks.bench import Bench
from benchmarks.inputs import Dataset
from benchmarks.replay import replay
from benchmarks.rows import Row
from benchmarks.topics import plain_json
from scripts.broker import HOST, free_port

USERS = 160_000
EVENTS_PER_SECOND = 500
QUERIES_PER_SECOND = 50
SECONDS, WARM_UP_SECONDS = 120, 5  # long enough to include a rebuild of the index
ROUTES = {
    "neighbors": "neighbors?user={user}",
    "recommend": "recommend?user={user}",
    "recommend by recent": "recommend?user={user}&by=recent",
    "similar-items": "similar-items?item={item}",
    "predict by fit": "predict?user={user}&item={item}&weight=fit",
}
TARGET_MILLISECONDS = 25


def run(bench: Bench) -> Iterator[Row]:
    """Latency of HTTP queries among 160,000 users, while the worker takes 500 events a second."""
    dataset, port, done = bench.inputs.typical(USERS), free_port(), threading.Event()
    seconds = SECONDS // 20 if bench.small else SECONDS
    with replay(bench, dataset, "--api-port", port) as running, ThreadPoolExecutor(1) as background:
        running.seconds_to_settled()
        sending = background.submit(send_steadily, bench, running.topic, dataset, done)
        try:
            ask_steadily(port, dataset, WARM_UP_SECONDS, bench.seed + 1)
            before, start = running.worker.metrics(), time.perf_counter()
            delays = ask_steadily(port, dataset, seconds, bench.seed)
            applied = running.worker.metrics().since(before).applied / (time.perf_counter() - start)
        finally:
            done.set()
        sending.result()
    for route, milliseconds in delays.items():
        median, p99 = np.percentile(milliseconds, [50, 99]).tolist()
        yield Row(f"HTTP {route} under load, median, {dataset.title}", median, "ms")
        yield Row(f"HTTP {route} under load, p99, {dataset.title}", p99, "ms", at_most=TARGET_MILLISECONDS)
    yield Row("events applied meanwhile", applied, "events/s")


def _pace(start: float, count: int, rate: int) -> float:
    """Wait until the action of that number is due, and return when that was."""
    due = start + count / rate
    time.sleep(max(0.0, due - time.perf_counter()))
    return due


def send_steadily(bench: Bench, topic: str, dataset: Dataset, done: threading.Event) -> None:
    """Further ratings by the dataset's users, the active ones more often."""
    random = np.random.default_rng(bench.seed)
    columns = [random.choice(column, 100_000).tolist() for column in dataset.columns()]
    producer, start = Producer({"bootstrap.servers": bench.brokers}), time.perf_counter()
    for count, event in enumerate(zip(*columns, strict=True)):
        if done.is_set():
            break
        _pace(start, count, EVENTS_PER_SECOND)
        producer.produce(topic, plain_json(event))
    producer.flush(30)


def ask_steadily(
    port: int,
    dataset: Dataset,
    seconds: int,
    seed: int,
    routes: Collection[str] = ROUTES,
    rate: int = QUERIES_PER_SECOND,
) -> dict[str, list[float]]:
    """Milliseconds by route, from when each query was due: a stall counts for all that it delays."""
    delays: dict[str, list[float]] = {route: [] for route in routes}
    random, size = np.random.default_rng(seed), seconds * rate
    users = random.integers(dataset.users, size=size).tolist()
    items = random.choice(dataset.columns()[1], size).tolist()  # the popular ones more often
    with closing(http.client.HTTPConnection(HOST, port, timeout=120)) as connection:
        start = time.perf_counter()
        for count, (user, item, route) in enumerate(zip(users, items, cycle(routes), strict=False)):
            due = _pace(start, count, rate)
            connection.request("GET", "/v1/" + ROUTES[route].format(user=user, item=item))
            response = connection.getresponse()
            body = response.read()
            delays[route].append(1e3 * (time.perf_counter() - due))
            if response.status != 200:
                raise RuntimeError(f"{route} answered {response.status}: {body!r}")
    return delays
