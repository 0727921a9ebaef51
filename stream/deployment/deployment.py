"""The topics of one name: making them, joining them, and noticing when one is replaced."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

from confluent_kafka import TopicPartition

from sketchcf.settings import SketchSettings
from sketchcf.sketch import differences, fingerprint
from stream.deployment.progress import Group, ProgressLog
from stream.deployment.settings_topic import START_ANEW, VERSION, DeploymentRecord, InputStart, SettingsTopic
from stream.errors import StreamError
from stream.kafka.cluster import (
    ASKING_SECONDS,
    Cluster,
    Offsets,
    Partition,
    Topic,
    patiently,
)
from stream.kafka.reader import Reader
from stream.kafka.settings import TopicSettings
from stream.kafka.topics import DEFAULT_PARTITIONS, check_topics, largest_message, plan_topics, stale_seconds
from stream.kafka.transactions import Transactions
from stream.observability.metrics import Metrics
from stream.settings import ListSettings
from stream.steps.partitioning import Sharding

RESUME = "to go on with what the topic holds now, stop all workers and run `sketchcf resume-input`"


class Deployment:
    def __init__(
        self,
        cluster: Cluster,
        names: TopicSettings,
        sketch: SketchSettings,
        lists: ListSettings,
        shard: int = 0,
    ) -> None:
        """Make the topics that are missing, and refuse any that do not fit these settings."""
        self.cluster, self.names, self.output_form = cluster, names, lists.output_form
        shared = [names.events, names.sketches, names.output]
        self.topics = cluster.describe(
            [*names.input, *shared, *names.between_shards, names.rejected, names.settings, names.progress]
        )
        _require_inputs(names, self.topics)
        existing = [self.topics[name].partitions for name in shared if name in self.topics]
        self.partitions = names.partitions or [*existing, DEFAULT_PARTITIONS][0]
        self.sharding = Sharding(self.partitions, names.shards, shard)
        replicas = names.replication_factor or cluster.usual_replicas
        plans = plan_topics(names, sketch, lists, self.partitions, replicas)
        self.largest_message = largest_message(plans)

        self.topics |= cluster.create(plan for plan in plans[:1] if plan.name not in self.topics)
        self.settings_topic = SettingsTopic(cluster, names.settings, names.owner_group)
        if self.settings_topic.record:
            # Before any topic is made: one that has gone must not come back empty.
            self.topics |= cluster.describe([*shared, names.progress])
            self._check_record(self.settings_topic.record, sketch)
        self.topics |= cluster.create(plan for plan in plans if plan.name not in self.topics)
        # What the promises need, whatever the options have left out.
        needed = plan_topics(replace(names, topic_option=()), sketch, lists, self.partitions, replicas)
        configs = check_topics(cluster, needed, self.topics, names.output)
        self.stale_seconds = stale_seconds(sketch, names.sketches, configs[names.sketches])
        if not self.settings_topic.record:
            self._check_record(self._record(sketch), sketch)
        self.owner_group = self.settings_topic.owner_group(shard)
        new = [name for name in names.input if name not in self.settings_topic.inputs]
        self.settings_topic.append(*(_input_start(cluster, name, self.topics[name]) for name in new))
        self._check_inputs(self.topics)
        self._progress = ProgressLog(cluster, names, self.settings_topic)
        if self.settings_topic.began_with_group_offsets:
            self._require_progress()

    def partitions_of(self, *topics: str) -> list[Partition]:
        return [(name, number) for name in topics for number in range(self.topics[name].partitions)]

    def starts(self, *topics: str) -> Offsets:
        return self.cluster.starts(self.partitions_of(*topics), ASKING_SECONDS)

    def ends(self, *topics: str, stable: bool) -> Offsets:
        return self.cluster.ends(self.partitions_of(*topics), stable=stable, timeout=ASKING_SECONDS)

    def kept_ends(self, topic: str, *, stable: bool) -> Offsets:
        """Of this shard's partitions."""
        partitions = [(topic, number) for number in self.sharding.kept]
        return self.cluster.ends(partitions, stable=stable, timeout=ASKING_SECONDS)

    def reader(self, remedy: str, fetching: Mapping[str, int] | None = None) -> Reader:
        return Reader(self.cluster, self.names.owner_group, remedy, fetching)

    def join_intake(self, transactions: Transactions, metrics: Metrics) -> Group:
        return Group(
            self.cluster, self.names.intake_group, self.names.input, metrics, self._progress, transactions
        )

    def join_owners(self, transactions: Transactions, metrics: Metrics) -> Group:
        """The group that deals out this shard's partitions of the events topic."""
        names = self.names
        topic = names.slots if names.shards > 1 else names.events
        stands_for = {(topic, slot): (names.events, number) for slot, number in enumerate(self.sharding.kept)}
        return Group(
            self.cluster, self.owner_group, [topic], metrics, self._progress, transactions, stands_for
        )

    def check_sharding(self) -> None:
        """Workers of two shardings are in different groups, so neither would fence the other."""
        if self.settings_topic.has_grown():
            self.settings_topic.refresh()
        if self.settings_topic.owner_group(self.sharding.own) != self.owner_group:
            shards = self.settings_topic.shard_counts[-1]
            raise StreamError(f"{self.names.name} was resharded; start this worker with --shards {shards}")

    def event_starts(self, numbers: Iterable[int], retained: Offsets) -> Offsets:
        """Where to read partitions of the events topic that have no progress."""
        inherited = self.settings_topic.began_with_group_offsets  # which may have expired
        partitions = [(self.names.events, number) for number in numbers]
        return {it: retained[it] if inherited else 0 for it in partitions}

    def input_start(self, partition: Partition) -> int:
        """Where to read a partition that has no progress."""
        starts = self.settings_topic.inputs[partition[0]].starts
        return starts[partition[1]] if partition[1] < len(starts) else 0

    def check_unchanged(self, timeout: float = ASKING_SECONDS) -> None:
        """librdkafka does not notice a topic that was deleted and made again, so ask."""
        self.check_sharding()
        now = self.cluster.describe(self.topics, timeout)
        if now.keys() != self.topics.keys():
            # A broker that has just started may not know its topics yet.
            time.sleep(timeout)
            now = self.cluster.describe(self.topics, timeout)
        _require_inputs(self.names, now)
        self._check_inputs(now)
        for name in self.topics.keys() - set(self.names.input):
            if now.get(name) != self.topics[name]:
                names = self.names
                is_replaceable = name in (names.output, names.rejected, names.exchange, names.slots)
                remedy = "restart the worker" if is_replaceable else START_ANEW
                raise StreamError(
                    f"the topic {name} was deleted, made again or given more partitions; {remedy}"
                )
        self.topics = now

    def _record(self, sketch: SketchSettings) -> DeploymentRecord:
        names = self.names
        ends = patiently(lambda: self.ends(names.sketches, names.output, stable=False))
        self.settings_topic.refresh()  # the records may be those of a worker that started a moment ago
        if not self.settings_topic.record:
            for (topic, _), end in ends.items():
                if end:
                    # A worker would take them for its own, and delete the lists that it cannot explain.
                    raise StreamError(
                        f"the topic {topic} has records that {names.settings} does not account for; "
                        "delete that topic, or choose another --name and --output"
                    )
            ids = {name: self.topics[name].id for name in (names.events, names.sketches, names.progress)}
            self.settings_topic.append(
                DeploymentRecord(
                    fingerprint(sketch),
                    names.output,
                    self.partitions,
                    ids,
                    self.output_form,
                    names.shards,
                    format=VERSION,
                )
            )
        assert self.settings_topic.record
        return self.settings_topic.record

    def _check_record(self, record: DeploymentRecord, sketch: SketchSettings) -> None:
        different = [differences(record.fingerprint, sketch)]
        fixed = {
            "output": self.names.output,
            "partitions": self.names.partitions,
            "output_form": self.output_form,
        }
        for name, value in fixed.items():
            if value not in (None, getattr(record, name)):
                different.append(
                    f"{name.replace('_', '-')} is {getattr(record, name)} there and {value} here"
                )
        if any(different):
            raise StreamError(
                f"the topics of {self.names.name} were made with other settings: "
                f"{'; '.join(filter(None, different))}. Use the same, or another --name and --output"
            )
        if (shards := self.settings_topic.shard_counts[-1]) != self.names.shards:
            raise StreamError(
                f"{self.names.name} has --shards {shards}, and this worker was given {self.names.shards}. "
                f"Give it {shards}, or stop all workers and run `sketchcf reshard`"
            )
        if lost := record.lost_topics(self.topics, self.names):
            raise StreamError(
                f"the topic {lost[0]} was deleted, made again or given more partitions; {START_ANEW}"
            )

    def _require_progress(self) -> None:
        """Refuse to read the input a second time because the offsets expired before they were copied."""
        names = self.names

        def has_records(*topics: str) -> bool:
            return any(self.ends(*topics, stable=False).values())

        was_read = not has_records(names.progress) and has_records(names.events) and has_records(*names.input)
        if was_read and not self.cluster.group_offsets(names.intake_group):
            raise StreamError(
                f"Kafka has forgotten how far the group {names.intake_group} had read. Set its offsets to "
                f"when the workers stopped (kafka-consumer-groups.sh --reset-offsets), or {START_ANEW}"
            )

    def _check_inputs(self, topics: dict[str, Topic]) -> None:
        for name in self.names.input:
            if topics[name].id != self.settings_topic.inputs[name].id:
                raise StreamError(
                    f"the input topic {name} was deleted and made again, "
                    f"so unread events may be lost; {RESUME}"
                )


def _require_inputs(names: TopicSettings, topics: dict[str, Topic]) -> None:
    for name in names.input:
        if name not in topics:
            raise StreamError(
                f"the input topic {name} does not exist; "
                "create it, as `sketchcf produce` does, or give --input"
            )


def _input_start(cluster: Cluster, name: str, topic: Topic, replaces: bool = False) -> InputStart:
    partitions = [(name, number) for number in range(topic.partitions)]
    starts = patiently(lambda: cluster.starts(partitions))
    return InputStart(name, topic.id, [starts[partition] for partition in partitions], replaces)


def resume_input(cluster: Cluster, names: TopicSettings) -> Offsets:
    """Accept that unread input is gone. Returns the partitions whose reading moved, with the new offsets."""
    topics = cluster.describe([*names.input, names.progress])
    _require_inputs(names, topics)
    settings_topic = SettingsTopic.of_existing(cluster, names)
    if names.progress not in topics:
        raise StreamError(f"the topic {names.progress} does not exist; start a worker first")
    group, progress = names.intake_group, ProgressLog(cluster, names, settings_topic)
    committed = patiently(lambda: cluster.group_offsets(group))
    moved: Offsets = {}
    records = [_input_start(cluster, name, topics[name], replaces=True) for name in names.input]
    for record in records:
        known = settings_topic.inputs.get(record.topic, record)
        firsts = {(record.topic, number): first for number, first in enumerate(record.starts)}
        ends = patiently(partial(cluster.ends, firsts, stable=False))
        found = patiently(
            partial(progress.find, {it: committed.get(it, TopicPartition(*it)) for it in firsts})
        )
        for partition, first in firsts.items():
            at = found[partition].offset if partition in found else [*known.starts[partition[1] :], 0][0]
            if known.id != record.id or not first <= at <= ends[partition]:
                moved[partition] = at = first
            record.starts[partition[1]] = at
    if moved:
        if not cluster.move_group_offsets(group, moved):
            raise StreamError(
                "a worker is still running, or was killed in the last 10 seconds; stop all and repeat"
            )
        settings_topic.append(*records)  # a new origin, so reading goes on from these starts
    return moved
