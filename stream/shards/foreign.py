"""The sketches that other shards write. They are read to see which lists they concern, and never kept.

Lists settle to one answer because every change is either in an answer, or followed after it:

1. A change is followed only once the worker who would be asked has reported that they have it.
2. Only a worker who has every change that was followed so far is asked.
"""

import math
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from confluent_kafka import Message

from sketchcf.results import ShardUnavailable
from sketchcf.sketch import KEY_BYTES, SLICE
from stream.deployment.deployment import Deployment
from stream.deployment.settings_topic import START_ANEW
from stream.kafka.cluster import ASKING_SECONDS, Offsets, Unreachable
from stream.kafka.reader import Reader, has_reached, offset_of
from stream.shards.peers import Peers

_KEYS_AT_ONCE = 200_000


class Taken(NamedTuple):
    records: dict[bytes, bytes | None]
    written: float  # the Unix time of the oldest


class ForeignSketches:
    def __init__(self, deployment: Deployment, peers: Peers) -> None:
        self._deployment, self._topic, self._peers = deployment, deployment.names.sketches, peers
        kept = deployment.sharding.kept
        # By partition: the changes before these offsets have been followed, and before these ever were.
        self.positions = {number: 0 for number in range(deployment.partitions) if number not in kept}
        self.required = dict(self.positions)
        self.was_cut_short = False
        self._reader: Reader | None = None  # made when it is needed, since a backlog is skipped
        self._early: list[Message] = []  # read before they were reported
        self._scout: Reader | None = None  # reads ahead while lists resume
        self._scouted: list[bytes] = []

    @property
    def is_settled(self) -> bool:
        return not (self._peers.missing() or self._peers.have_backlog() or self.waiting())

    def waiting(self) -> int:
        """About how many changes could be followed now."""
        return sum(max(0, at - self.positions[number]) for number, at in self._reported().items())

    def take(self) -> Taken:
        """The next changes, which count as followed from here on."""
        self._stop_scout()
        reported, messages = self._reported(), self._early
        self._reader = reader = self._reader or self._new_reader()
        for chunk in (
            reader.chunks(sys.maxsize, SLICE, self._offsets(reported)) if len(messages) < SLICE else ()
        ):
            messages += chunk
            if len(messages) >= SLICE:
                break
        reached = {number: min(at, reader.positions[self._topic, number]) for number, at in reported.items()}
        self._move({number: max(at, self.positions[number]) for number, at in reached.items()})
        is_due = [offset_of(it) < self.positions[it.partition() or 0] for it in messages]
        self._early = [it for it, due in zip(messages, is_due, strict=True) if not due]
        due = _sketches(it for it, due in zip(messages, is_due, strict=True) if due)
        self.was_cut_short = len(messages) >= SLICE and any(is_due)
        if len(self._early) >= SLICE:  # or they would keep the other partitions from being read
            self._jump(self.positions)
        written = min((it.timestamp()[1] for it in due), default=math.nan) / 1000
        return Taken({it.key() or b"": it.value() for it in due}, written)

    def skip(self) -> None:
        """Pass over all that waits."""
        self._jump({number: max(at, self.positions[number]) for number, at in self._reported().items()})

    def go_back(self, marks: list[list[int]], is_alone: bool) -> None:
        """Follow again what came after these marks. `is_alone` if no other lists are kept."""
        starts: list[Sequence[int] | dict[int, int]] = [*marks] if is_alone else [*marks, self.positions]
        self._jump({number: min(it[number] for it in starts) for number in self.positions})

    def keys_since_marks(self) -> list[bytes]:
        """Of the changes that are still to be followed, up to now. Raises ShardUnavailable."""
        if not self.positions:
            return []
        self._scout = scout = self._scout or self._new_reader()
        try:
            ends = self._deployment.cluster.ends(scout.positions, stable=False, timeout=ASKING_SECONDS)
        except Unreachable as error:
            raise ShardUnavailable(str(error)) from None
        read = 0
        for chunk in scout.chunks(sys.maxsize, until=ends, patience=ASKING_SECONDS):
            self._scouted += [it.key() or b"" for it in _sketches(chunk)]
            if (read := read + len(chunk)) > _KEYS_AT_ONCE:
                break
        if not has_reached(scout.positions, ends):
            raise ShardUnavailable("the other shards' latest sketches are still to be read")
        keys, self._scouted = self._scouted, []
        return keys

    def close(self) -> None:
        self._stop_scout()
        if self._reader:
            self._reader.close()

    def _reported(self) -> dict[int, int]:
        chosen = self._peers.chosen(self.required).values()
        return {number: at for peer in chosen for number, at in peer.report.positions.items()}

    def _move(self, positions: dict[int, int]) -> None:
        self.positions |= positions
        self.required |= {number: max(at, self.required[number]) for number, at in positions.items()}

    def _jump(self, positions: dict[int, int]) -> None:
        self._move(positions)
        self.close()
        self._reader, self._early, self.was_cut_short = None, [], False

    def _new_reader(self) -> Reader:
        reader = self._deployment.reader(
            f"Kafka has lost sketches. Bring back the broker's disk, or {START_ANEW}"
        )
        reader.start(self._offsets(self.positions))
        return reader

    def _stop_scout(self) -> None:
        if self._scout:
            self._scout.close()
        self._scout, self._scouted = None, []

    def _offsets(self, positions: dict[int, int]) -> Offsets:
        return {(self._topic, number): at for number, at in positions.items()}


def _sketches(messages: Iterable[Message]) -> list[Message]:
    """Any other record is there only to close a segment."""
    return [it for it in messages if len(it.key() or b"") == KEY_BYTES]
