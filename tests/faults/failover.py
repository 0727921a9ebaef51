"""Faults of a three-broker cluster. Each leaves all brokers in sync and the usual workers started."""

import time
from collections.abc import Callable

from tests.faults.fleet import USUAL_WORKERS, Fleet, shard_of, slot_in
from tests.faults.traps import TRANSACTION_POINTS
from tests.support.cluster import Node, ThreeBrokers

# Finds the broker that plays a part for the worker in a slot, and says which part.
Aim = Callable[[Fleet, ThreeBrokers, int], tuple[Node, str]]


def leader(fleet: Fleet, kafka: ThreeBrokers, slot: int) -> tuple[Node, str]:
    partitions = dict.fromkeys(["in", "events", "sketches", "out"], fleet.partitions)
    if fleet.shards > 1:
        partitions[f"exchange-{fleet.shards}"] = fleet.shards
    role = fleet.pick.choice(list(partitions))
    node = kafka.leader(f"{fleet.pipeline.name}-{role}", fleet.pick.randrange(partitions[role]))
    return node, f"leader of {role}"


def transaction_coordinator(fleet: Fleet, kafka: ThreeBrokers, slot: int) -> tuple[Node, str]:
    transactional_id = fleet.traps.noted(fleet.pid(slot), "transactional-id")
    return kafka.transaction_coordinator(transactional_id), f"coordinator of worker {slot}"


def group_coordinator(fleet: Fleet, kafka: ThreeBrokers, slot: int) -> tuple[Node, str]:
    role = fleet.pick.choice(["intake", "sketch"])
    group = (
        f"{fleet.pipeline.name}-intake"
        if role == "intake"
        else fleet.traps.noted(fleet.pid(slot), "owner-group")
    )
    return kafka.group_coordinator(group), f"coordinator of {role}"


def crash(fleet: Fleet, kafka: ThreeBrokers, aim: Aim, handover: bool, lose_disk: bool = False) -> str:
    """Kill a broker inside a worker's transaction. The workers must get on before it is back."""
    fleet.wait_ready()
    point = fleet.pick.choice(TRANSACTION_POINTS)
    fleet.traps.set(point, "hold")
    node, part = aim(fleet, kafka, fleet.trapped_slot())
    fleet.traps.release()
    time.sleep(fleet.pick.choice([0, 0.004, 0.008, 0.015]))  # so that it may die with a request half done
    node.kill()
    notes = [part, point, _hand_over(fleet)] if handover else [part, point]
    if lose_disk:
        node.lose_disk()
    _finish_handover(fleet)
    kafka.start()
    fleet.scale(USUAL_WORKERS)
    return ", ".join(notes)


def rolling_restart(fleet: Fleet, kafka: ThreeBrokers, handover: bool) -> str:
    fleet.wait_ready()
    nodes = fleet.pick.sample(list(kafka.nodes.values()), len(kafka.nodes))
    notes = ["all three"]
    for node in nodes:
        if handover and node is nodes[1]:
            notes.append(_hand_over(fleet))
        node.stop()
        kafka.start()
    _finish_handover(fleet)
    fleet.scale(USUAL_WORKERS)
    return ", ".join(notes)


def _hand_over(fleet: Fleet) -> str:
    """Make partitions change hands, without waiting for it."""
    slot, how = fleet.any_slot(), fleet.pick.choice(["stops", "stops", "crashes", "joins"])
    if how == "stops":
        fleet.ask_to_stop(slot)
    elif how == "crashes":
        fleet.kill(slot)
    else:
        slot = slot_in(shard_of(slot), USUAL_WORKERS)
        fleet.start(slot)
    return f"worker {slot} {how}"


def _finish_handover(fleet: Fleet) -> None:
    fleet.wait_stopped()
    fleet.wait_ready()
    fleet.wait_for_takeover()
