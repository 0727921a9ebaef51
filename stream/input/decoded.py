"""What decoding gives, from a topic or from a file."""

from dataclasses import dataclass
from typing import Protocol

from sketchcf.events import Events, Reason
from sketchcf.kernels import Array


@dataclass(frozen=True)
class Rejection:
    position: int  # a record's place in its batch, or a row's line in its file
    reason: Reason
    message: str  # the cause in full, with the user's own field names


@dataclass(frozen=True)
class Decoded:
    events: Events  # in input order
    rejections: list[Rejection]  # at most one for each record, in input order
    ignored: int = 0  # records that rightly hold no event


class DecoderUnavailable(Exception):
    """A service that decoding needs is down. The same records must be offered again later."""


class Decoder(Protocol):
    needs_keys: bool

    def decode(self, values: list[bytes | None], keys: list[bytes | None] | None, received: Array) -> Decoded:
        """Decode records that arrived at the given times, in nanoseconds. Bad records never raise."""
        ...
