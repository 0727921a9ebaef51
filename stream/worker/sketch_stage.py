"""The sketch step on Kafka: from the events topic to the sketches topic."""

import time
from collections import defaultdict

from sketchcf.events import NEVER, SECOND
from sketchcf.sketch import Change
from stream.kafka.reader import OffsetGone
from stream.kafka.settings import TopicSettings
from stream.kafka.transactions import GATHERING_SECONDS, Aborted, InDoubt, Transactions
from stream.observability.metrics import Metrics
from stream.state.state import State
from stream.worker.follower import Follower
from stream.worker.ownership import Ownership
from stream.worker.sampling import PredictionSampler

# A batch rewrites every sketch that it touches, so under a backlog events pile up first. The wait grows
# with the users, or rewriting them would take an ever larger share of the time.
_PILE_SECONDS_FOR_A_USER = 150e-6
_LEAST_PILE_SECONDS, _MOST_PILE_SECONDS = 30.0, 300.0
_SLOW_SECONDS = 3.0  # for a transaction
_FETCH_SECONDS = 0.5
_EXPIRED_AT_ONCE = 10_000


class SketchStage:
    def __init__(
        self,
        names: TopicSettings,
        state: State,
        ownership: Ownership,
        follower: Follower,
        transactions: Transactions,
        metrics: Metrics,
    ) -> None:
        self._names, self._state, self._metrics = names, state, metrics
        self._ownership, self._inbox = ownership, ownership.inbox
        self._follower, self._transactions = follower, transactions
        self._sampler = PredictionSampler(state.queries, metrics)
        self._piling_since: float | None = None
        self._queue: list[int] = []  # partitions still to be applied in the present pass
        self.horizons: dict[int, int] = defaultdict(lambda: NEVER)
        self.is_flooded = False  # more events wait than all piles have room for
        self.has_backlog = False

    @property
    def is_settled(self) -> bool:
        return not self._unfinished() and self._inbox.is_at_end

    def step(self, more_is_coming: bool) -> bool:
        """Apply waiting events in one transaction. Returns whether there was work."""
        self._queue = [number for number in self._queue if number in self._ownership.active]
        try:
            self._queue = self._queue or self._next_pass(more_is_coming)
            if worked := bool(self._queue):
                self._apply()
        except OffsetGone:
            # Most likely this worker was replaced, and the new owner has deleted what it applied.
            self._ownership.claim_again()
            return True
        self.has_backlog = self.is_flooded or more_is_coming or bool(self._queue)
        return worked

    def _next_pass(self, more_is_coming: bool) -> list[int]:
        """The partitions to apply now, in order."""
        inbox = self._inbox
        self.is_flooded = inbox.read_all()
        by_weight = sorted(inbox.piles, key=lambda number: -inbox.piles[number].weight)
        if not (numbers := by_weight if self.is_flooded else self._unfinished()):
            self._piling_since = None
            return []
        self._piling_since = self._piling_since or time.monotonic()
        may_wait = more_is_coming and time.monotonic() - self._piling_since < self._pile_seconds()
        # The heaviest pile stands for the others, which are left in Kafka.
        if may_wait and not (self.is_flooded and inbox.read_one(numbers[0])):
            return []
        if self.is_flooded:
            inbox.ask_for_ends()
        self._piling_since = None
        return numbers

    def _pile_seconds(self) -> float:
        piles = self._inbox.piles.values()
        users = len(piles) * max(pile.batch.users.size for pile in piles)  # only one may have been read whole
        return min(_MOST_PILE_SECONDS, max(_LEAST_PILE_SECONDS, _PILE_SECONDS_FOR_A_USER * users))

    def _unfinished(self) -> list[int]:
        window = self._state.population.window
        return [
            number
            for number, pile in self._inbox.piles.items()
            if pile.end != pile.start or (window and window.due(self.horizons[number], number, 1))
        ]

    def _apply(self) -> None:
        inbox, changes = self._inbox, dict[int, list[Change]]()
        try:
            self._send_sketches(changes)
            ends = self._ownership.commit({}, {number: inbox.piles[number].end for number in changes})
        except Aborted as failure:
            inbox.resize(slow=isinstance(failure, InDoubt) or self._transactions.seconds > _SLOW_SECONDS)
            inbox.start(self._ownership.active)  # so that they are read again, under the new limit
            self._queue = []
            return
        finally:
            self._transactions.abandon()
        inbox.resize(slow=self._transactions.seconds > _SLOW_SECONDS)
        self._metrics.settled.set(0)  # before the counts move, or a reader could take them for final
        for number, some in changes.items():
            pile, position = inbox.take(number), ends.get((self._names.sketches, number))
            self._follower.commit(number, some, position, pile.arrived / SECOND if pile.batch.size else 0)
            self._queue.remove(number)
            ignored = sum(change.ignored for change in some)
            self._metrics.events.labels("accepted").inc(pile.batch.size - ignored)
            self._metrics.events.labels("ignored").inc(ignored)
            self._metrics.applied.inc(pile.batch.size)
            self._metrics.rejections.labels("malformed").inc(len(pile.rejected))

    def _send_sketches(self, changes: dict[int, list[Change]]) -> None:
        """Kafka takes each partition's sketches while the next one's are made."""
        inbox, started, weight = self._inbox, time.monotonic(), 0
        for place, number in enumerate(self._queue):
            if self.is_flooded:
                inbox.read_one(number, _FETCH_SECONDS)
            pile = inbox.piles[number]
            weight += pile.weight
            if changes and weight > inbox.room:
                break
            if self.is_flooded:
                inbox.fetch_only(self._queue[place + 1 : place + 2])
            changes[number] = self._sketch(number)
            self._transactions.send(
                {
                    (self._names.sketches, number): [it for c in changes[number] for it in c.records.items()],
                    (self._names.rejected, 0): [(None, record) for record in pile.rejected],
                }
            )
            if time.monotonic() - started > GATHERING_SECONDS:
                break

    def _sketch(self, number: int) -> list[Change]:
        population, pile = self._state.population, self._inbox.piles[number]
        fetch, horizon = self._state.fetcher(number), self.horizons[number]
        due = population.window.due(horizon, number, _EXPIRED_AT_ONCE) if population.window else []
        changes: list[Change] = []
        if pile.first_events:
            if not (self.has_backlog or self.is_flooded):
                self._sampler.observe(pile.first_events, pile.batch.size)
            changes += population.sketcher.apply(pile.batch, fetch, horizon)
        # Those with events have just been brought up to the horizon.
        due = [key for key in due if not any(key in change.records for change in changes)]
        return [*changes, *population.sketcher.expire(due, fetch, horizon)]
