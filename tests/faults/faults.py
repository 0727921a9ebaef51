"""The faults. Each leaves the usual number of workers started, and returns a note on what it did."""

import resource
import shutil
import signal
import time
from collections.abc import Iterable

from confluent_kafka import OFFSET_END, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions

from scripts.broker import Broker
from tests.faults import disks, verdict
from tests.faults.fleet import PARTITIONS, USUAL_WORKERS, Fleet, slot_in
from tests.faults.proxy import Proxy
from tests.faults.traps import STEPS, TRANSACTION_POINTS
from tests.faults.wire import StagedFailover
from tests.support.pipeline import Pipeline, run_cli, wait_until

PROXIED_SLOT = 0


def kill(fleet: Fleet) -> str:
    slot = fleet.any_slot()
    fleet.kill(slot)
    return _replace(fleet, slot)


def crash_at(fleet: Fleet, point: str) -> str:
    fleet.traps.set(point, "kill")
    slot = fleet.trapped_slot()
    fleet.workers.pop(slot).kill()
    return _replace(fleet, slot)


def _replace(fleet: Fleet, slot: int) -> str:
    """A quick restart ends the dead worker's open transaction. Otherwise the broker has to."""
    waits = fleet.pick.random() < 0.3
    if waits:
        fleet.wait_for_takeover()
    fleet.start(slot)
    return "restarted after the takeover" if waits else "restarted at once"


def zombie(fleet: Fleet, point: str | None = None) -> str:
    """Frozen inside a transaction until its partitions have moved, then woken."""
    point = point or fleet.pick.choice(TRANSACTION_POINTS)
    fleet.traps.set(point, "freeze")
    slot = fleet.trapped_slot()
    fleet.wait_for_takeover(frozen=slot)
    time.sleep(fleet.pick.choice([0, 6]))  # long enough for the new owner to delete applied events
    fleet.workers[slot].process.send_signal(signal.SIGCONT)
    return point


def lagging_heir(fleet: Fleet) -> str:
    """A worker inherits partitions whose latest sketches it has yet to read."""
    fleet.wait_for_shares()
    heir, leaver = fleet.pick.sample(fleet.slots(fleet.any_shard()), 2)
    with fleet.traps.marked(f"stalled-{fleet.pid(heir)}"):
        fleet.wait_for_more("events_applied_total", [leaver], than=30)
        fleet.stop(leaver)
        time.sleep(3)
    fleet.wait_for_takeover()
    fleet.start(leaver)
    return f"worker {heir}"


def rescale(fleet: Fleet) -> str:
    for count in 1, 3, USUAL_WORKERS:
        fleet.scale(count)
        fleet.wait_ready()
    return "1, 3, 2 workers"


def rescale_in_restore(fleet: Fleet) -> str:
    point, shard = fleet.pick.choice(["restoring", "reading-back"]), fleet.any_shard()
    restoring = slot_in(shard, 1)
    fleet.wait_for_shares()  # or a worker of another shard could spring the trap
    fleet.scale(1, shard)
    fleet.wait_for_takeover()
    shutil.rmtree(fleet.state(restoring))
    fleet.traps.set(point, "hold")
    fleet.start(restoring)
    fleet.trapped_slot()
    fleet.start(slot_in(shard, 2)).url("metrics")
    time.sleep(fleet.pick.uniform(1, 4))
    killed = fleet.pick.random() < 0.5
    if killed:
        fleet.kill(restoring)
        fleet.start(restoring)
    fleet.traps.release()
    fleet.scale(USUAL_WORKERS)
    return f"{'killed' if killed else 'held'} while {point}"


def crowd(fleet: Fleet) -> str:
    fleet.scale(PARTITIONS + 1, fleet.any_shard())
    fleet.wait_for_shares()
    fleet.scale(USUAL_WORKERS)
    return f"{PARTITIONS + 1} workers on {PARTITIONS} partitions"


def crash_broker(fleet: Fleet, broker: Broker) -> str:
    fleet.wait_ready()  # a worker that starts without a broker rightly gives up
    point = fleet.pick.choice(TRANSACTION_POINTS)
    fleet.traps.set(point, "hold")
    fleet.trapped_slot()
    broker.kill()
    fleet.traps.release()
    time.sleep(fleet.pick.uniform(0, 5))
    broker.start()
    fleet.wait_for_takeover()
    return point


def cut_off(fleet: Fleet, proxy: Proxy) -> str:
    fleet.wait_ready()
    requests_pass, reset = fleet.pick.random() < 0.5, fleet.pick.random() < 0.5
    seconds = fleet.pick.choice([3, 14, 24])
    fleet.traps.set(fleet.pick.choice(TRANSACTION_POINTS), "hold")
    fleet.trapped_slot()
    with proxy.cut(requests_pass=requests_pass, reset=reset):
        fleet.traps.release()
        time.sleep(seconds)
    fleet.wait_for_more("events_forwarded_total", [PROXIED_SLOT])
    return f"{'replies' if requests_pass else 'all traffic'} {'lost' if reset else 'delayed'} for {seconds} s"


def staged_failover(fleet: Fleet, proxy: Proxy, step: str | None = None) -> str:
    """Records are stored but reported as failed, which tempts a producer to use their numbers again."""
    fleet.wait_for_shares()
    step = step or fleet.pick.choice(STEPS)
    topic = {"intake": "events", "sketch": "sketches", "match": "out"}[step]
    worker = fleet.workers[PROXIED_SLOT]
    aborts = worker.metrics()["transaction_aborts_total"]
    while True:
        fleet.traps.set(f"{step}-before-records", "hold")
        if fleet.trapped_slot() == PROXIED_SLOT:
            break
    proxy.failover = StagedFailover(f"{fleet.pipeline.name}-{topic}")
    fleet.traps.release()
    wait_until(proxy.failover.over.is_set, "the staged failover")
    wait_until(lambda: worker.metrics()["transaction_aborts_total"] > aborts, "an abort")
    fleet.wait_for_takeover()
    return step


def delete_state(fleet: Fleet) -> str:
    slot = fleet.any_slot()
    fleet.kill(slot)
    shutil.rmtree(fleet.state(slot), ignore_errors=True)
    return _replace(fleet, slot)


def corrupt_state(fleet: Fleet) -> str:
    fleet.wait_ready()
    slot = fleet.any_slot()
    fleet.kill(slot)
    note = disks.corrupt(fleet.state(slot), fleet.pick)
    fleet.start(slot)
    return note


def stale_state(fleet: Fleet) -> str:
    slot = fleet.any_slot()
    fleet.stop(slot)
    shutil.rmtree(fleet.state(slot), ignore_errors=True)
    shutil.copytree(fleet.backup(slot), fleet.state(slot))
    disks.backdate(fleet.state(slot), weeks=3)
    fleet.start(slot)
    return "the directory from the start of the run, dated three weeks back"


def full_disk(fleet: Fleet) -> str:
    fleet.wait_ready()
    slot = fleet.any_slot()
    fleet.stop(slot)
    with disks.small_disk(fleet.state(slot)) as mounted:
        if mounted:
            fleet.start(slot).wait_ready()
            disks.fill(fleet.state(slot))
        else:
            pid = fleet.start(slot).wait_ready().process.pid
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (65_536, 65_536))
        fleet.traffic.send(1000 * fleet.shards)
        fleet.require_refusal(slot, "is full", "make room")
    fleet.start(slot)
    return "tmpfs" if mounted else "RLIMIT_FSIZE"


def compact_and_restore(fleet: Fleet) -> str:
    fleet.wait_ready()
    pipeline = fleet.pipeline
    fleet.problems += verdict.repeat_problems(pipeline)  # before the evidence goes
    removed = compact(pipeline, f"{pipeline.name}-sketches", pipeline.output)
    delete_state(fleet)
    return f"{removed} records compacted away"


def compact(pipeline: Pipeline, *topics: str) -> int:
    """Have the broker clean topics that are being written to. Returns how many records it removed."""

    def places(topic: str) -> set[tuple[int, int]]:
        return {(message.partition(), message.offset()) for message in pipeline.read(topic)}

    before = {topic: wait_until(lambda it=topic: places(it), f"records in {topic}") for topic in topics}
    configure(pipeline, topics, {"segment.ms": 500, "min.cleanable.dirty.ratio": 0})
    removed = sum(
        len(wait_until(lambda it=topic: before[it] - places(it), f"compaction of {topic}", pause=1))
        for topic in topics
    )
    configure(pipeline, topics, {"segment.ms": 3_600_000})
    return removed


def configure(pipeline: Pipeline, topics: tuple[str, ...], config: dict[str, object]) -> None:
    setting = AlterConfigOpType.SET
    entries = [ConfigEntry(name, str(it), incremental_operation=setting) for name, it in config.items()]
    changes = [ConfigResource("topic", topic, incremental_configs=entries) for topic in topics]
    for future in pipeline.admin.incremental_alter_configs(changes).values():
        future.result()


def add_partitions(fleet: Fleet) -> str:
    pipeline = fleet.pipeline
    with fleet.traffic.paused():
        count = len(pipeline.partitions(pipeline.input)) + 2
        pipeline.admin.create_partitions([NewPartitions(pipeline.input, count)])[pipeline.input].result()
        wait_until(lambda: len(pipeline.partitions(pipeline.input)) == count, "the new partitions")
    return f"now {count}"


def age_out_input(fleet: Fleet) -> str:
    pipeline = fleet.pipeline
    with fleet.traffic.paused():
        pipeline.settle()
        fleet.scale(0)
        pipeline.send([{"user": "unread", "item": "i1", "rating": 1}], partition=0)
        delete_records(pipeline, pipeline.input, [0])
    fleet.start(0)
    fleet.require_refusal(0, "retention has deleted unread events", "sketchcf resume-input")
    return _resume_input(fleet)


def remake_input(fleet: Fleet) -> str:
    pipeline = fleet.pipeline
    with fleet.traffic.paused():
        pipeline.settle()
        count = len(pipeline.partitions(pipeline.input))
        delete_topic(pipeline, pipeline.input)
        fleet.create_input(count)
        for slot in list(fleet.workers):
            fleet.require_refusal(slot, f"the input topic {pipeline.input}", "sketchcf resume-input")
    fleet.start(0)
    fleet.require_refusal(0, "deleted and made again", "sketchcf resume-input")
    return _resume_input(fleet)


def delete_records(pipeline: Pipeline, topic: str, partitions: Iterable[int]) -> None:
    """Empty partitions, as retention would."""
    ends = [TopicPartition(topic, number, OFFSET_END) for number in partitions]
    for future in pipeline.admin.delete_records(ends).values():
        future.result()


def delete_topic(pipeline: Pipeline, topic: str) -> None:
    pipeline.admin.delete_topics([topic])[topic].result()
    wait_until(lambda: not pipeline.partitions(topic), f"the deletion of {topic}")


def _resume_input(fleet: Fleet) -> str:
    def resumed() -> str:
        result = run_cli("resume-input", *fleet.pipeline.options())
        # A worker that was killed earlier stays in its group until its session ends.
        assert result.returncode == 0 or "still running" in result.stderr, result.stderr
        return result.stdout

    report = wait_until(resumed, "resume-input", pause=2)
    assert "reading goes on from offset" in report, report
    fleet.scale(USUAL_WORKERS)
    return "stopped with the cause, then resumed"
