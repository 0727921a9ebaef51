"""Faults of a deployment in shards. Each leaves the usual number of workers started."""

import json
import random
import shutil
import signal
import time

import httpx

from tests.faults.fleet import USUAL_WORKERS, Fleet, shard_of
from tests.faults.traps import RESHARD_POINTS
from tests.support.pipeline import wait_until

_DISTURBED = 6  # questions, and as many answers, at least
_LATE_SECONDS = 1.5  # without a report, after which a worker's replica is preferred


def shard_down(fleet: Fleet, lose_disks: bool = False) -> str:
    """The others go on taking events, but answer no query and publish no list."""
    fleet.wait_for_shares()
    shard = fleet.any_shard()
    how = "killed" if lose_disks else fleet.pick.choice(["killed", "stopped", "frozen"])
    slots, processes = fleet.slots(shard), [fleet.workers[it].process for it in fleet.slots(shard)]
    others = fleet.workers.keys() - slots
    if how == "frozen":
        for process in processes:
            process.send_signal(signal.SIGSTOP)
    else:
        for slot in slots:
            (fleet.kill if how == "killed" else fleet.ask_to_stop)(slot)
        fleet.wait_stopped()
    _require_silence(fleet, shard, others)
    if how == "frozen":
        for process in processes:
            process.send_signal(signal.SIGCONT)
    for slot in slots * lose_disks:
        shutil.rmtree(fleet.state(slot))
    fleet.scale(USUAL_WORKERS)
    fleet.wait_for_takeover()
    _wait_for_answers(fleet, set(fleet.workers))
    return f"shard {shard} {how}"


def _require_silence(fleet: Fleet, shard: int, others: set[int]) -> None:
    """From a shard's last moment on, nobody new gets a list. Once it is missed, nobody does."""
    pipeline, known = fleet.pipeline, {event.user for event in list(fleet.traffic.script.events)}
    wait_until(lambda: not fleet.total(f"shard_up:{shard}", others), "the shard to be missed", pause=0.3)
    fleet.wait_for_more("events_applied_total", *([it] for it in others))  # so any earlier round has ended
    missed_at = time.time()
    fleet.wait_for_more("events_applied_total", others, than=30)
    for slot in others:
        for route in "neighbors", "recommend":
            answer = _ask(fleet, slot, route)
            if answer.status_code != 503 or f"shard {shard} " not in answer.text:
                fleet.problems.append(f"answer without a shard: {route} gave {answer} {answer.text}")
    for message in pipeline.read(pipeline.output):
        key = message.key().decode()
        user = json.loads(key)["user"] if key.startswith("{") else key
        if user not in known or message.timestamp()[1] / 1000 > missed_at:
            fleet.problems.append(f"list without a shard: {key} was published while shard {shard} was down")


def _ask(fleet: Fleet, slot: int, route: str) -> httpx.Response:
    """Not with the seed's `pick`, since how often this is called depends on timing."""
    user = random.choice(fleet.traffic.script.events[-400:]).user
    url = f"{fleet.workers[slot].url('api')}/v1/{route}"
    return httpx.get(url, params={"user": user}, timeout=60, trust_env=False)


def _wait_for_answers(fleet: Fleet, slots: set[int]) -> None:
    for slot in slots:
        wait_until(lambda it=slot: _ask(fleet, it, "neighbors").is_success, "an answer", pause=0.3)


def frozen_replica(fleet: Fleet) -> str:
    """Frozen with another shard's question in hand. Its replica must answer in its place."""
    fleet.wait_for_shares()
    fleet.traps.set("answering", "freeze")
    frozen = fleet.trapped_slot()
    _wait_for_answers(fleet, fleet.workers.keys() - {frozen})
    if is_long := fleet.pick.random() < 0.5:
        fleet.wait_for_takeover(frozen)
    fleet.workers[frozen].process.send_signal(signal.SIGCONT)
    return f"worker {frozen}, until {'the takeover' if is_long else 'all others had answered a query'}"


def lagging_replica(fleet: Fleet) -> str:
    """The only replica that is heard lacks changes that the other shards have already followed."""
    fleet.wait_for_shares()
    behind, ahead = fleet.pick.sample(fleet.slots(fleet.any_shard()), 2)
    traps, pipeline = fleet.traps, fleet.pipeline
    with fleet.traffic.paused():
        pipeline.settle()
        with traps.marked(f"stalled-{fleet.pid(behind)}"):
            with traps.marked(f"unheard-{fleet.pid(behind)}"):
                time.sleep(_LATE_SECONDS)
                fleet.traffic.send(200)
                askers = [it for it in fleet.workers if shard_of(it) != shard_of(ahead)]
                fleet.wait_for_more("events_applied_total", [ahead])
                time.sleep(1)
                wait_until(
                    lambda: fleet.total("settled", askers) == len(askers), "the changes to be followed"
                )
            with traps.marked(f"unheard-{fleet.pid(ahead)}"):
                time.sleep(_LATE_SECONDS)
                fleet.traffic.send(20)  # so few that not every list is searched again
                time.sleep(2)
        pipeline.settle()
    return f"worker {behind}"


def disturb_messages(fleet: Fleet, how: str) -> str:
    """Under traffic and queries. `how` is "lost" or "repeated"."""
    fleet.wait_ready()
    before = {kind: fleet.traps.counted(f"{how}-{kind}") for kind in ("question", "answer")}

    def disturbed() -> list[int]:
        return [fleet.traps.counted(f"{how}-{kind}") - count for kind, count in before.items()]

    with fleet.traps.marked(how):
        _wait_for_answers(fleet, {fleet.any_slot()})
        fleet.wait_for_takeover()
        wait_until(lambda: min(disturbed()) >= _DISTURBED, f"messages to be {how}")
    return "{} questions and {} answers".format(*disturbed())


def reshard_cut_short(fleet: Fleet) -> str:
    """To another number, killed at each step in turn. Then back, killed at one."""
    usual, other = fleet.shards, fleet.pick.choice([1, 3, 4])
    fleet.wait_ready()
    fleet.scale(0)
    for point in RESHARD_POINTS:
        _reshard(fleet, other, point)
    _reshard(fleet, other)
    fleet.start(0)
    fleet.require_refusal(0, f"has --shards {other}", "sketchcf reshard")
    _work_as(fleet, other)

    point = fleet.pick.choice(RESHARD_POINTS)
    _reshard(fleet, usual, point)
    # Whichever number holds must work as it was left, without another run.
    if RESHARD_POINTS.index(point) < RESHARD_POINTS.index("reshard-after-record"):
        _work_as(fleet, other)
        _reshard(fleet, usual)
    fleet.shards = usual
    fleet.scale(USUAL_WORKERS)
    fleet.wait_for_takeover()
    _reshard(fleet, usual)  # all that is left is to delete topics, which workers need not stop for
    wanted = {f"{fleet.pipeline.name}-{it}-{usual}" for it in ("exchange", "slots")}
    wait_until(lambda: _topics_of_shards(fleet) == wanted, lambda: f"no more than {wanted}")
    return f"to {other}, and back with a kill at {point}"


def _reshard(fleet: Fleet, shards: int, killed_at: str | None = None) -> None:
    if killed_at:
        fleet.traps.set(killed_at, "kill")

    def run() -> tuple[int, str] | None:
        status, output = fleet.run_command("reshard", "--shards", shards)
        # A worker that was killed earlier stays in its group until its session ends.
        return None if "still running" in output else (status, output)

    status, output = wait_until(run, "reshard", pause=2)
    assert status == (-signal.SIGKILL if killed_at else 0), f"reshard ended with {status}:\n{output}"


def _work_as(fleet: Fleet, shards: int) -> None:
    fleet.shards = shards
    fleet.scale(1)
    fleet.wait_for_takeover()
    fleet.check_lists()
    fleet.scale(0)


def _topics_of_shards(fleet: Fleet) -> set[str]:
    prefixes = tuple(f"{fleet.pipeline.name}-{it}-" for it in ("exchange", "slots"))
    return {it for it in fleet.pipeline.admin.list_topics(timeout=30).topics if it.startswith(prefixes)}
