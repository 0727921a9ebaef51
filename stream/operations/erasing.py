"""Erasing users, and watching for the erasure in the output."""

import secrets
import sys
import time
from collections.abc import Collection
from contextlib import closing
from typing import Literal

import msgspec
import numpy as np
from confluent_kafka import Message

from sketchcf.events import ERASE, TAGS, Events, Reason, check, with_value
from stream.errors import StreamError
from stream.kafka.cluster import Offsets
from stream.kafka.reader import Reader, has_reached
from stream.operations.existing import Existing
from stream.operations.writing import EventWriter
from stream.worker.decoding import tags_of

_PAUSE = 0.1


class Erasure(msgspec.Struct):
    users: int
    stage: Literal["sent", "applied", "published"]
    still_named: tuple[str, ...] = ()  # in the output, when waiting ended


class _Named(msgspec.Struct, gc=False):
    """Whom an output record of either form names."""

    user: str
    neighbor: str = ""
    neighbors: list[_Named] = []


_DECODER = msgspec.json.Decoder(_Named)


def send_erases(deployment: Existing, users: list[str]) -> Offsets:
    """Returns where they end in the events topic."""
    received, ops = np.full(len(users), _now(deployment)), np.full(len(users), ERASE, np.uint8)
    events, reasons = check(users, None, None, None, ops, received=received)
    for row in np.flatnonzero(reasons).tolist():
        reason = Reason(int(reasons[row]))
        raise StreamError(f"{with_value(reason.text, reason, {'user': users}, row)}; nobody was erased")
    if deployment.input_options is None:  # the workers may be of a release that knows no flags
        events = Events(*events[:5])
    return EventWriter(deployment, f"erase-{secrets.token_hex(6)}").write(events)


def _now(deployment: Existing) -> int:
    """With a tag that no input partition has, since these erases overtake the unread input.

    An undated event from a partition with the erase's tag would count as following it, however old.
    """
    inputs = [it for topic in deployment.names.input for it in deployment.partitions_of(topic)]
    taken = {int(tags_of([topic], np.array([number]))[0]) for topic, number in inputs}
    return time.time_ns() // TAGS * TAGS + min(set(range(1, TAGS)) - taken, default=0)


def await_erasure(deployment: Existing, users: Collection[str], sent: Offsets, seconds: float) -> Erasure:
    """Wait until the erases are applied, and no standing record of the output names one of the users."""
    output, is_applied = _Output(deployment, set(users), time.monotonic() + seconds), False
    with closing(deployment.reader()) as reader:
        reader.start(deployment.starts(deployment.names.output))
        while True:
            is_applied = is_applied or has_reached(deployment.applied(), sent)
            if output.read_on(reader) and is_applied and not output.named():
                return Erasure(len(users), "published")
            if output.is_time_up():
                return Erasure(len(users), "applied" if is_applied else "sent", output.named())
            time.sleep(_PAUSE)


class _Output:
    """It keeps only the records that name one of the users."""

    def __init__(self, deployment: Existing, users: set[str], deadline: float) -> None:
        self._deployment, self._topic = deployment, deployment.names.output
        if self._topic not in deployment.topics:
            raise StreamError(f"the erases were sent, but {self._topic} does not exist; restart the workers")
        self._users, self._deadline = users, deadline
        self._naming: dict[bytes | None, set[str]] = {}  # by key

    def is_time_up(self) -> bool:
        return time.monotonic() > self._deadline

    def named(self) -> tuple[str, ...]:
        return tuple(sorted(set[str]().union(*self._naming.values())))

    def read_on(self, reader: Reader) -> bool:
        """Past all that is written now, open transactions too. False if time ran out first."""
        ends = self._deployment.ends(self._topic, stable=False)
        while not has_reached(reader.positions, ends):
            if self.is_time_up():
                return False
            for message in next(reader.chunks(sys.maxsize, until=ends), []):
                self._take(message)
        return True

    def _take(self, message: Message) -> None:
        self._naming.pop(message.key(), None)
        if not (value := message.value()):
            return
        try:
            it = _DECODER.decode(value)
        except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
            raise StreamError(
                f"the erases were sent, but {self._topic} has a record that no worker wrote"
            ) from None
        if named := self._users.intersection([it.user, it.neighbor, *(each.user for each in it.neighbors)]):
            self._naming[message.key()] = named
