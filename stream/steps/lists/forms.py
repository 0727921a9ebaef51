"""The two forms of the output: whole lists, or only the pairs that changed."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain, compress
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from sketchcf.events import IdColumn
from sketchcf.kernels import Array, grown, take_rows
from sketchcf.population import DECIMALS, ESTIMATE, NOBODY, as_pairs, shrunk
from sketchcf.results import NeighborList, Pair
from sketchcf.shards import Everyone, Renumber
from sketchcf.sketch import FormatError
from stream.settings import ListSettings
from stream.steps.lists.published import Published
from stream.steps.lists.rendering import render

_ENCODER = msgspec.json.Encoder()


class PairKey(msgspec.Struct, frozen=True, gc=False):
    user: str
    neighbor: str


class Difference(NamedTuple):
    """How new lists differ from the published ones. A pair is a row of `users` and a neighbor."""

    users: Array
    estimates: Array  # a row for each user
    moved: Array  # which estimates are new, or too far from the published ones
    left_rows: Array
    left_members: Array
    changed: Array  # for each user


class Records(NamedTuple):
    rows: Array  # whose list each is about
    keys: list[bytes]
    values: list[bytes | None]
    written: Array  # which of the estimates they hold


class Form(ABC):
    def __init__(self, everyone: Everyone, published: Published, settings: ListSettings) -> None:
        self._everyone, self._published, self._settings = everyone, published, settings
        self._population = everyone.population
        self.misshapen = np.zeros(0, bool)  # by user: published under another length or ranking

    @abstractmethod
    def records(self, difference: Difference) -> Records:
        """What to publish."""

    @abstractmethod
    def remember(self, records: Mapping[bytes, bytes | None]) -> Array:
        """Take in records that were published earlier. Raises FormatError for one of another kind.

        Returns each one's user, or NOBODY. A tombstone's key gets no number: it may be an erased user's.
        """

    def forget(self, users: Array) -> None:
        """These lists have been published anew, or are no longer kept."""
        self.misshapen[users] = False

    def grow(self, users: int) -> None:
        self.misshapen = grown(self.misshapen, users)

    def renumber(self, kept: Array | slice, numbers: Renumber) -> None:
        self.misshapen = self.misshapen[kept]

    def _estimates(self, found: list[Any], neighbor: str) -> Array:
        estimates = np.empty(len(found), ESTIMATE)
        estimates["user"] = self._everyone.number(_names(list(map(attrgetter(neighbor), found))))
        for name in "jaccard", "kendall", "spearman", "shared", "exact":
            estimates[name] = np.fromiter(map(attrgetter(name), found), ESTIMATE[name], len(found))
        return estimates


class Lists(Form):
    _decoder = msgspec.json.Decoder(NeighborList)

    def records(self, difference: Difference) -> Records:
        rows, names = np.flatnonzero(difference.changed), self._everyone
        users, estimates = difference.users[rows], take_rows(difference.estimates, rows)
        values = list[bytes | None](render(users, estimates, names))
        for row in np.flatnonzero(estimates["user"][:, 0] == NOBODY).tolist():
            values[row] = None
        written = difference.changed[:, None] & (difference.estimates["user"] != NOBODY)
        return Records(rows, names.take(users).to_bytes(), values, written)

    def remember(self, records: Mapping[bytes, bytes | None]) -> Array:
        n, keys = self._settings.neighbors, IdColumn.of_bytes(list(records))
        rows = np.flatnonzero([value is not None for value in records.values()])
        with _refusing("a list of neighbors"):
            keys.take(rows).to_text()
            lists = [self._decoder.decode(value).neighbors for value in records.values() if value is not None]
            lengths = np.fromiter(map(len, lists), np.int64, len(lists))
            flat = self._estimates(list(chain.from_iterable(members[:n] for members in lists)), "user")
        listing = self._population.number(keys.take(rows))
        users = self._population.numbers_of(keys)
        self._published.clear(users[users != NOBODY])
        self._published.put(np.repeat(listing, np.minimum(lengths, n)), flat)
        self.misshapen[users[users != NOBODY]] = False
        self.misshapen[listing] = (lengths > n) | self._out_of_order(flat, np.minimum(lengths, n))
        return users

    def _out_of_order(self, flat: Array, lengths: Array) -> Array:
        rank_by = self._settings.rank_by
        scores = flat["jaccard"] if rank_by == "jaccard" else np.nan_to_num(shrunk(flat, rank_by), nan=-2)
        rows = np.repeat(np.arange(len(lengths)), lengths)
        rises = (np.diff(scores) > 10.0 ** (1 - DECIMALS)) & (np.diff(rows) == 0)
        return np.bincount(rows[1:][rises], minlength=len(lengths)) > 0


class Pairs(Form):
    _decoder, _key_decoder = msgspec.json.Decoder(Pair), msgspec.json.Decoder(PairKey)

    def __init__(self, everyone: Everyone, published: Published, settings: ListSettings) -> None:
        super().__init__(everyone, published, settings)
        # By user ID and key: records that were published under a longer N, and have no slot.
        self._surplus: dict[str, dict[bytes, bytes | None]] = defaultdict(dict)

    def records(self, difference: Difference) -> Records:
        users, names = difference.users, self._everyone
        rows = np.nonzero(difference.moved)[0]
        pairs = as_pairs(users[rows], take_rows(difference.estimates, difference.moved), names)
        keys = _encoded([PairKey(pair.user, pair.neighbor) for pair in pairs])
        left = (names.take(some).to_text() for some in (users[difference.left_rows], difference.left_members))
        gone = dict(
            zip(_encoded(list(map(PairKey, *left, strict=True))), difference.left_rows.tolist(), strict=True)
        )
        for row in np.flatnonzero(self.misshapen[users]).tolist():
            gone |= dict.fromkeys(self._surplus[names.take(users[row : row + 1]).to_text()[0]], row)
        for key in keys if self._surplus else ():
            gone.pop(key, None)
        # Tombstones go first, so that no reader sees more than N pairs of a user.
        rows = np.concatenate([np.array(list(gone.values()), np.int64), rows])
        return Records(rows, [*gone, *keys], [*[None] * len(gone), *_encoded(pairs)], difference.moved)

    def remember(self, records: Mapping[bytes, bytes | None]) -> Array:
        keys = [self._key_of(key) for key in records]
        freed = self._take_surplus(keys, records)
        gone = [key for key, value in zip(keys, records.values(), strict=True) if value is None]
        losing = self._population.numbers_of(_names([key.user for key in gone]))
        lost = self._everyone.numbers_of(_names([key.neighbor for key in gone]))
        known = (losing != NOBODY) & (lost != NOBODY)
        self._published.remove(losing[known], lost[known])
        live = {key: value for key, value in chain(freed.items(), records.items()) if value is not None}
        with _refusing("a pair of neighbors"):
            pairs = list(map(self._decoder.decode, live.values()))
            estimates = self._estimates(pairs, "neighbor")
        users = self._population.number(_names([pair.user for pair in pairs]))
        fits = self._published.put(users, estimates)
        for pair, (key, value) in compress(zip(pairs, live.items(), strict=True), ~fits):
            self._surplus[pair.user][key] = value
        self.misshapen[users[~fits]] = True
        return self._population.numbers_of(_names([key.user for key in keys]))

    def forget(self, users: Array) -> None:
        for name in self._everyone.take(users[self.misshapen[users]]).to_text():
            self._surplus.pop(name, None)
        super().forget(users)

    def _key_of(self, key: bytes) -> PairKey:
        with suppress(*_NOT_JSON):
            return self._key_decoder.decode(key)
        return PairKey("", "")  # of no user

    def _take_surplus(
        self, keys: list[PairKey], records: Mapping[bytes, bytes | None]
    ) -> dict[bytes, bytes | None]:
        """The surplus of the users whom these records are about, which may find room now."""
        names = list({key.user for key in keys} & self._surplus.keys()) if self._surplus else []
        self.misshapen[self._population.numbers_of(_names(names))] = False
        return {
            key: it for name in names for key, it in self._surplus.pop(name).items() if key not in records
        }


FORMS: dict[str, type[Form]] = {"lists": Lists, "pairs": Pairs}
_NOT_JSON = msgspec.DecodeError, UnicodeDecodeError, RecursionError


@contextmanager
def _refusing(what: str) -> Iterator[None]:
    try:
        yield
    except (*_NOT_JSON, OverflowError) as error:
        raise FormatError(f"a record is not {what} ({error})") from None


def _names(texts: list[str]) -> IdColumn:
    return IdColumn.of_list(texts) or IdColumn.blank(0)


def _encoded(structs: list[Any]) -> list[bytes]:
    return _ENCODER.encode_lines(structs).splitlines()
