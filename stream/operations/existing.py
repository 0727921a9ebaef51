"""A deployment as Kafka knows it. Looking at it makes no topic and joins no group."""

from dataclasses import replace
from functools import cached_property, partial

import msgspec
from confluent_kafka import TopicPartition
from confluent_kafka.admin import MemberDescription

from stream.deployment.input_options import InputOptions
from stream.deployment.progress import OPTIONS_KEY, ProgressLog
from stream.deployment.settings_topic import SettingsTopic
from stream.kafka.cluster import Cluster, Offsets, Partition, patiently
from stream.kafka.reader import Reader
from stream.kafka.settings import ClusterSettings, TopicSettings
from stream.steps.partitioning import Sharding

_FETCHING = {"fetch.wait.max.ms": 20}  # going on to another partition waits for the fetch under way


class Existing:
    def __init__(self, cluster: ClusterSettings, names: TopicSettings) -> None:
        """Raises StreamError if no worker has run under that name."""
        self.cluster = Cluster(cluster)
        self.settings_topic = found = patiently(lambda: SettingsTopic.of_existing(self.cluster, names))
        assert found.record
        self.record, shards = found.record, found.shard_counts[-1]
        inputs = tuple(found.inputs) or names.input
        self.names = names = replace(names, input=inputs, output=self.record.output, shards=shards)
        self.sharding = Sharding(self.record.partitions, shards)
        self.own_topics = [
            *(names.output, names.events, names.sketches, names.rejected, *names.between_shards),
            *(names.progress, names.settings),
        ]
        self.topics = patiently(lambda: self.cluster.describe([*names.input, *self.own_topics]))
        self.progress = ProgressLog(self.cluster, names, found)

    @cached_property
    def notes(self) -> dict[bytes | None, bytes | None]:
        """The progress topic, as it stood when first asked for."""
        return patiently(self.progress.latest) if self.names.progress in self.topics else {}

    @cached_property
    def input_options(self) -> InputOptions | None:
        """None if only workers of an earlier release have run."""
        announced = self.notes.get(OPTIONS_KEY)
        return msgspec.json.decode(announced, type=InputOptions) if announced else None

    def lost_topics(self) -> list[str]:
        return self.record.lost_topics(self.topics, self.names)

    def workers(self, shard: int) -> list[MemberDescription]:
        return patiently(partial(self.cluster.group_members, self.settings_topic.owner_group(shard)))

    def partitions_of(self, topic: str) -> list[Partition]:
        return [(topic, n) for n in range(self.topics[topic].partitions)] if topic in self.topics else []

    def starts(self, topic: str) -> Offsets:
        return patiently(lambda: self.cluster.starts(self.partitions_of(topic)))

    def ends(self, topic: str, *, stable: bool) -> Offsets:
        return patiently(lambda: self.cluster.ends(self.partitions_of(topic), stable=stable))

    def reader(self) -> Reader:
        return Reader(self.cluster, self.names.owner_group, "it has just been deleted; repeat", _FETCHING)

    def read_so_far(self, topic: str) -> Offsets:
        """In each partition of an input topic, the next offset that the workers will read."""
        firsts = dict(enumerate(self.settings_topic.inputs[topic].starts))
        partitions = self.partitions_of(topic)
        reached = self._reached(self.names.intake_group, partitions)
        return {it: reached.get(it, firsts.get(it[1], 0)) for it in partitions}

    def applied(self) -> Offsets:
        """The same, in those partitions of the events topic that a worker has ever owned."""
        found: Offsets = {}
        for shard in range(self.sharding.shards):
            kept = [(self.names.events, number) for number in self.sharding.partitions_in(shard)]
            found |= self._reached(self.settings_topic.owner_group(shard), kept)
        return found

    def _reached(self, group: str, partitions: list[Partition]) -> Offsets:
        listed = patiently(partial(self.cluster.group_offsets, group))
        committed = {it: listed.get(it, TopicPartition(*it)) for it in partitions}
        found = self.progress.find(committed, lambda: self.notes)
        return {it: progress.offset for it, progress in found.items()}
