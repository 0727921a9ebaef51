"""The intake step on Kafka: from the input topics to the events topic and the rejected topic."""

import hashlib
import logging
from collections import Counter
from contextlib import suppress
from functools import partial

from confluent_kafka import Message

from stream.deployment.deployment import RESUME, Deployment
from stream.deployment.input_options import InputOptions
from stream.deployment.progress import Group
from stream.errors import StreamError
from stream.input.decoded import DecoderUnavailable
from stream.input.formats import FormatSettings, make_decoder
from stream.kafka.cluster import Offsets, Unreachable
from stream.kafka.reader import CHUNK, OffsetGone
from stream.kafka.transactions import Aborted, Records, Transactions
from stream.observability.metrics import Metrics
from stream.steps.breaker import Breaker, Verdict, fits
from stream.steps.intake import IntakeBatch
from stream.worker.decoding import count_outcomes, decode_into
from stream.worker.scheduler import Timer, Tuning

log = logging.getLogger(__name__)

_BATCH_BYTES = 64 * 2**20
# Small records in a short queue are still in the processor's cache when their turn comes.
_FETCHING = {"queued.min.messages": 30_000, "fetch.max.bytes": 2**20}


class IntakeStage:
    def __init__(
        self,
        deployment: Deployment,
        group: Group,
        formats: FormatSettings,
        stop_on_rejects: bool,
        tuning: Tuning,
        transactions: Transactions,
        metrics: Metrics,
    ) -> None:
        self._deployment, self._names, self._settings_topic = (
            deployment,
            deployment.names,
            deployment.settings_topic,
        )
        self._group, self._transactions, self._metrics = group, transactions, metrics
        group.announce(InputOptions.of(self._names, formats))
        self._decoder, self._backfill_decoder = make_decoder(formats), make_decoder(FormatSettings())
        self._decoding = hashlib.sha256(repr((formats, sorted(self._names.input))).encode()).hexdigest()[:16]
        self._breaker = Breaker() if stop_on_rejects else None
        self._reader = deployment.reader(f"retention has deleted unread events; {RESUME}", _FETCHING)
        self._committed: Offsets = {}
        self._new_batch = partial(IntakeBatch, deployment.partitions, tuning.routed_events)
        self._batch = self._new_batch()
        self._undecoded: list[Message] = []
        self._sent: Counter[int] = Counter()  # of the batch's records for each partition
        self.was_cut_short = self.lags = self.decoder_is_down = False

    @property
    def is_settled(self) -> bool:
        reading = self._group.joined and self._group.assigned == self._committed.keys()
        return reading and self._reader.positions == self._committed and self._reader.is_at_end()

    def lag(self) -> int:
        return self._reader.lag() + sum(at - self._committed[it] for it, at in self._reader.positions.items())

    def wait(self, seconds: float) -> None:
        self._reader.wait(seconds)

    def close(self) -> None:
        self._reader.close()

    def step(self, is_time_up: Timer, now: float) -> Offsets:
        """Forward the input that is waiting. Returns where the records end that this wrote."""
        try:
            self._read(is_time_up)
            return {} if self.decoder_is_down else self._commit(now)
        except Aborted:
            self._rewind()
            return {}
        finally:
            self._sent.clear()
            self._transactions.abandon()

    def _commit(self, now: float) -> Offsets:
        moved = {it: at for it, at in self._reader.positions.items() if at != self._committed[it]}
        if not moved or not self._may_commit(now):
            return {}
        batch = self._batch
        batch.route()
        rejected = {(self._names.rejected, 0): [(None, record) for record in batch.rejected]}
        ends = self._group.commit({**self._unsent(), **rejected}, moved)
        self._committed |= moved
        self._batch = self._new_batch()
        self._account_for(batch)
        return ends

    def _unsent(self) -> Records:
        """The batch's packed events that are not yet in the transaction. They count as sent from now on."""
        topic, sent = self._names.events, self._sent
        unsent = {number: some[sent[number] :] for number, some in self._batch.packed.items()}
        sent.update({number: len(some) for number, some in unsent.items()})
        return {(topic, number): [(None, it) for it in some] for number, some in unsent.items() if some}

    def follow_assignment(self) -> None:
        if taken := self._group.taken():
            if self._reader.positions != self._committed:
                self._rewind()
            self._reader.stop(taken)
            self._committed = dict(self._reader.positions)
        if new := self._group.assigned - self._committed.keys():
            firsts = {it: self._deployment.input_start(it) for it in new}
            try:
                starts = self._group.claim(firsts)
            except Unreachable:
                return
            self._reader.start(starts)
            self._committed |= starts

    def _rewind(self) -> None:
        """Drop what was read. Reading starts again from the offsets that Kafka says are committed."""
        self._reader.stop(self._committed)
        self._committed, self._undecoded = {}, []
        self._batch = self._new_batch()

    def _read(self, is_time_up: Timer) -> None:
        """Add waiting records to the batch, as far as they can be decoded yet."""
        self.was_cut_short = self.decoder_is_down = False
        try:
            if self._undecoded:
                self._decode()
            for chunk in self._reader.chunks(slack=CHUNK):
                self._undecoded = chunk
                self._decode()
                # A batch that may yet be held back is not sent ahead.
                if fits(self._batch) and (unsent := self._unsent()):
                    self._transactions.send(unsent)
                if is_time_up() or self._batch.nbytes > _BATCH_BYTES:
                    self.was_cut_short = True
                    break
        except DecoderUnavailable as error:
            log.warning("intake is paused", extra={"cause": str(error)})
            self.decoder_is_down = True
        except OffsetGone:
            with suppress(Unreachable):  # a topic made again would be the better explanation
                self._deployment.check_unchanged()
            raise
        self.lags = self._reader.lag() > CHUNK
        self._metrics.decoder_up.set(not self.decoder_is_down)

    def _decode(self) -> None:
        if backfill := self._names.backfill:
            backfilled = [it for it in self._undecoded if it.topic() == backfill]
            decode_into(self._batch, backfilled, self._backfill_decoder)
            self._undecoded = [it for it in self._undecoded if it.topic() != backfill]
        decode_into(self._batch, self._undecoded, self._decoder)
        self._undecoded = []

    def _is_trusted(self) -> bool:
        return self._settings_topic.is_trusted(self._decoding)

    def _may_commit(self, now: float) -> bool:
        batch = self._batch
        if self._breaker is None or not batch.rejected or self._is_trusted():
            return True
        verdict = self._breaker.judge(batch, not self.was_cut_short, batch.nbytes > _BATCH_BYTES, now)
        if verdict is not Verdict.STOP:
            return verdict is Verdict.COMMIT
        try:
            self._settings_topic.refresh()  # another worker may have seen good records
        except Unreachable:
            return False
        if self._is_trusted():
            return True
        raise StreamError(
            f"nearly all records are rejected, the last because {batch.last_cause}. The last "
            f"{len(batch.rejected):,} were not committed: correct --format or the field options and start "
            f"again, or pass --no-stop-on-rejects to send them to {self._names.rejected}"
        )

    def _account_for(self, batch: IntakeBatch) -> None:
        count_outcomes(batch, self._metrics)
        if self._breaker:
            self._breaker.committed(batch)
        if fits(batch) and not self._is_trusted():
            self._settings_topic.trust(self._decoding)
