"""The sketch step on Kafka: from the events topic to the sketches topic."""

import logging
import time
from collections import defaultdict
from dataclasses import dataclass, field

from sketchcf.events import Events
from sketchcf.reasons import Reason
from sketchcf.sketch.records import FormatError, NewerFormatError
from sketchcf.sketch.sketcher import Change
from sketchcf.times import NEVER, SECOND
from stream.errors import StreamError
from stream.kafka.cluster import Partition
from stream.kafka.follower import Follower
from stream.kafka.ownership import Ownership
from stream.kafka.reader import OffsetGone, offset_of
from stream.kafka.settings import TopicSettings
from stream.kafka.transactions import Aborted, InDoubt
from stream.metrics import Metrics
from stream.state.state import State
from stream.steps.intake import rejected_record
from stream.steps.packing import unpack
from stream.steps.sampling import PredictionSampler

log = logging.getLogger(__name__)

# A batch rewrites every sketch that it touches, so under a backlog events pile up first.
_PILE_BYTES, _PILE_SECONDS = 192 * 2**20, 15.0
# Bytes of events in one transaction. It shrinks when the sketches take too long to send.
_LARGEST_BATCH, _SMALLEST_BATCH, _SLOW_SECONDS = 24 * 2**20, 2**16, 3.0
_EXPIRED_AT_ONCE = 10_000


@dataclass
class _Work:
    """What one partition adds to a transaction."""

    taken: int  # records of the events topic
    offset: int  # after them
    events: int = 0
    event_time: float = 0
    changes: list[Change] = field(default_factory=list)
    rejected: list[bytes] = field(default_factory=list)


class Applier:
    def __init__(
        self, names: TopicSettings, state: State, ownership: Ownership, follower: Follower, metrics: Metrics
    ) -> None:
        self._names, self._state, self._metrics = names, state, metrics
        self._ownership, self._follower = ownership, follower
        self._sampler = PredictionSampler(state.queries, metrics)
        self._batch_bytes = _LARGEST_BATCH
        self._piling_since: float | None = None
        self._queue: list[int] = []  # partitions still to be applied from the present pile
        self.horizons: dict[int, int] = defaultdict(lambda: NEVER)
        self.has_backlog = False

    @property
    def is_settled(self) -> bool:
        return not self._unfinished() and self._ownership.events.is_at_end()

    def lag(self) -> int:
        return self._ownership.events.lag() + sum(map(len, self._ownership.unapplied.values()))

    def step(self, more_is_coming: bool) -> bool:
        """Apply waiting events in one transaction. Returns whether there was work."""
        self._queue = [number for number in self._queue if number in self._ownership.active]
        if not self._queue:
            try:
                full = self._read()
            except OffsetGone:
                # Most likely this worker was replaced, and the new owner has deleted what it applied.
                self._ownership.claim_again()
                return True
            self.has_backlog = full or more_is_coming
            if not (unfinished := self._unfinished()):
                self._piling_since = None
                return False
            self._piling_since = self._piling_since or time.monotonic()
            if more_is_coming and not full and time.monotonic() - self._piling_since < _PILE_SECONDS:
                return False
            self._queue, self._piling_since = unfinished, None
        self._apply()
        self.has_backlog |= bool(self._queue)
        return True

    def _read(self) -> bool:
        """Pile up records. True if there is no room for more."""
        unapplied = self._ownership.unapplied
        size = sum(len(value or b"") for records in unapplied.values() for _, value in records)
        if size < _PILE_BYTES:
            # The last transaction's marker is a lag of one on each partition.
            for chunk in self._ownership.events.chunks(slack=len(unapplied), size=32):
                for message in chunk:
                    unapplied[message.partition() or 0].append((offset_of(message), message.value()))
                    size += len(message)
                if size >= _PILE_BYTES:
                    break
        return size >= _PILE_BYTES

    def _unfinished(self) -> list[int]:
        positions, window = self._ownership.events.positions, self._state.population.window
        return [
            number
            for number, committed in self._ownership.active.items()
            if positions[self._names.events, number] != committed
            or (window and window.due(self.horizons[number], number, 1))
        ]

    def _apply(self) -> None:
        works: dict[int, _Work] = {}
        room = self._batch_bytes
        for number in self._queue:
            sizes = [len(value or b"") for _, value in self._ownership.unapplied[number]]
            if works and sum(sizes) > room:
                break
            taken = 0
            while taken < len(sizes) and room > 0:
                room, taken = room - sizes[taken], taken + 1
            works[number] = self._sketch(number, taken)
            if room <= 0:
                break
        records: dict[Partition, list[tuple[bytes | None, bytes | None]]] = {
            (self._names.sketches, number): [it for change in work.changes for it in change.records.items()]
            for number, work in works.items()
        }
        records[self._names.rejected, 0] = [(None, it) for work in works.values() for it in work.rejected]
        started = time.monotonic()
        try:
            ends = self._ownership.commit(records, {number: work.offset for number, work in works.items()})
        except Aborted as failure:
            self._resize(slow=isinstance(failure, InDoubt) or time.monotonic() - started > _SLOW_SECONDS)
            return
        self._resize(slow=time.monotonic() - started > _SLOW_SECONDS)
        self._metrics.settled.set(0)  # before the counts move, or a reader could take them for final
        for number, work in works.items():
            self._follower.commit(
                number, work.changes, ends.get((self._names.sketches, number)), work.event_time
            )
            del self._ownership.unapplied[number][: work.taken]
            if not self._ownership.unapplied[number]:
                self._queue.remove(number)
            self._metrics.applied.inc(work.events)
            self._metrics.rejections.labels("malformed").inc(len(work.rejected))

    def _resize(self, slow: bool) -> None:
        size = self._batch_bytes // 2 if slow else self._batch_bytes * 5 // 4
        self._batch_bytes = min(_LARGEST_BATCH, max(_SMALLEST_BATCH, size))

    def _sketch(self, number: int, taken: int) -> _Work:
        partition, unapplied = (self._names.events, number), self._ownership.unapplied[number]
        after = unapplied[taken][0] if taken < len(unapplied) else self._ownership.events.positions[partition]
        work, parts = _Work(taken, after), []
        for offset, value in unapplied[:taken]:
            try:
                if value is not None:  # an empty record is there only to close a segment
                    parts.append(unpack(value))
            except NewerFormatError as error:
                raise StreamError(f"in the topic {self._names.events}, {error}") from None
            except FormatError as error:
                log.error("setting aside a damaged record", extra={"topic": partition[0], "offset": offset})
                work.rejected.append(rejected_record(Reason.MALFORMED, str(error), partition, offset, value))
        population, fetch, horizon = (
            self._state.population,
            self._state.fetcher(number),
            self.horizons[number],
        )
        due = population.window.due(horizon, number, _EXPIRED_AT_ONCE) if population.window else []
        if parts:
            events = Events.concat([part.events for part in parts])
            work.events, work.event_time = events.size, min(part.arrived for part in parts) / SECOND
            if not self.has_backlog:
                self._sampler.observe(events)
            work.changes += population.sketcher.apply(events, fetch, horizon)
        # Those with events have just been brought up to the horizon.
        due = [key for key in due if not any(key in change.records for change in work.changes)]
        work.changes += population.sketcher.expire(due, fetch, horizon)
        return work
