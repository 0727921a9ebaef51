"""The ways to open a state directory."""

import errno
import logging
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from sketchcf.events import IdColumn, ids
from sketchcf.settings import SearchSettings, SketchSettings
from sketchcf.sketch import SLICE
from stream.errors import StreamError
from stream.state.manifest import Manifest, read_manifest, require_usable
from stream.state.state import State
from stream.state.store import DamagedStore, DiskFull, Store, sketches_prefix

log = logging.getLogger(__name__)


def open_for_queries(
    directory: Path, hash_key: str, search: SearchSettings, only: list[str] | None = None
) -> State:
    """The sketches as they are now, or `only` some users'. A worker or `ingest` may be writing meanwhile."""
    manifest, store, settings = _open_to_read(directory, hash_key)
    return _loaded(
        State(directory, manifest, store, settings, search), only=ids(only).values if only else None
    )


def copy_sketches(directory: Path, hash_key: str) -> tuple[SketchSettings, list[tuple[bytes, bytes | None]]]:
    """The settings, and every record with its key. It serves the library, and so raises ValueError."""
    try:
        manifest, store, settings = _open_to_read(directory, hash_key)
        with closing(store):
            scans = (store.scan(sketches_prefix(number), SLICE) for number in manifest.sharding.kept)
            return settings, [record for scan in scans for some in scan for record in some.items()]
    except StreamError as error:
        raise ValueError(str(error)) from None


def _open_to_read(directory: Path, hash_key: str) -> tuple[Manifest, Store, SketchSettings]:
    manifest = read_manifest(directory)
    if manifest is None:
        raise StreamError(f"{directory} is not a state directory; `sketchcf ingest` or a worker makes one")
    if manifest.shards > 1:
        raise StreamError(
            f"{directory} holds only shard {manifest.shard} of {manifest.shards}; "
            "ask any worker with --url, which answers from all shards"
        )
    settings = manifest.settings(hash_key)
    manifest.require_settings(settings, directory)
    for _ in range(3):
        with suppress(DamagedStore):  # a writer may have replaced a file during the opening
            return manifest, Store(directory, writable=False), settings
    return manifest, Store(directory, writable=False), settings


def open_for_ingest(directory: Path, sketch: SketchSettings, search: SearchSettings) -> State:
    require_usable(directory, "ingest")
    manifest = read_manifest(directory) or _created(directory, Manifest.of(sketch))
    manifest.require_settings(sketch, directory)
    return _loaded(State(directory, manifest, Store(directory, writable=True), sketch, search))


def check_for_worker(directory: Path, sketch: SketchSettings) -> None:
    """What can be refused before Kafka is asked, and before any topic is made."""
    require_usable(directory, "worker")
    with suppress(DamagedStore):
        if manifest := read_manifest(directory):
            manifest.require_settings(sketch, directory)


def open_for_worker(
    directory: Path,
    wanted: Manifest,
    sketch: SketchSettings,
    search: SearchSettings,
    stale_seconds: float,
    progress: Callable[[float], None],
) -> State:
    """A worker's disk is a cache of the sketches topic, so one that cannot be trusted is emptied."""
    try:
        manifest = read_manifest(directory) or _created(directory, wanted)
        if manifest.source != wanted.source:
            raise StreamError(
                f"the state directory {directory} mirrors another topic ({manifest.source}); "
                "give another --state"
            )
        wanted.worker_id = manifest.worker_id
        state = State(directory, wanted, Store(directory, writable=True), sketch, search)
        with _abandoned_on_failure(state.store):
            if time.time() - (state.store.synced_at() or time.time()) > stale_seconds:
                raise DamagedStore("it is so old that it may have missed the removal of users")
            if manifest.sharding != wanted.sharding:
                _created(directory, wanted)
            _drop_other_shards(state)
        return _dated(_loaded(state, progress))
    except DamagedStore as error:
        log.warning("emptying the state directory, to restore it from Kafka", extra={"cause": str(error)})
    # A damaged manifest is found before RocksDB can say that another process has the lock.
    with suppress(DamagedStore):
        Store(directory, writable=True).close()
    shutil.rmtree(Store.path_in(directory), ignore_errors=True)
    manifest = _created(directory, wanted)
    return _dated(State(directory, manifest, Store(directory, writable=True), sketch, search))


def _drop_other_shards(state: State) -> None:
    """After a resharding. Kept here, they would miss erasures."""
    store, sharding = state.store, state.manifest.sharding
    others = [number for number in range(sharding.partitions) if number not in sharding.kept]
    positions = store.positions()
    held = [number for number in others if number in positions or any(store.scan(sketches_prefix(number), 1))]
    for number in held:
        store.drop_partition(number)
    if held:
        log.info("dropping the users of other shards", extra={"partitions": held})
        store.purge()


def _dated(state: State) -> State:
    """A store that is still restoring ages too."""
    if state.store.synced_at() is None:
        state.store.set_synced_at(int(time.time()))
    return state


def _created(directory: Path, manifest: Manifest) -> Manifest:
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)  # sketches hold ratings
        manifest.write(directory)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise DiskFull(directory) from None
        raise StreamError(f"cannot write to the state directory {directory}: {error.strerror}") from None
    return manifest


def _loaded(
    state: State, progress: Callable[[float], None] = lambda done: None, only: IdColumn | None = None
) -> State:
    with _abandoned_on_failure(state.store):
        state.load(progress, only)
    return state


@contextmanager
def _abandoned_on_failure(store: Store) -> Iterator[None]:
    try:
        yield
    except BaseException:
        store.abandon()
        raise
