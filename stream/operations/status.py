"""How a deployment is doing."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any, Literal

import msgspec

from stream.deployment.deployment import RESUME
from stream.deployment.replication import Copies, copies_of
from stream.deployment.settings_topic import START_ANEW
from stream.kafka.cluster import PATIENCE, Offsets, patiently
from stream.kafka.reader import OffsetGone
from stream.operations.existing import Existing
from stream.operations.rejections import standing

Verdict = Literal["healthy", "degraded", "down"]

_UNSHOWN = "hash-key", "linear"  # digests
_COUNTED_REJECTIONS = 100_000  # the latest, so that a flood does not slow the command
# Rejections are a problem when they are over this share of each input partition's latest offsets.
_LATEST_OFFSETS, _MOST_REJECTED = 1000, 0.1


class Problem(msgspec.Struct):
    verdict: Verdict
    text: str


class Worker(msgspec.Struct):
    worker: str
    host: str
    shard: int
    partitions: int


class Backlog(msgspec.Struct):
    topic: str
    unread: int  # offsets, which transactions' markers take too
    waited_seconds: float | None  # by the oldest unread record


class Status(msgspec.Struct):
    name: str
    verdict: Verdict
    problems: list[Problem]
    settings: dict[str, Any]
    workers: list[Worker]
    topics: list[Copies]
    backlog: list[Backlog]
    rejections: dict[str, int]  # by code


def examine(deployment: Existing, most_wait: float) -> Status:
    """`most_wait` is the seconds for which a record may be unread."""
    return _Examination(deployment, most_wait).status()


class _Examination:
    def __init__(self, deployment: Existing, most_wait: float) -> None:
        self._deployment, self._names, self._most_wait = deployment, deployment.names, most_wait
        self._problems: list[Problem] = []
        self._read: Offsets = {}

    def status(self) -> Status:
        deployment = self._deployment
        options = deployment.input_options
        inputs = options.input if options else list(deployment.settings_topic.inputs)
        settings = {
            **{name: it for name, it in deployment.record.fingerprint.items() if name not in _UNSHOWN},
            "partitions": deployment.record.partitions,
            "shards": self._names.shards,
            "input": tuple(inputs),
            "output": self._names.output,
            "output-form": deployment.record.output_form,
            **{name.replace("_", "-"): it for name, it in (options.formats if options else {}).items()},
        }
        workers, topics = list(self._workers()), self._topics()
        backlog = [*filter(None, map(self._input, inputs)), *self._events()]
        rejections = self._rejections()
        problems = sorted(self._problems, key=lambda it: it.verdict != "down")
        verdict = problems[0].verdict if problems else "healthy"
        return Status(self._names.name, verdict, problems, settings, workers, topics, backlog, rejections)

    def _note(self, verdict: Verdict, text: str) -> None:
        self._problems.append(Problem(verdict, text))

    def _workers(self) -> Iterator[Worker]:
        sharding = self._deployment.sharding
        for shard in range(sharding.shards):
            members, kept = self._deployment.workers(shard), len(sharding.partitions_in(shard))
            # The slots topic has partitions for the largest shard.
            held = [sum(it.partition < kept for it in each.assignment.topic_partitions) for each in members]
            where = f" in shard {shard}" if sharding.shards > 1 else ""
            if not members:
                self._note("down", f"no worker is running{where}, unless one is still restoring")
            elif sum(held) < kept:
                self._note("degraded", f"partitions are moving between workers{where}")
            for member, count in sorted(zip(members, held, strict=True), key=lambda it: it[0].client_id):
                yield Worker(member.client_id, member.host.removeprefix("/"), shard, count)

    def _topics(self) -> list[Copies]:
        deployment, cluster = self._deployment, self._deployment.cluster
        lost = deployment.lost_topics()
        for name in deployment.own_topics:
            # Workers of format 1 have no progress topic.
            if name not in deployment.topics and name not in (*lost, self._names.progress):
                self._note("down", f"the topic {name} does not exist; restart the workers")
        for name in lost:
            self._note(
                "down", f"the topic {name} was deleted, made again or given more partitions; {START_ANEW}"
            )
        own = {name: deployment.topics[name] for name in deployment.own_topics if name in deployment.topics}
        copies = patiently(lambda: copies_of(cluster, own, PATIENCE))
        wanted = self._names.replication_factor or cluster.usual_replicas
        if stuck := [it.topic for it in copies if not it.is_writable]:
            self._note("down", f"too few replicas are in sync to write to {', '.join(stuck)}")
        if behind := [it.topic for it in copies if it.is_writable and it.in_sync < it.replicas]:
            self._note("degraded", f"a replica is out of sync in {', '.join(behind)}")
        if short := [it.topic for it in copies if it.is_short(wanted)]:
            self._note("degraded", f"there are too few replicas to outlast a broker in {', '.join(short)}")
        return copies

    def _input(self, topic: str) -> Backlog | None:
        deployment = self._deployment
        found = deployment.topics.get(topic)
        if found is None or found.id != deployment.settings_topic.inputs[topic].id:
            self._note("down", f"the input topic {topic} was deleted or made again; {RESUME}")
            return None
        if not found.in_sync:
            self._note("down", f"a partition of the input topic {topic} has no leader")
            return None
        starts = deployment.starts(topic)  # first, or records that were read meanwhile could look lost
        read = deployment.read_so_far(topic)
        self._read |= read
        if any(at < starts[partition] for partition, at in read.items()):
            self._note("down", f"retention has deleted unread events of {topic}; {RESUME}")
        return self._backlog(topic, {it: max(at, starts[it]) for it, at in read.items()})

    def _events(self) -> list[Backlog]:
        deployment, topic = self._deployment, self._names.events
        if topic in deployment.lost_topics() or not deployment.topics[topic].in_sync:
            return []
        return [self._backlog(topic, deployment.starts(topic) | deployment.applied())]

    def _backlog(self, topic: str, positions: Offsets) -> Backlog:
        ends, times = self._deployment.ends(topic, stable=True), []
        with closing(self._deployment.reader()) as reader:
            for partition, at in positions.items():
                # Applied events are deleted at once.
                with suppress(OffsetGone), closing(reader.between(partition, at, ends[partition])) as unread:
                    if (first := next(unread, None)) is not None and first.timestamp()[1] >= 0:
                        times.append(first.timestamp()[1] / 1000)
        waited = round(max(0.0, time.time() - min(times)), 1) if times else None
        if waited and waited > self._most_wait:
            self._note("degraded", f"a record has waited {waited:,.0f} s in {topic}")
        return Backlog(topic, sum(max(0, ends[it] - at) for it, at in positions.items()), waited)

    def _rejections(self) -> dict[str, int]:
        topic = self._deployment.topics.get(self._names.rejected)
        if topic is None or not topic.in_sync:
            return {}
        codes, latest = Counter[str](), 0
        for _, it in standing(self._deployment, _COUNTED_REJECTIONS):
            codes[it.code] += 1
            latest += 0 < self._read.get((it.topic, it.partition), 0) - it.offset <= _LATEST_OFFSETS
        read = sum(min(at, _LATEST_OFFSETS) for at in self._read.values())
        if latest > _MOST_REJECTED * read:
            self._note("degraded", f"{latest / read:.0%} of the latest input was rejected")
        return dict(codes.most_common())
