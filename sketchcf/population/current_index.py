"""The index over everyone, kept true through changes, and built anew when they have worn it.

A small index is dropped, and built when it is next needed. For a worker, a large one is renewed
without holding up the stream or the queries:

1. The table of profiles is frozen: from now on it only appends, so a copy of its heads stays true.
2. A thread builds the new index from that copy, while the old one takes changes and answers.
3. The users who changed meanwhile are taken out of the new one as they were, and put in as they are.
"""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from sketchcf.index.base import Index
from sketchcf.index.derived import Maintained
from sketchcf.kernels.compiled import Array
from sketchcf.sketch.profiles import ProfileTable

log = logging.getLogger(__name__)

_MOST_CHANGES = 20_000  # catching up with more would itself hold up the stream


class _Renewal(NamedTuple):
    frozen: ProfileTable
    built: Future[Index]
    changed: list[Array]


class CurrentIndex:
    def __init__(
        self,
        table: ProfileTable,
        build: Callable[[ProfileTable], Index],
        lock: AbstractContextManager[object],
        large_from: float,
    ) -> None:
        """An index is large from this many bytes of profiles."""
        self._table, self._build, self._lock, self._large_from = table, build, lock, large_from
        self._index: Index | None = None
        self._renewal: _Renewal | None = None
        self._is_renewed = self._must_regroup = False

    @property
    def nbytes(self) -> int:
        return index.nbytes if (index := self._index) else 0

    def get(self) -> Index:
        with self._lock:
            self._index = self._index or self._build(self._table)
            return self._index

    def remove(self, users: Array) -> None:
        """These users' profiles are about to change."""
        if self._renewal:
            self._renewal.changed.append(users)
        index = self._index
        if isinstance(index, Maintained) and (self._is_large() or not index.prefers_rebuild(len(users))):
            index.remove(users)
        else:
            self._index = None

    def add(self, users: Array) -> None:
        if isinstance(self._index, Maintained):
            self._index.add(users)

    def guards_changed(self, users: Array, regroup: bool) -> None:
        if len(users):
            self._must_regroup |= regroup
            if self._index:
                self._index.guards_changed(users)

    def renumber(self, kept_items: Array | None) -> None:
        """Items are about to be numbered anew, with the old numbers given, or else users are."""
        if self._renewal:
            self._renewal.built.result()
            self._table.thaw()
            self._renewal, self._must_regroup = None, True
        if kept_items is None or not (
            self._is_large() and self._index and self._index.renumber_items(kept_items)
        ):
            self._index = None

    def renew(self, wait: bool, wants_fresh: bool) -> bool:
        """Start or finish a renewal, if one is due. Returns whether a search should go ahead now."""
        self._is_renewed, index = True, self._index
        is_worn = self._must_regroup or (isinstance(index, Maintained) and index.prefers_rebuild(0))
        if (is_worn or not index) and not self._renewal:
            self._must_regroup = False
            if not self._is_large():
                with self._lock:
                    self._index = None
                return True
            frozen, builder = self._table.freeze(), ThreadPoolExecutor(1, "index")
            self._renewal = _Renewal(frozen, builder.submit(self._build, frozen), [np.zeros(0, np.int64)])
            builder.shutdown(wait=False)
        if self._renewal and (wait or self._renewal.built.done()):
            self._finish(self._renewal)
        return not (self._renewal and (wants_fresh or not self._index))

    def _is_large(self) -> bool:
        return self._is_renewed and self._table.nbytes >= self._large_from

    def _finish(self, renewal: _Renewal) -> None:
        index, changed = renewal.built.result(), np.unique(np.concatenate(renewal.changed))
        self._renewal = None
        self._table.thaw()
        if self._index and len(changed) > _MOST_CHANGES:
            self._must_regroup = True  # try again
            return
        assert isinstance(index, Maintained)
        renewal.frozen.grow(len(self._table.guards))
        index.remove(changed)
        index.use(self._table)
        index.add(changed)
        index.guards_changed(np.arange(len(self._table.guards)))
        with self._lock:
            self._index = index
        log.info("renewed the index", extra={"caught_up": len(changed)})
