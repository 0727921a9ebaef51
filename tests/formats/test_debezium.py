import pytest

from tests.formats.support import NOW, causes, change, decode, rows
from tests.support.oracle import standing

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
    records = change("c", ROW | {"timestamp": 500_000}), change("d", None, ROW | {"timestamp": 0})
    assert [row[3] for row in rows(changes(*records).events)] == [THEN, THEN]
    assert [row[3] for row in rows(changes(*records, timestamp_field="timestamp").events)] == [500_000, THEN]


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


@pytest.mark.parametrize("settings", [{}, {"timestamp_field": "at"}])
def test_changes_to_a_row_apply_in_topic_order(settings):
    snapshot, delete = change("r", ROW | {"at": THEN + 9}, seconds=THEN + 9), change("d", None, ROW)
    again = change("c", ROW | {"rating": 2, "at": THEN - 50}, seconds=THEN - 5)
    assert standing(changes(snapshot, delete, **settings).events) == {}
    assert standing(changes(snapshot, delete, again, **settings).events) == {("1", "a"): 2}
    assert standing(changes(snapshot, delete, again, delete, again, **settings).events) == {("1", "a"): 2}


def test_old_changes_do_not_bring_back_an_erased_user():
    erase = decode([{"op": "erase", "user": 1}])
    assert standing(erase.events, changes(change("r", ROW)).events) == {}


@pytest.mark.parametrize("flag", ["true", True])
@pytest.mark.parametrize("settings", [{}, {"constant_rating": 4}, {"event_rating": ("*=4",)}])
def test_a_flattened_delete_unrates(flag, settings):
    row = ROW | {"event": "buy", "timestamp": THEN, "__deleted": "false"}
    delete = row | {"rating": 0, "timestamp": 0, "__deleted": flag}
    assert standing(decode([row, delete], **settings).events) == {}
    assert standing(decode([row, delete, row], **settings).events) == {("1", "a"): 4}


def test_a_flattened_delete_in_the_schema_wrapper():
    fields = {f"{role}_field": f"payload.{role}" for role in ROW}
    assert rows(decode([{"payload": ROW | {"__deleted": "true"}}], **fields).events)[0][2] == "unrate"


def test_a_date_without_its_schema_counts_days():
    row = ROW | {"timestamp": 19_783}
    for batch in (
        changes(change("c", row), timestamp_field="timestamp"),
        decode([row | {"__deleted": "false"}]),
    ):
        assert rows(batch.events) == [("1", "a", 4, 1_709_251_200)]


def test_a_numeric_id_is_read_with_its_scale_and_refused_without():
    bare, uuid = ROW | {"user": "Kg=="}, "3q2+7wAAQACAAAAAAAAAAQ=="
    batch = changes(
        change("c", bare),
        change("d", None, bare),
        change("c", ROW | {"user": {"scale": 0, "value": "Kg=="}}),
        change("c", ROW | {"user": uuid}),
        wrapped(change("c", bare), user={"type": "string"}),
    )
    assert batch.events.users.to_text() == ["42", uuid, "Kg=="]
    assert list(causes(batch)) == [0, 1]
    assert "decimal.handling.mode=string" in causes(batch)[0]
    assert list(causes(decode([bare, bare | {"__deleted": "false"}]))) == [1]
