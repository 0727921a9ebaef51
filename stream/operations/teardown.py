"""Deleting what a deployment has in Kafka."""

from functools import partial
from typing import Literal

import msgspec

from stream.deployment.resharding import require_stopped, topics_between_shards
from stream.kafka.cluster import patiently
from stream.operations.existing import Existing


class Part(msgspec.Struct):
    kind: Literal["topic", "group"]
    name: str
    fate: Literal["to delete", "deleted", "kept: input", "kept: made again"] = "to delete"


def parts_of(deployment: Existing) -> list[Part]:
    """Those that exist, with the settings topic as the last that is to be deleted."""
    cluster, names = deployment.cluster, deployment.names
    ever = [names.intake_group, *deployment.settings_topic.every_owner_group()]
    groups = [Part("group", it) for it in ever if patiently(partial(cluster.has_group, it))]
    # A resharding that was cut short leaves those of an earlier number.
    between = topics_between_shards(names, deployment.settings_topic.shard_counts)
    wanted = dict.fromkeys([*between, *deployment.own_topics, *names.input])
    found, topics = patiently(lambda: cluster.describe(wanted)), []
    for name in filter(found.__contains__, wanted):
        if name in names.input:
            topics.append(Part("topic", name, "kept: input"))
        elif deployment.record.topic_ids.get(name, found[name].id) != found[name].id:
            topics.append(Part("topic", name, "kept: made again"))  # it may be someone else's now
        else:
            topics.append(Part("topic", name))
    return groups + topics


def tear_down(deployment: Existing) -> list[Part]:
    """The settings topic names the others. It goes last, so that this can be repeated if cut short."""
    cluster, parts = deployment.cluster, parts_of(deployment)
    require_stopped(cluster, [it.name for it in parts if it.kind == "group"])
    for part in parts:
        if part.fate == "to delete":
            if part.kind == "group":
                patiently(partial(cluster.delete_group, part.name))
            else:
                patiently(partial(cluster.delete_topics, [part.name]))
            part.fate = "deleted"
    return parts
