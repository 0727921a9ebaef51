"""The sketch step on Kafka: from the events topic to the sketches topic.

A pass applies each partition that has work, in as many transactions as their size asks for.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress

import numpy as np

from sketchcf.events import OP_BITS, RATE, SECOND
from sketchcf.queries import Queries
from sketchcf.results import ShardUnavailable, UnknownUserError
from sketchcf.sketch import Change
from stream.kafka.reader import OffsetGone
from stream.kafka.settings import TopicSettings
from stream.kafka.transactions import Aborted, InDoubt, Transactions
from stream.observability.metrics import Metrics
from stream.state.state import State
from stream.worker.event_buffer import EventBuffer
from stream.worker.follower import Committed
from stream.worker.ownership import Ownership
from stream.worker.scheduler import Timer

_FETCH_SECONDS = 0.5
_SAMPLED_RATINGS = 4


class SketchStage:
    def __init__(
        self,
        names: TopicSettings,
        state: State,
        queries: Queries,
        events: EventBuffer,
        ownership: Ownership,
        transactions: Transactions,
        metrics: Metrics,
    ) -> None:
        self._names, self._state, self._events, self._metrics = names, state, events, metrics
        self._population, self._queries, self._buffers = state.population, queries, events.buffers
        self._ownership, self._transactions = ownership, transactions
        self._pass: list[int] = []  # partitions still to be applied
        self._is_flooded = False  # more events wait than the buffers have room for

    @property
    def overflows(self) -> bool:
        return self._is_flooded or bool(self._pass)

    @property
    def buffered_users(self) -> int:
        """Only one partition may have been read whole, so it stands for the others."""
        return len(self._buffers) * max((it.batch.users.size for it in self._buffers.values()), default=0)

    def is_settled(self, horizon: int) -> bool:
        return not self._with_work(horizon) and self._events.is_at_end

    def adopt(self, starts: Mapping[int, int]) -> None:
        self._events.start(starts)

    def release(self, numbers: Collection[int]) -> None:
        self._events.stop(numbers)
        self._pass = [number for number in self._pass if number not in numbers]

    def plan(self, gathers: bool, horizon: int) -> bool:
        """Read events, unless a pass is under way. Returns whether there are any to apply now."""
        try:
            self._pass = self._pass or self._next_pass(gathers, horizon)
        except OffsetGone:
            self._start_over()
        return bool(self._pass)

    def sample_predictions(self) -> None:
        """Predict a few of the ratings that are about to be applied, for the metric of live error."""
        if events := self._buffers[self._pass[0]].first_events:
            rated = np.flatnonzero(events.ops & OP_BITS == RATE)
            some = events.take(np.random.default_rng().permutation(rated)[:_SAMPLED_RATINGS])
            with suppress(ShardUnavailable, UnknownUserError):
                predictions = self._queries.predict_many(some.users.to_text(), some.items.to_text())
                for prediction, rating in zip(predictions, some.ratings.tolist(), strict=True):
                    if prediction.fallback != "unknown-user":
                        self._metrics.prediction_error.observe((prediction.rating - rating) ** 2)

    def apply(self, horizon: int, is_time_up: Timer) -> list[Committed]:
        """Apply the next partitions of the pass in one transaction."""
        try:
            changes = self._send_sketches(horizon, is_time_up)
            ends = self._ownership.commit({number: self._buffers[number].end for number in changes})
        except OffsetGone:
            self._start_over()
            return []
        except Aborted as failure:
            self._events.resize(slow=isinstance(failure, InDoubt) or self._transactions.was_slow)
            self._events.start(self._ownership.active)  # so that they are read again, under the new limit
            self._pass = []
            return []
        finally:
            self._transactions.abandon()
        self._events.resize(slow=self._transactions.was_slow)
        self._pass = self._pass[len(changes) :]
        committed = []
        for number, some in changes.items():
            applied, position = self._events.take(number), ends.get((self._names.sketches, number))
            self._metrics.rejections.labels("malformed").inc(len(applied.rejected))
            arrived = applied.arrived / SECOND if applied.batch.size else np.nan
            committed.append(Committed(number, some, position, applied.batch.size, arrived))
        return committed

    def _start_over(self) -> None:
        """Most likely this worker was replaced, and the new owner has deleted what it applied."""
        self._ownership.give_up(list(self._ownership.active))

    def _next_pass(self, gathers: bool, horizon: int) -> list[int]:
        self._is_flooded = self._events.read_all()
        if not self._is_flooded:
            return [] if gathers else self._with_work(horizon)
        by_weight = sorted(self._buffers, key=lambda number: -self._buffers[number].weight)
        # The heaviest stands for the others, which are left in Kafka.
        if gathers and not self._events.read_one(by_weight[0]):
            return []
        self._events.ask_for_ends()
        return by_weight

    def _with_work(self, horizon: int) -> list[int]:
        return [number for number, it in self._buffers.items() if it.has_work(self._population, horizon)]

    def _send_sketches(self, horizon: int, is_time_up: Timer) -> dict[int, list[Change]]:
        """Kafka takes each partition's sketches while the next one's are made."""
        changes: dict[int, list[Change]] = {}
        weight = 0
        for place, number in enumerate(self._pass):
            if self._is_flooded:
                self._events.read_one(number, _FETCH_SECONDS)
            buffer = self._buffers[number]
            weight += buffer.weight
            if changes and weight > self._events.room:
                break
            if self._is_flooded:
                self._events.fetch_only(self._pass[place + 1 : place + 2])
            changes[number] = buffer.sketch(self._population, self._state.fetcher(number), horizon)
            sketches = [record for change in changes[number] for record in change.records.items()]
            rejected = [(None, record) for record in buffer.rejected]
            self._transactions.send(
                {(self._names.sketches, number): sketches, (self._names.rejected, 0): rejected}
            )
            if is_time_up():
                break
        return changes
