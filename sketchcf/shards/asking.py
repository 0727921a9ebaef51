"""Putting questions to shards, and the bytes that carry them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from sketchcf.events.id_column import IdColumn
from sketchcf.kernels.compiled import Array
from sketchcf.population.item_totals import BIN, SUMS
from sketchcf.shards.questions import AnyQuestion, Holder, Question
from sketchcf.similarity.estimates import ESTIMATE
from sketchcf.sketch.profiles import PROFILE_HEAD
from sketchcf.sketch.records import check_seal, sealed
from sketchcf.sketch.sketches import LATEST_RATING

# Takes a message for each of some shards, and returns their answers in order.
# Raises ShardUnavailable while any shard has no ready worker, even if it is not asked.
type Send = Callable[[list[tuple[int, bytes]]], list[bytes]]

_VERSION = 1
# A question names at most this many users, so that the stream never waits long for the lock.
_USERS_AT_ONCE = 2**15
_DTYPES = [
    *map(np.dtype, ["?", "u1", "u4", "i8", "f4", "f8"]),
    ESTIMATE,
    PROFILE_HEAD,
    SUMS,
    BIN,
    LATEST_RATING,
]


class Shards:
    def __init__(
        self, holder: Holder, own: int, count: int, shard_of: Callable[[IdColumn], Array], send: Send
    ) -> None:
        self.holder, self.own, self.count, self.shard_of, self._send = holder, own, count, shard_of, send
        self.others = [shard for shard in range(count) if shard != own]

    def ask(self, questions: Sequence[tuple[int, Question]]) -> list[Any]:
        """The answer to each question, from the shard given with it. Raises ShardUnavailable."""
        foreign = [(shard, question) for shard, question in questions if shard != self.own]
        distinct = {id(question): question for _, question in foreign}
        messages = {key: encode(question) for key, question in distinct.items()}
        replies = iter(self._send([(shard, messages[id(question)]) for shard, question in foreign]))
        return [
            question.answer(self.holder) if shard == self.own else decode(next(replies), question.result)
            for shard, question in questions
        ]

    def ask_all(self, question: Question) -> list[Any]:
        return self.ask([(shard, question) for shard in range(self.count)])

    def split(self, users: IdColumn) -> Iterator[tuple[int, Array]]:
        """Shards, each with the ascending rows of some of its users."""
        shards = self.shard_of(users)
        for shard in np.flatnonzero(np.bincount(shards)).tolist():
            rows = np.flatnonzero(shards == shard)
            for first in range(0, len(rows), _USERS_AT_ONCE):
                yield shard, rows[first : first + _USERS_AT_ONCE]

    @staticmethod
    def reply(holder: Holder, message: bytes) -> bytes:
        """The answer to another shard's message. Raises FormatError."""
        return encode(decode(message, AnyQuestion).answer(holder))


def _pack_array(value: Array | np.generic) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return msgspec.msgpack.Ext(_DTYPES.index(value.dtype), value.tobytes())


def _unpack_array(code: int, data: memoryview) -> Array:
    return np.frombuffer(
        bytearray(data), _DTYPES[code]
    )  # kernels would be compiled again for a read-only one


def encode(value: Any) -> bytes:
    return sealed(bytes([_VERSION]) + msgspec.msgpack.encode(value, enc_hook=_pack_array))


def decode(message: bytes, kind: Any) -> Any:
    check_seal(message, "a message from another shard", _VERSION)
    return _decoder(kind).decode(memoryview(message)[1:-4])


@functools.cache
def _decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind, ext_hook=_unpack_array, dec_hook=lambda _, array: array)
