"""One real worker as one shard of twenty, beside a stand-in for the others.

Searching all its lists would take hours, so the worker finds a deployment that has run before:

1. Its users' sketches are in the sketches topic.
2. Its lists are in the output topic, with a mark. Each names 20 random users of other shards, at the score
   that is usual for the best neighbor within one shard. That is about the 20th best among all twenty.
3. It restores, reads the lists back and resumes them. Then the stand-in sends changes and searches.
"""

import datetime
import json
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from confluent_kafka import Producer

from benchmarks import processes, topics
from benchmarks.bench import Bench
from benchmarks.inputs import Dataset
from benchmarks.jobs import shards
from benchmarks.processes import Worker
from benchmarks.rows import Row
from benchmarks.stand_in import StandIn, estimates_of
from sketchcf import SearchSettings, SketchSettings
from sketchcf.events import SECOND, IdColumn, check
from sketchcf.population import Population
from sketchcf.shards.packed import Packed
from sketchcf.shards.questions import Search
from sketchcf.sketch import Batch, Change, fetch_nothing, user_of
from stream.deployment.deployment import Deployment
from stream.deployment.progress import Mark, ProgressLog
from stream.kafka.cluster import Cluster
from stream.kafka.settings import ClusterSettings, TopicSettings
from stream.settings import ListSettings
from stream.steps.lists.rendering import render
from stream.steps.lists.spares import SPARES
from stream.worker.match_stage import settings_digest

SHARDS, USERS, SPARE_USERS = 20, 5_000_000, 50_000
CHANGING, LISTS = 8_000, ListSettings()
RATE, LADDER, SECONDS, LIMIT_SECONDS = 300, (500, 1_000, 2_000, 4_000), 20, 2
_ROUND_SECONDS, _SLICE = 0.2, 1_000_000  # as often as a worker commits; users or events at once


class Others(NamedTuple):
    """Users of other shards who keep changing. The active ones are likelier to be among them."""

    population: Population
    sketches: list[tuple[int, bytes, bytes]]  # by user number
    floors: np.ndarray  # what a search of their own shard would reach
    sizes: np.ndarray  # ascending
    best_scores: np.ndarray  # usual for those sizes

    def usual_score(self, sizes: np.ndarray) -> np.ndarray:
        return np.interp(sizes, self.sizes, self.best_scores)


class _Spelled:
    def take(self, users: np.ndarray) -> IdColumn:
        return IdColumn.of_integers(users)


def run(bench: Bench) -> Iterator[Row]:
    """One shard of 100 million users: 5,000,000 light users in one worker, with a stand-in for the rest."""
    shards.warm(bench, 2)
    topic, dataset = topics.new_topic(bench.brokers), bench.inputs.light(USERS + SPARE_USERS)
    names = TopicSettings((topic,), f"{topic}-output", topic, SHARDS, shards=SHARDS)
    deployment = Deployment(
        Cluster(ClusterSettings(bench.brokers)), names, SketchSettings(hash_key=bench.hash_key), LISTS
    )
    others, users = _prepare(bench, deployment, dataset)
    title, options = f"{users:,} light users", ("--shards", SHARDS, "--shard", 0)
    with (
        StandIn(deployment, others.usual_score) as stand_in,
        processes.worker(bench, topic, *options) as worker,
    ):
        worker.wait_until_settled(0)
        logged = {it["event"]: _seconds(it) for it in map(json.loads, worker.log.read_text().splitlines())}
        yield Row(
            f"{title}: start on an empty disk, until every sketch is restored",
            logged["restored"] - logged["started"],
            "s",
        )
        yield Row("until the lists are read back, and it is ready", logged["ready"] - logged["started"], "s")
        settled = worker.metrics()
        yield Row(
            "until they are resumed, and it is settled",
            settled["settled_timestamp_seconds"] - logged["started"],
            "s",
        )
        yield Row("lists searched meanwhile", 100 * settled.searched / users, "%")
        _traffic(stand_in, worker, others, RATE, RATE, 3)  # the first changes build what they need
        yield Row("resident memory", (resident := worker.resident_bytes()) / 1e6, "MB")
        yield Row("RocksDB", settled["rocksdb_bytes"] / 1e6, "MB")
        seconds = bench.seconds(SECONDS)
        idle = _traffic(stand_in, worker, others, 0, 0, seconds // 4)[0] / (seconds // 4)
        yield Row("its share of a core while idle", 100 * idle, "%")
        for kind, rates in ("change on another shard", (RATE, 0)), ("search by another shard", (0, RATE)):
            cpu_seconds = _traffic(stand_in, worker, others, *rates, seconds)[0] - idle * seconds
            yield Row(
                f"CPU time for each {kind}, at {RATE} a second", 1e3 * cpu_seconds / (RATE * seconds), "ms"
            )
        held = 0
        for rate in LADDER:
            cpu_seconds, delay = _traffic(stand_in, worker, others, rate, rate, seconds)
            yield Row(f"{rate:,} changes and as many searches a second: longest wait", delay, "s")
            yield Row(
                f"{rate:,} changes and as many searches a second: share of a core",
                100 * cpu_seconds / seconds,
                "%",
            )
            if delay > LIMIT_SECONDS:
                break
            held = rate
        yield Row(f"highest rate tried with no wait over {LIMIT_SECONDS} s", held, "changes/s")
        yield Row(
            "growth of resident memory under all that traffic",
            (worker.resident_bytes() - resident) / 1e6,
            "MB",
        )


def _seconds(logged: dict[str, str]) -> float:
    return datetime.datetime.fromisoformat(logged["timestamp"]).timestamp()


def _traffic(
    stand_in: StandIn, worker: Worker, others: Others, changes: int, searches: int, seconds: int
) -> tuple[float, float]:
    """The worker's CPU time, and the longest wait: for an answer, or for the changes after the last."""
    turns, asked = np.random.default_rng().permutation(len(others.sketches)), list[Future[float]]()
    start, cpu_before = time.perf_counter(), worker.cpu_seconds()
    with ThreadPoolExecutor(8 * SHARDS) as askers:
        for number in range(round(seconds / _ROUND_SECONDS)):
            time.sleep(max(0, start + number * _ROUND_SECONDS - time.perf_counter()))
            count = round(_ROUND_SECONDS * max(changes, searches))
            users = np.unique(turns.take(np.arange(number * count, (number + 1) * count), mode="wrap"))
            sketches = [others.sketches[user] for user in users.tolist()]
            homes = np.array([shard for shard, _, _ in sketches], np.int64)
            stand_in.write(sketches if changes else [])
            for shard in np.unique(homes).tolist() if searches else ():
                own = users[homes == shard]
                search = Search(
                    Packed.of(others.population, own), LISTS.neighbors + SPARES, others.floors[own]
                )
                asked.append(askers.submit(stand_in.ask, shard, search))
    ended = start + seconds
    time.sleep(0.6)  # for the gauge
    worker.wait_until(lambda: worker.metrics()["settled"], 0.2)
    behind = worker.metrics()["settled_timestamp_seconds"] - time.time() + time.perf_counter() - ended
    return worker.cpu_seconds() - cpu_before, max([behind, *(it.result() for it in asked)])


def _prepare(bench: Bench, deployment: Deployment, dataset: Dataset) -> tuple[Others, int]:
    """Write the first shard's sketches, lists and mark. Also returns how many users it has."""
    count, random = dataset.users * USERS // (USERS + SPARE_USERS), np.random.default_rng(bench.seed)
    everyone = np.arange(round(1.02 * SHARDS * count))
    parts = np.array_split(everyone, SHARDS)
    is_own = np.concatenate([deployment.sharding.shard_of(IdColumn.of_integers(it)) == 0 for it in parts])
    own_ids, foreign_ids = everyone[is_own][:count], everyone[~is_own][: (SHARDS - 1) * count]
    ids = np.append(own_ids, foreign_ids[: dataset.users - count])
    users, items, ratings = dataset.columns()
    sketch, names = SketchSettings(hash_key=bench.hash_key), deployment.names
    own = Population(sketch, SearchSettings())
    producer = Producer({"bootstrap.servers": bench.brokers, "compression.type": "lz4", "linger.ms": 20})
    for first in range(0, count, _SLICE):
        rows = (users >= first) & (users < min(first + _SLICE, count))
        for change in _sketched(own, ids[users[rows]], items[rows], ratings[rows]):
            own.load(change)
            _produce(producer, names.sketches, change.records.items())
    changing = np.unique(random.choice(users[users >= count], 2 * CHANGING))
    rows = np.isin(users, changing)
    others = _others(
        deployment, own, Population(sketch, SearchSettings()), (ids[users[rows]], items[rows], ratings[rows])
    )

    for some in np.array_split(own_ids, max(1, count // 20_000)):
        sizes = own.profiles.heads["size"][own.find(IdColumn.of_integers(some))]
        estimates = estimates_of(np.repeat(others.usual_score(sizes)[:, None], LISTS.neighbors, axis=1))
        estimates["user"] = foreign_ids[random.integers(len(foreign_ids), size=estimates.shape)]
        keys = IdColumn.of_integers(some).to_bytes()
        _produce(producer, names.output, zip(keys, render(some, estimates, _Spelled()), strict=True))
    producer.flush(300)
    ends = deployment.ends(names.sketches, stable=False)
    mark = Mark(
        settings_digest(deployment, LISTS, SearchSettings()),
        [ends[names.sketches, it] for it in range(SHARDS)],
    )
    progress = ProgressLog(deployment.cluster, names, deployment.settings_topic).encode(
        (names.events, 0), 0, mark
    )
    deployment.cluster.write(names.progress, [(f"{names.events}/0".encode(), progress)])
    return others, count


def _sketched(population: Population, *columns: np.ndarray) -> Iterator[Change]:
    batch = Batch()
    for first in range(0, len(columns[0]), _SLICE):
        users, items, ratings = (column[first : first + _SLICE] for column in columns)
        batch.add(check(users, items, ratings, received=np.full(len(users), 1_700_000_000 * SECOND))[0])
    return population.sketcher.apply(batch, fetch_nothing)


def _others(deployment: Deployment, own: Population, changing: Population, columns: tuple) -> Others:
    records: dict[bytes, bytes] = {}
    for change in _sketched(changing, *columns):
        changing.load(change)
        records |= change.records
    users = np.arange(changing.users.size)
    by_name = {user_of(record): (key, record) for key, record in records.items()}
    homes = deployment.sharding.shard_of(changing.ids()).tolist()
    sketches = [(shard, *by_name[name]) for shard, name in zip(homes, changing.ids().to_bytes(), strict=True)]
    profiles = Packed.of(changing, users).unpack(own.items.find)
    scores = own.index.search(profiles, users, LISTS.neighbors + SPARES, threads=own.threads).scores
    sizes = profiles.heads["size"]
    groups = np.array_split(np.argsort(sizes), 20)
    by_size = np.array([(np.median(sizes[it]), np.median(scores[it, 0])) for it in groups])
    return Others(changing, sketches, scores[:, -1], *by_size.T)


def _produce(producer: Producer, topic: str, records: Iterable[tuple[bytes, bytes | None]]) -> None:
    while len(producer) > 40_000:
        producer.poll(0.01)
    for key, value in records:
        producer.produce(topic, value, key, 0)
