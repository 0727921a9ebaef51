"""Reading the rejected topic."""

from collections.abc import Iterator
from contextlib import closing, suppress

import msgspec
from confluent_kafka import Message

from stream.operations.existing import Existing
from stream.steps.intake import Rejected

_DECODER = msgspec.json.Decoder(Rejected)


def standing(deployment: Existing, last: int | None = None) -> Iterator[tuple[Message, Rejected]]:
    """The rejected records, oldest first: all, or those within the `last` offsets."""
    topic = deployment.names.rejected
    starts, ends = deployment.starts(topic), deployment.ends(topic, stable=True)
    with closing(deployment.reader()) as reader:
        for partition, end in ends.items():
            start = starts[partition] if last is None else max(starts[partition], end - last)
            for message in reader.between(partition, start, end):
                with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):  # not a worker's
                    yield message, _DECODER.decode(message.value() or b"")
