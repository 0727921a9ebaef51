"""The harness must fail without each safeguard, or its passing would show nothing."""

import signal

from tests.faults import faults
from tests.faults.fleet import Fleet


def kinds_of_problem(fleet):
    return {problem.partition(":")[0] for problem in fleet.judge()}


def test_without_fencing_a_zombie_rejects_records_again(brokers, tmp_path):
    with Fleet(brokers, tmp_path, without="fencing") as fleet:
        zombie = fleet.start(0).wait_ready()
        with fleet.traffic.paused():
            fleet.pipeline.settle()
            fleet.traps.set("intake-before-records", "freeze")
            fleet.traffic.send(1, bad_share=1)
            fleet.trapped_slot()
            fleet.pipeline.settle(fleet.start(1))
        zombie.process.send_signal(signal.SIGCONT)
        fleet.wait_for_shares()
        fleet.traffic.send(100)  # on every partition, to move on the offsets that it has set back
        assert "extra rejection" in kinds_of_problem(fleet)


def test_without_read_committed_aborted_sketches_pass_for_stored_ones(brokers, tmp_path):
    with Fleet(brokers, tmp_path, without="read-committed") as fleet:
        fleet.start(0).wait_ready()
        with fleet.traffic.paused():
            fleet.pipeline.settle()
            fleet.traps.set("sketch-after-records", "kill")
            fleet.traffic.send(100)
            fleet.workers.pop(fleet.trapped_slot()).kill()
        fleet.traffic.close()
        fleet.start(0).wait_ready()
        assert "wrong sketches" in kinds_of_problem(fleet)


def test_without_catching_up_a_new_owner_builds_on_old_sketches(brokers, tmp_path):
    with Fleet(brokers, tmp_path, without="catch-up") as fleet:
        fleet.scale(2)
        faults.lagging_heir(fleet)
        assert "wrong sketches" in kinds_of_problem(fleet)


def test_without_reading_back_lists_are_published_again(brokers, tmp_path):
    with Fleet(brokers, tmp_path, without="read-back") as fleet:
        fleet.start(0).wait_ready()
        fleet.wait_for_takeover()
        with fleet.traffic.paused():
            fleet.pipeline.settle()
            fleet.stop(0)
            fleet.start(0).wait_ready()
            fleet.pipeline.settle()
        assert "repeated list" in kinds_of_problem(fleet)
