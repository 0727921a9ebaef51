"""All shards but the first, played by one process without users, in the workers' own protocol."""

import copy
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import numpy as np

from sketchcf.events import IdColumn
from sketchcf.shards.asking import decode, encode
from sketchcf.shards.matches import Matches
from sketchcf.shards.questions import AnyQuestion, Compare, Search
from sketchcf.similarity.estimates import no_estimates
from stream.deployment.deployment import Deployment
from stream.observability.metrics import Metrics
from stream.shards.calls import Calls
from stream.shards.exchange import Exchange
from stream.shards.peers import Peers, Report


def estimates_of(scores: np.ndarray) -> np.ndarray:
    estimates = no_estimates(scores.shape)
    estimates["jaccard"], estimates["shared"] = scores, 1
    estimates["kendall"] = estimates["spearman"] = np.nan
    return estimates


class StandIn(ExitStack):
    """A listed user always has the `usual_score` for the size of the list's owner. A search finds nobody."""

    def __init__(self, deployment: Deployment, usual_score: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__()
        self._topic, self._usual_score = deployment.names.sketches, usual_score
        self._producer = deployment.cluster.producer({"linger.ms": 1, "compression.type": "lz4"})
        self._positions = dict.fromkeys(range(1, deployment.sharding.shards), 0)  # a shard has one partition
        self._calls: dict[int, Calls] = {}
        metrics = Metrics()
        metrics.topic_roles = {deployment.names.exchange: "exchange"}
        for shard in self._positions:
            own = copy.copy(deployment)
            own.sharding = deployment.sharding._replace(own=shard)
            peers = Peers(own.sharding, "stand-in", time.monotonic)
            peers.shards = [0]
            self._calls[shard] = Calls(
                Exchange(own, metrics), peers, self._reply, partial(self._report, shard), metrics
            )
            self.callback(self._calls[shard].close)

    def write(self, sketches: list[tuple[int, bytes, bytes]]) -> None:
        """Takes each one's shard, key and record."""
        for shard, key, record in sketches:
            self._producer.produce(self._topic, record, key, shard)
        self._producer.flush(30)
        for shard, _, _ in sketches:
            self._positions[shard] += 1
        for calls in self._calls.values():
            calls.send_report()

    def ask(self, shard: int, search: Search) -> float:
        """On behalf of that shard. Returns the seconds until the answer."""
        start = time.perf_counter()
        self._calls[shard].ask([(0, encode(search))], {}, lambda: None)
        return time.perf_counter() - start

    def _report(self, shard: int) -> Report:
        return Report(ready=True, current=True, positions={shard: self._positions[shard]})

    def _reply(self, message: bytes) -> bytes:
        question, nobody = decode(message, AnyQuestion), np.zeros(0, np.int64)
        if isinstance(question, Compare):
            return encode(
                estimates_of(self._usual_score(question.askers.heads["size"])[question.pairs.askers])
            )
        return encode(Matches(nobody, IdColumn.blank(0), no_estimates((0,)), nobody))
