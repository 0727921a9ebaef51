"""Reading the rejected topic, less the records that have been replayed."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import cache

import msgspec
from confluent_kafka import Message

from stream.kafka.reader import offset_of
from stream.kafka.transactions import Records
from stream.operations.existing import Existing
from stream.steps.intake import Rejected

BLOCK = 4096  # offsets of the rejected topic that one note is about
_NOTE = b"replayed:"  # no topic's name has a colon, so no progress has such a key
_DETAIL = re.compile(r": .*| \((?:byte|character) \d+\)", re.DOTALL)  # what a reason says of one record
_DECODER = msgspec.json.Decoder(Rejected)


class Cause(msgspec.Struct):
    code: str
    cause: str
    records: int
    examples: list[Rejected]  # the latest


class Replayed:
    """Notes in the progress topic on which offsets of the rejected topic have been replayed."""

    def __init__(self, deployment: Existing) -> None:
        self._notes, self._partition = deployment.notes, deployment.progress.partition
        topic = deployment.topics.get(deployment.names.rejected)
        self._prefix = b"%s%s:" % (_NOTE, topic.id.encode() if topic else b"")

    def within(self, block: int) -> set[int]:
        return set(msgspec.json.decode(self._notes.get(self._key(block)) or b"[]", type=list[int]))

    def note(self, block: int, offsets: Iterable[int]) -> Records:
        """That these of the block have been too."""
        listed = sorted(self.within(block).union(offsets))
        return {self._partition: [(self._key(block), msgspec.json.encode(listed))]}

    def tombstones(self, start: int, end: int) -> Records:
        """For the notes on records that the topic no longer has."""
        needed = {self._key(block) for block in range(start // BLOCK, end // BLOCK + 1)}
        noted = {key for key, value in self._notes.items() if value and key and key.startswith(_NOTE)}
        return {self._partition: [(key, None) for key in noted - needed]}

    def _key(self, block: int) -> bytes:
        return self._prefix + b"%d" % block


def standing(deployment: Existing, last: int | None = None) -> Iterator[tuple[Message, Rejected]]:
    """The rejected records, oldest first: all, or those within the `last` offsets."""
    topic, replayed_in = deployment.names.rejected, cache(Replayed(deployment).within)
    starts, ends = deployment.starts(topic), deployment.ends(topic, stable=True)
    with closing(deployment.reader()) as reader:
        for partition, end in ends.items():
            start = starts[partition] if last is None else max(starts[partition], end - last)
            for message in reader.between(partition, start, end):
                if offset_of(message) in replayed_in(offset_of(message) // BLOCK):
                    continue
                with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):  # not a worker's
                    yield message, _DECODER.decode(message.value() or b"")


def causes(deployment: Existing, examples: int) -> list[Cause]:
    """The most common first."""
    counts = Counter[tuple[str, str]]()
    latest = defaultdict[tuple[str, str], deque[Rejected]](lambda: deque(maxlen=examples))
    for _, it in standing(deployment):
        cause = it.code, _DETAIL.sub("", it.reason)
        counts[cause] += 1
        latest[cause].append(it)
    return [Cause(*cause, count, list(latest[cause])) for cause, count in counts.most_common()]
