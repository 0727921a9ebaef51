"""Changing the number of shards. No sketch moves, since a shard is only a range of partitions.

1. Make the topics that the new number needs.
2. Copy to the progress topic what only a group knows, because the new shards get new groups.
3. Append the new number to the settings topic. Up to here nothing has changed, and from here all has.
4. Delete the topics of other numbers.

Cut short anywhere, it can be run again. A worker then drops the partitions that are no longer its
own, and reads the new ones from the sketches topic.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from sketchcf.settings import SketchSettings
from stream.deployment.progress import ProgressLog
from stream.deployment.settings_topic import VERSION, Resharding, SettingsTopic
from stream.errors import StreamError
from stream.kafka.cluster import Cluster, Unreachable, patiently
from stream.kafka.settings import TopicSettings
from stream.kafka.topics import plan_topics
from stream.settings import ListSettings


def reshard(cluster: Cluster, names: TopicSettings) -> int:
    """To `names.shards`. Returns how many there were."""
    settings_topic = SettingsTopic.of_existing(cluster, names)
    before = settings_topic.shard_counts[-1]
    if before != names.shards:
        owners = [settings_topic.owner_group(shard) for shard in range(before)]
        require_stopped(cluster, [names.intake_group, *owners])
        _make_topics(cluster, names, settings_topic)
        # These answer only once the workers' last transactions have ended.
        intake, *others = (
            patiently(partial(cluster.group_offsets, it)) for it in (names.intake_group, *owners)
        )
        # If the first has expired, an empty progress topic is how workers learn of it.
        for committed in [intake, *others] if intake else []:
            ProgressLog(cluster, names, settings_topic).preserve(committed)
        settings_topic.append(Resharding(names.shards, format=VERSION))
        # A worker that has started meanwhile stops when it sees that record.
        patiently(lambda: require_stopped(cluster, owners, Unreachable))
    cluster.delete_topics(topics_between_shards(names, set(settings_topic.shard_counts) - {names.shards}))
    return before


def topics_between_shards(names: TopicSettings, counts: Iterable[int]) -> list[str]:
    """For each of these numbers of shards."""
    return [topic for it in counts for topic in replace(names, shards=it).between_shards]


def require_stopped(cluster: Cluster, groups: list[str], error: type[StreamError] = StreamError) -> None:
    if any(patiently(lambda: [cluster.group_members(group) for group in groups])):
        raise error("a worker is still running, or was killed in the last 10 seconds; stop all and repeat")


def _make_topics(cluster: Cluster, names: TopicSettings, settings_topic: SettingsTopic) -> None:
    assert settings_topic.record
    replicas = names.replication_factor or cluster.usual_replicas
    # Those that are needed here do not depend on the sketches or the lists.
    plans = plan_topics(names, SketchSettings(), ListSettings(), settings_topic.record.partitions, replicas)
    needed = [names.exchange, names.slots, *[names.progress] * settings_topic.began_with_group_offsets]
    existing = cluster.describe(needed)
    cluster.create(plan for plan in plans if plan.name in needed and plan.name not in existing)
