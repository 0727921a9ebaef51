"""Match: from changed users to the output records of the lists that changed.

Users wait in four queues, and a round serves them in this order:

1. `resuming`: lists taken over from where they were known to be current. They get their guards.
2. `changed`: users whose profile changed. They get their own list, and make others stale.
3. `stale`: lists that a change concerns. `lists/candidates.py` says how those are found and mended.
4. `sweep`: every list, when most users have changed or nothing tells which lists are stale.

Changes on other shards wait in Kafka, and make lists stale between rounds. A round that cannot reach
a shard raises ShardUnavailable, and whoever it has not served still waits.

A list that was published less than `--min-interval` ago waits in its queue.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from sketchcf.events import IdColumn
from sketchcf.kernels import Array, grown, take_rows
from sketchcf.population import NOBODY, POOL
from sketchcf.shards import FOREIGN, Everyone, Renumber
from stream.settings import ListSettings
from stream.steps.lists.candidates import NOT_KEPT, UNKNOWN, Candidates, Ranked
from stream.steps.lists.forms import FORMS, Difference, Form, Records
from stream.steps.lists.published import Published
from stream.steps.lists.queue import Queue, Waiting
from stream.steps.partitioning import partitions_of

_ESTIMATES_AT_ONCE = 400_000  # bounds a round's memory and its transaction
_PART = 2000  # lists for each thread; fewer would share too little of the index
# Following a change costs about three searches, and mending or resuming a list an eighth of one.
_SEARCHES_FOR_A_CHANGE, _MENDED_FOR_A_SEARCH = 3, 8
_TIDY_SECONDS = 5.0  # between tries, since users who are gone may still be in lists


class Update(NamedTuple):
    """Some lists as they should be. Nothing counts as published until it is passed to `commit`."""

    waiting: Waiting
    ranked: Ranked
    difference: Difference
    records: Records
    partitions: Array  # of each record


class Matcher:
    """Keeps the lists of the users on the partitions that it has adopted. Times are the caller's seconds."""

    def __init__(
        self,
        everyone: Everyone,
        settings: ListSettings,
        partitions: int,
        foreign_keys: Callable[[], list[bytes]] = list,
    ) -> None:
        """While lists resume, `foreign_keys` gives the keys that other shards have written since the marks.

        Each call has those up to now, and may leave out those of the calls before.
        """
        self._everyone, self._population, self._settings = everyone, everyone.population, settings
        self._foreign_keys, self._foreign_changed = foreign_keys, np.zeros(0, bool)
        self._published = Published(settings.neighbors, settings.min_change)
        self._candidates = Candidates(everyone, self._published, settings)
        self._form = FORMS[settings.output_form](everyone, self._published, settings)
        self._queues = self._resuming, self._changed, self._stale, self._sweep = [Queue() for _ in range(4)]
        self._parts: list[Published | Candidates | Form | Queue] = [
            self._published,
            self._candidates,
            self._form,
            *self._queues,
        ]
        self._next_sweep: Waiting | None = None  # the oldest change that only one more sweep can show
        self._adopted = np.zeros(partitions, bool)
        self._known = 0  # users for whom the arrays are filled in
        self._partition = np.zeros(0, np.uint16)
        self._held_until = np.zeros(0)
        self._next_tidy = 0.0
        self._population.attach(self)

    @property
    def nbytes(self) -> int:
        return (
            self._everyone.nbytes + self._published.nbytes(self._known) + self._candidates.nbytes(self._known)
        )

    @property
    def is_settled(self) -> bool:
        return self._next_sweep is None and not any(self._queues)

    @property
    def is_sweeping(self) -> bool:
        """Whether there is work on every list, which the sooner ends the less it is held back."""
        return bool(
            self._resuming or self._most_have_changed() or (self._sweep and self._candidates.are_guarded)
        )

    @property
    def is_resuming(self) -> bool:
        return bool(self._resuming)

    @property
    def changed_users(self) -> int:
        return len(self._changed)

    def current_before(self) -> float:
        """The published lists show every change that was noted before this time."""
        waiting = [queue.waiting for queue in self._queues] + [self._next_sweep] * bool(self._next_sweep)
        return min(float(some.since.min(initial=np.inf)) for some in waiting if some)

    def overdue(self, now: float) -> tuple[int, float]:
        """How many lists wait for anything but their interval, and for how long the oldest has."""
        waiting = Waiting.concat([queue.waiting for queue in self._queues])
        starts = np.maximum(waiting.since, self._held_until[waiting.users])
        if self._next_sweep:
            return round(self._population.size * self._adopted.mean()), now - starts.min(
                initial=self._next_sweep.since[0]
            )
        return min(self._known, int(np.count_nonzero(starts <= now))), now - starts.min(initial=now)

    def remember(self, records: Mapping[bytes, bytes | None], published_at: Array | float = -np.inf) -> None:
        """Take in output records that were published earlier. Raises FormatError for any other record."""
        users = self._form.remember(records)
        ends = np.full(len(users), published_at + self._settings.min_interval_seconds)
        np.maximum.at(self._held_until, users[users != NOBODY], ends[users != NOBODY])

    def adopt(self, partitions: Collection[int], now: float, changed: IdColumn | None = None) -> None:
        """Start keeping these partitions' lists, once their published ones are remembered.

        If they were current at some point, `changed` names all whose sketch was written after it.
        """
        self._adopted[list(partitions)] = True
        users = self._users_on(partitions)
        self._population.set_guards(users, UNKNOWN, regroup=True)
        self._stale.add(Waiting.of(users[self._form.misshapen[users]], now))
        if changed is not None and self._candidates.are_guarded:
            self._resuming.add(Waiting.of(users, now))
            self._foreign_changed = np.zeros(0, bool)
            known = self._population.numbers_of(changed)
            self.note(np.unique(known[known != NOBODY]), now)
        elif changed is None or changed.size:
            self._sweep.add(Waiting.of(users, now))

    def release(self, partitions: Collection[int]) -> None:
        self._adopted[list(partitions)] = False
        users = self._users_on(partitions)
        for queue in self._resuming, self._stale, self._sweep:
            queue.remove(users)
        self._published.clear(users)
        self._form.forget(users)
        self._population.set_guards(users, NOT_KEPT, regroup=True)

    def note(self, users: Array, now: float, event_time: float = np.nan) -> None:
        """These users' profiles changed, by events that arrived at the time given."""
        if len(users) and self._adopted.any():
            self._changed.add(Waiting.of(users, now, event_time))
            self._population.set_guards(users[self._is_kept(users)], UNKNOWN)

    def can_skip_foreign(self, waiting: int) -> bool:
        """Whether `skip_foreign` is the cheaper way to deal with this many changes on other shards."""
        everyone = self._population.size * self._everyone.shard_count
        return (
            bool(self._next_sweep) or not self._adopted.any() or _SEARCHES_FOR_A_CHANGE * waiting > everyone
        )

    def skip_foreign(self, now: float) -> None:
        """Users of other shards changed, and nobody will say who."""
        if self._adopted.any():
            self._owe_sweep(Waiting.of(np.zeros(1, np.int64), now))

    def note_foreign(
        self, records: Mapping[bytes, bytes | None], now: float, event_time: float = np.nan
    ) -> None:
        """Other shards wrote these sketches. Not while `is_resuming`, nor between a round and its commits."""
        stale = self._candidates.follow_foreign(self._everyone.read(records))
        if stale is None or not self._candidates.are_guarded:
            self._owe_sweep(Waiting.of(np.zeros(1, np.int64), now, event_time))
        if stale is not None:
            self._stale.add(Waiting.of(np.unique(stale[self._is_kept(stale)]), now, event_time))

    def round(self, searches: int, now: float, sweep: bool = True) -> Iterator[Update]:
        """Updates worth about this many searches for each queue. The caller may stop after any of them."""
        width = self._settings.neighbors * (1 if self._settings.rank_by == "jaccard" else POOL)
        most = _ESTIMATES_AT_ONCE // width
        self._tidy(now)
        if not self._population.renew_index(wants_fresh=self.is_sweeping and not self._resuming):
            return
        if self._most_have_changed():
            self._owe_sweep(self._changed.pop(len(self._changed)))
        if self._next_sweep and (self._candidates.are_guarded or not self._sweep):
            self._begin_sweep(self._next_sweep)
        if self._resuming:
            self._resume(self._resuming.waiting.take(slice(min(most, _MENDED_FOR_A_SEARCH * searches))))
            return
        done = np.zeros(0, np.int64)
        if self._changed:
            update = self._follow(self._changed.waiting.take(slice(min(most, searches))), now)
            done = update.waiting.users
            yield update
        searching = self._sweep or not self._candidates.are_guarded
        shares = (
            (self._stale, searches * (1 if searching else _MENDED_FOR_A_SEARCH)),
            (self._sweep, searches * sweep),
        )
        for queue, share in shares:
            due = self._due(queue, min(most, share), now, done)
            done = np.concatenate([done, due.users])
            count = len(due.users)
            for rows in np.array_split(np.arange(count), max(1, count // (_PART * self._population.threads))):
                if count:
                    yield self._update(due.take(rows), self._candidates.rank(due.users[rows]))

    def commit(self, update: Update, now: float) -> None:
        """The update's records are published."""
        (users, estimates, _, left_rows, left_members, changed), written = (
            update.difference,
            update.records.written,
        )
        self._published.remove(users[left_rows], left_members)
        self._published.put(np.repeat(users, written.sum(axis=1)), take_rows(estimates, written))
        self._form.forget(users)
        self._candidates.keep(users, update.ranked)
        self._held_until[users[changed]] = now + self._settings.min_interval_seconds
        self._stale.remove(users)
        self._sweep.remove(users)

    def grow(self, users: int) -> None:
        if users == self._known:
            return
        for part in self._parts:
            part.grow(users)
        self._partition, self._held_until = grown(self._partition, users), grown(self._held_until, users)
        newcomers = self._population.ids().take(np.arange(self._known, users))
        self._partition[self._known : users] = partitions_of(newcomers, len(self._adopted))
        self._known = users

    def users_needed(self) -> Array:
        named = self._published.users_named(), np.flatnonzero(self._form.misshapen)
        needed = np.concatenate([*named, *(queue.waiting.users for queue in self._queues)])
        return np.flatnonzero(np.bincount(needed[needed < FOREIGN]))

    def renumber(self, kept: Array, numbers: Array) -> None:
        self._renumber(
            kept, lambda users: np.where(users < FOREIGN, numbers[np.where(users < FOREIGN, users, 0)], users)
        )
        self._partition, self._held_until = self._partition[kept], self._held_until[kept]
        self._known = len(kept)

    def _renumber(self, kept: Array | slice, numbers: Renumber) -> None:
        for part in self._parts:
            part.renumber(kept, numbers)

    def _tidy(self, now: float) -> None:
        if self._population.has_many_departed() and now >= self._next_tidy:
            self._population.forget_departed()
            self._next_tidy = now + _TIDY_SECONDS
        if self._everyone.has_many_foreign() and not self._resuming:
            named = np.append(self._published.users_named(), self._candidates.spares())
            if numbers := self._everyone.forget_foreign(named):
                self._renumber(slice(None), numbers)

    def _most_have_changed(self) -> bool:
        return _SEARCHES_FOR_A_CHANGE * len(self._changed) > self._population.size

    def _owe_sweep(self, changed: Waiting) -> None:
        self._next_sweep = self._next_sweep or changed.take(slice(1))

    def _begin_sweep(self, cause: Waiting) -> None:
        users = self._users_on(np.flatnonzero(self._adopted).tolist())
        self._population.set_guards(users, UNKNOWN)
        self._sweep.add(self._resuming.pop(len(self._resuming)))
        self._sweep.add(Waiting.of(users, cause.since[0], cause.event_time[0]))
        self._next_sweep = None

    def _resume(self, lists: Waiting) -> None:
        unchanged = lists.take(~self._changed.holds[lists.users])
        self._stale.add(unchanged.take(self._candidates.resume(unchanged.users, self._have_changed)))
        self._resuming.remove(lists.users)

    def _have_changed(self, users: Array) -> Array:
        """Since the marks."""
        is_foreign, written = users >= FOREIGN, self._everyone.numbers_by_key(self._foreign_keys())
        self._foreign_changed = grown(self._foreign_changed, self._everyone.foreign_users)
        self._foreign_changed[written[written != NOBODY] - FOREIGN] = True
        changed = self._changed.holds[np.where(is_foreign, NOBODY, users)]
        changed[is_foreign] = self._foreign_changed[users[is_foreign] - FOREIGN]
        return changed

    def _follow(self, changed: Waiting, now: float) -> Update:
        kept = self._is_kept(changed.users)
        wanted = kept & (self._held_until[changed.users] <= now)
        ranked, stale = self._candidates.follow(changed.users, wanted)
        self._changed.remove(changed.users)
        self._stale.add(changed.take(kept))  # until the update is committed
        if stale is None or not self._candidates.are_guarded:
            self._owe_sweep(changed)
        if stale is not None:
            stale = stale[self._is_kept(stale[:, 1])]  # a list that is being read back is not yet ours
            firsts = np.sort(np.unique(stale[:, 1], return_index=True)[1])
            self._stale.add(changed.take(stale[firsts, 0])._replace(users=stale[firsts, 1]))
        return self._update(changed.take(wanted), ranked)

    def _due(self, queue: Queue, most: int, now: float, done: Array) -> Waiting:
        users = queue.waiting.users if most else done[:0]
        rows = np.flatnonzero(self._held_until[users] <= now)[: most + len(done)]
        return queue.waiting.take(rows[~np.isin(users[rows], done)][:most])

    def _update(self, waiting: Waiting, ranked: Ranked) -> Update:
        users, estimates = waiting.users, ranked.estimates
        moved = self._published.moved(users, estimates)
        left_rows, left_members = self._published.leaving(users, estimates["user"])
        changed = moved.any(axis=1) | self._form.misshapen[users]
        changed[left_rows] = True
        difference = Difference(users, estimates, moved, left_rows, left_members, changed)
        records = self._form.records(difference)
        return Update(waiting, ranked, difference, records, self._partition[users[records.rows]])

    def _is_kept(self, users: Array) -> Array:
        return self._adopted[self._partition[users]]

    def _users_on(self, partitions: Collection[int]) -> Array:
        return np.flatnonzero(np.isin(self._partition[: self._known], list(partitions)))
