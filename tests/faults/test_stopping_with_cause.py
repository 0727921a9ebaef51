"""What a worker cannot mend stops it with one line, and that line's remedy works."""

import pytest

from tests.faults import faults
from tests.faults.fleet import PARTITIONS, Fleet
from tests.support.pipeline import run_cli, wait_until


@pytest.fixture
def fleet(brokers, tmp_path):
    with Fleet(brokers, tmp_path) as fleet:
        fleet.start(0).wait_ready()
        fleet.wait_for_takeover()
        yield fleet


def test_lost_input_stops_workers_until_it_is_accepted(fleet):
    result = run_cli("resume-input", *fleet.pipeline.options())
    assert "nothing was changed" in result.stdout
    faults.age_out_input(fleet)
    faults.remake_input(fleet)
    assert fleet.judge() == []


def test_a_full_disk_stops_a_worker_and_loses_nothing(fleet):
    faults.full_disk(fleet)
    assert fleet.judge() == []


def test_a_deleted_output_topic_is_filled_again_and_deleted_sketches_are_not(fleet):
    pipeline = fleet.pipeline
    faults.delete_topic(pipeline, pipeline.output)
    fleet.require_refusal(0, f"the topic {pipeline.output} was deleted", "restart the worker")
    fleet.start(0).wait_ready()
    assert fleet.judge() == []

    sketches = f"{pipeline.name}-sketches"
    faults.delete_topic(pipeline, sketches)
    fleet.start(0)
    fleet.require_refusal(0, f"the topic {sketches} was deleted", "another --name")
    assert not pipeline.partitions(sketches)


def test_events_deleted_before_they_were_applied_stop_a_worker(fleet):
    pipeline = fleet.pipeline
    fleet.traps.set("sketch-before-records", "hold")
    fleet.trapped_slot()
    faults.delete_records(pipeline, f"{pipeline.name}-events", range(PARTITIONS))
    fleet.kill(0)
    fleet.start(0)
    fleet.require_refusal(0, "events were deleted before they were applied", "another --name")


def test_two_workers_cannot_share_a_directory_or_a_copy_of_one(fleet):
    fleet.state(1).symlink_to(fleet.state(0))
    fleet.start(1)
    fleet.require_refusal(1, "in use by another process")

    fleet.back_up(0)
    fleet.state(1).unlink()
    fleet.backup(0).rename(fleet.state(1))
    fleet.start(1)
    ended = wait_until(lambda: [slot for slot, it in fleet.workers.items() if not it.running], "one to stop")
    fleet.require_refusal(ended[0], "another worker uses the ID", "--worker-id")
    fleet.scale(0)
    fleet.start(0)
    assert fleet.judge() == []
