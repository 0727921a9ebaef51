"""Whether a deployment's topics would outlast a broker, and can be written to now."""

import logging

from stream.deployment.deployment import Deployment
from stream.kafka.cluster import ASKING_SECONDS, durability
from stream.observability.metrics import Metrics

log = logging.getLogger(__name__)

_LEAST = "min.insync.replicas"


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
        least = {
            name: int(it.get(_LEAST) or 1) for name, it in cluster.configs(topics, ASKING_SECONDS).items()
        }
        replicas = names.replication_factor or cluster.usual_replicas
        wanted = durability(replicas)
        short = [
            name for name, it in topics.items() if it.replicas < replicas or least[name] < wanted[_LEAST]
        ]
        if short and short != self._short:
            log.warning(
                "topics have too few replicas to outlast a broker; docs/operations.md says how to add them",
                extra={"topics": short, "wanted": {"replicas": replicas, **wanted}},
            )
        self._short = short
        self._metrics.short_of_replicas.set(len(short))
        writable = all(it.in_sync >= min(it.replicas, least[name]) for name, it in topics.items())
        readable = all(self._deployment.topics[name].in_sync for name in names.input)
        self._metrics.kafka_up.set(writable and readable)
