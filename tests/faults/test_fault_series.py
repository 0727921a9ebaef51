"""Short runs of the harness. `python -m tests.faults` is the long one."""

import shutil
from contextlib import closing

import pytest

from scripts.broker import BrokerUnavailableError
from tests.faults import campaign, faults
from tests.faults.fleet import Fleet
from tests.faults.proxy import proxied_broker
from tests.faults.traps import STEPS
from tests.support.broker import skip_outside_ci


@pytest.mark.parametrize(
    ("variant", "form", "names"),
    [
        ("bottom-k", "pairs", ["zombie-match-before-records", "crash-sketch-after-commit", "add-partitions"]),
        ("k-hash-window", "lists", ["crash-broker", "cut-off"]),
    ],
)
def test_faults_leave_the_answer_of_an_undisturbed_run(tmp_path, variant, form, names):
    try:
        assert campaign.run(names, tmp_path, seed=1, variant=variant, form=form) == []
    except BrokerUnavailableError as error:
        skip_outside_ci(str(error))


def test_failovers_on_three_brokers_leave_the_answer_of_an_undisturbed_run(tmp_path):
    names = ["kill-transaction-coordinator-in-handover", "lose-broker-disk"]
    try:
        assert campaign.run(names, tmp_path, seed=1, brokers=3) == []
    except BrokerUnavailableError as error:
        skip_outside_ci(str(error))


def test_records_that_are_stored_but_reported_as_failed_are_not_lost(tmp_path):
    broker, proxy = proxied_broker(tmp_path / "broker", {})
    try:
        with closing(proxy), broker, Fleet(broker.address, tmp_path) as fleet:
            fleet.routes[faults.PROXIED_SLOT] = proxy.address
            fleet.start(faults.PROXIED_SLOT)
            for step in STEPS:
                faults.staged_failover(fleet, proxy, step)
            assert fleet.judge() == []
    except BrokerUnavailableError as error:
        skip_outside_ci(str(error))


def test_a_lost_disk_is_restored_from_compacted_topics_before_the_worker_is_ready(brokers, tmp_path):
    with Fleet(brokers, tmp_path) as fleet:
        pipeline = fleet.pipeline
        fleet.start(0).wait_ready()
        faults.compact(pipeline, f"{pipeline.name}-sketches", pipeline.output)
        fleet.stop(0)
        shutil.rmtree(fleet.state(0))

        fleet.traps.set("restoring", "hold")
        worker = fleet.start(0)
        fleet.trapped_slot()
        assert worker.get("/healthz").status_code == 200
        assert worker.get("/readyz").status_code == 503
        assert worker.get("/readyz").text.startswith("restoring from Kafka")
        assert 0 < worker.metrics()["restore_progress_ratio"] < 1

        fleet.traps.set("reading-back", "hold")
        fleet.trapped_slot()
        assert worker.get("/readyz").text == "catching up\n"
        fleet.traps.release()
        assert worker.wait_ready().get("/readyz").status_code == 200
        assert fleet.judge() == []


def test_more_workers_than_partitions(brokers, tmp_path):
    with Fleet(brokers, tmp_path) as fleet:
        faults.crowd(fleet)
        assert fleet.judge() == []
