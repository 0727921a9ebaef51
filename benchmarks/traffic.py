"""Steady traffic for a settled worker, and how long its changes take to show in the published lists."""

import math
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from statistics import median

import numpy as np
from confluent_kafka import Producer

from benchmarks import topics
from benchmarks.bench import Bench
from benchmarks.inputs import Dataset
from benchmarks.probes import STEPS, Prober
from benchmarks.processes import Fleet, Worker

QUIET_USERS = 2_000
QUIET_RATINGS = 8, 40  # few enough that one rating moves a correlation by more than --min-change
_CHUNK = 1_000


@dataclass(frozen=True)
class Phase:
    delays: dict[str, list[float]]
    worker_percent: float
    prober_percent: float
    lists_waiting: float

    def percentile(self, percent: float, *kinds: str) -> float:
        """Of the given kinds of delay, or else of all those in quiet users' lists."""
        delays = [delay for kind in kinds or STEPS for delay in self.delays[kind]]
        return float(np.percentile(delays, percent, method="higher")) if delays else math.inf


class Traffic:
    """Further ratings by a dataset's users, each as active as before, except for the quiet ones."""

    def __init__(
        self, bench: Bench, worker: Worker | Fleet, topic: str, dataset: Dataset, pairs: bool = False
    ):
        self._bench, self._topic, self._pairs = bench, topic, pairs
        self._random = np.random.default_rng(bench.seed)
        users, self._items, self._ratings = dataset.columns()
        counts = np.bincount(users)
        eligible = np.flatnonzero((counts >= QUIET_RATINGS[0]) & (counts <= QUIET_RATINGS[1]))
        self._is_quiet = np.zeros(dataset.users, bool)
        self._is_quiet[self._random.permutation(eligible)[: min(QUIET_USERS, dataset.users // 20)]] = True
        rows = self._is_quiet[users]
        self._raters = users[~rows]
        quiet: dict[str, dict[int, float]] = {}
        for user, item, rating in zip(*(column[rows].tolist() for column in dataset.columns()), strict=True):
            quiet.setdefault(str(user), {})[item] = rating
        # Equal ratings have no correlation to move.
        self._quiet = {user: rated for user, rated in quiet.items() if len(set(rated.values())) > 1}
        self._producer = Producer(
            {
                "bootstrap.servers": bench.brokers,
                "linger.ms": 1,
                "compression.type": "lz4",
                "enable.idempotence": True,
                "queue.buffering.max.messages": 1_000_000,
            }
        )
        self._producer.list_topics(topic, 30)  # connects before any clock starts
        self.follow(worker)

    def follow(self, worker: Worker | Fleet) -> None:
        """Count from now on, for a worker that has settled."""
        self.worker, self._before, self.sent = worker, worker.metrics(), 0
        self.has_rated = np.zeros(len(self._is_quiet), bool)

    def _send(self, events: list[bytes]) -> None:
        for event in events:
            self._producer.produce(self._topic, event)
        self._producer.poll(0)
        self.sent += len(events)

    def _rate(self, users: np.ndarray) -> None:
        items, ratings = (self._random.choice(each, len(users)) for each in (self._items, self._ratings))
        events = zip(users.tolist(), items.tolist(), ratings.tolist(), strict=True)
        self._send(list(map(topics.plain_json, events)))
        self.has_rated[users] = True

    def burst(self, share: float) -> None:
        """One rating each, all at once, from that share of the users."""
        users = self._random.permutation(np.flatnonzero(~self._is_quiet))
        self._rate(users[: int(share * len(self._is_quiet))])

    def settle(self) -> None:
        self._producer.flush(60)
        self.worker.wait_until_settled(self._before.applied + self.sent)

    def run(self, rate: int, seconds: float, patience: float = 0) -> Phase:
        """Settle, then send `rate` ratings a second. With `patience`, probes come on top of them.

        Probes start for `seconds`. The traffic goes on until all have shown, or for `patience` more.
        """
        self.settle()
        prober, done = Prober(self._quiet if patience else {}, self._pairs), threading.Event()
        with ThreadPoolExecutor(1) as background:
            waiting = background.submit(lambda: median(self._lists_waiting(done)))
            start, worker_cpu, own_cpu = time.perf_counter(), self.worker.cpu_seconds(), time.process_time()
            try:
                self._send_and_watch(prober, rate, seconds, patience)
            finally:
                done.set()
            percent = 100 / (time.perf_counter() - start)
            shares = self.worker.cpu_seconds() - worker_cpu, time.process_time() - own_cpu
        self._send(prober.erasures())
        self._producer.flush(60)
        return Phase(prober.delays(), percent * shares[0], percent * shares[1], waiting.result())

    def _send_and_watch(self, prober: Prober, rate: int, seconds: float, patience: float) -> None:
        steps_a_second = min(max(rate / 20, 2), 20)
        with closing(topics.reader(self._bench.brokers, f"{self._topic}-output")) as consumer:
            ratings, steps, start = 0, 0, time.perf_counter()
            while (now := time.perf_counter() - start) < seconds + (patience if prober.awaited else 0):
                if count := int(now * rate) - ratings:
                    self._rate(self._random.choice(self._raters, count))
                    ratings += count
                # A step is timed from when it was due, so that a stalled sender hides nothing.
                while (due := steps / steps_a_second) <= min(now, seconds):
                    self._send(prober.start_step(start + due))
                    steps += 1
                for message in consumer.consume(_CHUNK, 0.01):
                    if (key := message.key()) in prober.awaited:
                        prober.read(key, message.value(), time.perf_counter())

    def _lists_waiting(self, done: threading.Event) -> Iterator[float]:
        while not done.wait(0.9):  # out of step with the worker's own periods
            yield self.worker.metrics()["lists_waiting"]
