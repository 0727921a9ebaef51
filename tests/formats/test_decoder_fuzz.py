"""Whatever the bytes, each record is applied, rejected or ignored, and as it would be by itself."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sketchcf.events.times import SECOND
from stream.input.formats import FormatSettings, make_decoder
from stream.input.formats.settings import REGISTRY_FORMATS
from tests.formats.registry_server import RegistryServer
from tests.formats.support import NOW, change, encoded, rows, writer

GOOD = {"user": "u1", "item": "i9", "rating": 4.5, "timestamp": 1_700_000_000}
SPELLINGS = ["rate", "erase", "4.5", " 4 ", "LQ==", "2024-03-01T10:00:00Z", "1700000000.5", "\ud800", "1e400"]
scalars = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.integers(0, 2**64)
    | st.floats()
    | st.text(max_size=5)
    | st.sampled_from(SPELLINGS)
)
names = st.sampled_from(["id", "scale", "value", "ts_ms", "ts_us", "fields"])
anything = scalars | st.lists(scalars, max_size=2) | st.dictionaries(names, scalars, max_size=2)
events = st.dictionaries(st.sampled_from([*GOOD, "op", "event", "who"]), anything, max_size=2).map(
    lambda faults: GOOD | faults
)
table_rows = events | st.none() | st.just({"user": 0, "item": 0, "rating": 0})
changes = st.builds(
    lambda record, faults: record | faults,
    st.builds(change, st.sampled_from("crudtm"), table_rows, table_rows),
    st.dictionaries(st.sampled_from(["op", "source", "after", "before"]), anything, max_size=1),
)
wrapped = st.fixed_dictionaries({"schema": anything, "payload": changes | anything})


def damaged(records):
    def splice(record, at, length, noise):
        at %= len(record) + 1
        return record[:at] + noise + record[at + length :]

    return st.builds(splice, records, st.integers(0, 500), st.integers(0, 3), st.binary(max_size=3))


def batches(records):
    return st.lists(
        st.one_of(records, records, damaged(records), st.binary(max_size=20), st.none()), max_size=12
    )


def assert_accounted_for(decoder, values, keys=None):
    def decode(start, stop):
        received = np.full(stop - start, NOW * SECOND)
        return decoder.decode(values[start:stop], keys and keys[start:stop], received)

    whole, alone = decode(0, len(values)), [decode(at, at + 1) for at in range(len(values))]
    assert all(each.events.size or each.rejections or each.ignored for each in alone)
    assert rows(whole.events) == [row for each in alone for row in rows(each.events)]
    assert whole.ignored == sum(each.ignored for each in alone)
    assert [(bad.position, bad.reason) for bad in whole.rejections] == [
        (at, bad.reason) for at, each in enumerate(alone) for bad in each.rejections
    ]
    assert all(0 < len(bad.message.encode()) < 1000 for bad in whole.rejections)
    assert np.isfinite(whole.events.ratings).all()


@pytest.mark.parametrize("settings", [{}, {"user_field": "who.id"}, {"event_rating": ("rate=rate", "*=1")}])
@given(batches(events.map(encoded)))
def test_json(settings, values):
    assert_accounted_for(make_decoder(FormatSettings(**settings)), values)


@pytest.mark.parametrize("key_format", ["text", "integer", "json"])
@given(batches(anything.map(encoded).filter(bool)))
def test_keys(key_format, keys):
    decoder = make_decoder(FormatSettings(user_from_key=True, key_format=key_format))
    assert_accounted_for(decoder, [encoded(GOOD)] * len(keys), keys)


@pytest.mark.parametrize("timestamp_field", [None, "timestamp"])
@given(batches((changes | wrapped).map(encoded)))
def test_debezium(timestamp_field, values):
    decoder = make_decoder(FormatSettings(format="debezium", timestamp_field=timestamp_field))
    assert_accounted_for(decoder, values)


@pytest.mark.parametrize("kind", REGISTRY_FORMATS)
def test_registry_formats(kind):
    with RegistryServer() as registry:
        decoder = make_decoder(FormatSettings(format=kind, registry_url=registry.url))

        @given(batches(st.just(writer(registry.client, kind)(GOOD))))
        def check(values):
            assert_accounted_for(decoder, values)

        check()
