"""Lists of neighbors as the JSON of output records, with no Python object for each neighbor.

For MovieLens 1M's 6,040 lists of 20 this takes 11 ms of CPU time, and msgspec on `as_records` 80 ms.
Finding and estimating those lists takes 94 ms, so msgspec would make matching 65% slower.
"""

import msgspec
import numpy as np

from sketchcf.events import IdColumn, spell
from sketchcf.kernels import Array, inlined, kernel, move, signed
from sketchcf.population import DECIMALS, NOBODY, Names

_SCALE = 10**DECIMALS
_ENCODER = msgspec.json.Encoder()
_NEIGHBOR_BYTES = 112  # at most, besides the ID


def _text(text: str) -> Array:
    return np.frombuffer(text.encode(), np.uint8)


_USER, _NEIGHBORS, _END, _COMMA = map(_text, ['{"user":', ',"neighbors":[', "]}", ","])
_JACCARD, _KENDALL, _SPEARMAN = map(_text, [',"jaccard":', ',"kendall":', ',"spearman":'])
_SHARED, _EXACT, _SAMPLED, _NULL = map(_text, [',"shared":', ',"exact":true}', ',"exact":false}', "null"])


def render(users: Array, estimates: Array, names: Names) -> list[bytes]:
    """A record for each user and row of estimates. It decodes to what `as_records` gives."""
    mentioned = np.column_stack([users, estimates["user"]])
    mentioned = mentioned[mentioned != NOBODY]
    if mentioned.max(initial=0) < len(mentioned):  # with few users, most are mentioned many times
        quoted = _quoted(names.take(np.arange(mentioned.max() + 1))).take(mentioned)
    else:
        quoted = _quoted(names.take(mentioned))
    room = np.empty(len(quoted.data) + _NEIGHBOR_BYTES * len(mentioned), np.uint8)
    records = IdColumn(np.zeros(len(users) + 1, np.int64), room)
    _render(estimates, quoted, records)
    return records.to_bytes()


def _quoted(names: IdColumn) -> IdColumn:
    return IdColumn.of_terminated(_ENCODER.encode_lines(names.to_text()), b"\n")


@inlined
def _put(data: Array, at: int, text: Array) -> int:
    move(data, at, text, 0, len(text))
    return at + len(text)


@inlined
def _put_name(data: Array, at: int, quoted: IdColumn, number: int) -> int:
    return _put(data, _put(data, at, _USER), quoted.data[quoted.offsets[number] : quoted.offsets[number + 1]])


@kernel
def _put_estimate(data: Array, at: int, value: float) -> int:
    """A number from -1 to 1, without trailing zeros."""
    if np.isnan(value):
        return _put(data, at, _NULL)
    units = signed(np.rint(value * _SCALE))
    data[at] = ord("-")
    at += units < 0
    rest = np.uint32(abs(units))
    for place in range(DECIMALS + 1, 1, -1):
        data[at + place] = ord("0") + rest % np.uint32(10)
        rest = np.uint32(rest // np.uint32(10))
    data[at], data[at + 1] = ord("0") + rest, ord(".")
    end = at + 2 + DECIMALS
    while end > at + 3 and data[end - 1] == ord("0"):
        end -= 1
    return end


@kernel
def _render(estimates: Array, quoted: IdColumn, records: IdColumn) -> None:
    data, at, name = records.data, 0, 0
    for row in range(len(estimates)):
        at = _put(data, _put_name(data, at, quoted, name), _NEIGHBORS)
        name += 1
        for place in range(estimates.shape[1]):
            estimate = estimates[row, place]
            if estimate.user == NOBODY:
                break
            at = _put_name(data, _put(data, at, _COMMA) if place else at, quoted, name)
            name += 1
            at = _put_estimate(data, _put(data, at, _JACCARD), estimate.jaccard)
            at = _put_estimate(data, _put(data, at, _KENDALL), estimate.kendall)
            at = _put_estimate(data, _put(data, at, _SPEARMAN), estimate.spearman)
            at = spell(np.uint64(estimate.shared), False, data, _put(data, at, _SHARED))
            at = _put(data, at, _EXACT) if estimate.exact else _put(data, at, _SAMPLED)
        at = _put(data, at, _END)
        records.offsets[row + 1] = at
