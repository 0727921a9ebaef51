"""Records of the events topic."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sketchcf import SketchSettings
from sketchcf.events.checks import CODES, Events, check
from sketchcf.sketch.grouping import Batch
from sketchcf.sketch.records import FormatError, NewerFormatError, sealed
from sketchcf.sketch.sketcher import Sketcher
from stream.input.decoded import Decoded
from stream.steps.intake import IntakeBatch
from stream.steps.packing import pack, unpack
from stream.steps.partitioning import partitions_of

IDS = st.text(min_size=1, max_size=12)
ROWS = st.lists(
    st.tuples(IDS, IDS, st.integers(-5, 5), st.none() | st.integers(0, 10**9), st.sampled_from(list(CODES))),
    min_size=1,
    max_size=20,
)


def checked(rows):
    return check(*map(list, zip(*rows, strict=True)), received=np.full(len(rows), 2 * 10**18))[0]


def plain(events):
    numbers = (column.tolist() for column in (events.codes, events.ratings, events.times))
    return list(zip(events.users.to_text(), events.items.to_text(), *numbers, strict=True))


@given(ROWS, st.integers(1, 5))
def test_each_partition_gets_its_users_events_in_order(rows, partitions):
    events, batch = checked(rows), IntakeBatch(partitions)
    batch.add(Decoded(events, []), len(rows), 77, [])
    owners = partitions_of(events.users, partitions)
    batch.route()
    assert set(batch.packed) == set(owners.tolist())
    for partition, (record,) in batch.packed.items():
        assert plain(unpack(record).events) == plain(events.take(np.flatnonzero(owners == partition)))
        assert unpack(record).arrived == 77


@pytest.mark.parametrize(("count", "length"), [(60_000, 1), (1500, 1024)])
def test_large_batches_are_split_to_fit_kafka(count, length):
    events = checked([(str(n).rjust(length, "u"), "i" * length, 1, n, "rate") for n in range(count)])
    records = list(pack(events, 0, count, 0))
    assert len(records) > 2 and max(map(len, records)) < 500_000
    assert plain(Events.concat([unpack(record).events for record in records])) == plain(events)


@given(ROWS, st.data())
def test_damage_gives_an_error_or_events_that_are_safe_to_apply(rows, data):
    (record,) = pack(checked(rows), 0, len(rows), 0)
    sketcher = Sketcher(SketchSettings(k=4))
    for _ in range(20):
        body = bytearray(record[:-4])
        body[data.draw(st.integers(0, len(body) - 1))] ^= data.draw(st.integers(1, 255))
        body = bytes(body[: len(body) - data.draw(st.sampled_from([0, 0, 0, 1, 20]))])
        with pytest.raises(FormatError):
            unpack(body + record[-4:])
        try:
            events = unpack(sealed(body)).events
        except FormatError:
            continue
        assert events.users.offsets[-1] == len(events.users.data)
        assert events.items.offsets[-1] == len(events.items.data)
        for change in sketcher.apply(Batch(events), lambda keys: [None] * len(keys)):
            assert sketcher.decode(list(change.records.values())).users.size == len(change.records)


@given(st.binary(max_size=60))
def test_noise_is_refused(noise):
    with pytest.raises(FormatError):
        unpack(noise)


def test_a_newer_version_is_refused_by_name():
    with pytest.raises(NewerFormatError, match="format version 3"):
        unpack(sealed(b"\x03" + bytes(12)))
