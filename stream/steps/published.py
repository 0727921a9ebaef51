"""The lists as they were last published, packed small, and the test of whether one has changed."""

import math
from typing import Any, NamedTuple

import msgspec
import numpy as np

from sketchcf.events import IdColumn
from sketchcf.kernels import Array, grown, inlined, kernel
from sketchcf.population import DECIMALS, ESTIMATE, NOBODY, Population
from sketchcf.results import NeighborList
from sketchcf.sketch import FormatError

# An estimate as published is a whole number of millionths from -1 to 1, or null: 21 bits.
_SCALE, _BITS = 10**DECIMALS, 21
_NULL = 2**_BITS - 1
_EXACT = 1 << 15
_DECODER = msgspec.json.Decoder(NeighborList)


class _Table(NamedTuple):
    """A row for each user. Zeroes are an empty list, so untouched memory costs nothing."""

    members: Array  # a neighbor's number plus one
    values: Array  # Jaccard, tau and rho
    support: Array  # the count of shared items, and whether it is exact; kept only if any change counts


class Published:
    def __init__(self, n: int, min_change: float) -> None:
        support = np.zeros((0, n if min_change == 0 else 0), np.uint16)
        self._table = _Table(np.zeros((0, n), np.int32), np.zeros((0, n), np.int64), support)
        # Less one unit, since the present values are rounded too.
        self._allowed = max(0, int(min_change * _SCALE) - 1)

    def grow(self, users: int) -> None:
        self._table = _Table(*(grown(column, users) for column in self._table))

    def nbytes(self, users: int) -> int:
        return sum(column[:users].nbytes for column in self._table)

    def members(self, users: Array) -> Array:
        return self._table.members[users] - 1

    def has_list(self, users: Array) -> Array:
        return self._table.members[users, 0] > 0

    def mentioning(self, users: Array, flagged: Array) -> Array:
        """For each user, whether their list has a member who is flagged."""
        found = np.zeros(len(users), bool)
        _mentions(self._table.members, users, flagged, found)
        return found

    def differ(self, users: Array, estimates: Array) -> Array:
        differs = np.zeros(len(users), bool)
        _compare(self._table, users, estimates, self._allowed, differs)
        return differs

    def set(self, users: Array, estimates: Array) -> None:
        _store(self._table, users, estimates)

    def clear(self, users: Array) -> None:
        self._table.members[users] = 0

    def mentioned(self) -> Array:
        """The users who are in some list."""
        return np.flatnonzero(np.bincount(self._table.members.ravel())[1:])

    def keep(self, kept: Array, old_count: int) -> None:
        """Follow the population's renumbering."""
        numbers = np.zeros(old_count + 1, np.int32)
        numbers[kept + 1] = np.arange(1, len(kept) + 1)
        members, values, support = (column[kept] for column in self._table)
        self._table = _Table(numbers[members], values, support)


def parse_lists(
    records: dict[bytes, bytes], population: Population, width: int
) -> tuple[Array, Array, Array]:
    """Output records as users, their rows of at most `width` estimates, and each list's full length."""
    users = IdColumn.of_bytes(list(records))
    try:
        users.to_text()
        lists = [_DECODER.decode(value).neighbors for value in records.values()]
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise FormatError(f"a record is not a list of neighbors ({error})") from None
    lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    flat = [neighbor for neighbors in lists for neighbor in neighbors[:width]]
    estimates = np.zeros((len(lists), width), ESTIMATE)
    estimates["user"] = NOBODY
    filled = np.arange(width) < lengths[:, None]
    estimates["user"][filled] = population.number(
        IdColumn.of_list([it.user for it in flat]) or IdColumn.blank(0)
    )
    columns: dict[str, list[Any]] = {
        "jaccard": [it.jaccard for it in flat],
        "kendall": [math.nan if it.kendall is None else it.kendall for it in flat],
        "spearman": [math.nan if it.spearman is None else it.spearman for it in flat],
        "shared": [it.shared for it in flat],
        "exact": [it.exact for it in flat],
    }
    for name, column in columns.items():
        estimates[name][filled] = np.fromiter(column, ESTIMATE[name], len(flat))
    return population.number(users), estimates, lengths


@inlined
def _units(value: float) -> int:
    return _NULL if np.isnan(value) else np.int64(np.rint(value * _SCALE)) + _SCALE


@inlined
def _values(estimate: Any) -> int:
    return (
        _units(estimate.jaccard) | _units(estimate.kendall) << _BITS | _units(estimate.spearman) << 2 * _BITS
    )


@kernel
def _store(table: _Table, users: Array, estimates: Array) -> None:
    for row in range(len(users)):
        for place in range(estimates.shape[1]):
            estimate = estimates[row, place]
            table.members[users[row], place] = estimate.user + 1
            table.values[users[row], place] = _values(estimate)
            if table.support.shape[1]:
                table.support[users[row], place] = estimate.shared + _EXACT * estimate.exact


@kernel
def _compare(table: _Table, users: Array, estimates: Array, allowed: int, differs: Array) -> None:
    for row in range(len(users)):
        members, width = table.members[users[row]], estimates.shape[1]
        for place in range(width):
            estimate = estimates[row, place]
            if estimate.user == NOBODY:
                differs[row] = members[place] != 0
                break
            old = place if members[place] == estimate.user + 1 else 0
            while old < width and members[old] != estimate.user + 1:
                old += 1
            if old == width:
                differs[row] = True
                break
            was, now = table.values[users[row], old], _values(estimate)
            for shift in range(0, 3 * _BITS, _BITS):
                before, after = was >> shift & _NULL, now >> shift & _NULL
                differs[row] |= (before == _NULL) != (after == _NULL) or abs(before - after) > allowed
            if table.support.shape[1]:
                differs[row] |= table.support[users[row], old] != estimate.shared + _EXACT * estimate.exact
            if differs[row]:
                break


@kernel
def _mentions(members: Array, users: Array, flagged: Array, found: Array) -> None:
    for row in range(len(users)):
        for member in members[users[row]]:
            if member and flagged[member - 1]:
                found[row] = True
