"""Membership of a consumer group. It decides who reads what, and a `Reader` does the reading.

Keeping the two apart means that no rebalance arrives in the middle of a batch, and that librdkafka,
which can ignore a committed offset, never chooses where reading starts.
"""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from stream.errors import StreamError
from stream.kafka.cluster import Cluster, Partition, Unreachable, refuse_if_denied
from stream.observability.metrics import Metrics

log = logging.getLogger(__name__)

_CONFIG = {
    "group.protocol": "classic",  # under the newer one, the broker sets far slower timings
    "partition.assignment.strategy": "cooperative-sticky",
    "session.timeout.ms": 10_000,
    "heartbeat.interval.ms": 500,
    "isolation.level": "read_committed",  # so that `committed` waits for an open transaction
    "enable.auto.commit": False,
    "topic.metadata.refresh.interval.ms": 5000,  # how soon new input partitions are noticed
}
_SHORTEST_WAIT, _LONGEST_WAIT = 0.25, 2.0


class Membership:
    def __init__(
        self,
        cluster: Cluster,
        group: str,
        member: str,
        topics: Iterable[str],
        metrics: Metrics,
        stands_for: Mapping[Partition, Partition] | None = None,
    ) -> None:
        """With `stands_for`, a partition that the group assigns is the right to another one, or to none."""
        self._stands_for = stands_for
        self._cluster, self._group, self._metrics = cluster, group, metrics
        self._consumer = cluster.consumer({"group.id": group, "client.id": member, **_CONFIG})
        self._consumer.subscribe(list(topics), on_assign=self._on_assign, on_revoke=self._on_revoke)
        self.assigned: set[Partition] = set()
        self.joined = False
        self._taken: set[Partition] = set()
        self._callbacks = 0
        self._wait = _SHORTEST_WAIT

    def taken(self) -> set[Partition]:
        """The partitions lost since the last call. Even if they are back, others may have written."""
        self.fence(())
        taken, self._taken = self._taken, set()
        return taken

    def fence(self, partitions: Iterable[Partition]) -> Any:
        """Proof of membership for a transaction on these partitions, or None if one of them was lost.

        An expelled member's proof looks like that of one who never joined, which the broker lets
        pass. So the proof is taken first, and holds only if no news of a rebalance was waiting.
        """
        while True:
            proof, callbacks = self._consumer.consumer_group_metadata(), self._callbacks
            while (message := self._consumer.poll(0)) is not None:
                self._check(message.error())
            if callbacks == self._callbacks:
                held = set(partitions) <= self.assigned - self._taken
                return proof if held else None

    def committed(self, partitions: Iterable[Partition]) -> dict[Partition, TopicPartition]:
        """Raises Unreachable while an earlier owner's transaction is open."""
        try:
            found = self._consumer.committed([TopicPartition(*it) for it in partitions], self._wait)
            for it in found:
                if it.error:
                    raise KafkaException(it.error)
        except KafkaException as error:
            refuse_if_denied(error.args[0], f"use the group {self._group}")
            self._wait = min(_LONGEST_WAIT, 1.2 * self._wait)
            raise Unreachable(f"the offsets of {self._group} are not settled") from None
        return {(it.topic, it.partition): it for it in found}

    def close(self) -> None:
        self._consumer.close()

    def _check(self, error: KafkaError | None) -> None:
        if error is not None:
            refuse_if_denied(error, f"join the group {self._group}")
            if error.fatal() or error.code() == KafkaError.INVALID_SESSION_TIMEOUT:
                raise StreamError(f"cannot take part in the group {self._group}: {error.str()}")
            self._cluster.note(error)

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.incremental_assign([])
        self.joined = True
        self._note(self.assigned | self._meant(partitions))

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.incremental_unassign([])
        revoked = self._meant(partitions)
        self._taken |= revoked
        self._note(self.assigned - revoked)

    def _meant(self, partitions: list[TopicPartition]) -> set[Partition]:
        given = {(it.topic, it.partition) for it in partitions}
        return (
            given
            if self._stands_for is None
            else {self._stands_for[it] for it in given & self._stands_for.keys()}
        )

    def _note(self, assigned: set[Partition]) -> None:
        self._callbacks += 1
        if assigned != self.assigned:
            self.assigned = assigned
            self._metrics.rebalances.inc()
            log.info("partitions moved", extra={"group": self._group, "held": len(assigned)})
