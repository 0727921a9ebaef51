"""Committed sketches, on disk and in memory together."""

import functools
from collections.abc import Callable
from pathlib import Path

from sketchcf.events import NEVER, IdColumn
from sketchcf.kernels import Array
from sketchcf.population import Population
from sketchcf.queries import Queries
from sketchcf.settings import SearchSettings, SketchSettings
from sketchcf.sketch import SLICE, Change, Fetch, FormatError, NewerFormatError, fetch_nothing
from stream.errors import StreamError
from stream.state.manifest import Manifest
from stream.state.store import DamagedStore, Store, sketches_prefix

# Where a record has the time of its user's last erase (docs/formats.md), and what stands there without one.
_MARK, _NEVER_ERASED = slice(23, 31), NEVER.to_bytes(8, "little", signed=True)


class State:
    def __init__(
        self,
        directory: Path,
        manifest: Manifest,
        store: Store,
        sketch: SketchSettings,
        search: SearchSettings,
    ) -> None:
        self.directory, self.manifest, self.store = directory, manifest, store
        self.population = Population(sketch, search)
        stored = functools.partial(self.population.sketcher.stored, fetch=self._fetch_anywhere)
        self.queries = Queries(self.population, stored)
        self.may_hold_erased = True  # in overwritten records. Whoever purges the store resets this

    def load(self, progress: Callable[[float], None], only: IdColumn | None = None) -> None:
        """Read every stored sketch into memory, or `only` those of some users."""
        sketcher, partitions = self.population.sketcher, self.manifest.partitions
        try:
            if only is not None:
                keys = sketcher.keys_of(only.to_bytes())
                found = {key: it for key, it in zip(keys, self._fetch_anywhere(keys), strict=True) if it}
                self.population.load(sketcher.read(dict(found), fetch_nothing))
                return
            for partition in range(partitions):
                for stored in self.store.scan(sketches_prefix(partition), SLICE):
                    self.population.load(sketcher.read(stored, fetch_nothing), partition)
                    self.population.tidy_items()
                    # Keys are digests in ascending order, so their first byte tells how far the scan is.
                    progress((partition + next(reversed(stored))[0] / 256) / partitions)
        except NewerFormatError as error:
            raise StreamError(f"in the state directory {self.directory}, {error}") from None
        except FormatError as error:
            raise DamagedStore(f"the state directory {self.directory} is damaged: {error}") from None

    def fetcher(self, partition: int) -> Fetch:
        return functools.partial(self.store.get, sketches_prefix(partition))

    def _fetch_anywhere(self, keys: list[bytes]) -> list[bytes | None]:
        found = (self.fetcher(partition)(keys) for partition in range(self.manifest.partitions))
        return [next(filter(None, records), None) for records in zip(*found, strict=True)]

    def commit(self, change: Change, partition: int) -> Array:
        """Store a change and show it to queries. Returns the users whose profile changed."""
        with self.population.lock:
            if change.records:
                self.store.write(sketches_prefix(partition), change.records)
            self.may_hold_erased = self.may_hold_erased or any(
                record is None or record[_MARK] != _NEVER_ERASED for record in change.records.values()
            )
            return self.population.load(change, partition)

    def close(self) -> None:
        with self.population.lock:
            self.store.close()
