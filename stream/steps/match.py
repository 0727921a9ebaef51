"""Match: search the lists that may be out of date, and give those that changed."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from sketchcf.events import IdColumn
from sketchcf.kernels import Array, grown
from sketchcf.population import DECIMALS, ESTIMATE, NOBODY, POOL, Population, shrunk
from stream.settings import ListSettings
from stream.steps.partitioning import partitions_of
from stream.steps.published import Published, parse_lists
from stream.steps.rendering import render
from stream.steps.reverse_search import ReverseSearch
from stream.steps.stale_lists import AFFECTED, OWN_CHANGE, UNCHECKED, StaleLists

_ESTIMATES_AT_ONCE = 400_000  # bounds a round's memory and its transaction
# Working out which lists the changes concern visits every list, so it is rationed.
_REVIEW_SHARE, _SECONDS_BETWEEN_REVIEWS = 0.1, 0.5
_USER = np.dtype(
    [
        ("event_time", "f8"),  # of the oldest event that the user's list does not show yet
        ("floor", "f8"),  # the lowest score at the last search; zero if the list had room
        ("partition", "u2"),
        ("changed", "?"),  # since the last review
        ("misshapen", "?"),  # published under another length or ranking
    ]
)


@dataclass(frozen=True)
class Update:
    """The result of some searches. Nothing counts as published until it is passed to `commit`."""

    searched: Array
    changed: Array  # users with a new list; the other fields have an entry for each
    estimates: Array
    partitions: list[int]
    keys: list[bytes]
    values: list[bytes | None]  # None for a list that has become empty


class Matcher:
    """Keeps the lists of the users on the partitions that it has adopted."""

    def __init__(
        self, population: Population, settings: ListSettings, partitions: int, clock: Callable[[], float]
    ) -> None:
        self._population, self._settings, self._clock = population, settings, clock
        self._published, self._stale = Published(settings.neighbors, settings.min_change), StaleLists()
        self._adopted = np.zeros(partitions, bool)
        self._known = 0  # users for whom the arrays are filled in
        self._users = np.zeros(0, _USER)
        self._changed_since: float | None = None
        self._reverse: ReverseSearch | None = None
        self._next_review = 0.0
        population.attach(self)

    @property
    def threads(self) -> int:
        return self._population.threads

    @property
    def nbytes(self) -> int:
        return self._published.nbytes(self._known)

    @property
    def is_settled(self) -> bool:
        return self._changed_since is None and self._reverse is None and not len(self._stale)

    @property
    def changed_users(self) -> int:
        """How many lists wait because their own user has changed."""
        return self._stale.count(OWN_CHANGE)

    def waiting(self) -> tuple[int, float]:
        """How many lists may be out of date, and for how many seconds the oldest has been."""
        now, reverse = self._clock(), self._reverse
        count, oldest = len(self._stale), self._stale.oldest(now)
        if reverse:
            return min(self._known, count + len(reverse.remaining)), max(oldest, now - reverse.since)
        return count, oldest

    def remember(self, records: Mapping[bytes, bytes | None]) -> None:
        """Take in lists that were published earlier. Raises FormatError for a record that is not one."""
        lists = {key: value for key, value in records.items() if value is not None}
        users, estimates, lengths = parse_lists(lists, self._population, self._settings.neighbors)
        # A tombstone's key gets no number: it is an erased user's, or no ID at all.
        deleted = self._population.numbers_of(IdColumn.of_bytes([key for key in records if key not in lists]))
        deleted = deleted[deleted != NOBODY]
        self._published.clear(deleted)
        self._users["misshapen"][deleted] = False
        self._published.set(users, estimates)
        self._users["misshapen"][users] = (lengths > self._settings.neighbors) | self._out_of_order(estimates)

    def adopt(self, partitions: Collection[int], *, just_published: bool = False) -> None:
        """Start keeping these partitions' lists, once their published ones are remembered."""
        self._adopted[list(partitions)] = True
        users, now = self._users_on(partitions), self._clock()
        listed = self._published.has_list(users)
        self._stale.add(self._with_lists_to_keep(users), UNCHECKED, now)
        departed = ~self._population.is_present(np.arange(self._known))
        self._stale.add(users[listed & departed[users]], OWN_CHANGE, now)
        self._stale.add(users[self._published.mentioning(users, departed)], AFFECTED, now)
        if just_published:
            self._stale.note_published(users[listed], now)

    def release(self, partitions: Collection[int]) -> None:
        self._adopted[list(partitions)] = False
        users = self._users_on(partitions)
        self._stale.remove(users)
        self._published.clear(users)
        self._users["misshapen"][users], self._users["event_time"][users] = False, 0

    def note(self, users: Array, event_time: float = 0) -> None:
        """These users' profiles changed, by events that arrived at the Unix time given."""
        if not len(users):
            return
        now = self._clock()
        self._users["changed"][users] = True
        self._changed_since = self._changed_since or now
        own = users[self._adopted[self._users["partition"][users]]]
        self._stale.add(own, OWN_CHANGE, now)
        self._users["event_time"][own[self._users["event_time"][own] == 0]] = event_time

    def search(self, most: int, lowest: int = UNCHECKED) -> Update | None:
        users = self.choose(most, lowest)
        return None if users is None else self.search_for(users)

    def choose(self, most: int, lowest: int) -> Array | None:
        """Up to `most` users to search for, of the `lowest` urgency or above. None if nothing is to do."""
        if self._changed_since and not self._reverse and self._clock() >= self._next_review:
            self._review(self._changed_since)
        reverse = self._reverse if lowest == UNCHECKED else None
        if reverse:
            self._advance(reverse)
        width = self._settings.neighbors * (1 if self._settings.rank_by == "jaccard" else POOL)
        users = self._stale.take(min(most, _ESTIMATES_AT_ONCE // width), self._clock(), lowest)
        return users if len(users) or reverse else None

    def search_for(self, users: Array) -> Update:
        population, settings = self._population, self._settings
        present = population.is_present(users)
        estimates = np.zeros((len(users), settings.neighbors), ESTIMATE)
        estimates["user"] = NOBODY
        listed = self._published.members(users[present])
        estimates[present] = population.neighbors(
            users[present], settings.neighbors, settings.rank_by, listed
        )
        self._users["floor"][users] = estimates["jaccard"][:, -1]
        differs = self._published.differ(users, estimates) | self._users["misshapen"][users]
        changed, estimates = users[differs], estimates.compress(differs, axis=0)
        keys, values = population.ids().take(changed).to_bytes(), list[bytes | None]()
        values += render(changed, estimates, population.ids())
        for row in np.flatnonzero(estimates["user"][:, 0] == NOBODY).tolist():
            values[row] = None
        return Update(users, changed, estimates, self._users["partition"][changed].tolist(), keys, values)

    def commit(self, done: Update) -> Array:
        """The round's lists are published. Returns when their users' events arrived."""
        self._published.set(done.changed, done.estimates)
        self._users["misshapen"][done.changed] = False
        self._stale.remove(done.searched)
        self._stale.note_published(done.changed, self._clock())
        event_times = self._users["event_time"][done.changed]
        self._users["event_time"][done.searched] = 0
        return event_times[event_times > 0]

    def _tidy(self) -> None:
        if self._population.has_many_departed():
            self._population.forget_departed()

    def users_needed(self) -> Array:
        listed = np.flatnonzero(self._published.has_list(np.arange(self._known)))
        waiting = self._stale.waiting(), np.flatnonzero(self._users["changed"])
        return np.concatenate([self._published.mentioned(), listed, *waiting])

    def renumber(self, kept: Array, numbers: Array) -> None:
        self._published.keep(kept, self._known)
        self._stale.keep(kept)
        self._users, self._known = self._users[kept], len(kept)

    def _review(self, since: float) -> None:
        """Put on the agenda every list that the changes may concern."""
        started = self._clock()
        users = self._with_lists_to_keep(self._users_on(np.flatnonzero(self._adopted).tolist()))
        self._stale.add(
            users[self._published.mentioning(users, self._users["changed"].copy())], AFFECTED, since
        )
        changed = np.flatnonzero(self._users["changed"])
        self._users["changed"][:], self._changed_since = False, None
        by_overlap = self._settings.rank_by == "jaccard"
        if by_overlap and ReverseSearch.pays(self._population, len(changed)):
            self._reverse = ReverseSearch(changed, self._stale.current(users), since)
        else:
            self._stale.add(users, UNCHECKED, since)
            self._tidy()
        self._next_review = started + max(_SECONDS_BETWEEN_REVIEWS, (self._clock() - started) / _REVIEW_SHARE)

    def _advance(self, reverse: ReverseSearch) -> None:
        entered = reverse.advance(self._population, self._users["floor"])
        self._stale.add(entered[self._adopted[self._users["partition"][entered]]], AFFECTED, reverse.since)
        if not len(reverse.remaining):
            self._reverse = None
            self._tidy()

    def _users_on(self, partitions: Collection[int]) -> Array:
        wanted = np.zeros(len(self._adopted), bool)
        wanted[list(partitions)] = True
        return np.flatnonzero(wanted[self._users["partition"][: self._known]])

    def _with_lists_to_keep(self, users: Array) -> Array:
        return users[self._population.is_present(users) | self._published.has_list(users)]

    def _out_of_order(self, estimates: Array) -> Array:
        rank_by = self._settings.rank_by
        scores = (
            estimates["jaccard"]
            if rank_by == "jaccard"
            else np.nan_to_num(shrunk(estimates, rank_by), nan=-2)
        )
        rises = np.diff(scores, axis=1) > 10.0 ** (1 - DECIMALS)
        return (rises & (estimates["user"][:, 1:] != NOBODY)).any(axis=1)

    def grow(self, users: int) -> None:
        if users > self._known:
            self._published.grow(users)
            self._stale.grow(users)
            self._users = grown(self._users, users)
            newcomers = self._population.ids().take(np.arange(self._known, users))
            self._users["partition"][self._known : users] = partitions_of(newcomers, len(self._adopted))
            self._known = users
