"""Intake: checked events go on by user, and bad records are set aside."""

from collections import Counter, defaultdict

import msgspec
import numpy as np

from sketchcf.events import LATEST, RATE, Events, Reason
from sketchcf.kernels import group_by
from stream.input.decoded import Decoded
from stream.steps.packing import pack
from stream.steps.partitioning import partitions_of

QUOTED_BYTES = 1024
# Events routed at once: few enough for the processor's cache.
ROUTED_AT_ONCE = 65_536


class Rejected(msgspec.Struct, kw_only=True):
    """A record of the rejected topic."""

    format: int = 1
    reason: str
    code: str
    topic: str
    partition: int
    offset: int
    size: int | None
    value: str | None  # its start, with bytes that are not UTF-8 spelled as \xff
    arrived: int | None = None  # Unix milliseconds, for a record of the input

    @property
    def whole(self) -> bytes | None:
        """The original's value, if that is quoted in full and as it was."""
        if self.value is None or self.size is None or self.size > QUOTED_BYTES:
            return None
        spelled = self.value.encode()
        return spelled if len(spelled) == self.size else None  # spelling a byte out lengthens it


def quoted(value: bytes | None) -> tuple[int | None, str | None]:
    """A rejected record's `size` and `value`."""
    if value is None:
        return None, None
    return len(value), value[:QUOTED_BYTES].decode(errors="backslashreplace")


def rejected_record(
    reason: Reason,
    message: str,
    source: tuple[str, int],
    offset: int,
    value: bytes | None,
    arrived: int | None = None,
) -> bytes:
    size, start = quoted(value)
    rejected = Rejected(
        reason=message[:QUOTED_BYTES].encode(errors="backslashreplace").decode(),
        code=reason.name.lower(),
        topic=source[0],
        partition=source[1],
        offset=offset,
        size=size,
        value=start,
        arrived=arrived,
    )
    return msgspec.json.encode(rejected)


class IntakeBatch:
    """What a stretch of input has given so far."""

    def __init__(self, partitions: int, routed_at_once: int = ROUTED_AT_ONCE) -> None:
        self._partitions, self._routed_at_once = partitions, routed_at_once
        self._unrouted: list[Events] = []
        self._unrouted_count = 0
        self._arrived = LATEST
        self.packed: dict[int, list[bytes]] = defaultdict(list)  # records for each partition, in order
        self.rejected: list[bytes] = []
        self.reasons: Counter[Reason] = Counter()
        self.last_cause = ""
        self.accepted = self.ratings = self.ignored = self.nbytes = 0
        self.good_streak = 0  # records since the last rejected one

    def add(self, decoded: Decoded, records: int, arrived: int, rejected: list[bytes]) -> None:
        """Add what `records` records decoded to, the oldest of them dated `arrived`."""
        events = decoded.events
        self.accepted += events.size
        self.ratings += int(np.count_nonzero(events.ops == RATE))
        self.ignored += decoded.ignored
        self.rejected += rejected
        self.nbytes += sum(map(len, rejected))
        self.reasons.update(rejection.reason for rejection in decoded.rejections)
        self.good_streak += records
        if decoded.rejections:
            self.last_cause = decoded.rejections[-1].message
            self.good_streak = records - 1 - decoded.rejections[-1].position
        self._arrived = min(self._arrived, arrived)
        self._unrouted.append(events)
        self._unrouted_count += events.size
        if self._unrouted_count >= self._routed_at_once:
            self.route()

    def route(self) -> None:
        """Bring `packed` up to date."""
        events = Events.concat(self._unrouted)
        order, offsets = group_by(partitions_of(events.users, self._partitions), self._partitions)
        events = events.take(order)
        for partition in np.flatnonzero(np.diff(offsets)).tolist():
            for record in pack(events, int(offsets[partition]), int(offsets[partition + 1]), self._arrived):
                self.packed[partition].append(record)
                self.nbytes += len(record)
        self._unrouted, self._unrouted_count, self._arrived = [], 0, LATEST
