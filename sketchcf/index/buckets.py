"""Who has each key in each band.

A band's keys are split by their top bits into cells. A cell is a sorted run in one block of memory,
so a bucket is read in one piece. Its order is by priority, which the order of events cannot change.
"""

from typing import Any, NamedTuple

import numpy as np

from sketchcf.kernels.arrays import first_at_least, grown, move, prefetch, reserved, signed
from sketchcf.kernels.compiled import Array, inlined, kernel

CELL = np.dtype([("start", "i8"), ("count", "i4"), ("room", "i4")], align=True)
_USERS_A_CELL = 16
# Changes between asking for memory and reading it.
_AHEAD = 8


class BucketTable(NamedTuple):
    cells: Array  # a row for each band
    entries: Array  # a key above 32 bits of user number
    priorities: Array  # by user; they outlast the profile, which is gone by the time that a user is taken out


class Buckets:
    def __init__(self, users: Array, priorities: Array, keys: Array) -> None:
        """Takes users in ascending order, and a priority and a row of keys for each."""
        cells = np.zeros((keys.shape[1], len(users) // _USERS_A_CELL + 64), CELL)
        entries = reserved((2 * (keys.size + cells.size),), np.uint64)
        self.layout = BucketTable(cells, entries, np.zeros(0, np.uint32))
        self.used = 0
        self._note(users, priorities)
        order = np.argsort(priorities, kind="stable")
        ranks = np.empty(len(users), np.uint64)
        ranks[order] = np.arange(len(users))
        ranked = users[order].astype(np.uint32)
        for band in range(len(cells)):
            ordered = keys[:, band].astype(np.uint64) << 32 | ranks
            ordered.sort()
            self.used = _lay_out(self.layout, self.used, band, ordered, ranked)

    @property
    def nbytes(self) -> int:
        return self.layout.cells.nbytes + 8 * self.used + self.layout.priorities.nbytes

    def take_out(self, users: Array, keys: Array, chosen: Array) -> None:
        """Take users out of the buckets of their chosen keys."""
        _take_out(self.layout, users, keys.ravel(), np.flatnonzero(chosen))

    def put_in(self, users: Array, priorities: Array, keys: Array, chosen: Array) -> None:
        placed = chosen.any(axis=1)
        self._note(users[placed], priorities[placed])
        places = np.flatnonzero(chosen)
        while len(places):
            done, self.used, wanted = _put_in(self.layout, self.used, users, keys.ravel(), places)
            self.layout = self.layout._replace(entries=grown(self.layout.entries, wanted))
            places = places[done:]

    def _note(self, users: Array, priorities: Array) -> None:
        known = grown(self.layout.priorities, int(users.max(initial=0)) + 1)
        known[users] = priorities
        self.layout = self.layout._replace(priorities=known)


@inlined
def cell_number(layout: BucketTable, key: Any) -> int:
    return signed(key) * layout.cells.shape[1] >> 32


@inlined
def ask_for_cell(layout: BucketTable, band: int, key: Any) -> None:
    prefetch(layout.cells[band], cell_number(layout, key))


@inlined
def ask_for_run(layout: BucketTable, band: int, key: Any) -> None:
    cell = layout.cells[band, cell_number(layout, key)]
    for quarter in range(5):
        prefetch(layout.entries, cell.start + quarter * cell.count // 4)


@inlined
def user_in(entry: Any) -> int:
    return signed(np.uint32(entry))


@inlined
def bucket_bounds(layout: BucketTable, band: int, key: Any) -> tuple[int, int]:
    """Where in `entries` the key's users start and end."""
    cell = layout.cells[band, cell_number(layout, key)]
    run, lowest = layout.entries[cell.start : cell.start + cell.count], np.uint64(key) << np.uint64(32)
    low, high = first_at_least(run, lowest), first_at_least(run, lowest | np.uint64(2**32 - 1))
    return cell.start + low, cell.start + high


@kernel
def _place_of(layout: BucketTable, band: int, key: Any, user: int) -> int:
    low, high = bucket_bounds(layout, band, key)
    while low < high:
        middle = (low + high) >> 1
        other = user_in(layout.entries[middle])
        if (layout.priorities[other], other) < (layout.priorities[user], user):
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _lay_out(layout: BucketTable, used: int, band: int, ordered: Array, ranked: Array) -> int:
    done = 0
    for number in range(layout.cells.shape[1]):
        cell, count = layout.cells[band, number], 0
        while done < len(ordered) and cell_number(layout, ordered[done] >> np.uint64(32)) == number:
            rank = user_in(ordered[done])
            layout.entries[used + count] = ordered[done] ^ np.uint64(rank) | np.uint64(ranked[rank])
            count, done = count + 1, done + 1
        cell.start, cell.count, cell.room = used, count, count + count // 16 + 2
        used += cell.room
    return used


@inlined
def _look_ahead(layout: BucketTable, keys: Array, places: Array, i: int) -> None:
    far, near = places[min(i + 2 * _AHEAD, len(places) - 1)], places[min(i + _AHEAD, len(places) - 1)]
    ask_for_cell(layout, far % len(layout.cells), keys[far])
    ask_for_run(layout, near % len(layout.cells), keys[near])


@kernel
def _take_out(layout: BucketTable, users: Array, keys: Array, places: Array) -> None:
    for i in range(len(places)):
        _look_ahead(layout, keys, places, i)
        (row, band), key = divmod(places[i], len(layout.cells)), keys[places[i]]
        cell, place = layout.cells[band, cell_number(layout, key)], _place_of(layout, band, key, users[row])
        cell.count -= 1
        move(layout.entries, place, layout.entries, place + 1, cell.start + cell.count - place)


@kernel
def _put_in(layout: BucketTable, used: int, users: Array, keys: Array, places: Array) -> tuple[int, int, int]:
    """Works until the block is full. Returns how far it came, the entries used, and those wanted."""
    for i in range(len(places)):
        _look_ahead(layout, keys, places, i)
        (row, band), key = divmod(places[i], len(layout.cells)), keys[places[i]]
        cell = layout.cells[band, cell_number(layout, key)]
        if cell.count == cell.room:
            room = cell.room + cell.room // 2 + 2
            if used + room > len(layout.entries):
                return i, used, used + room
            move(layout.entries, used, layout.entries, cell.start, signed(cell.count))
            cell.start, cell.room = used, room
            used += room
        place = _place_of(layout, band, key, users[row])
        move(layout.entries, place + 1, layout.entries, place, cell.start + cell.count - place)
        layout.entries[place] = np.uint64(key) << np.uint64(32) | np.uint64(users[row])
        cell.count += 1
    return len(places), used, used
