import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sketchcf.events.checks import CODES, IN_ORDER, check
from sketchcf.events.times import SECOND
from stream.input.formats.canonical import encode_events
from tests.formats.support import NOW, decode, rows


def events_of(*records):
    users, items, ratings, times, ops = map(list, zip(*records, strict=True))
    moments = np.array(times, "datetime64[ns]")
    return check(users, items, ratings, moments, ops, received=np.full(len(users), NOW * SECOND))[0]


def test_records_are_plain():
    assert encode_events(events_of((1, "é", 4.3, SECOND, "rate"), (1, 2, 0, 5, "erase"))) == [
        '{"user":"1","item":"é","rating":4.3,"timestamp":1}'.encode(),
        b'{"user":"1","timestamp":"1970-01-01T00:00:00.000000005Z","op":"erase"}',
    ]


ids = st.text(min_size=1)
ratings = st.floats(width=32, allow_nan=False, allow_infinity=False)
times = st.none() | st.integers(0, NOW * SECOND) | st.integers(0, NOW).map(lambda seconds: seconds * SECOND)


@given(st.lists(st.tuples(ids, ids, ratings, times, st.sampled_from(list(CODES))), min_size=1))
def test_records_decode_to_the_same_events(records):
    events = events_of(*records)
    decoded = decode(encode_events(events)).events
    assert rows(decoded) == rows(events)
    assert decoded.codes.tolist() == events.codes.tolist()
    for record, time, code in zip(records, decoded.times.tolist(), decoded.codes, strict=True):
        assert code & IN_ORDER or time == record[3]


def test_undated_and_future_rows_are_sent_without_a_date():
    events = events_of((1, 2, 5, None, "raise"), (1, 2, 0, (NOW + 600) * SECOND, "erase"))
    assert encode_events(events) == [
        b'{"user":"1","item":"2","rating":5.0,"op":"raise"}',
        b'{"user":"1","op":"erase"}',
    ]
