"""Prometheus metrics. No label holds user data, and every label has a fixed set of values."""

import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    Summary,
    disable_created_metrics,
)

from sketchcf.events import Reason

STEPS = "intake", "sketch", "follow", "match"
TOPICS = "events", "sketches", "rejected", "output", "progress", "exchange"
_FRESHNESS_BUCKETS = 0.1, 0.25, 0.5, 0.75, 1, 2, 2.5, 5, 10, 30, 60, 300, 1800
_API_BUCKETS = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()
        self.registry = CollectorRegistry()
        self._process = ProcessCollector(registry=self.registry)
        self.topic_roles: dict[str, str] = {}

        outcomes = "accepted", "rejected", "ignored"
        self.events = self._counter("events", "Input events, once committed.", outcome=outcomes)
        reasons = tuple(reason.name.lower() for reason in Reason)
        self.rejections = self._counter("rejections", "Rejected records.", reason=reasons)
        self.applied = self._counter("events_applied", "Events applied to this worker's users.")
        self.forwarded = self._counter("events_forwarded", "Events that this worker's intake has passed on.")
        self.lists = self._counter(
            "lists", "Lists checked, by what became of them.", outcome=("published", "deleted", "suppressed")
        )
        self.lists_searched = self._counter("lists_searched", "Lists that took a search of the index.")
        self.step_seconds = self._counter("step_seconds", "Time spent in each step.", step=STEPS)
        self.step_cpu_seconds = self._counter(
            "step_cpu_seconds", "Process CPU time in each step.", step=STEPS
        )
        self._written = self._counter("written_bytes", "Record values written, uncompressed.", topic=TOPICS)
        self.rebalances = self._counter("rebalances", "Changes in this worker's partitions.")
        self.aborts = self._counter("transaction_aborts", "Transactions that failed and were repeated.")

        self.lag = self._gauge("lag_records", "Unread records.", topic=("input", "events", "sketches"))
        self.lists_waiting = self._gauge("lists_waiting", "Lists that may be out of date.")
        self.oldest_waiting = self._gauge(
            "oldest_waiting_list_age_seconds", "How long the oldest has waited."
        )
        self.users = self._gauge("users", "Users with a rating, in this worker's shard.")
        self.partitions = self._gauge("partitions_owned", "Partitions whose users this worker writes.")
        self.index_bytes = self._gauge("index_bytes", "Memory in profiles, index and published lists.")
        self.store_bytes = self._gauge("rocksdb_bytes", "Size of RocksDB's files and write buffers.")
        self.restore = self._gauge(
            "restore_progress_ratio", "How much of the state is restored, from 0 to 1."
        )
        self.ready = self._gauge("ready", "1 when the state is restored and current.")
        self.settled = self._gauge("settled", "1 when no input waits and every list is current.")
        self.settled_at = self._gauge("settled_timestamp_seconds", "When `settled` last turned to 1.")
        self.kafka_up = self._gauge("kafka_up", "1 when Kafka answers, and every partition can be used.")
        self.shard = self._gauge("shard_info", "The shard that this worker keeps.", shard=(), shards=())
        self.shard_up = self._gauge("shard_up", "1 while another shard has a ready worker.", shard=())
        self.shard_questions = self._counter(
            "shard_questions",
            "Questions between shards.",
            outcome=("asked", "repeated", "answered", "failed"),
        )
        self.shard_wait_seconds = self._counter("shard_wait_seconds", "Time spent waiting for other shards.")
        self.short_of_replicas = self._gauge(
            "topics_short_of_replicas", "Topics with too few replicas, or too low a min.insync.replicas."
        )
        self.deletion_failing = self._gauge(
            "event_deletion_failing", "1 while applied events are not deleted."
        )
        self.decoder_up = self._gauge("decoder_up", "0 while intake waits for the Schema Registry.")
        self.decoder_up.set(1)
        self.catalog_up = self._gauge("catalog_up", "0 while the catalog's topic or file cannot be followed.")
        self.catalog_up.set(1)
        self.catalog_items = self._gauge("catalog_items", "Items that the catalog tags or hides.")
        self.catalog_rejections = self._counter("catalog_rejections", "Bad records in the catalog's topic.")
        self._build = self._gauge("build_info", "The running release.", version=(), python=())
        self._build.labels(version("sketchcf"), platform.python_version()).set(1)

        self.publish_latency = Histogram(
            "sketchcf_publish_latency_seconds",
            "From an event's record time to the commit of each list that it changed.",
            buckets=_FRESHNESS_BUCKETS,
            registry=self.registry,
        )
        self.api_latency = Histogram(
            "sketchcf_api_request_duration_seconds",
            "Time to answer an API request.",
            ["route", "code"],
            buckets=_API_BUCKETS,
            registry=self.registry,
        )
        self.prediction_error = Summary(
            "sketchcf_prediction_squared_error",
            "Squared error in predicting a sample of arriving ratings, before they are applied.",
            registry=self.registry,
        )

    def drop_stream_metrics(self) -> None:
        """For a process that only answers queries. Its zeros would look like a worker in trouble."""
        self.registry = CollectorRegistry()
        catalog = self.catalog_up, self.catalog_items
        for kept in self._process, self._build, self.users, self.ready, self.api_latency, *catalog:
            self.registry.register(kept)

    @contextmanager
    def timing(self, step: str) -> Iterator[None]:
        started, cpu = time.perf_counter(), time.process_time()
        try:
            yield
        finally:
            self.step_seconds.labels(step).inc(time.perf_counter() - started)
            self.step_cpu_seconds.labels(step).inc(time.process_time() - cpu)

    def count_written(self, topic: str, size: int) -> None:
        self._written.labels(self.topic_roles[topic]).inc(size)

    def _counter(self, name: str, text: str, **labels: tuple[str, ...]) -> Counter:
        counter = Counter(f"sketchcf_{name}", text, list(labels), registry=self.registry)
        _start_at_zero(counter, labels)
        return counter

    def _gauge(self, name: str, text: str, **labels: tuple[str, ...]) -> Gauge:
        gauge = Gauge(f"sketchcf_{name}", text, list(labels), registry=self.registry)
        _start_at_zero(gauge, labels)
        return gauge


def _start_at_zero(metric: Counter | Gauge, labels: dict[str, tuple[str, ...]]) -> None:
    """A series that first appears with its first event would hide that event from `rate`."""
    for values in labels.values():
        for value in values:
            metric.labels(value)
