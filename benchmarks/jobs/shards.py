"""Four shards: how fresh their lists are, how quick their answers, and what they cost beside one worker."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import processes, topics
from benchmarks.api_latency import ask_steadily, send_steadily
from benchmarks.bench import Bench
from benchmarks.inputs import Dataset
from benchmarks.probes import OWN
from benchmarks.processes import Fleet
from benchmarks.rows import Row
from benchmarks.traffic import Traffic
from scripts.broker import free_port

SHARDS, USERS, RATE, SECONDS, PATIENCE_SECONDS = 4, 160_000, 500, 45, 30
ROUTES, QUERIES_PER_SECOND = ("neighbors", "recommend"), 10


class Running(NamedTuple):
    fleet: Fleet
    topic: str
    states: list[Path]
    api_port: int


class Cost(NamedTuple):
    """Of a backlog until it has settled. Memory and disk are those of the largest worker."""

    cpu_seconds: float
    added_bytes: int
    disk_bytes: int


@contextmanager
def started(bench: Bench, shards: int) -> Iterator[Running]:
    """A settled worker for each shard, without any user."""
    topic, states = topics.new_topic(bench.brokers), [bench.new_path() for _ in range(shards)]
    ports = [free_port() for _ in range(shards)]
    with ExitStack() as running:
        workers = []
        for shard, (state, port) in enumerate(zip(states, ports, strict=True)):
            options = "--shards", shards, "--shard", shard, "--api-port", port
            workers.append(running.enter_context(processes.worker(bench, topic, *options, state=state)))
        fleet = Fleet(workers)
        fleet.wait_until_settled(0)
        yield Running(fleet, topic, states, ports[0])


def take_backlog(bench: Bench, running: Running, dataset: Dataset) -> Cost:
    workers = running.fleet.workers
    empty = [worker.resident_bytes() for worker in workers]
    topics.fill(bench.brokers, running.topic, dataset)
    before = running.fleet.cpu_seconds()
    running.fleet.wait_until_settled(dataset.events)
    cpu_seconds = running.fleet.cpu_seconds() - before
    running.fleet.wait_until_settled(dataset.events)  # which lets the last batch's buffers go
    added = max(worker.resident_bytes() - it for worker, it in zip(workers, empty, strict=True))
    disk = max(sum(it.stat().st_size for it in state.rglob("*.sst")) for state in running.states)
    return Cost(cpu_seconds, added, disk)


def warm(bench: Bench, shards: int) -> None:
    """Compile the kernels, which would count as time and as memory."""
    with started(bench, shards) as running:
        take_backlog(bench, running, bench.inputs.light(16_000))


def run(bench: Bench) -> Iterator[Row]:
    """160,000 users in four shards, under 500 events a second: delay to every list, and HTTP latency."""
    dataset, done, seconds = bench.inputs.typical(USERS), threading.Event(), bench.seconds(SECONDS)
    title = f"{SHARDS} shards, {RATE} events/s"
    with started(bench, SHARDS) as running, ThreadPoolExecutor(1) as background:
        take_backlog(bench, running, dataset)
        ask_steadily(running.api_port, dataset, 3, bench.seed + 1, ROUTES, QUERIES_PER_SECOND)
        idle = ask_steadily(running.api_port, dataset, seconds // 4, bench.seed, ROUTES, QUERIES_PER_SECOND)
        for route, milliseconds in idle.items():
            yield Row(
                f"{SHARDS} shards, no events: HTTP {route}, median", float(np.median(milliseconds)), "ms"
            )
        traffic = Traffic(bench, running.fleet, running.topic, dataset)
        before = topics.bytes_by_role(bench.broker, running.topic)["exchange"]
        phase = traffic.run(RATE, seconds, PATIENCE_SECONDS)
        written = topics.bytes_by_role(bench.broker, running.topic)["exchange"] - before
        yield Row(f"{title}: other lists, median", phase.percentile(50), "s")
        yield Row(f"{title}: other lists, p99", phase.percentile(99), "s", at_most=3)
        yield Row(f"{title}: {OWN}, p99", phase.percentile(99, OWN), "s", at_most=3)
        yield Row(f"{title}: all workers' share of a core", phase.worker_percent, "%")
        yield Row(f"{title}: written to the exchange topic for each event", written / traffic.sent, "bytes")

        sending = background.submit(send_steadily, bench, running.topic, dataset, done)
        try:
            ask_steadily(running.api_port, dataset, 3, bench.seed + 1, ROUTES, QUERIES_PER_SECOND)
            delays = ask_steadily(running.api_port, dataset, seconds, bench.seed, ROUTES, QUERIES_PER_SECOND)
        finally:
            done.set()
        sending.result()
    for route, milliseconds in delays.items():
        median, p99 = np.percentile(milliseconds, [50, 99]).tolist()
        yield Row(f"{title}: HTTP {route}, median", median, "ms")
        yield Row(f"{title}: HTTP {route}, p99", p99, "ms", at_most=60)


def beside_one_worker(
    bench: Bench, dataset: Dataset, one: Cost, rate: int, one_percent: float
) -> Iterator[Row]:
    """`one_percent` is the one worker's share of a core at that rate."""
    title = f"{SHARDS} shards, {dataset.title}"
    with started(bench, SHARDS) as running:
        cost = take_backlog(bench, running, dataset)
        yield Row(
            f"{title}: the largest one's added memory, as a share of one worker's",
            100 * cost.added_bytes / one.added_bytes,
            "%",
            at_most=30,
        )
        yield Row(
            f"{title}: its disk, as a share of one worker's",
            100 * cost.disk_bytes / max(1, one.disk_bytes),
            "%",
            at_most=30,
        )
        yield Row(
            f"{title}: CPU time for the backlog, as a share of one worker's",
            100 * cost.cpu_seconds / one.cpu_seconds,
            "%",
            at_most=150,
        )
        phase = Traffic(bench, running.fleet, running.topic, dataset).run(
            rate, bench.seconds(SECONDS), PATIENCE_SECONDS
        )
        yield Row(
            f"{title}: CPU time at {rate:,} events/s, as a share of one worker's",
            100 * phase.worker_percent / one_percent,
            "%",
            at_most=150,
        )
        yield Row(f"{title}: other lists meanwhile, p99", phase.percentile(99), "s")
