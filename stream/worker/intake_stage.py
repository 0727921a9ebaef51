"""The intake step on Kafka: from the input topics to the events topic and the rejected topic."""

import hashlib
import logging
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from confluent_kafka import Message

from stream.deployment.deployment import RESUME, Deployment
from stream.errors import StreamError
from stream.input.decoded import DecoderUnavailable
from stream.input.formats import FormatSettings, make_decoder
from stream.kafka.cluster import Offsets, Unreachable
from stream.kafka.membership import Membership
from stream.kafka.reader import CHUNK, OffsetGone, Reader, has_reached
from stream.kafka.transactions import GATHERING_SECONDS, Aborted, Records, Transactions
from stream.observability.metrics import Metrics
from stream.steps.breaker import Breaker, Verdict, fits
from stream.steps.intake import IntakeBatch
from stream.worker.decoding import count_outcomes, decode_into

log = logging.getLogger(__name__)

_BATCH_BYTES = 64 * 2**20
_DECODER_PAUSE = _ASKING_SECONDS = 2.0
# A broker's pause must not end a backlog, or all its sketches are written once more. But lag may also be
# other producers' open transactions, so it counts only this long after a full batch.
_BACKLOG_GRACE_SECONDS = 3.0
# Small records in a short queue are still in the processor's cache when their turn comes.
_TUNING = {"queued.min.messages": 30_000, "fetch.max.bytes": 2**20}


class IntakeStage:
    def __init__(
        self,
        deployment: Deployment,
        formats: FormatSettings,
        stop_on_rejects: bool,
        transactions: Transactions,
        metrics: Metrics,
    ) -> None:
        self._deployment, self._transactions, self._metrics = deployment, transactions, metrics
        cluster, names = deployment.cluster, deployment.names
        self._decoder, self._backfill_decoder = make_decoder(formats), make_decoder(FormatSettings())
        self._decoding = hashlib.sha256(repr((formats, sorted(names.input))).encode()).hexdigest()[:16]
        self._breaker = Breaker() if stop_on_rejects else None
        self.member = Membership(cluster, names.intake_group, names.input, metrics)
        remedy = f"retention has deleted unread events; {RESUME}"
        self.reader = Reader(cluster, names.intake_group, remedy, _TUNING)
        self._committed: Offsets = {}
        self._batch = IntakeBatch(deployment.partitions)
        self._undecoded: list[Message] = []
        self._sent: Counter[int] = Counter()  # of the batch's records for each partition
        self._paused_until = 0.0
        self.forwarded: Offsets = {}  # where the records end that the last step wrote
        self.has_backlog = False
        self._grace_ends = 0.0

    @property
    def is_settled(self) -> bool:
        reading = self.member.joined and self.member.assigned == self._committed.keys()
        return reading and self.reader.positions == self._committed and self.reader.is_at_end()

    def lag(self) -> int:
        return self.reader.lag() + sum(at - self._committed[it] for it, at in self.reader.positions.items())

    def close(self) -> None:
        self.member.close()
        self.reader.close()

    def step(self) -> bool:
        """Forward the input that is waiting. Returns whether there was any."""
        self._follow_assignment()
        self.forwarded = {}
        if time.monotonic() < self._paused_until:
            return False
        try:
            return self._forward()
        except Aborted:
            self._rewind()
            return True
        finally:
            self._sent.clear()
            self._transactions.abandon()

    def _forward(self) -> bool:
        if not self._read():
            return False
        moved = {it: at for it, at in self.reader.positions.items() if at != self._committed[it]}
        if not moved or not self._may_commit():
            return self.has_backlog
        batch = self._batch
        batch.route()
        rejected = {(self._deployment.names.rejected, 0): [(None, record) for record in batch.rejected]}
        records = {**self._unsent(), **rejected}
        self.forwarded = self._deployment.progress.commit(self._transactions, records, self.member, moved)
        self._committed |= moved
        self._batch = IntakeBatch(self._deployment.partitions)
        self._account_for(batch)
        return True

    def _unsent(self) -> Records:
        """The batch's packed events that are not yet in the transaction. They count as sent from now on."""
        topic, sent = self._deployment.names.events, self._sent
        unsent = {number: some[sent[number] :] for number, some in self._batch.packed.items()}
        sent.update({number: len(some) for number, some in unsent.items()})
        return {(topic, number): [(None, it) for it in some] for number, some in unsent.items() if some}

    def _follow_assignment(self) -> None:
        if taken := self.member.taken():
            if self.reader.positions != self._committed:
                self._rewind()
            self.reader.stop(taken)
            self._committed = dict(self.reader.positions)
        if new := self.member.assigned - self._committed.keys():
            firsts = {it: self._deployment.input_start(it) for it in new}
            try:
                starts = self._deployment.progress.claim(self._transactions, self.member, firsts)
            except Unreachable:
                return
            self.reader.start(starts)
            self._committed |= starts

    def _rewind(self) -> None:
        """Drop what was read. Reading starts again from the offsets that Kafka says are committed."""
        self.reader.stop(self._committed)
        self._committed, self._undecoded = {}, []
        self._batch = IntakeBatch(self._deployment.partitions)

    def _read(self) -> bool:
        """Add waiting records to the batch. False if some could not be decoded yet."""
        deadline, self.has_backlog = time.monotonic() + GATHERING_SECONDS, False
        try:
            if self._undecoded:
                self._decode()
            for chunk in self.reader.chunks(slack=CHUNK):
                self._undecoded = chunk
                self._decode()
                # A batch that may yet be held back is not sent ahead.
                if fits(self._batch) and (unsent := self._unsent()):
                    self._transactions.send(unsent)
                if time.monotonic() > deadline or self._batch.nbytes > _BATCH_BYTES:
                    self.has_backlog, self._grace_ends = True, time.monotonic() + _BACKLOG_GRACE_SECONDS
                    break
            else:
                self.has_backlog = time.monotonic() < self._grace_ends and self.reader.lag() > CHUNK
        except DecoderUnavailable as error:
            log.warning("intake is paused", extra={"cause": str(error)})
            self._metrics.decoder_up.set(0)
            self._paused_until = time.monotonic() + _DECODER_PAUSE
            return False
        except OffsetGone:
            with suppress(Unreachable):  # a topic made again would be the better explanation
                self._deployment.check_unchanged(timeout=2)
            raise
        self._metrics.decoder_up.set(1)
        return True

    def _decode(self) -> None:
        if backfill := self._deployment.names.backfill:
            backfilled = [it for it in self._undecoded if it.topic() == backfill]
            decode_into(self._batch, backfilled, self._backfill_decoder)
            self._undecoded = [it for it in self._undecoded if it.topic() != backfill]
        decode_into(self._batch, self._undecoded, self._decoder)
        self._undecoded = []

    def _is_trusted(self) -> bool:
        return self._deployment.settings_topic.is_trusted(self._decoding)

    def _may_commit(self) -> bool:
        batch = self._batch
        if self._breaker is None or not batch.rejected or self._is_trusted():
            return True
        verdict = self._breaker.judge(
            batch, not self.has_backlog, batch.nbytes > _BATCH_BYTES, time.monotonic()
        )
        if verdict is not Verdict.STOP:
            return verdict is Verdict.COMMIT
        try:
            self._deployment.settings_topic.refresh()  # another worker may have seen good records
        except Unreachable:
            return False
        if self._is_trusted():
            return True
        raise StreamError(
            f"nearly all records are rejected, the last because {batch.last_cause}. The last "
            f"{len(batch.rejected):,} were not committed: correct --format or the field options and start "
            f"again, or pass --no-stop-on-rejects to send them to {self._deployment.names.rejected}"
        )

    def _account_for(self, batch: IntakeBatch) -> None:
        count_outcomes(batch, self._metrics)
        if self._breaker:
            self._breaker.committed(batch)
        if fits(batch) and not self._is_trusted():
            self._deployment.settings_topic.trust(self._decoding)

    def until_forwarded(self) -> Iterator[None]:
        """Yields until all workers together have forwarded the input that exists now. Raises Unreachable."""
        inputs = self._deployment.partitions_of(*self._deployment.names.input)
        ends = self._deployment.cluster.ends(inputs, stable=True, timeout=_ASKING_SECONDS)
        while not has_reached(self._deployment.progress.reached(self.member, inputs), ends):
            yield
