"""The lists as they were last published, packed small, and the test of whether one has changed.

A list is a row of slots in no order. The slots that name one neighbor are chained, so that the lists
which a changed user is in are found without a look at the others.
"""

from typing import Any, NamedTuple

import numpy as np

from sketchcf.kernels import Array, grown, inlined, kernel, signed, take_rows
from sketchcf.population import DECIMALS, NOBODY
from sketchcf.shards import FOREIGN, Renumber

# An estimate as published is a whole number of millionths from -1 to 1, or null: 21 bits.
_SCALE, _BITS = 10**DECIMALS, 21
_NULL = 2**_BITS - 1
_EXACT = 1 << 15
# Taking a pair out walks its neighbor's chain. Past this share of the slots, chaining anew is quicker.
_RECHAIN_SHARE = 1 / 400


class _Table(NamedTuple):
    """A row for each user. Users are stored plus one, so zeroes are empty and untouched memory is free."""

    members: Array
    values: Array  # Jaccard, tau and rho
    support: Array  # the count of shared items, and whether it is exact; kept only if any change counts
    next_list: Array  # for each slot, another user whose list has that member
    first_list: Array  # where the chain of the lists that have this user starts
    first_foreign: Array  # the same for users of other shards, in rows of their own


class Published:
    """A pair is a user and a neighbor in their list. Calls take pairs as two flat arrays."""

    def __init__(self, n: int, min_change: float) -> None:
        members, next_list = np.zeros((2, 0, n), np.int32)
        support = np.zeros((0, n if min_change == 0 else 0), np.uint16)
        self._table = _Table(
            members, np.zeros((0, n), np.int64), support, next_list, *np.zeros((2, 0), np.int32)
        )
        # Less one unit, since the present values are rounded too.
        self._allowed = max(0, int(min_change * _SCALE) - 1)
        self._is_chained = False

    def nbytes(self, users: int) -> int:
        return sum(column[:users].nbytes for column in self._table[:-1]) + self._table.first_foreign.nbytes

    def members(self, users: Array) -> Array:
        """A row for each user, which NOBODY may end."""
        return np.sort(self._table.members[users])[:, ::-1] - 1

    def compare(self, users: Array, estimates: Array) -> tuple[Array, Array]:
        """For each pair, whether it is listed, and whether it is new or has moved too far."""
        listed, moved = np.empty((2, len(users)), bool)
        _compare(self._table, users, estimates, self._allowed, listed, moved)
        return listed, moved

    def moved(self, users: Array, estimates: Array) -> Array:
        """Which estimates in each user's row are new, or have moved too far."""
        filled = estimates["user"] != NOBODY
        moved = np.zeros_like(filled)
        moved[filled] = self.compare(np.repeat(users, filled.sum(axis=1)), take_rows(estimates, filled))[1]
        return moved

    def leaving(self, users: Array, new_members: Array) -> tuple[Array, Array]:
        """The members who are not in their user's row of new ones, each with that row's number."""
        members = self._table.members[users] - 1
        _strike_out(members, np.ascontiguousarray(new_members, np.int32))
        rows, slots = np.nonzero(members != NOBODY)
        return rows, members[rows, slots].astype(np.int64)

    def put(self, users: Array, estimates: Array) -> Array:
        """Add or update pairs. Returns whether each found room."""
        fits = np.empty(len(users), bool)
        self._make_room(estimates["user"])
        _put(self._table, users, estimates, self._is_chained, fits)
        return fits

    def remove(self, users: Array, members: Array) -> None:
        self._is_chained &= len(users) < 64 + _RECHAIN_SHARE * self._table.members.size
        _remove(self._table, users, members, self._is_chained)

    def clear(self, users: Array) -> None:
        self._table.members[users] = 0
        self._is_chained &= not len(users)

    def lists_with(self, members: Array) -> Array:
        """Rows of a place in `members`, which may hold NOBODY, and a user whose list has that member."""
        self._make_room(members)
        if not self._is_chained:
            _chain(self._table)
            self._is_chained = True
        room = 2 * len(members) * self._table.members.shape[1]
        while (count := _follow(self._table, members, found := np.empty((room, 2), np.int64))) > room:
            room = count
        return found[:count]

    def users_named(self) -> Array:
        """Those who have a list, or are in one, with repeats."""
        members = self._table.members
        return np.append(np.flatnonzero(members.any(axis=1)), members[members > 0] - 1)

    def grow(self, users: int) -> None:
        self._table = _Table._make([*(grown(column, users) for column in self._table[:-1]), self._table[-1]])

    def renumber(self, kept: Array | slice, numbers: Renumber) -> None:
        table = _Table._make([*(column[kept] for column in self._table[:-1]), self._table[-1]])
        self._table = table._replace(members=(numbers(table.members - 1) + 1).astype(np.int32))
        self._is_chained = False

    def _make_room(self, members: Array) -> None:
        wanted = int(members.max(initial=0)) + 1 - FOREIGN
        self._table = self._table._replace(first_foreign=grown(self._table.first_foreign, wanted))


@inlined
def _units(value: float) -> int:
    return _NULL if np.isnan(value) else np.int64(np.rint(value * _SCALE)) + _SCALE


@inlined
def _values(estimate: Any) -> int:
    return (
        _units(estimate.jaccard) | _units(estimate.kendall) << _BITS | _units(estimate.spearman) << 2 * _BITS
    )


@inlined
def _slot_of(row: Array, stored: Any) -> int:
    """The last slot that holds this value, or NOBODY. Without an early exit, it runs in vectors."""
    slot, wanted = np.int32(NOBODY), np.int32(stored)
    for i in range(len(row)):
        slot = max(slot, np.int32(i) if row[i] == wanted else np.int32(NOBODY))
    return signed(slot)


@inlined
def _start_of_chain(table: _Table, member: int) -> Array:
    return (table.first_foreign if member >= FOREIGN else table.first_list)[member & FOREIGN - 1 :]


@inlined
def _link(table: _Table, user: int, slot: int, member: int) -> None:
    start = _start_of_chain(table, member)
    table.next_list[user, slot] = start[0]
    start[0] = user + 1


@kernel
def _compare(
    table: _Table, users: Array, estimates: Array, allowed: int, listed: Array, moved: Array
) -> None:
    for i in range(len(users)):
        user, estimate = users[i], estimates[i]
        slot = _slot_of(table.members[user], estimate.user + 1)
        listed[i], moved[i] = slot != NOBODY, slot == NOBODY
        if listed[i]:
            was, now = table.values[user, slot], _values(estimate)
            for shift in range(0, 3 * _BITS, _BITS):
                before, after = was >> shift & _NULL, now >> shift & _NULL
                moved[i] |= (before == _NULL) != (after == _NULL) or abs(before - after) > allowed
            if table.support.shape[1]:
                moved[i] |= table.support[user, slot] != estimate.shared + _EXACT * estimate.exact


@kernel
def _strike_out(members: Array, staying: Array) -> None:
    for row in range(len(members)):
        for slot in range(members.shape[1]):
            if members[row, slot] != NOBODY and _slot_of(staying[row], members[row, slot]) != NOBODY:
                members[row, slot] = NOBODY


@kernel
def _put(table: _Table, users: Array, estimates: Array, chained: bool, fits: Array) -> None:
    for i in range(len(users)):
        user, estimate = users[i], estimates[i]
        slot = _slot_of(table.members[user], estimate.user + 1)
        if slot == NOBODY:
            slot = _slot_of(table.members[user], 0)
            if slot != NOBODY and chained:
                _link(table, user, slot, estimate.user)
        fits[i] = slot != NOBODY
        if fits[i]:
            table.members[user, slot], table.values[user, slot] = estimate.user + 1, _values(estimate)
            if table.support.shape[1]:
                table.support[user, slot] = estimate.shared + _EXACT * estimate.exact


@kernel
def _remove(table: _Table, users: Array, members: Array, chained: bool) -> None:
    # Pairs are first marked by their sign, so that one walk of a chain takes out all of its pairs.
    for i in range(len(users)):
        slot = _slot_of(table.members[users[i]], members[i] + 1)
        if slot != NOBODY:
            table.members[users[i], slot] *= -1 if chained else 0
    for i in range(len(users) if chained else 0):
        member = members[i]
        if _slot_of(table.members[users[i]], -member - 1) == NOBODY:
            continue
        start = _start_of_chain(table, member)
        user, start[0] = start[0] - 1, 0
        while user != NOBODY:
            stays = _slot_of(table.members[user], member + 1)
            slot = stays if stays != NOBODY else _slot_of(table.members[user], -member - 1)
            following = table.next_list[user, slot] - 1
            if stays != NOBODY:
                _link(table, user, slot, member)
            else:
                table.members[user, slot] = 0
            user = following


@kernel
def _chain(table: _Table) -> None:
    table.first_list[:] = 0
    table.first_foreign[:] = 0
    for user in range(len(table.members)):
        for slot in range(table.members.shape[1]):
            if table.members[user, slot]:
                _link(table, user, slot, table.members[user, slot] - 1)


@kernel
def _follow(table: _Table, members: Array, found: Array) -> int:
    """Returns how many there are, also if `found` has no room for all."""
    count = 0
    for place in range(len(members)):
        user = NOBODY if members[place] == NOBODY else _start_of_chain(table, members[place])[0] - 1
        while user != NOBODY:
            if count < len(found):
                found[count, 0], found[count, 1] = place, user
            count += 1
            user = table.next_list[user, _slot_of(table.members[user], members[place] + 1)] - 1
    return count
