"""Giving the workers events through the events topic, where the input's format plays no part."""

import time

from sketchcf.events import Events
from stream.deployment.settings_topic import START_ANEW
from stream.errors import StreamError
from stream.input.decoded import Decoded
from stream.kafka.cluster import Offsets, Unreachable
from stream.kafka.topics import USUAL_MESSAGE_BYTES
from stream.kafka.transactions import Aborted, Records, Transactions
from stream.observability.metrics import Metrics
from stream.operations.existing import Existing
from stream.steps.intake import IntakeBatch

_PATIENCE = 30.0  # seconds; by then a dead broker's partitions have new leaders


class EventWriter:
    def __init__(self, deployment: Existing, task: str) -> None:
        """An earlier writer with the same `task` can commit nothing more."""
        if lost := deployment.lost_topics():
            raise StreamError(
                f"the topic {lost[0]} was deleted, made again or given more partitions; {START_ANEW}"
            )
        self._names, self._partitions = deployment.names, deployment.record.partitions
        self._began, metrics = time.monotonic(), Metrics()
        metrics.topic_roles = {self._names.events: "events", self._names.progress: "progress"}
        # Under the workers' prefix, for their ACLs. No worker's ID has a colon.
        name = f"{self._names.name}-command:{task}"
        self._transactions = Transactions(
            deployment.cluster, name, USUAL_MESSAGE_BYTES, metrics, self._waiting
        )

    def write(self, events: Events, more: Records | None = None) -> Offsets:
        """Commit all of this, or nothing. Returns where the events end."""
        batch, topic = IntakeBatch(self._partitions), self._names.events
        batch.add(Decoded(events, []), events.size, time.time_ns(), [])
        batch.route()
        packed: Records = {
            (topic, number): [(None, it) for it in some] for number, some in batch.packed.items()
        }
        self._began = time.monotonic()
        try:
            ends = self._transactions.commit_alone({**packed, **(more or {})})
        except Aborted:
            raise StreamError("Kafka did not confirm the transaction; run the command again") from None
        return {partition: end for partition, end in ends.items() if partition[0] == topic}

    def _waiting(self) -> None:
        if time.monotonic() - self._began > _PATIENCE:
            raise Unreachable("Kafka does not answer; run the command again")
