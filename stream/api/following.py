"""A state directory and a catalog file that other processes may be writing."""

import gc
import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sketchcf.queries import Catalog, Queries
from stream.api.messages import unavailable
from stream.errors import StreamError
from stream.input.catalog import read_catalog
from stream.observability.metrics import Metrics
from stream.state.state import State
from stream.state.store import Store

log = logging.getLogger(__name__)

# A directory that never stops changing is read for at most a fifth of the time.
_REST_PER_SECOND_OF_READING = 4
UNREADABLE = "the state directory cannot be read"


class FollowedState:
    def __init__(self, directory: Path, open_state: Callable[[], State]) -> None:
        self._directory, self._open = directory, open_state
        self._read_files = self._files()
        self._next_look = 0.0
        self.current: Queries | None = open_state().queries

    def queries(self) -> Queries:
        current = self.current
        return unavailable(UNREADABLE) if current is None else current

    def refresh(self) -> None:
        """Read the directory again if it has changed. Queries under way finish on the old sketches."""
        started = time.monotonic()
        if started < self._next_look:
            return
        files, was_readable = self._files(), self.current is not None
        if files == self._read_files and was_readable:
            return
        try:
            self.current, self._read_files = self._open().queries, files
        except (StreamError, OSError) as error:
            # Not the old sketches: they may hold users who have since been erased.
            self.current = None
            if was_readable:
                log.warning(UNREADABLE, extra={"cause": str(error)})
        gc.collect()  # a state and its queries refer to each other
        self._next_look = time.monotonic() + _REST_PER_SECOND_OF_READING * (time.monotonic() - started)

    def _files(self) -> set[tuple[str, int, int]]:
        """RocksDB's data files. Its others change whenever anyone opens it."""
        files = set()
        with suppress(OSError), os.scandir(Store.path_in(self._directory)) as entries:
            for entry in entries:
                if entry.name.endswith((".log", ".sst")):
                    files.add((entry.name, entry.stat().st_size, entry.stat().st_mtime_ns))
        return files


class FollowedCatalog:
    def __init__(self, path: Path | None, metrics: Metrics) -> None:
        self._path, self._metrics = path, metrics
        self._read_version = self._last_seen = self._version()
        self._use(read_catalog(path))

    def refresh(self) -> None:
        """Read a changed file once two looks agree: half of one would let hidden items through."""
        before, self._last_seen = self._last_seen, self._version()
        if self._last_seen != before or before == self._read_version:
            return
        self._read_version = before
        try:
            catalog = read_catalog(self._path)
        except StreamError as error:
            self._metrics.catalog_up.set(0)
            log.error("the catalog cannot be read; the last one stays in use", extra={"cause": str(error)})
            return
        if self._version() == before:
            self._use(catalog)

    def _use(self, catalog: Catalog) -> None:
        self.current = catalog
        self._metrics.catalog_up.set(1)
        self._metrics.catalog_items.set(len(catalog))

    def _version(self) -> tuple[int, int, int] | None:
        with suppress(OSError):
            if self._path:
                found = self._path.stat()
                return found.st_ino, found.st_size, found.st_ctime_ns
        return None
