"""Whatever happens to its files, a worker's directory holds a true past state or is emptied."""

import math
import os
import random
import shutil

import pytest

from sketchcf.settings import SearchSettings, SketchSettings
from sketchcf.sketch.grouping import Batch
from stream.errors import StreamError
from stream.state.manifest import Manifest
from stream.state.opening import check_for_worker, open_for_worker
from stream.steps.partitioning import Sharding
from tests.faults import disks
from tests.support.oracle import Event, as_events

SETTINGS = SketchSettings(k=8)
USERS_A_BATCH = 100


def opened(directory, stale_seconds=math.inf):
    check_for_worker(directory, SETTINGS)
    wanted = Manifest.of(SETTINGS, Sharding(1), "a topic")
    return open_for_worker(directory, wanted, SETTINGS, SearchSettings(), stale_seconds, lambda done: None)


def add_batch(state):
    """Add new users, and keep the position equal to the number of users."""
    first = state.population.size
    events = [Event("rate", f"u{first + n}", f"i{n}", 1, 1) for n in range(USERS_A_BATCH)]
    for change in state.population.sketcher.apply(Batch(as_events(events)), state.fetcher(0)):
        state.commit(change, 0)
    state.store.set_position(0, state.population.size)


@pytest.fixture
def crashed(tmp_path):
    """A directory as a crash leaves it, with three lives' records in tables and in the log."""
    for life in range(3):
        state = opened(tmp_path / f"life-{life}")
        add_batch(state)
        if life == 1:
            state.store.purge()
        add_batch(state)
        shutil.copytree(state.directory, tmp_path / f"life-{life + 1}")
        state.close()
    return tmp_path / "life-3"


def test_no_damage_leaves_a_position_ahead_of_the_sketches(crashed, tmp_path):
    sizes = set()
    for seed in range(40):
        directory = shutil.copytree(crashed, tmp_path / "damaged")
        harm = disks.corrupt(directory, random.Random(seed))
        state = opened(directory)
        size, position = state.population.size, state.store.positions().get(0, 0)
        assert size in (position, position + USERS_A_BATCH), harm
        add_batch(state)
        state.close()
        state = opened(directory)
        assert state.population.size == size + USERS_A_BATCH, harm
        state.close()
        sizes.add(size)
        shutil.rmtree(directory)
    assert {0, 6 * USERS_A_BATCH} <= sizes


def test_a_table_that_rocksdb_silently_drops_is_missed(crashed, tmp_path, caplog):
    (manifest,) = crashed.rglob("MANIFEST-*")
    for lost in range(0, 300, 20):
        directory = shutil.copytree(crashed, tmp_path / f"lost-{lost}")
        os.truncate(directory / manifest.relative_to(crashed), manifest.stat().st_size - lost)
        state = opened(directory)
        assert state.population.size == state.store.positions().get(0, 0)
        state.close()
    assert any("some writes are missing" in getattr(record, "cause", "") for record in caplog.records)


def test_a_directory_in_use_is_not_emptied_even_if_it_looks_damaged(crashed):
    state = opened(crashed)
    (crashed / "sketchcf-worker.json").write_text("{")
    with pytest.raises(StreamError, match="in use by another process"):
        opened(crashed)
    assert state.store.positions() == {0: 6 * USERS_A_BATCH}
    assert list(crashed.rglob("*.sst"))
    state.close()


@pytest.mark.parametrize(("weeks", "users"), [(0, 6 * USERS_A_BATCH), (3, 0)])
def test_a_directory_older_than_the_tombstones_is_emptied(crashed, weeks, users):
    disks.backdate(crashed, weeks)
    state = opened(crashed, stale_seconds=86_400)
    assert state.population.size == users
    state.close()


def test_a_directory_is_dated_from_its_making(tmp_path):
    state = opened(tmp_path / "new", stale_seconds=86_400)
    add_batch(state)
    state.close()
    state = opened(tmp_path / "new", stale_seconds=-1)
    assert state.population.size == 0
    state.close()
