"""A new owner goes on from where the lists were known to be current, unless that no longer holds."""

import time

from stream.worker.scheduler import Task
from tests.support.checks import assert_same_lists, lists_of, model_of, rate
from tests.support.pipeline import wait_until

# Circles of ten users who share items only with each other, so that a change concerns few lists.
USERS = 600
EVENTS = [rate(user, f"{user // 10}-{item}") for user in range(USERS) for item in range(1 + user % 10)]
OPTIONS = "--min-change", 0, "--partitions", 2, "--neighbors", 4


def changes(first):
    """In three circles: a twin joins, a user is erased, and a user takes back a rating."""
    twin = [rate(f"twin-{first}", it["item"]) for it in EVENTS if it["user"] == first + 5]
    unrate = {"op": "unrate", "user": first + 25, "item": f"{first // 10 + 2}-0", "timestamp": 1_700_000_001}
    return [*twin, {"op": "erase", "user": first + 15}, unrate]


def settle_and_mark(pipeline):
    pipeline.settle()
    time.sleep(1.5 * Task.MARK.value[0])


def searched(worker):
    return worker.metrics()["lists_searched_total"]


def test_a_handover_and_a_crash_search_few_lists_and_miss_no_change(pipeline):
    pipeline.send(events := list(EVENTS))
    first = pipeline.start(*OPTIONS)
    settle_and_mark(pipeline)
    assert searched(first) >= USERS

    second = pipeline.start(*OPTIONS)
    pipeline.send(changes(0))
    events += changes(0)
    wait_until(lambda: second.metrics()["partitions_owned"] == 1, "a handover")
    pipeline.settle()
    assert_same_lists(pipeline.lists(), lists_of(model_of(events), 4))

    first.kill()
    pipeline.send(changes(100))
    events += changes(100)
    pipeline.settle()
    assert_same_lists(pipeline.lists(), lists_of(model_of(events), 4))
    assert 0 < searched(second) <= USERS / 10


def test_changes_that_the_interval_held_back_survive_a_crash(pipeline):
    pipeline.send(EVENTS)
    worker = pipeline.start(*OPTIONS, state="kept")
    settle_and_mark(pipeline)
    assert worker.stop() == 0
    before = pipeline.history()

    worker = pipeline.start(*OPTIONS, "--min-interval", "1h", state="kept")
    pipeline.send(changes(0))
    wait_until(lambda: "twin-0" in pipeline.lists(), "the new user's first list")
    wait_until(lambda: worker.metrics()["events_applied_total"] == len(changes(0)), "the changes")
    time.sleep(1.5 * Task.MARK.value[0])  # a mark must not pass the lists that wait
    assert {user for user, values in pipeline.history().items() if values != before[user]} == {"twin-0"}
    worker.kill()

    worker = pipeline.start(*OPTIONS, state="kept")
    pipeline.settle()
    assert_same_lists(pipeline.lists(), lists_of(model_of([*EVENTS, *changes(0)]), 4))
    assert searched(worker) <= USERS / 10


def test_other_settings_and_a_new_output_topic_ignore_the_marks(pipeline):
    pipeline.send(EVENTS)
    for neighbors, delete_output in (4, False), (6, False), (6, True):
        if delete_output:
            pipeline.admin.delete_topics([pipeline.output])[pipeline.output].result()
            wait_until(lambda: pipeline.output not in pipeline.admin.list_topics().topics, "the deletion")
        worker = pipeline.start(*OPTIONS, "--neighbors", neighbors, state="kept")
        settle_and_mark(pipeline)
        assert_same_lists(pipeline.lists(), lists_of(model_of(EVENTS), neighbors))
        assert searched(worker) >= USERS
        assert worker.stop() == 0


def test_freshness_is_measured_for_every_list_that_an_event_changes(pipeline):
    pipeline.send(EVENTS)
    worker = pipeline.start("--min-change", 0, "--partitions", 2)
    pipeline.settle()
    before = worker.metrics()["publish_latency_seconds_count"]
    pipeline.send([rate(5, "new")])
    pipeline.settle()
    assert worker.metrics()["publish_latency_seconds_count"] - before == 10  # the whole circle
