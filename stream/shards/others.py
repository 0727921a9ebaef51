"""The other shards, as a worker sees them. With one shard there are none, and nothing here runs."""

import logging
import time
from collections.abc import Callable, Mapping
from functools import partial

from msgspec.structs import replace

from sketchcf.shards import Holder, ShardedQueries, Shards
from stream.deployment.deployment import Deployment
from stream.observability.status import Status
from stream.shards.calls import Calls
from stream.shards.exchange import Exchange
from stream.shards.peers import Peers, Report
from stream.state.state import State

log = logging.getLogger(__name__)

_STALLED_SECONDS = 3.0  # without a turn of the loop


class OtherShards:
    def __init__(self, deployment: Deployment, state: State, status: Status) -> None:
        self._sharding = sharding = deployment.sharding
        self._state, self._status, self._holder = state, status, Holder(state.population, state.fetch)
        self._report, self._reported_at, self._missing = Report(), 0.0, list[int]()
        self._leading_times: dict[int, list[int]] = {}
        self._calls: Calls | None = None
        self.peers, self.queries = Peers(sharding, self._holder.token, time.monotonic), state.queries
        status.metrics.shard.labels(sharding.own, sharding.shards).set(1)
        for shard in self.peers.shards:
            status.metrics.shard_up.labels(shard).set_function(partial(self._is_up, shard))
        if self.peers.shards:
            exchange, reply = Exchange(deployment, status.metrics), partial(Shards.reply, self._holder)
            self._calls = Calls(exchange, self.peers, reply, self._present_report, status.metrics)
            self.queries = ShardedQueries(self._shards(self._calls, {}, lambda: None))

    def for_lists(self, required: Mapping[int, int]) -> Shards | None:
        """Only workers who have the sketches before those offsets, as they then stand, are asked."""
        return self._shards(self._calls, required, self._status.waiting) if self._calls else None

    def report(self, is_current: bool, has_backlog: bool) -> None:
        """For the loop to call in every turn, once the worker has restored."""
        if not self._calls:
            return
        self._calls.check()
        positions = {number: self._state.positions[number] for number in self._sharding.kept}
        self._reported_at = time.monotonic()
        self._announce(Report(True, is_current, has_backlog, positions, self._share_clock()))
        if (missing := self.peers.missing()) != self._missing:
            self._missing = missing
            if missing:
                log.warning("lists and queries wait for other shards", extra={"shards": missing})
            else:
                log.info("every shard has a ready worker")

    def leave(self) -> None:
        """So that nobody waits for this worker's answers."""
        self._announce(Report())

    def close(self) -> None:
        if self._calls:
            self.leave()
            self._calls.close()

    def _shards(self, calls: Calls, required: Mapping[int, int], waiting: Callable[[], None]) -> Shards:
        sharding, send = self._sharding, partial(calls.ask, required=required, waiting=waiting)
        return Shards(self._holder, sharding.own, sharding.shards, sharding.shard_of, send)

    def _is_up(self, shard: int) -> bool:
        return shard not in self.peers.missing()

    def _announce(self, report: Report) -> None:
        if self._calls and report != self._report:
            self._report = report
            self._calls.send_report()

    def _present_report(self) -> Report:
        is_stalled = time.monotonic() - self._reported_at > _STALLED_SECONDS
        return replace(self._report, current=False) if is_stalled else self._report

    def _share_clock(self) -> list[int]:
        """A window's time is that of all shards. Returns this one's part."""
        if not (window := self._state.population.window):
            return []
        self._leading_times |= {shard: it.report.leading_times for shard, it in self.peers.chosen().items()}
        window.hear_of([time for times in self._leading_times.values() for time in times])
        return window.leading_times()
