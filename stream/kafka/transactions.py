"""Writing records and offsets together, or not at all."""

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition

from stream.errors import StreamError
from stream.kafka.cluster import Cluster, Offsets, Partition, refuse_if_denied
from stream.kafka.membership import Membership
from stream.kafka.reader import offset_of, partition_of
from stream.observability.metrics import Metrics

log = logging.getLogger(__name__)

# Keys and values, by where they go.
type Records = Mapping[Partition, Collection[tuple[bytes | None, bytes | None]]]

_CONFIG = {
    # A crashed worker's open transaction holds up readers for this long, and up to 10 s more.
    "transaction.timeout.ms": 10_000,
    # Otherwise sending offsets hangs once all connections were lost. A new producer bootstraps anew.
    "metadata.recovery.strategy": "none",
    "compression.type": "lz4",
    "batch.size": 900_000,
    "queue.buffering.max.kbytes": 65_536,
}
_WAIT = 1.0
_SLOW_SECONDS = 3.0
# This many fencings within the span mean that two workers keep taking one ID from each other.
# Transactions that time out are fenced too, but cannot follow each other so fast.
_FENCINGS, _FENCING_SPAN = 5, 39.0


class Aborted(Exception):
    """The transaction did not commit."""


class InDoubt(Aborted):
    """It may have committed. Only the committed offsets can tell."""


def _in_thread(call: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """A daemon thread, unlike an executor's, does not hold up the exit if the call never returns."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(call(*arguments))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="transaction", daemon=True).start()
    return outcome


class Transactions:
    def __init__(
        self,
        cluster: Cluster,
        worker_id: str,
        largest_message: int,
        metrics: Metrics,
        waiting: Callable[[], None],
    ) -> None:
        """`waiting` is called while Kafka does not answer, and may raise to give up."""
        self._cluster, self._metrics, self._waiting = cluster, metrics, waiting
        self.worker_id = worker_id
        self._config = {"transactional.id": worker_id, "message.max.bytes": largest_message, **_CONFIG}
        # By then the broker has given up on the transaction too.
        self._patience = 1.5 * int(str((self._config | cluster.given)["transaction.timeout.ms"])) / 1000
        self._fenced_at: deque[float] = deque(maxlen=_FENCINGS)
        self._is_open = False
        self._began, self.was_slow = 0.0, False  # of the last transaction
        self._ends: Offsets = {}
        self._written: Counter[str] = Counter()
        # At once, because this also ends a transaction that the worker left open when it crashed.
        self._producer = self._new_producer()

    def send(self, records: Records) -> None:
        """Send records ahead of their `commit`, while the caller works on. Raises Aborted."""
        with self._failing_as(Aborted):
            if not self._is_open:
                self._began, self._ends, self._written = time.monotonic(), {}, Counter()
                self._producer.begin_transaction()
                self._is_open = True
            for partition, some in records.items():
                self._produce(partition, some, self._ends)
                self._written[partition[0]] += sum(len(value) for _, value in some if value)

    def commit(self, records: Records, member: Membership, offsets: list[TopicPartition]) -> Offsets:
        """Commit these records and those sent ahead. Returns the offset after the last one in each partition.

        `offsets` must name every partition that the records are written for, moved or not:
        sending them is the only thing that fences a worker that has lost its place in the group.
        """
        proof = member.fence([(it.topic, it.partition) for it in offsets])
        if proof is None or not offsets:
            self.abandon()
            raise Aborted
        self.send(records)
        self._is_open = False
        with self._failing_as(Aborted):
            self._repeat(self._producer.send_offsets_to_transaction, offsets, proof)
        return self._finish()

    def commit_alone(self, records: Records) -> Offsets:
        """As `commit`, for a command, which is in no group. Only another user of its ID fences it."""
        self.send(records)
        self._is_open = False
        return self._finish()

    def _finish(self) -> Offsets:
        with self._failing_as(InDoubt):
            self._repeat(self._producer.commit_transaction)
        self.was_slow = time.monotonic() - self._began > _SLOW_SECONDS
        for topic, size in self._written.items():
            self._metrics.count_written(topic, size)
        return self._ends

    def write_and_abort(self, records: Records) -> None:
        """Have Kafka store records that never count. Raises Aborted if it did not store them."""
        self.send(records)
        self._producer.flush(self._patience)
        stored = self._ends.keys() == records.keys()
        self.abandon()
        if not stored:
            raise Aborted

    def abandon(self) -> None:
        """Take back the records that were sent ahead and not committed, if any."""
        if self._is_open:
            self._is_open = False
            self._abort()

    @contextmanager
    def _failing_as(self, failure: type[Aborted]) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            self._is_open, self.was_slow = False, time.monotonic() - self._began > _SLOW_SECONDS
            self._recover(error.args[0])
            raise failure from None

    def _produce(
        self, partition: Partition, records: Collection[tuple[bytes | None, bytes | None]], ends: Offsets
    ) -> None:
        def delivered(error: KafkaError | None, message: Message) -> None:
            if error is None:  # otherwise the commit fails
                ends[partition_of(message)] = offset_of(message) + 1

        produce, (topic, number), left = self._producer.produce, partition, len(records)
        for key, value in records:
            left -= 1
            while True:
                try:
                    produce(topic, value, key, number, None if left else delivered)
                    break
                except BufferError:
                    self._producer.poll(0.002)
                    self._waiting()

    def _repeat(self, call: Callable[..., Any], *arguments: Any) -> None:
        """After an outage a call can block for ever, despite its timeout. Then the producer must go."""
        deadline, attempt = time.monotonic() + self._patience, _in_thread(call, *arguments, _WAIT)
        longest = _WAIT + self._patience / 4  # a call that overruns its timeout by more has hung
        hung_at = time.monotonic() + longest
        while time.monotonic() < min(deadline, hung_at):
            try:
                attempt.result(_WAIT)
                return
            except TimeoutError:
                pass
            except KafkaException as error:
                if not error.args[0].retriable():
                    raise
                attempt, hung_at = _in_thread(call, *arguments, _WAIT), time.monotonic() + longest
            self._cluster.poll()
            self._waiting()
        self._metrics.kafka_up.set(0)
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "Kafka does not answer", fatal=True))

    def _recover(self, error: KafkaError) -> None:
        refuse_if_denied(error, "write in a transaction")
        if error.code() in (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.INVALID_RECORD):
            raise StreamError(
                f"Kafka refuses a record ({error.str()}); `sketchcf topics` prints what each topic needs"
            )
        self._metrics.aborts.inc()
        log.warning("a transaction failed; its work will be repeated", extra={"cause": error.str()})
        if error.code() == KafkaError._FENCED:
            self._fenced_at.append(time.monotonic())
            if len(self._fenced_at) == _FENCINGS and self._fenced_at[-1] - self._fenced_at[0] < _FENCING_SPAN:
                raise StreamError(
                    f"another worker uses the ID {self.worker_id}; give each its own --worker-id and --state"
                )
        self._abort()

    def _abort(self) -> None:
        """A new producer aborts the old one's transaction, and raises the epoch.

        `abort_transaction` keeps the epoch, and may then use a sequence number again. The broker takes
        that record for a duplicate and drops it, and its transaction commits without it.
        """
        self._producer.purge()
        self._producer = self._new_producer()

    def _new_producer(self) -> Producer:
        while True:
            producer = self._cluster.producer(self._config)
            try:
                self._repeat(producer.init_transactions)
                return producer
            except KafkaException as failure:
                error = failure.args[0]
            refuse_if_denied(error, f"use the transactional ID {self.worker_id}")
            if error.code() != KafkaError._TIMED_OUT:
                raise StreamError(f"Kafka cannot start transactions: {error.str()}")
