"""What the other shards' workers say of themselves, and which of them to ask."""

import zlib
from collections.abc import Callable, Mapping
from typing import NamedTuple

import msgspec

from sketchcf.results import ShardUnavailable
from stream.steps.partitioning import Sharding

REPORT_SECONDS = 0.25  # at most, between a worker's reports
# After this long without one, a replica is asked in its place. After the second, it is taken for gone.
_LATE_SECONDS, _GONE_SECONDS = 1.0, 5.0


class Report(msgspec.Struct, frozen=True):
    ready: bool = False  # it has restored, and is not stopping
    current: bool = False  # its loop is running, and has kept up with its replicas
    has_backlog: bool = False
    positions: dict[int, int] = {}  # it has every sketch before these offsets. They never go back
    leading_times: list[int] = []  # see `Window`


class Peer(NamedTuple):
    worker: str  # a new name for each start
    shard: int
    report: Report
    heard_at: float


class Peers:
    """One thread tells it of reports, and any may ask."""

    def __init__(self, sharding: Sharding, own_name: str, clock: Callable[[], float]) -> None:
        self.shards = [shard for shard in range(sharding.shards) if shard != sharding.own]
        self._own_name, self._clock = own_name, clock
        self._peers: dict[str, Peer] = {}  # replaced, never changed

    def hear(self, worker: str, shard: int, report: Report) -> None:
        others = {it.worker: it for it in self._ready() if it.worker != worker}
        self._peers = (
            others | {worker: Peer(worker, shard, report, self._clock())} if report.ready else others
        )

    def missing(self) -> list[int]:
        """The shards that have no ready worker."""
        return sorted(set(self.shards) - {it.shard for it in self._ready()})

    def have_backlog(self) -> bool:
        return any(it.report.has_backlog for it in self._ready())

    def chosen(self, required: Mapping[int, int] | None = None) -> dict[int, Peer]:
        """For each shard, the best to ask of those who have the sketches before the `required` offsets."""
        now, required = self._clock(), required or {}

        def merit(peer: Peer) -> tuple[bool, bool, int]:
            # The hash spreads askers over replicas, and keeps each with one.
            affinity = zlib.crc32(f"{self._own_name}/{peer.worker}".encode()) * 0x9E3779B1 % 2**32
            return now - peer.heard_at < _LATE_SECONDS, peer.report.current, affinity

        fit = [
            it
            for it in self._ready()
            if all(at >= required.get(n, 0) for n, at in it.report.positions.items())
        ]
        return {peer.shard: peer for peer in sorted(fit, key=merit)}

    def all_chosen(self, required: Mapping[int, int]) -> dict[int, Peer]:
        """Raises ShardUnavailable unless every shard has one."""
        chosen = self.chosen(required)
        if lacking := [str(shard) for shard in self.shards if shard not in chosen]:
            some = f"shard {lacking[0]} has" if len(lacking) == 1 else f"shards {', '.join(lacking)} have"
            raise ShardUnavailable(f"{some} no ready worker")
        return chosen

    def _ready(self) -> list[Peer]:
        return [it for it in self._peers.values() if self._clock() - it.heard_at < _GONE_SECONDS]
