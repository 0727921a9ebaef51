"""The seen filter: which items a sketch has dropped, in at most 16 KiB.

It is a Bloom filter fed with 32 bits of each hash. While those inputs take less room than the
bitmap, they are stored in its place, sorted. Either way it does not depend on their order.
"""

from typing import Any

import numpy as np

from sketchcf.kernels.arrays import first_at_least, mix, move, signed
from sketchcf.kernels.compiled import Array, inlined, kernel

FULL = 4096  # words; a filter of this size is the bitmap
PROBES = 4


@inlined
def _bit(short_hash: Any, probe: int) -> tuple[int, Any]:
    place = signed(mix(np.uint64(short_hash) | np.uint64(probe << 32)) >> np.uint64(47))
    return place >> 5, np.uint32(1 << (place & 31))


@kernel
def _set_bits(words: Array, short_hash: Any) -> None:
    for probe in range(PROBES):
        word, bit = _bit(short_hash, probe)
        words[word] |= bit


@kernel
def add(words: Array, size: int, item_hash: Any, scratch: Array) -> int:
    """Add to the filter in `words[:size]`, which has room to grow. Returns its new size."""
    short_hash = np.uint32(item_hash)
    if size == FULL:
        _set_bits(words, short_hash)
        return size
    place = first_at_least(words[:size], short_hash)
    if place < size and words[place] == short_hash:
        return size
    move(words, place + 1, words, place, size - place)
    words[place] = short_hash
    if size + 1 == FULL:
        move(scratch, 0, words, 0, FULL)
        words[:FULL] = 0
        for i in range(FULL):
            _set_bits(words, scratch[i])
    return size + 1


@kernel
def _look_up(words: Array, hashes: Array, found: Array) -> None:
    for i in range(len(hashes)):
        short_hash = np.uint32(hashes[i])
        if len(words) == FULL:
            found[i] = True
            for probe in range(PROBES):
                word, bit = _bit(short_hash, probe)
                found[i] &= (words[word] & bit) != 0
        else:
            place = first_at_least(words, short_hash)
            found[i] = place < len(words) and words[place] == short_hash


def contains(words: Array, hashes: Array) -> Array:
    """For each item hash: True if the item was dropped, and seldom otherwise."""
    found = np.empty(len(hashes), bool)
    _look_up(words, hashes, found)
    return found
