import gzip
import io
import json
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from sketchcf.events.reasons import Reason
from sketchcf.events.times import SECOND
from stream.errors import StreamError
from stream.input.decoded import Rejection
from stream.input.files import FileSettings, blocks, parquet, read_files, report
from stream.input.formats import FormatSettings
from stream.input.formats.canonical import encode_events
from tests.files.support import read
from tests.formats.support import causes, rows
from tests.support import datasets

RECORDS = [
    {"userId": 42, "movieId": "007", "rating": 4.5, "timestamp": 1_700_000_000},
    {"userId": 2**62 + 1, "movieId": "é", "rating": 0.0, "timestamp": 1_700_000_001},
]
ROWS = [(str(record["userId"]), *list(record.values())[1:]) for record in RECORDS]


def as_parquet(table):
    content = io.BytesIO()
    pyarrow.parquet.write_table(table, content)
    return content.getvalue()


KINDS = {
    "csv": "".join(",".join(map(str, row)) + "\n" for row in [RECORDS[0], *ROWS]).encode(),
    "json lines": "\n\n".join(map(json.dumps, RECORDS)).encode(),
    "json array": json.dumps(RECORDS, indent=2).encode(),
    "dump": "\n".join(json.dumps({"key": None, "value": record}) for record in RECORDS).encode(),
    "parquet": as_parquet(pa.Table.from_pylist(RECORDS)),
}


class Pipe(io.BytesIO):
    def seekable(self):
        return False


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_file_gives_the_same_events(read_content, monkeypatch, kind, pack):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Pipe(pack(KINDS[kind]))))
    for batch in read_content(pack(KINDS[kind])), read("-"):
        assert (rows(batch.events), batch.rejections) == (ROWS, [])


@pytest.mark.parametrize("kind", ["csv", "json lines", "parquet"])
def test_files_come_in_bounded_batches(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(blocks, "BLOCK_CHARACTERS", 40)
    monkeypatch.setattr(parquet, "BATCH_ROWS", 1)
    (tmp_path / "file").write_bytes(KINDS[kind])
    batches = read_files([str(tmp_path / "file")], FormatSettings(), FileSettings())
    assert [rows(batch.events) for _, batch in batches] == [ROWS[:1], ROWS[1:]]


def test_reading_does_not_import_pandas(tmp_path):
    for kind, content in KINDS.items():
        (tmp_path / kind).write_bytes(content)
    script = (
        "import sys; from stream.input.files import *; from stream.input.formats import *;"
        "batches = list(read_files(sys.argv[1:], FormatSettings(), FileSettings()));"
        "print(len(batches), 'pandas' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, *tmp_path.iterdir()], text=True)
    assert output == f"{len(KINDS)} False\n"


def test_json_lines_are_named_by_line_even_when_the_first_is_damaged(read_content):
    batch = read_content(b'rId": 1}\n\n' + KINDS["json lines"] + b'\n{"userId": "\xff"}\n{"userId": 1}\n')
    assert rows(batch.events) == ROWS
    assert list(causes(batch)) == [1, 6, 7]
    assert causes(batch)[7] == "movieId is missing or empty"


@pytest.mark.parametrize("kind", ["json", "parquet"])
@pytest.mark.parametrize("moment", [1_700_000_000, "2023-11-14T22:13:20Z"])
def test_a_time_under_an_unknown_name_stops_the_file(read_content, kind, moment):
    record = {"user": "u", "item": "i", "rating": 1, "order_id": 1_700_000_000, "context": {"sent": moment}}
    content = json.dumps(record) if kind == "json" else as_parquet(pa.Table.from_pylist([record]))
    with pytest.raises(StreamError, match=r"'context\.sent' may date its rows"):
        read_content(content)
    with pytest.raises(StreamError, match="--timestamp-field"):
        read_content(content, timestamp_field="mistyped")
    assert rows(read_content(content, timestamp_field="context.sent").events) == [
        ("u", "i", 1, 1_700_000_000)
    ]
    assert read_content(content, undated=True).events.times[0] > 1_750_000_000 * SECOND


def test_a_dump_is_dated_by_its_records(read_content):
    line = json.dumps(
        {"key": None, "ts": 1_700_000_000_000, "value": {"user": "u", "item": "i", "rating": 1}}
    )
    sent = encode_events(read_content(f"{line}\n{line}\n").events)
    first, second = (json.loads(record)["timestamp"] for record in sent)
    assert (first, second) == (1_700_000_000, 1_700_000_000 * SECOND + 1000)


def test_parquet_types_nulls_and_nesting(read_content):
    moment = datetime.fromtimestamp(1_700_000_000, UTC)
    table = pa.table(
        {
            "who": [{"id": b"a"}, None, {"id": b"c"}, {"id": b"d"}],
            "item": [7.0, 7.0, None, 2.0**53],
            "rating": [Decimal("4.5")] * 4,
            "rated_at": [moment] * 4,
            "op": pa.array([None, None, "erase", None]).dictionary_encode(),
        }
    )
    batch = read_content(as_parquet(table), user_field="who.id")
    assert rows(batch.events) == [("a", "7", 4.5, 1_700_000_000), ("c", "", "erase", 1_700_000_000)]
    assert [(bad.position, bad.reason) for bad in batch.rejections] == [
        (2, Reason.MISSING_USER),
        (4, Reason.BAD_ITEM),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(KINDS["csv"])[:-12], "gzip data is damaged"),
        (KINDS["parquet"][:-12], "Parquet data is damaged"),
        (KINDS["json array"][:-12], "JSON array"),
        (b"PK\x03\x04", "save it as CSV"),
    ],
    ids=["gzip", "parquet", "array", "workbook"],
)
def test_a_file_that_cannot_be_read(read_content, content, cause):
    with pytest.raises(StreamError, match=f"cannot read .*ratings: .*{cause}"):
        read_content(content)


def test_a_wrong_name_is_found_before_any_file_is_read(tmp_path):
    (tmp_path / "good").write_bytes(KINDS["csv"])
    for wrong, cause in (tmp_path / "typo", "No such file"), (tmp_path, "directory"):
        with pytest.raises(StreamError, match=cause):
            next(read_files([str(tmp_path / "good"), str(wrong)], FormatSettings(), FileSettings()))


def test_reports_are_bounded_and_safe_for_a_terminal(capsys):
    many = [Rejection(line, Reason.BAD_USER, "bad \x1b[2J") for line in range(1, 1001)]
    report("a.csv", [*many, Rejection(1001, Reason.BAD_OP, "rare")])
    lines = capsys.readouterr().err.splitlines()
    assert lines[0] == r"a.csv:1: bad \x1b[2J"
    assert lines[20:] == ["a.csv:1001: rare", r"a.csv: and 980 more, up to line 1000: bad \x1b[2J"]


@pytest.mark.parametrize("name", datasets.NAMES)
def test_real_ratings_load_as_they_are(data_dir, name):
    expected, batch = datasets.load(data_dir, name), read(datasets.path(data_dir, name))
    assert not batch.rejections
    assert batch.events.users.to_text() == expected.users.tolist()
    assert batch.events.items.to_text() == expected.items.tolist()
    assert np.array_equal(batch.events.ratings, expected.ratings.astype(np.float32))
    assert expected.timestamps is None or np.array_equal(batch.events.times, expected.timestamps * SECOND)


@pytest.mark.parametrize("table", ["plain", "decimal-wrapped", "own-key-full"])
def test_real_change_events_end_as_their_table_does(data_dir, table):
    batch = read(data_dir / "debezium" / f"{table}.jsonl", format="debezium")
    last = {row[:2]: row[2] for row in sorted(rows(batch.events), key=lambda row: row[3])}
    assert not batch.rejections
    assert last == {("1", "a"): 3, ("1", "b"): "unrate", ("2", "a"): 5, ("2", "b"): "unrate", ("2", "c"): 1}


@pytest.mark.parametrize(
    ("table", "remedy"),
    [("decimal-bare", "decimal.handling.mode=double"), ("own-key", "REPLICA IDENTITY FULL")],
)
def test_real_change_events_that_cannot_be_read_name_the_remedy(data_dir, table, remedy):
    messages = causes(read(data_dir / "debezium" / f"{table}.jsonl", format="debezium")).values()
    assert {remedy in message for message in messages} == {True}
