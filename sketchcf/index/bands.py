"""LSH bands: how many to use, and a user's key in each."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from sketchcf.kernels.arrays import mix, move, prefetch
from sketchcf.kernels.compiled import Array, inlined, kernel
from sketchcf.settings import ConflictingSettings, SearchSettings, SketchSettings
from sketchcf.sketch.hashing import keyed_digests
from sketchcf.sketch.profiles import Profiles, items_of, signature_of

# The aim at the threshold. It is above the promised 95%, since a sketch's sampling error costs a little.
_FOUND = 0.983
_MOST_SLOTS, _MOST_ROWS = 256, 32
# Under bottom-k, each slot favors this many of a full sketch's items, on average.
_FAVORED = 4


def band_shape(sketch: SketchSettings, search: SearchSettings) -> tuple[int, int]:
    """Bands and rows as given, or else the most rows whose bands fit. More rows mean fewer strangers."""
    slots = sketch.k if sketch.scheme == "k-hash" else math.inf
    if search.lsh_bands and search.lsh_rows:
        bands, rows = search.lsh_bands, search.lsh_rows
    else:
        shapes = [(_bands_needed(search.lsh_threshold, rows), rows) for rows in range(_MOST_ROWS, 0, -1)]
        bands, rows = next((s for s in shapes if math.prod(s) <= min(slots, _MOST_SLOTS)), shapes[-1])
    if bands * rows > slots:
        raise ConflictingSettings(
            f"LSH with {bands} bands of {rows} needs k of {bands * rows} or more under k-hash"
        )
    return int(bands), int(rows)


def check_bands(sketch: SketchSettings, search: SearchSettings) -> None:
    """Refuse now what would fail at the first search."""
    if search.search == "lsh":
        band_shape(sketch, search)


def _bands_needed(jaccard: float, rows: int) -> int:
    return 1 if jaccard == 1 else math.ceil(math.log1p(-_FOUND) / math.log1p(-(jaccard**rows)))


class Banding(NamedTuple):
    """For kernels. Under bottom-k, slot i gives an item the value `hash * factors[i] + terms[i]`."""

    bands: int
    rows: int
    factors: Array
    terms: Array
    cutoff: Any  # an item whose value is lower is favored

    @classmethod
    def of(cls, sketch: SketchSettings, search: SearchSettings) -> Self:
        bands, rows = band_shape(sketch, search)
        slots = -(-bands * rows // 64) * 64  # whole vectors are quicker than a remainder
        drawn = keyed_digests(sketch, b"slot", 8)([b"%d" % slot for slot in range(slots)])
        factors, terms = np.frombuffer(b"".join(drawn), ">u4").reshape(-1, 2).T.astype(np.uint32, order="C")
        return cls(bands, rows, factors | 1, terms, np.uint32(min(_FAVORED / sketch.k, 0.5) * 2**32))

    def keys(self, profiles: Profiles, users: Array, hashes: Array) -> Array:
        """A row of band keys for each user. It means nothing for an empty profile."""
        keys = np.empty((len(users), self.bands), np.uint32)
        _fill_keys(self, profiles, users, hashes, np.empty(len(self.factors), np.uint32), keys)
        return keys


@inlined
def _sign(banding: Banding, items: Array, hashes: Array, values: Array) -> None:
    """A min-hash signature from a bottom-k sketch.

    Each slot orders items at random: its favored ones by the sketch's own hash, then the others by
    value. The first of all the user's items is then nearly always one that the sketch has kept.
    """
    factors, terms, cutoff = banding.factors, banding.terms, banding.cutoff
    values[:] = 2**32 - 1
    for item in items:  # by ascending hash, so the first favored one stays
        bits = np.uint32(hashes[item])
        for slot in range(len(values)):
            value = np.uint32(bits * factors[slot] + terms[slot])
            values[slot] = values[slot] if values[slot] < cutoff else min(values[slot], value)


@kernel
def _fill_keys(
    banding: Banding, profiles: Profiles, users: Array, hashes: Array, values: Array, keys: Array
) -> None:
    for i in range(len(users)):
        prefetch(profiles.heads, users[min(i + 2, len(users) - 1)])
        prefetch(profiles.words, profiles.heads[users[min(i + 1, len(users) - 1)]].start)
        if profiles.signature_length and profiles.heads[users[i]].count:
            move(values, 0, signature_of(profiles, users[i]), 0, banding.bands * banding.rows)
        else:
            _sign(banding, items_of(profiles, users[i]), hashes, values)
        own = keys[i]
        own[:] = 0
        for row in range(banding.rows):
            in_row = values[row * banding.bands :]
            for band in range(len(own)):
                own[band] = mix(np.uint64(own[band]) << np.uint64(32) | np.uint64(in_row[band]))
