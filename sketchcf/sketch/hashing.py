"""Keyed hashes of items and users."""

import hashlib
import hmac
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sketchcf.events.id_column import IdColumn
from sketchcf.events.id_table import IdTable
from sketchcf.kernels.arrays import grown, mix
from sketchcf.kernels.compiled import Array, kernel
from sketchcf.settings import MERSENNE_PRIME, SketchSettings

# The number of the empty name, which no event can rate. It stands in for unknown items.
NO_ITEM = 0
_MIXED, _TABULATED, _LINEAR = range(3)


def keyed_digests(
    settings: SketchSettings, purpose: bytes, size: int
) -> Callable[[list[bytes]], list[bytes]]:
    """A function from names to their BLAKE2b digests. Each purpose hashes independently."""
    key = hashlib.blake2b(settings.hash_key.encode(), digest_size=32).digest()
    start = hashlib.blake2b(key=key, person=purpose, digest_size=size).copy

    def digests(names: list[bytes]) -> list[bytes]:
        results = []
        for name in names:
            state = start()
            state.update(name)
            results.append(state.digest())
        return results

    return digests


def fingerprint(settings: SketchSettings) -> dict[str, Any]:
    """The settings that stored sketches depend on, with a slow one-way hash in place of the key."""
    linear = settings.linear and hashlib.sha256(repr(settings.linear).encode()).hexdigest()[:16]
    return {
        "k": settings.k,
        "scheme": settings.scheme,
        "hash-family": settings.hash_family,
        "hash-key": hashlib.pbkdf2_hmac("sha256", settings.hash_key.encode(), b"sketchcf", 20_000, 8).hex(),
        "seen-filter": settings.seen_filter,
        "window-seconds": settings.window_seconds,
        "linear": linear,
    }


def differences(stored: dict[str, Any], settings: SketchSettings) -> str:
    """How a stored fingerprint differs from these settings; empty if it does not."""
    return "; ".join(
        "hash-key differs" if name == "hash-key" else f"{name} is {stored.get(name)} there and {value} here"
        for name, value in fingerprint(settings).items()
        if stored.get(name) != value
    )


class Family(NamedTuple):
    """The k hash functions of the k-hash scheme, for kernels. Empty under bottom-k."""

    kind: int
    factors: Array
    terms: Array
    prime: Any
    values: Array  # for each item: its k values if tabulated, else the one input of the functions


class Items:
    """The items in use: a number for each name, and each number's hashes."""

    def __init__(self, settings: SketchSettings) -> None:
        self._settings = settings
        self._digests = keyed_digests(settings, b"item", 8)
        self._vocabulary = IdTable()
        self.hashes = np.zeros(0, np.uint64)
        positions = range(settings.k if settings.scheme == "k-hash" else 0)
        self._keys = keyed_digests(settings, b"position", 32)([b"%d" % position for position in positions])
        self.family = self._draw_family()
        self.add(IdColumn.blank(1))

    @property
    def size(self) -> int:
        return self._vocabulary.size

    @property
    def ids(self) -> IdColumn:
        return self._vocabulary.ids

    @property
    def nbytes(self) -> int:
        return self._vocabulary.nbytes + self.hashes.nbytes + self.family.values.nbytes

    def find(self, names: IdColumn) -> Array:
        """Item numbers, with NO_ITEM for names that are not in use."""
        return np.maximum(self._vocabulary.find(names), NO_ITEM)

    def add(self, names: IdColumn) -> Array:
        """Item numbers. Only names not met before are hashed."""
        known = self.size
        numbers = self._vocabulary.add(names)
        if self.size > known:
            new = self.ids.take(np.arange(known, self.size)).to_bytes()
            self.hashes = grown(self.hashes, self.size)
            self.hashes[known : self.size] = self.hash(new)
            if self._keys:
                values = grown(self.family.values, self.size)
                values[known : self.size] = self._family_values(new, self.hashes[known : self.size])
                self.family = self.family._replace(values=values)
        return numbers

    def hash(self, names: list[bytes]) -> Array:
        """The one hash that orders a sketch's entries."""
        if self._settings.hash_family == "hmac":
            key = self._settings.hash_key.encode()
            digests = [hmac.digest(key, name, "sha256")[:8] for name in names]
        else:
            digests = self._digests(names)
        return np.frombuffer(b"".join(digests), ">u8").astype(np.uint64)

    def keep(self, numbers: Array) -> None:
        """Forget all other items, and number these from 0."""
        names, self._vocabulary = self.ids.take(numbers), IdTable()
        self._vocabulary.add(names)
        self.hashes = self.hashes[numbers]
        if self._keys:
            self.family = self.family._replace(values=self.family.values[numbers])

    def _draw_family(self) -> Family:
        settings, prime = self._settings, np.uint64(MERSENNE_PRIME)
        drawn = np.frombuffer(b"".join(self._keys), ">u8").astype(np.uint64).reshape(-1, 4)
        factors, terms = drawn[:, 0].copy(), drawn[:, 1].copy()
        if settings.linear:
            factors, terms = np.array(settings.linear.pairs, np.uint64).T.copy()
            prime = np.uint64(settings.linear.prime)
        elif settings.hash_family == "linear":
            factors, terms = factors % (prime - 1) + 1, terms % prime
        kind = {"digest": _MIXED, "hmac": _TABULATED, "linear": _LINEAR}[settings.hash_family]
        width = {_MIXED: 2, _TABULATED: settings.k, _LINEAR: 1}[kind]
        return Family(kind, factors, terms, prime, np.zeros((0, width), np.uint32))

    def _family_values(self, names: list[bytes], hashes: Array) -> Array:
        if self.family.kind == _TABULATED:
            digests = b"".join(hmac.digest(key, name, "sha256")[:4] for name in names for key in self._keys)
            return np.frombuffer(digests, ">u4").reshape(len(names), -1) >> 1
        if self.family.kind == _MIXED:
            return np.stack([hashes >> 32, hashes & 0xFFFFFFFF], axis=1)
        inputs = hashes % self.family.prime
        # Drawn functions get the digest: on consecutive IDs, linear functions are far from min-wise.
        if self._settings.linear:
            for i, name in enumerate(names):
                if name.isdigit() and name == b"%d" % int(name):
                    inputs[i] = int(name) % int(self.family.prime)
        return inputs[:, None]


@kernel
def position_values(family: Family, item: int, values: Array) -> None:
    """Fill `values` with an item's 31-bit value under each of the k functions."""
    known = family.values[item]
    if family.kind == _TABULATED:
        for position in range(len(values)):
            values[position] = known[position]
    elif family.kind == _MIXED:
        digest = np.uint64(known[0]) << np.uint64(32) | np.uint64(known[1])
        for position in range(len(values)):
            values[position] = mix(digest ^ family.factors[position]) >> np.uint64(33)
    else:
        for position in range(len(values)):
            values[position] = (family.factors[position] * known[0] + family.terms[position]) % family.prime
