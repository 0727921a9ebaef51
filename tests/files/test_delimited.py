import csv
import io
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stream.errors import StreamError
from stream.input.files import blocks
from stream.input.formats.settings import MAX_RECORD_BYTES
from tests.formats.support import causes, rows

HEADER = "user,item,rating,timestamp\n"
BODY = "42,0104257,4.5,1710496800\n1234567890123456789,é,-1,1704153600\n"
CLEAN = HEADER + BODY
ROWS = [("42", "0104257", 4.5, 1_710_496_800), ("1234567890123456789", "é", -1, 1_704_153_600)]


def dated(first, second):
    return CLEAN.replace("1710496800", f'"{first}"').replace("1704153600", f'"{second}"')


def each_line(form):
    return "".join(form(line) + "\n" for line in CLEAN.splitlines())


SAME = {
    "clean": CLEAN,
    "no header": BODY,
    **{f"separator {mark!r}": CLEAN.replace(",", mark) for mark in ("\t", ";", "|", "::", " ", "   ", " , ")},
    **{f"bare {mark!r}": BODY.replace(",", mark) for mark in ("\t", ";", "::", " ")},
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": "User ratings by item, 2024\nExported by,Ann\n\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "comments": "# user item rating\n" + CLEAN + "# the end, at, long, last\n",
    "joined files": HEADER + BODY.replace("\n", "\n" + HEADER, 1),
    "movielens": "userId,movieId,rating,timestamp\n" + BODY,
    "book-crossing": "User-ID;ISBN;Book-Rating;Time\n" + BODY.replace(",", ";"),
    "occurred_at": CLEAN.replace("timestamp", "occurred_at"),
    "capitals": HEADER.upper() + BODY,
    "quoted": each_line(lambda line: ", ".join(f'"{cell}"' for cell in line.split(","))),
    "reversed": each_line(lambda line: ",".join(reversed(line.split(",")))),
    "trailing separator": each_line(lambda line: line + ","),
    "review": each_line(lambda line: line + ',"so, so\n""good"""'),
    "decimal comma": CLEAN.replace(",", ";").replace(".", ","),
    "bare decimal comma": BODY.replace(",", ";").replace(".", ","),
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "rfc 3339": dated("2024-03-15T11:00:00+01:00", "2024-01-02"),
    "day first": dated("15/03/2024 10:00", "02/01/2024"),
    "month first": dated("3/15/24 10:00:00 AM", "1/2/24 12:00 AM"),
    "dots": dated("15.03.2024 10:00", "2.1.2024"),
    "year first": dated("2024/03/15 10:00:00 UTC", "2024/1/2"),
    "month names": dated("Fri, 15 Mar 2024 10:00:00 GMT", "January 2, 2024"),
    "compact": dated("20240315100000", "20240102"),
    "grouped": dated("1,710,496,800", "1 704 153 600 000"),
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read_content, name):
    batch = read_content(SAME[name])
    assert (rows(batch.events), batch.rejections) == (ROWS, [])


ONE = HEADER + "u,i,{},{}\n"
NEEDS_AN_OPTION = {
    "date order": (
        ONE.format(1, "01/02/1970"),
        "'01/02/1970' on line 2",
        {"date_order": "month-first"},
        86_400,
    ),
    "serial": (ONE.format(1, "45000.5"), "--date-numbers", {"date_numbers": "spreadsheet"}, 1_678_881_600),
    "seconds": (ONE.format(1, "45000"), "--date-numbers", {"date_numbers": "unix"}, 45_000),
    "decimal": (ONE.format('"1,000"', 5), "--decimal-mark", {"decimal_mark": "comma"}, 5),
    "utf-16": (ONE.format(1, 5).encode("utf-16"), "--encoding", {"encoding": "utf-16"}, 5),
    "names": ("who,item,rating,ts\nu,i,1,5\n", "only 'who', 'item'", {"user_field": "WHO"}, 5),
    "rivals": ("user,item_id,itemId,rating,ts\nu,x,i,1,5\n", "both", {"item_field": "itemId"}, 5),
    "no rating": ("user,item,ts\nu,i,5\n", "--constant-rating", {"constant_rating": 1.0}, 5),
    "times third": ("u,i,900000000\n", "looks like times", {"constant_rating": 1.0}, 900_000_000),
    "wide": ("x,i,u,1,5\n", "--columns", {"columns": "-,item,user,rating,timestamp"}, 5),
    "date by name": ("user,item,rating,seen_at\nu,i,1,5\n", "'seen_at'", {"timestamp_field": "seen_at"}, 5),
    "date by value": (
        "user,item,rating,wann\nu,i,1,2.1.1970\n",
        "'wann'",
        {"timestamp_field": "wann"},
        86_400,
    ),
    "separator": ("u~i~1~5\n", "--separator", {"separator": "~"}, 5),
}


@pytest.mark.parametrize("name", NEEDS_AN_OPTION)
def test_what_is_ambiguous_is_named_and_an_option_settles_it(read_content, name):
    content, cause, options, seconds = NEEDS_AN_OPTION[name]
    with pytest.raises(StreamError, match=cause):
        read_content(content)
    assert rows(read_content(content, **options).events) == [("u", "i", 1, seconds)]


def test_an_unknown_header_is_not_taken_for_a_rating(read_content):
    with pytest.raises(StreamError, match="only 'wer', 'was'"):
        read_content("wer,was\n1,2\n", constant_rating=1.0)


def test_no_rating_is_taken_for_a_title(read_content):
    assert read_content("user,item,rating\nann,book,1\n" * 2).events.size == 2
    assert read_content("ann,book,1\n").events.size == 1
    with pytest.raises(StreamError, match="line 1 looks like a rating"):
        read_content(BODY + CLEAN)


def test_dates_in_both_orders_are_refused(read_content):
    with pytest.raises(StreamError, match="on line 3 is month-first"):
        read_content(dated("15/03/2024", "03/15/2024"))


@pytest.mark.parametrize("block", [40, 2**20])
def test_bad_rows_are_named_by_line_and_the_others_read(read_content, monkeypatch, block):
    monkeypatch.setattr(blocks, "BLOCK_CHARACTERS", block)
    content = (
        b'userId,movieId,stars,note\n1,a,1,"two\nlines"\n\n2,b,good,\n3,c\n4,d,4,x,y\n'
        b'5,\xe9,5,\n6,f,6,\xe9\n7,"g,7,\n8,h,8\n9,i",9,\n1.23457E+18,j,1,\n10,k,10,"last'
    )
    batch = read_content(content)
    assert [row[:3] for row in rows(batch.events)] == [
        ("1", "a", 1),
        ("6", "f", 6),
        ("8", "h", 8),
        ("9", 'i"', 9),
    ]
    expected = {
        5: "stars is not",
        6: "2 cells",
        7: "5 cells",
        8: "--encoding",
        10: "quote",
        13: "digits",
        14: "quote",
    }
    assert list(causes(batch)) == list(expected)
    assert all(cause in causes(batch)[line] for line, cause in expected.items())


@pytest.mark.parametrize("block", [40, 2**24])
def test_a_huge_line_is_one_rejection(read_content, monkeypatch, block):
    monkeypatch.setattr(blocks, "BLOCK_CHARACTERS", block)
    batch = read_content(HEADER + "u,i,1," + "9" * 3 * MAX_RECORD_BYTES + "\n" + BODY + "u,i,,\n")
    assert rows(batch.events) == ROWS
    assert [(bad.position, bad.reason.name) for bad in batch.rejections] == [
        (2, "TOO_LARGE"),
        (5, "MISSING_RATING"),
    ]


def test_undated_rows_are_dated_in_order_as_they_are_read(read_content):
    start = time.time_ns()
    events = read_content("user,item,rating,op\nu,i,1\nu,,,erase\nu,i,2,\nu,i,,unrate\n").events
    assert [row[2] for row in rows(events)] == [1, "erase", 2, "unrate"]
    assert start // 1000 <= events.times.min() // 1000


def test_only_a_whole_column_of_floats_is_read_as_integer_ids(read_content):
    events = read_content("user,item,rating\n1.0,1.0,1\n2.0,1,1\n").events
    assert (events.users.to_text(), events.items.to_text()) == (["1", "2"], ["1.0", "1"])


def test_a_list_of_erasures_needs_no_other_column(read_content):
    batch = read_content("op,user\nerase,a\nrate,b\nerase,c\n")
    assert [row[:3] for row in rows(batch.events)] == [("a", "", "erase"), ("c", "", "erase")]
    assert causes(batch) == {3: "item is missing or empty"}


@pytest.mark.parametrize("block", [40, 2**20])
@pytest.mark.parametrize("columns", ["user,item,-,rating", "user,-,item,rating"])
def test_tab_separated_dumps_quote_nothing(read_content, monkeypatch, columns, block):
    monkeypatch.setattr(blocks, "BLOCK_CHARACTERS", block)
    names = ['"Heroes', "plain", '12"', '"Weird Al" Yankovic', '"', 'a "b" c', '"open']
    batch = read_content("".join(f"u\t{name}\t{name}\t3\n" for name in names), columns=columns)
    assert (batch.events.items.to_text(), batch.rejections) == (names, [])


def test_stray_quotes_in_a_column_that_is_not_read_swallow_no_row(read_content):
    batch = read_content('user,item,rating,note\na,i,1,"so\nb,i,2,\nc,i,3,12"\n')
    assert (batch.events.users.to_text(), list(causes(batch))) == (["b", "c"], [2])


def test_short_bad_rows_come_in_bounded_batches():
    sizes = [block.text.count("\n") for block in blocks.read_blocks(io.BytesIO(b"x\n" * 2**20), "utf-8")]
    assert sum(sizes) == 2**20 and max(sizes) <= 1.5 * blocks.BLOCK_LINES


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], derandomize=True)
@given(
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.lists(st.tuples(st.text('a", ;é', max_size=6), st.text('a", \n#', max_size=6)), max_size=6),
)
def test_what_a_csv_writer_wrote_is_read_back(read_content, separator, quoting, pairs):
    written = [("u", f"{item}.", 1, f"{note}.") for item, note in pairs]
    content = io.StringIO()
    writer = csv.writer(content, delimiter=separator, quoting=quoting)
    writer.writerows([("user", "item", "rating", "note"), *written])
    batch = read_content(content.getvalue())
    assert (batch.events.items.to_text(), batch.rejections) == ([row[1].strip() for row in written], [])


def test_event_types(read_content):
    content = "timestamp,visitorid,event,itemid\n5,1,view,2\n6,1,ping,2\n7,1,buy,2\n8,1,x,2\n"
    batch = read_content(content, event_rating=("view=1", "buy=5", "ping=ignore"))
    assert rows(batch.events) == [("1", "2", 1, 5), ("1", "2", 5, 7)]
    assert (list(causes(batch)), batch.ignored) == ([5], 1)


@pytest.mark.parametrize("content", ["", "\n \n", HEADER])
def test_a_file_without_rows(read_content, content):
    batch = read_content(content)
    assert (batch.events.size, batch.rejections) == (0, [])


pieces = st.sampled_from(
    [*'",,,;\n\n \t1a\0é#', "::", "4.5", "\n7,i,3,5\n", "1,000", "01/02/2024", "{", "1e+18"]
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(st.sampled_from(["", HEADER, BODY]), st.lists(pieces, max_size=30).map("".join))
def test_any_text_is_read_or_refused_and_a_good_last_row_is_never_lost(read_content, start, noise):
    try:
        batch = read_content(f"{start}{noise}\nlast,i,1,5\n")
    except StreamError as error:
        assert "--" in str(error) or "JSON" in str(error)
    else:
        last_line = f"{start}{noise}\n".count("\n") + 1
        assert "last" in "".join(batch.events.users.to_text()) or last_line in causes(batch)


@pytest.mark.parametrize(
    ("row", "items"),
    [('"u","a,b","1"', ["a,b"]), ('"u","a""b","1"', ['a"b']), ('"u",","1"', []), ('"","",""', [])],
)
def test_one_odd_row_among_fully_quoted_ones_spoils_no_other(read_content, row, items):
    batch = read_content(f'"user","item","rating"\n"u","first","1"\n{row}\n"u","last","1"\n')
    assert batch.events.items.to_text() == ["first", *items, "last"]
