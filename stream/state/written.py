"""The lists that `ingest` has written, kept so that a later run writes only those that changed.

An erased user's ID may not stay in them. So a list that names one is dropped, and a debt takes its place:
the next output owes that list's user a line, if only an empty list. A debt's key is the digest of the ID.
Its value is the ID, or nothing for an erased user, whose line waits until an input or the output names them.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from sketchcf.events import IdColumn
from sketchcf.population import NOBODY
from sketchcf.results import NeighborList
from sketchcf.sketch import SLICE
from stream.state.state import State
from stream.state.store import DEBTS, LISTS

_decode = msgspec.json.Decoder(NeighborList).decode


class WrittenLists:
    def __init__(self, state: State) -> None:
        self._state, self._store = state, state.store
        self._keys_of = state.sketcher.keys_of
        self._debts = {key: user for found in self._store.scan(DEBTS, SLICE) for key, user in found.items()}

    @property
    def owed_to_erased(self) -> int:
        return sum(not user for user in self._debts.values())

    def scan(self) -> Iterator[dict[bytes, Any]]:
        return self._store.scan(LISTS, SLICE)

    def note(self, lists: Mapping[bytes, bytes | None]) -> None:
        """These lists are written. None is an empty one."""
        # Deleting a key writes it, so the list of an erased user must not be deleted again.
        empty = [user for user, value in lists.items() if value is None]
        absent = {user for user, old in zip(empty, self._store.get(LISTS, empty), strict=True) if old is None}
        self._store.write(LISTS, {user: value for user, value in lists.items() if user not in absent})
        if self._debts:
            paid = [key for key in self._keys_of(list(lists)) if self._debts.pop(key, None) is not None]
            self._store.write(DEBTS, dict.fromkeys(paid))

    def owed(self, known: Iterable[bytes]) -> list[bytes]:
        """The users who are owed a line. The IDs of erased ones are looked for among the `known`."""
        debts, known = dict(self._debts), iter(known)
        while not all(debts.values()) and (users := list(islice(known, SLICE))):
            debts |= {
                key: user for key, user in zip(self._keys_of(users), users, strict=True) if key in debts
            }
        return sorted(filter(None, debts.values()))

    def forget_erased(self, just_erased: Collection[bytes]) -> set[bytes]:
        """Drop every list and debt that names an erased user. Returns those users."""
        owed = set(filter(None, self._debts.values()))
        erased = self._erased_among(owed, just_erased)
        self._owe(list(erased), erased)
        for lists in self.scan():
            named = {
                user: {user, *(neighbor.user.encode() for neighbor in _decode(value).neighbors)}
                for user, value in lists.items()
            }
            erased |= self._erased_among(set().union(*named.values()), just_erased)
            self._owe([user for user, users in named.items() if not erased.isdisjoint(users)], erased)
        return erased

    def _owe(self, users: list[bytes], erased: set[bytes]) -> None:
        if users:
            debts = dict(
                zip(self._keys_of(users), (b"" if it in erased else it for it in users), strict=True)
            )
            self._debts |= debts
            self._store.write(DEBTS, debts)  # first, so that a crash loses no debt
            self._store.write(LISTS, dict.fromkeys(users))

    def _erased_among(self, users: set[bytes], just_erased: Collection[bytes]) -> set[bytes]:
        population, names = self._state.population, IdColumn.of_bytes(list(users))
        absent = names.take(np.flatnonzero(population.find(names) == NOBODY))
        if not absent.size:
            return set()
        ids, fetch = absent.to_bytes(), self._state.fetcher(0)
        records = fetch(self._keys_of(ids))
        nameless = self._state.sketcher.decode(records).users.lengths == 0
        # An erase leaves a record without an ID, unless its time is before the window.
        return {
            user
            for user, record, marker in zip(ids, records, nameless, strict=True)
            if (marker if record else user in just_erased)
        }
