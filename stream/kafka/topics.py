"""The topics that a worker needs, and the check of ones that already exist."""

import logging
import math

from sketchcf.events import MAX_ID_BYTES
from sketchcf.settings import SketchSettings
from sketchcf.sketch import Rules, largest_record
from stream.errors import StreamError
from stream.kafka.cluster import Cluster, Topic, TopicPlan, durability, patiently
from stream.kafka.settings import TopicSettings
from stream.settings import ListSettings

log = logging.getLogger(__name__)

DEFAULT_PARTITIONS = 12
TOMBSTONE_SECONDS = 7 * 86_400
_USUAL_TOMBSTONE_MILLISECONDS, _LEAST_TOMBSTONE_SECONDS = 86_400_000, 3600
USUAL_MESSAGE_BYTES = 1_000_000
# Small segments keep the uncompacted part, which a new owner must read, short.
_SEGMENT_BYTES = 64 * 2**20
_EXCHANGE_MILLISECONDS = 60_000  # no question is worth answering after that
_FOREVER = {"cleanup.policy": "delete", "retention.ms": -1, "retention.bytes": -1}
# With other values of these, a promise would break.
_ESSENTIAL = set(_FOREVER)


def plan_topics(
    names: TopicSettings, sketch: SketchSettings, lists: ListSettings, partitions: int, replicas: int
) -> list[TopicPlan]:
    roll = round(1000 * names.roll_seconds)
    segments = {"segment.ms": roll, "segment.bytes": _SEGMENT_BYTES}
    compacted = {"cleanup.policy": "compact", "max.compaction.lag.ms": roll, **segments}
    # JSON spells a control character in six bytes.
    longest_list = (lists.neighbors + 1) * (6 * MAX_ID_BYTES + 128)
    sketches = {"delete.retention.ms": 1000 * TOMBSTONE_SECONDS, **_room(largest_record(Rules.of(sketch)))}
    topics: list[tuple[str, int, dict[str, object]]] = [
        (names.settings, 1, _FOREVER),
        (names.events, partitions, {**_FOREVER, **segments}),
        (names.sketches, partitions, {**compacted, **sketches}),
        (names.output, partitions, {**compacted, **_room(longest_list)}),
        (names.progress, 1, {"cleanup.policy": "compact", "segment.bytes": _SEGMENT_BYTES}),
        (names.rejected, 1, {"retention.ms": 7 * 86_400_000, "segment.ms": 86_400_000}),
    ]
    if names.shards > partitions:
        raise StreamError(
            f"--shards may be at most the number of partitions, {partitions}, not {names.shards}"
        )
    if names.shards > 1:
        brief = min(roll, _EXCHANGE_MILLISECONDS)
        passing = {"cleanup.policy": "delete", "retention.ms": brief, **segments, "segment.ms": brief}
        topics += [(names.exchange, names.shards, passing), (names.slots, -(-partitions // names.shards), {})]
    plans = []
    for name, count, config in topics:
        chosen = {**config, **durability(replicas), **names.options_for(name)}
        plans.append(TopicPlan(name, count, {key: it for key, it in chosen.items() if it != ""}, replicas))
    return plans


def _room(record_bytes: int) -> dict[str, int]:
    needed = record_bytes + record_bytes // 100 + 4096  # for framing, and compression that does not pay
    return {"max.message.bytes": needed} if needed > USUAL_MESSAGE_BYTES else {}


def largest_message(plans: list[TopicPlan]) -> int:
    return max(int(str(plan.config.get("max.message.bytes", USUAL_MESSAGE_BYTES))) for plan in plans)


def check_topics(
    cluster: Cluster, plans: list[TopicPlan], found: dict[str, Topic], output: str
) -> dict[str, dict[str, str]]:
    """Returns each topic's settings."""
    configs = patiently(lambda: cluster.configs(plan.name for plan in plans))
    for plan in plans:
        config, partitions = configs[plan.name], found[plan.name].partitions
        if plan.name.endswith("-rejected") and "cleanup.policy" not in plan.config:
            if "compact" in config["cleanup.policy"]:
                raise StreamError(f"the topic {plan.name} is compacted; set its cleanup.policy to delete")
            continue
        if partitions != plan.partitions:
            raise StreamError(
                f"the topic {plan.name} has {partitions} partitions and needs {plan.partitions}; "
                "`sketchcf topics` prints what each topic needs"
            )
        for key in _ESSENTIAL & plan.config.keys():
            if config.get(key) != str(plan.config[key]):
                raise StreamError(
                    f"the topic {plan.name} has {key}={config.get(key)}; set it to {plan.config[key]}"
                )
        if int(config["max.message.bytes"]) < (needed := largest_message([plan])):
            problem = f"the topic {plan.name} takes too small records; set its max.message.bytes to {needed}"
            if plan.name != output:
                raise StreamError(problem)
            try:  # --neighbors was raised
                cluster.set_config(output, "max.message.bytes", needed)
            except StreamError as error:  # only a list of the very longest IDs needs the room
                log.warning(problem, extra={"cause": str(error)})
        for key in {"segment.ms", "max.compaction.lag.ms"} & plan.config.keys():
            if float(config.get(key) or math.inf) > int(str(plan.config[key])):
                wanted = {"topic": plan.name, "setting": key, "wanted": plan.config[key]}
                log.warning(
                    "erased records can stay in a topic for longer than --compaction-lag", extra=wanted
                )
    return configs


def stale_seconds(sketch: SketchSettings, topic: str, config: dict[str, str]) -> float:
    """How far behind the sketches topic a store may fall.

    Under a window, users are removed by tombstones, which a store must read before Kafka drops them.
    """
    if not sketch.window:
        return math.inf
    kept = int(config.get("delete.retention.ms") or _USUAL_TOMBSTONE_MILLISECONDS) / 1000
    if kept < _LEAST_TOMBSTONE_SECONDS:
        raise StreamError(f"under --window, the topic {topic} needs a delete.retention.ms of an hour or more")
    return 0.8 * min(kept, TOMBSTONE_SECONDS)
