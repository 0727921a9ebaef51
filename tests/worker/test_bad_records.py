"""Bad records are set aside with a reason. A wrong setting stops the worker instead."""

import json

from tests.support.checks import rate
from tests.support.pipeline import wait_until

BAD = [
    (b"\xff\xfe{}", "malformed"),
    (b'{"user":"\xff","item":"i","rating":1}', "malformed"),
    (b'{"user":"u"', "malformed"),
    (b"", "malformed"),
    (None, "malformed"),
    (b"[1]", "malformed"),
    (b'{"user":"u","item":"i","rating":NaN}', "bad_rating"),
    (b'{"x":' + b"[" * 200_000, "malformed"),
    (b"x" * 999_900, "malformed"),
    (rate("u", "i", 1e39), "bad_rating"),
    (rate("u", "i", "Infinity"), "bad_rating"),
    (rate("u", "i", True), "bad_rating"),
    (rate("u", "i", None), "missing_rating"),
    (rate("", "i"), "missing_user"),
    (rate(1.5, "i"), "bad_user"),
    (rate("u" * 1025, "i"), "bad_user"),
    ({"user": "u", "rating": 1}, "missing_item"),
    (rate("u", ["i"]), "bad_item"),
    (rate("u", "i", 1, -5), "bad_timestamp"),
    (rate("u", "i", 1, 10**30), "bad_timestamp"),
    (rate("u", "i", 1, "2200-01-01T00:00:00Z"), "future_timestamp"),
    ({**rate("u", "i"), "op": "delete"}, "bad_op"),
]


def test_each_bad_record_is_rejected_once_and_the_rest_go_on(pipeline):
    pipeline.send(
        [record for number, (bad, _) in enumerate(BAD) for record in (bad, rate(number, "i"))], partition=4
    )
    worker = pipeline.start()
    pipeline.settle()
    rejected = pipeline.rejected()
    assert [(it["offset"], it["code"]) for it in rejected] == [
        (2 * n, code) for n, (_, code) in enumerate(BAD)
    ]
    assert {(it["topic"], it["partition"]) for it in rejected} == {(pipeline.input, 4)}
    assert all(it["reason"] for it in rejected)
    assert rejected[0]["value"] == "\\xff\\xfe{}"
    assert (rejected[8]["value"], rejected[8]["size"]) == ("x" * 1024, 999_900)
    assert json.loads(rejected[-1]["value"]) == BAD[-1][0]
    assert set(pipeline.lists()) == set(map(str, range(len(BAD))))
    assert worker.metrics()["rejections_total:bad_rating"] == 4


def test_a_wrong_field_name_stops_the_worker_before_it_commits(pipeline):
    events = [{"user": n % 30, "item": n % 7, "stars": 4} for n in range(600)]
    pipeline.send([*events, *({"op": "unrate", "user": n, "item": "other"} for n in range(100))])
    worker = pipeline.start()
    assert worker.wait() == 1
    assert "nearly all records are rejected" in worker.log() and "rating" in worker.log().splitlines()[-1]
    assert pipeline.rejected() == []

    corrected = pipeline.start("--rating-field", "stars")
    pipeline.settle()
    assert len(pipeline.lists()) == 30
    assert corrected.stop() == 0

    # Having run well under one setting is no licence for another.
    pipeline.send(events)
    assert pipeline.start("--rating-field", "score").wait() == 1
    assert pipeline.rejected() == []
    pipeline.start("--rating-field", "score", "--no-stop-on-rejects")
    pipeline.settle()
    assert len(pipeline.rejected()) == 600


def test_no_flood_stops_options_that_have_decoded_the_input(pipeline):
    pipeline.send(rate(n, "i") for n in range(5))
    first = pipeline.start()
    pipeline.settle()
    assert first.stop() == 0
    # What a worker of format 1 left when a flood stopped it.
    settings = f"{pipeline.name}-settings"
    pipeline.send([json.loads(pipeline.read(settings)[-1].value()) | {"trusted": False}], topic=settings)
    pipeline.send([rate(None, "i")] * 20_000)
    worker = pipeline.start()
    pipeline.settle()
    assert worker.metrics()["rejections_total:missing_user"] == len(pipeline.rejected()) == 20_000
    pipeline.send([rate("late", "i")])
    wait_until(lambda: "late" in pipeline.lists(), "the next good record")


def test_junk_in_the_events_topic_is_set_aside(pipeline):
    pipeline.start("--partitions", 1).wait_ready()
    pipeline.send([b"\x01junk junk junk"], topic=f"{pipeline.name}-events")
    pipeline.send([rate(1, "i"), rate(2, "i")])
    pipeline.settle()
    assert [it["topic"] for it in pipeline.rejected()] == [f"{pipeline.name}-events"]
    assert set(pipeline.lists()) == {"1", "2"}
