import pytest

from tests.formats.support import NOW, causes, change, decode, rows

THEN = NOW - 100
ROW = {"user": 1, "item": "a", "rating": 4}


def changes(*records, **settings):
    return decode(list(records), format="debezium", **settings)


def wrapped(payload, **columns):
    table = [{"field": name, **schema} for name, schema in columns.items()]
    return {"schema": {"fields": [{"field": "after", "fields": table}]}, "payload": payload}


@pytest.mark.parametrize("wrap", [wrapped, lambda payload: payload])
def test_writes_rate_deletes_unrate_and_tombstones_are_ignored(wrap):
    records = [
        change("r", ROW),
        change("c", ROW),
        change("u", ROW | {"rating": 2}, ROW),
        change("d", None, ROW),
    ]
    batch = changes(*map(wrap, records), None, {"schema": None, "payload": None}, change("m"))
    assert rows(batch.events) == [("1", "a", what, THEN) for what in (4, 4, 2, "unrate")]
    assert (batch.rejections, batch.ignored) == ([], 3)


def test_an_update_that_moves_a_rating_unrates_the_old_item():
    batch = changes(change("u", ROW | {"item": "b"}, ROW))
    assert rows(batch.events) == [("1", "a", "unrate", THEN), ("1", "b", 4, THEN)]


def test_a_column_dates_writes_only_when_asked_and_never_deletes():
    records = change("c", ROW | {"timestamp": 5}), change("d", None, ROW | {"timestamp": 0})
    assert [row[3] for row in rows(changes(*records).events)] == [THEN, THEN]
    assert [row[3] for row in rows(changes(*records, timestamp_field="timestamp").events)] == [5, THEN]


@pytest.mark.parametrize("before", [None, {"id": 7}, {"id": 7, "user": 0, "item": 0, "rating": 0}])
def test_a_delete_with_placeholders_names_the_remedy(before):
    batch = changes(change("d", None, before))
    assert batch.events.size == 0
    assert "REPLICA IDENTITY FULL" in causes(batch)[0]


def test_user_zero_can_unrate_item_zero():
    batch = changes(change("d", None, {"user": 0, "item": 0, "rating": 0}))
    assert rows(batch.events) == [("0", "0", "unrate", THEN)]


def test_decimals():
    def decimal(scale):
        return {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": scale}}

    batch = changes(
        wrapped(
            change("c", ROW | {"user": "Kg==", "rating": "LQ=="}), rating=decimal("1"), user=decimal("0")
        ),
        wrapped(change("c", ROW | {"rating": "/2o="}), rating=decimal("2")),
        change("c", ROW | {"rating": {"scale": 1, "value": "LQ=="}}),
        change("c", ROW | {"rating": "1000"}),
        change("c", ROW | {"rating": "LQ=="}),
    )
    assert [row[:3] for row in rows(batch.events)] == [
        ("42", "a", 4.5),
        ("1", "a", -1.5),
        ("1", "a", 4.5),
        ("1", "a", 1000),
    ]
    assert list(causes(batch)) == [4]
    assert "decimal.handling.mode=double" in causes(batch)[4]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (ROW, "--format json"),
        (change("t"), "truncate"),
        (change("x", ROW), "op is not c, r, u or d"),
        (change("c"), "no row in after"),
        (change("c", "{}"), "not a Debezium change event"),
        (change("c", ROW | {"rating": None}), "rating is missing"),
        (b"\0\0\0\0\1", "--registry-url"),
        (b"", "not valid JSON"),
    ],
)
def test_other_records_are_rejected(record, cause):
    batch = changes(None, record, change("c", ROW))
    assert rows(batch.events) == [("1", "a", 4, THEN)]
    assert cause in causes(batch)[1]
