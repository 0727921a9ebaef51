"""Whether a deployment's topics would outlast a broker, and can be written to now."""

import logging

import msgspec

from stream.deployment.deployment import Deployment
from stream.kafka.cluster import ASKING_SECONDS, Cluster, Topic, durability
from stream.observability.metrics import Metrics

log = logging.getLogger(__name__)

_LEAST = "min.insync.replicas"


class Copies(msgspec.Struct):
    """A topic's replicas, in the partition that has the fewest."""

    topic: str
    partitions: int
    replicas: int
    in_sync: int
    min_in_sync: int

    @property
    def is_writable(self) -> bool:
        return self.in_sync >= min(self.replicas, self.min_in_sync)

    def is_short(self, replicas: int) -> bool:
        return self.replicas < replicas or self.min_in_sync < durability(replicas)[_LEAST]


def copies_of(cluster: Cluster, topics: dict[str, Topic], timeout: float) -> list[Copies]:
    configs = cluster.configs(topics, timeout)
    return [
        Copies(name, it.partitions, it.replicas, it.in_sync, int(configs[name].get(_LEAST) or 1))
        for name, it in topics.items()
    ]


class Replication:
    def __init__(self, deployment: Deployment, metrics: Metrics) -> None:
        self._deployment, self._metrics = deployment, metrics
        self._cluster, self._names = deployment.cluster, deployment.names
        self._short: list[str] = []

    def check(self) -> None:
        """Judge the topics as they were last described. Raises Unreachable."""
        cluster, names = self._cluster, self._names
        topics = {name: it for name, it in self._deployment.topics.items() if name not in names.input}
        cluster.count_brokers(ASKING_SECONDS)
        copies = copies_of(cluster, topics, ASKING_SECONDS)
        replicas = names.replication_factor or cluster.usual_replicas
        wanted = durability(replicas)
        short = [it.topic for it in copies if it.is_short(replicas)]
        if short and short != self._short:
            log.warning(
                "topics have too few replicas to outlast a broker; docs/operations.md says how to add them",
                extra={"topics": short, "wanted": {"replicas": replicas, **wanted}},
            )
        self._short = short
        self._metrics.short_of_replicas.set(len(short))
        writable = all(it.is_writable for it in copies)
        readable = all(self._deployment.topics[name].in_sync for name in names.input)
        self._metrics.kafka_up.set(writable and readable)
