"""All shards' totals for items, added up and kept for a moment. They grow with items, not with users."""

import copy
import math
import threading
import time
from contextlib import suppress

import numpy as np

from sketchcf.population.item_totals import ItemTotals, Scale
from sketchcf.population.population import SPARE_IDS, Population
from sketchcf.population.scale import Extremes, scale_of
from sketchcf.results import ShardUnavailable
from sketchcf.shards.asking import Shards
from sketchcf.shards.questions import Summarize, Summary
from sketchcf.sketch.hashing import Items

# Totals are used for at least this long, and for this many times as long as it took to add them up.
FRESH_SECONDS, _USE_PER_SECOND_OF_WORK = 1.0, 20


class AllTotals:
    def __init__(self, shards: Shards, fresh_seconds: float) -> None:
        self._shards, self._fresh_seconds = shards, fresh_seconds
        self._own = shards.holder.population
        self._summaries: dict[int, Summary] = {}
        self._scale: Scale | None = None
        self._items = Items(self._own.sketch_settings)
        self._current: Population | None = None
        self._lock, self._made_at, self._lifetime = threading.Lock(), -math.inf, fresh_seconds

    def current(self) -> Population:
        """A population without users that has them. It never changes, so queries share it.

        For one more lifetime after their first, the old totals serve while a thread makes new ones.
        """
        age = time.monotonic() - self._made_at
        if self._current is None or age >= 2 * self._lifetime:
            return self._renewed()
        if age >= self._lifetime and not self._lock.locked():
            threading.Thread(target=self._renew_quietly, name="totals", daemon=True).start()
        return self._current

    def _renew_quietly(self) -> None:
        with suppress(ShardUnavailable):  # a query will say so
            self._renewed()

    def _renewed(self) -> Population:
        with self._lock:
            if self._current is None or time.monotonic() - self._made_at >= self._lifetime:
                started = time.thread_time()
                if self._refresh() or self._current is None:
                    self._current = self._added_up()
                self._lifetime = self._fresh_seconds * max(
                    1, _USE_PER_SECOND_OF_WORK * (time.thread_time() - started)
                )
                # Totals without users would deny those who have come since.
                self._made_at = time.monotonic() if self._current.size else -math.inf
            return self._current

    def _refresh(self) -> bool:
        """Returns whether anything changed."""
        summaries, scale = dict(self._summaries), self._scale
        self._ask(summaries, scale)
        parts = [it.totals for it in summaries.values() if it.users]
        if parts:
            scale = scale_of(
                Extremes.merged([it.lows for it in parts]), Extremes.merged([it.highs for it in parts])
            )
        if any(it.scale != scale for it in parts):
            self._ask(summaries, scale)
        changed = any(summaries[shard] is not self._summaries.get(shard) for shard in summaries)
        self._summaries, self._scale = summaries, scale
        return changed

    def _ask(self, summaries: dict[int, Summary], scale: Scale | None) -> None:
        versions = {shard: it.version for shard, it in summaries.items() if it.totals.scale == scale}
        questions = [(shard, Summarize(scale, versions.get(shard))) for shard in range(self._shards.count)]
        summaries |= {shard: it for shard, it in enumerate(self._shards.ask(questions)) if it}

    def _added_up(self) -> Population:
        summaries = [it for it in self._summaries.values() if it.users]
        if self._items.size > 2 * sum(it.items.size for it in summaries) + SPARE_IDS:
            self._items = Items(self._own.sketch_settings)
        numbers = [self._items.add(it.items) for it in summaries]
        common = Population(self._own.sketch_settings, self._own.search_settings)
        common.items = common.sketcher.items = copy.deepcopy(self._items)
        common.size = sum(it.users for it in summaries)
        totals, latest = common.derived(ItemTotals), [common.trend.latest()]
        for summary, items in zip(summaries, numbers, strict=True):
            totals.add_part(summary.totals, items)
            latest.append(own := summary.latest.copy())
            own["user"], own["item"] = 0, items[own["item"]]
        common.trend.replace(np.zeros(1, np.int64), np.concatenate(latest).astype(latest[0].dtype), 1)
        common.trend.latest()  # sorts them, which no two queries may do at once
        return common
