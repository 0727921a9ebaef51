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
        self.sketcher, self.is_windowed = self.population.sketcher, sketch.window is not None
        stored = functools.partial(self.sketcher.stored, fetch=self.fetch)
        self.queries = Queries(self.population, stored)
        self.may_hold_erased = True  # in overwritten records. Whoever purges the store resets this
        self.positions = [0] * manifest.partitions  # the next offsets to read in the sketches topic

    @property
    def nbytes(self) -> int:
        return self.store.nbytes

    def load(self, progress: Callable[[float], None], only: IdColumn | None = None) -> None:
        """Read every stored sketch into memory, or `only` those of some users."""
        sketcher, partitions = self.sketcher, self.manifest.sharding.kept
        try:
            if only is not None:
                keys = sketcher.keys_of(only.to_bytes())
                found = {key: it for key, it in zip(keys, self.fetch(keys), strict=True) if it}
                self.population.load(sketcher.read(dict(found), fetch_nothing))
                return
            for partition, position in self.store.positions().items():
                self.positions[partition] = position
            for done, partition in enumerate(partitions):
                for stored in self.store.scan(sketches_prefix(partition), SLICE):
                    self.population.load(sketcher.read(stored, fetch_nothing), partition)
                    self.population.tidy_items()
                    # Keys are digests in ascending order, so their first byte tells how far the scan is.
                    progress((done + next(reversed(stored))[0] / 256) / len(partitions))
        except NewerFormatError as error:
            raise StreamError(f"in the state directory {self.directory}, {error}") from None
        except FormatError as error:
            raise DamagedStore(f"the state directory {self.directory} is damaged: {error}") from None

    def fetcher(self, partition: int) -> Fetch:
        return functools.partial(self.store.get, sketches_prefix(partition))

    def fetch(self, keys: list[bytes]) -> list[bytes | None]:
        """From any partition."""
        found = (self.fetcher(partition)(keys) for partition in self.manifest.sharding.kept)
        return [next(filter(None, records), None) for records in zip(*found, strict=True)]

    def read(self, records: dict[bytes, bytes | None], partition: int) -> Change:
        """The change that another worker's records stand for. Raises FormatError."""
        return self.sketcher.read(records, self.fetcher(partition))

    def commit(self, change: Change, partition: int) -> Array:
        """Store a change and show it to queries. Returns the users whose profile changed."""
        self.may_hold_erased = self.may_hold_erased or any(
            record is None or record[_MARK] != _NEVER_ERASED for record in change.records.values()
        )
        with self.population.between_queries():
            if change.records:
                self.store.write(sketches_prefix(partition), change.records)
            return self.population.load(change, partition)

    def set_position(self, partition: int, position: int) -> None:
        self.store.set_position(partition, position)
        self.positions[partition] = position

    def release_write_buffer(self) -> None:
        self.store.release_write_buffer()

    def close(self) -> None:
        with self.population.between_queries():
            self.store.close()
