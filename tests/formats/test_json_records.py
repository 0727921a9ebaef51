import pytest

from sketchcf.events.reasons import Reason
from stream.input.formats import FormatSettings
from stream.input.formats.settings import MAX_RECORD_BYTES
from tests.formats.support import NOW, causes, decode, rows
from tests.support.oracle import standing

GOOD = {"user": "u1", "item": "i9", "rating": 4.5}
GOOD_ROW = ("u1", "i9", 4.5, NOW)


def test_the_three_ops_with_unknown_fields_and_numbers_as_text():
    batch = decode(
        [
            {"user": 42, "item": "007", "rating": "-2.5", "timestamp": "1700000000", "page": {"a": [1]}},
            {"op": "unrate", "user": "42", "item": 7, "timestamp": "2023-11-14T23:13:20+01:00"},
            {"op": "ERASE", "user": 2**70},
        ]
    )
    assert rows(batch.events) == [
        ("42", "007", -2.5, 1_700_000_000),
        ("42", "7", "unrate", 1_700_000_000),
        (str(2**70), "", "erase", NOW),
    ]
    assert (batch.rejections, batch.ignored) == ([], 0)


def with_stars(text: str) -> bytes:
    return b'{"user": "u", "item": "i", "stars": %s}' % text.encode()


BAD = {
    "null": (None, Reason.MALFORMED, "no value"),
    "empty": (b"", Reason.MALFORMED, "empty"),
    "latin-1": (b'{"user": "\xe9"}', Reason.MALFORMED, "not UTF-8"),
    "cut short": (b'{"user": "u"', Reason.MALFORMED, "not valid JSON"),
    "doubled": (with_stars("1") * 2, Reason.MALFORMED, "not valid JSON"),
    "array": (b"[1, 2]", Reason.MALFORMED, "not an object"),
    "avro": (b"\0\0\0\0\1abc", Reason.MALFORMED, "--format"),
    "deep": (with_stars("[" * 500_000), Reason.MALFORMED, "nested too deeply"),
    "digits": (with_stars("9" * 10**6), Reason.MALFORMED, "thousands of digits"),
    "large": (with_stars("1") + b" " * MAX_RECORD_BYTES, Reason.TOO_LARGE, "4,194,304 bytes"),
    "no rating": (with_stars("null"), Reason.MISSING_RATING, "stars is missing"),
    **{
        f"rating {text[:9]}": (with_stars(text), Reason.BAD_RATING, "stars is not a finite number")
        for text in ("NaN", "-Infinity", "1e999", "1e39", "9" * 400, "true", '"1_0"', '"good"', "[4]")
    },
    **{
        f"time {text}": (with_stars(f'1, "timestamp": {text}'), Reason.BAD_TIMESTAMP, "timestamp is not")
        for text in ("-1", "1e30", "NaN", "false", '"yesterday"', '"2024-02-30"', "9" * 19)
    },
    "future": (with_stars(f'1, "timestamp": {NOW + 86_401}'), Reason.FUTURE_TIMESTAMP, "a day ahead"),
    "op": (with_stars('1, "op": "delete"'), Reason.BAD_OP, "'delete'"),
    "float ID": ({"user": 1.5, "item": 1, "stars": 1}, Reason.BAD_USER, "1.5"),
    "surrogate": ({"user": "\ud800", "item": 1, "stars": 1}, Reason.BAD_USER, "user is not"),
    "long ID": ({"user": 1, "item": "x" * 10**6, "stars": 1}, Reason.BAD_ITEM, "1,024 bytes"),
    "empty ID": ({"user": "", "item": 1, "stars": 1}, Reason.MISSING_USER, "user is missing"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_record_is_rejected_with_its_cause_and_spoils_no_other(name):
    record, reason, cause = BAD[name]
    batch = decode([with_stars("1"), record, with_stars("2")], rating_field="stars")
    assert rows(batch.events) == [("u", "i", 1, NOW), ("u", "i", 2, NOW)]
    [rejection] = batch.rejections
    assert (rejection.position, rejection.reason) == (1, reason)
    assert cause in rejection.message
    assert len(rejection.message) < 200


def test_large_and_nested_fields_that_are_not_read_do_no_harm():
    nested = b'{"user": "u1", "item": "i9", "rating": 4.5, "x": %s1%s, "y": NaN}' % (b"[" * 850, b"]" * 850)
    assert rows(decode([GOOD | {"review": "x" * 2**20}] * 5 + [nested]).events) == [GOOD_ROW] * 6


def test_nested_paths():
    fields = {"user_field": "actor.id", "item_field": r"object.shop\.sku", "rating_field": "object.vote.n"}
    good = {"actor": {"id": 1}, "object": {"shop.sku": "a", "vote": {"n": 3}}}
    batch = decode(
        [good, good | {"actor": None}, good | {"object": 5}, {"op": "erase", "actor": {"id": 1}}], **fields
    )
    assert rows(batch.events) == [("1", "a", 3, NOW), ("1", "", "erase", NOW)]
    assert causes(batch) == {1: "actor.id is missing or empty", 2: r"object.shop\.sku is missing or empty"}


@pytest.mark.parametrize(
    ("key_format", "good", "bad"),
    [
        ("text", b"42", (42).to_bytes(8, "big")),
        ("integer", (42).to_bytes(8, "big"), b"42"),
        ("json", b'{"user": 42}', b"u42"),
        ("json", b'"42"', b"[42]"),
    ],
)
def test_user_from_the_key(key_format, good, bad):
    batch = decode(
        [b"{", GOOD, GOOD, GOOD], [good, bad, good, None], user_from_key=True, key_format=key_format
    )
    assert rows(batch.events) == [("42", "i9", 4.5, NOW)]
    assert list(causes(batch)) == [0, 1, 3]
    assert causes(batch)[1].startswith("the key ")
    assert causes(batch)[3] == "the key is missing or empty"


def test_constant_rating():
    batch = decode(
        [{"user": 1, "item": 2}, GOOD, {"op": "unrate", "user": 1, "item": 2}], constant_rating=0.0
    )
    assert [row[2] for row in rows(batch.events)] == [0, 0, "unrate"]


def test_ratings_by_event_type():
    table = ("view=1", "Buy=5", "review=rate", "return=unrate", "ping=ignore")
    kinds = ["view", "BUY", "review", "return", "ping", "share", None]
    records = [GOOD | {"type": kind} for kind in kinds] + [{"op": "erase", "user": 1}]
    batch = decode(records, event_field="type", event_rating=table)
    assert [row[2] for row in rows(batch.events)] == [1, 5, 4.5, "unrate", "erase"]
    assert causes(batch) == {5: "type is not in --event-rating: 'share'", 6: "type is missing"}
    assert batch.ignored == 1
    assert decode(records, event_field="type", event_rating=("*=ignore",)).ignored == 6


@pytest.mark.parametrize(
    ("kinds", "rating"),
    [
        ("view buy view", 5),
        ("buy return view", 1),
        ("buy hide", 0),
        ("buy dislike", -1),
        ("buy dislike view", 1),
        ("buy meh view", 2),
        ("buy review", 4.5),
    ],
)
@pytest.mark.parametrize("dated", [False, True])
def test_a_mapped_positive_rating_only_raises(kinds, rating, dated):
    table = ("view=1", "buy=5", "hide=0", "dislike=-1", "meh=set:2", "review=rate", "return=unrate")
    records = [
        GOOD | {"event": kind, "timestamp": at if dated else None} for at, kind in enumerate(kinds.split())
    ]
    assert standing(decode(records, event_rating=table).events) == {("u1", "i9"): rating}


def test_a_rating_range_rejects_what_is_outside_it():
    records = [GOOD | {"rating": it} for it in (0.1, 4.9, 0, 1700000000, "5")] + [GOOD | {"op": "unrate"}]
    batch = decode(records, rating_range="0.1..4.9")
    assert (batch.events.size, list(causes(batch))) == (3, [2, 3, 4])
    assert causes(batch)[3] == "rating is not a number within --rating-range 0.1..4.9: 1700000000"


@pytest.mark.parametrize("bounds", ["5", "5..1", "1..nan", "1..2..3", "2..5"])
def test_a_range_that_is_unreadable_or_excludes_a_mapped_rating_is_refused(bounds):
    with pytest.raises(ValueError, match="--rating-range"):
        FormatSettings(rating_range=bounds, event_rating=("view=1",))


def test_guests_can_be_skipped_but_an_erase_without_a_user_cannot():
    records = [GOOD | {"user": None}, GOOD | {"user": ""}, {"item": 1}, {"op": "erase"}, {"user": 1.5}, GOOD]
    batch = decode(records, skip_anonymous=True)
    assert (rows(batch.events), batch.ignored, list(causes(batch))) == ([GOOD_ROW], 3, [3, 4])
    assert len(decode(records).rejections) == 5
    assert decode([GOOD], [None], user_from_key=True, skip_anonymous=True).ignored == 1


def test_an_empty_batch():
    assert decode([]).events.size == decode([], format="debezium").events.size == 0


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"format": "avro"}, "needs --registry-url"),
        ({"registry_url": "registry:8081"}, "http://"),
        ({"item_field": "user.id"}, "overlaps"),
        ({"user_field": ""}, "must be a name"),
        ({"event_rating": ("view",)}, "TYPE=RATING"),
        ({"event_rating": ("view=nan",)}, "TYPE=RATING"),
        ({"event_rating": ("a=1", "A=2")}, "twice"),
        ({"event_rating": ("a=1",), "constant_rating": 1.0}, "not both"),
        ({"constant_rating": float("nan")}, "constant_rating"),
    ],
)
def test_wrong_settings(settings, cause):
    with pytest.raises(ValueError, match=cause):
        FormatSettings(**settings)
