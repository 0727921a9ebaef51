from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sketchcf.events import columns, times
from sketchcf.events.checks import ERASE, RATE, UNRATE, check
from sketchcf.events.reasons import Reason
from sketchcf.events.times import DAY, SECOND, ReadingClock

NOW = 1_750_000_000 * SECOND
CONTAINERS = {
    "list": list,
    "numpy": np.array,
    "pandas": pd.Series,
    "category": lambda values: pd.Series(values, dtype="category"),
    "polars": pl.Series,
    "arrow": pa.array,
    "arrow slice": lambda values: pa.chunked_array([values, values])[len(values) :],
    "arrow offset": lambda values: pa.array(values + values)[len(values) :],
}


@pytest.mark.parametrize("make", CONTAINERS.values(), ids=CONTAINERS)
def test_every_kind_of_column_gives_the_same_events(make):
    given_columns = [42, -(2**63)], ["007", "é"], [0.0, -1.5], [1_700_000_000, 1_700_000_000_001]
    for values in given_columns, [list(map(str, column)) for column in given_columns]:
        events, reasons = check(*map(make, values), received=np.full(2, NOW))
        assert not reasons.any()
        assert events.users.to_text() == ["42", str(-(2**63))]
        assert events.items.to_text() == ["007", "é"]
        assert events.ratings.tolist() == [0, -1.5]
        assert events.times.tolist() == [1_700_000_000 * SECOND, 1_700_000_000_001_000_000]


@pytest.mark.parametrize("make", [list, pd.Series, pl.Series, pa.array])
def test_nulls_are_missing(make):
    moments = [datetime(2024, 1, 1), None, datetime(2024, 1, 1), datetime(2024, 1, 1)]
    users, ratings = make(["a", "b", None, "d"]), make(["1", "2", "3", None])
    events, reasons = check(users, [1] * 4, ratings, make(moments), received=np.full(4, NOW))
    assert reasons.tolist() == [0, 0, Reason.MISSING_USER, Reason.MISSING_RATING]
    assert events.times.tolist() == [1_704_067_200 * SECOND, NOW]


def test_only_a_rating_needs_a_rating_and_an_erase_needs_no_item():
    ops = [None, " Unrate", "erase", "unrate", "drop"]
    events, reasons = check(
        [1] * 5, [2, 2, 2, None, 2], [3, "x", None, None, 3], ops=ops, received=np.full(5, NOW)
    )
    assert reasons.tolist() == [0, 0, 0, Reason.MISSING_ITEM, Reason.BAD_OP]
    assert events.ops.tolist() == [RATE, UNRATE, ERASE]
    assert (events.items.to_text(), events.ratings.tolist()) == (["2", "2", ""], [3, 0, 0])


def test_a_time_may_be_up_to_a_day_ahead():
    _, reasons = check([1, 1], [1, 1], [1, 1], [NOW + DAY, NOW + DAY + 1], received=np.full(2, NOW))
    assert reasons.tolist() == [0, Reason.FUTURE_TIMESTAMP]


def test_wrong_shapes_are_errors():
    with pytest.raises(ValueError, match="differ in length"):
        check([1, 2], [1], [1, 2], received=np.full(2, NOW))
    with pytest.raises(TypeError, match="single str"):
        check("ab", [1, 2], [1, 2], received=np.full(2, NOW))


def test_ids():
    good = [2**64, np.int32(7), Decimal(12), UUID(int=1), "x" * 1024]
    names, missing, bad = columns.ids([*good, None, "", 1.0, True, b"a", "é" * 513])
    assert names.to_text()[:5] == list(map(str, good))
    assert missing.tolist() == [False] * 5 + [True] * 2 + [False] * 4
    assert bad.tolist() == [False] * 7 + [True] * 4


@pytest.mark.parametrize("beside", [1, "1", None, Decimal(1)])
@pytest.mark.parametrize(
    "value", [True, "1_0", "nan", float("inf"), 1e39, 10**400, [1], "x"], ids=lambda v: str(v)[:9]
)
def test_a_bad_rating_is_bad_beside_any_other(value, beside):
    _, missing, bad = columns.ratings([value, beside])
    assert (missing.tolist(), bad.tolist()) == ([False, beside is None], [True, False])


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0, 0),
        (10**11, 10**17),
        (10**14, 10**17),
        (10**17, 10**17),
        (1_700_000_000.25, 1_700_000_000_250_000_000),
        ("1700000000.25", 1_700_000_000_250_000_000),
        (1_700_000_000_123_456_789, 1_700_000_000_123_456_789),
        ("1970-01-02", DAY),
        (date(1970, 1, 2), DAY),
        ("1970-01-01t00:00:01.123456789z", 1_123_456_789),
        ("1970-01-01 00:00:01.1234567891Z", 1_123_456_789),
        ("1970-01-01T01:00+0100", 0),
        *((bad, None) for bad in (-1, 10**11 - 1, 2**63, "9" * 19, float("inf"), True, "2023-02-29")),
        *((bad, None) for bad in ("1970-01-01T00:00:00+01:00", "2024-01-01T24:01:00Z", "2263-01-01")),
    ],
)
@pytest.mark.parametrize("beside", [1, 1.5, "1", None, date(2000, 1, 1)])
def test_a_time_reads_the_same_beside_any_other(value, expected, beside):
    values, missing, bad = times.timestamps([value, beside])
    assert (None if bad[0] else values[0], missing[0]) == (expected, False)


zones = st.integers(-1439, 1439).map(lambda minutes: timezone(timedelta(minutes=minutes)))


@given(st.lists(st.datetimes(datetime(1970, 1, 3), datetime(2262, 1, 5), timezones=zones), min_size=1))
def test_rfc_3339_agrees_with_the_standard_library(moments):
    expected = [
        (each - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1) * 1000 for each in moments
    ]
    assert times.timestamps([each.isoformat() for each in moments]).values.tolist() == expected


@given(st.integers(0, 31), st.text("0123456789-+:.TZ ", max_size=2), st.integers(0, 32))
def test_arrow_takes_no_text_that_the_standard_library_refuses(at, noise, length):
    text = "2024-02-29T23:59:59.123456+05:30"
    text = (text[:at] + noise + text[at + 1 :])[:length]
    quick, slow = times.timestamps([text]), times.timestamps([text, date(2000, 1, 1)])
    assert quick.bad[0] == slow.bad[0]
    assert quick.bad[0] or quick.values[0] == slow.values[0]


@pytest.mark.parametrize("zone", ["", "Z"])
@pytest.mark.parametrize("odd", ["2600-01-01T00:00:00", "1400-01-01T00:00:00", "2023-02-29T00:00:00", "0x10"])
def test_one_bad_date_spoils_no_other(odd, zone):
    values, missing, bad = times.timestamps([f"1970-01-02T00:00:00{zone}", odd + zone, "", "5"])
    assert (values[0], values[3]) == (DAY, 5 * SECOND)
    assert (bad.tolist(), missing.tolist()) == ([False, True, False, False], [False, False, True, False])


def test_the_reading_clock_never_goes_back_and_has_no_tag(monkeypatch):
    clock, readings = ReadingClock(), iter([5_123, 2_000, 7_999])
    monkeypatch.setattr("time.time_ns", lambda: next(readings))
    assert [*clock.advance(2), *clock.advance(1), *clock.advance(1)] == [5_000, 5_000, 5_000, 7_000]
