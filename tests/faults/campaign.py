"""One seed's run: Kafka, traffic, a series of faults, and the verdict."""

import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from scripts.broker import FAST_CLEANER
from tests.faults import failover, faults, shard_faults
from tests.faults.fleet import USUAL_WORKERS, Fleet
from tests.faults.proxy import proxied_broker
from tests.faults.traps import COMMIT_POINTS, TRANSACTION_POINTS
from tests.support.cluster import QUICK_FAILOVER, ThreeBrokers

Fault = Callable[[Fleet], str]
# Its address, other addresses for some workers' slots, and the faults that strike it.
Kafka = tuple[str, dict[int, str], dict[str, Fault]]

SAFEGUARDS = "fencing", "read-committed", "read-back", "catch-up", "current-replica"
_ON_WORKERS: dict[str, Fault] = {
    "kill": faults.kill,
    **{f"crash-{it}": partial(faults.crash_at, point=it) for it in COMMIT_POINTS},
    "zombie": faults.zombie,
    "lagging-heir": faults.lagging_heir,
    "rescale": faults.rescale,
    "rescale-in-restore": faults.rescale_in_restore,
    "crowd": faults.crowd,
    "delete-state": faults.delete_state,
    "corrupt-state": faults.corrupt_state,
    "stale-state": faults.stale_state,
    "full-disk": faults.full_disk,
    "compact-and-restore": faults.compact_and_restore,
    "add-partitions": faults.add_partitions,
    "age-out-input": faults.age_out_input,
    "remake-input": faults.remake_input,
}
_AIMED: dict[str, Fault] = {f"zombie-{it}": partial(faults.zombie, point=it) for it in TRANSACTION_POINTS}
# Those with many forms come up more often.
_DECK = [*_ON_WORKERS, "kill", "zombie", "zombie", "corrupt-state"]
_DECK += ["crash-broker", "cut-off", "cut-off", "staged-failover"]
_FAILOVERS: dict[str, Callable[..., str]] = {
    "rolling-restart": failover.rolling_restart,
    "kill-leader": partial(failover.crash, aim=failover.leader),
    "kill-transaction-coordinator": partial(failover.crash, aim=failover.transaction_coordinator),
    "kill-group-coordinator": partial(failover.crash, aim=failover.group_coordinator),
    "lose-broker-disk": partial(failover.crash, aim=failover.leader, lose_disk=True),
}
_ON_CLUSTER = {
    name + suffix: partial(fault, handover=bool(suffix))
    for name, fault in _FAILOVERS.items()
    for suffix in ("", "-in-handover")
}
_ON_SHARDS: dict[str, Fault] = {
    "shard-down": shard_faults.shard_down,
    "lose-shard-disks": partial(shard_faults.shard_down, lose_disks=True),
    "frozen-replica": shard_faults.frozen_replica,
    "lagging-replica": shard_faults.lagging_replica,
    "lose-messages": partial(shard_faults.disturb_messages, how="lost"),
    "repeat-messages": partial(shard_faults.disturb_messages, how="repeated"),
    "reshard-cut-short": shard_faults.reshard_cut_short,
}


def deck_for(brokers: int, shards: int) -> list[str]:
    if shards == 1:
        return _DECK if brokers == 1 else list(_ON_CLUSTER)
    return [*(_DECK if brokers == 1 else [*_ON_WORKERS, "zombie", *_ON_CLUSTER]), *_ON_SHARDS, *_ON_SHARDS]


def names_for(brokers: int, shards: int) -> set[str]:
    return {*deck_for(brokers, shards), *_ON_WORKERS, *_AIMED}


def plan(seed: int, count: int, deck: Sequence[str], shared: bool = False) -> list[str]:
    """Faults are dealt from a shuffled deck, so that none is left out for long.

    From a `shared` one, each seed takes the cards after those of the seed before.
    """
    if shared:
        return plan(0, (seed + 1) * count, deck)[seed * count :]
    pick = random.Random(seed)
    dealt: list[str] = []
    while len(dealt) < count:
        dealt += pick.sample(deck, len(deck))
    return dealt[:count]


def run(
    names: Iterable[str],
    directory: Path,
    seed: int,
    variant: str = "bottom-k",
    without: str = "none",
    report: Callable[[str], None] = print,
    brokers: int = 1,
    form: str = "lists",
    shards: int = 1,
) -> list[str]:
    """Returns the problems found. Raises AssertionError if the workers hang or end without cause."""
    kafka = _one_broker(directory) if brokers == 1 else _three_brokers(directory, seed)
    with (
        kafka as (address, routes, on_kafka),
        Fleet(address, directory, seed, variant, without, form, shards) as fleet,
    ):
        fleet.routes = routes
        fleet.scale(USUAL_WORKERS)
        fleet.wait_ready()
        for slot in fleet.workers:
            fleet.back_up(slot)
        struck = 0
        for name in names:
            struck += 1
            time.sleep(fleet.pick.uniform(0, 2))
            started = time.monotonic()
            note = (_ON_WORKERS | _AIMED | _ON_SHARDS | on_kafka)[name](fleet)
            if name in _ON_SHARDS:
                fleet.check_lists()
            fleet.require_running()
            report(f"{name}: {note} ({time.monotonic() - started:.0f} s)")
            if fleet.problems:
                break
        problems = fleet.judge()
        script = fleet.traffic.script
        report(
            f"checked {len(script.events):,} events and {len(script.bad):,} bad records after {struck} faults"
        )
        return problems


@contextmanager
def _one_broker(directory: Path) -> Iterator[Kafka]:
    broker, proxy = proxied_broker(directory / "broker", FAST_CLEANER)
    on_kafka: dict[str, Fault] = {
        "crash-broker": partial(faults.crash_broker, broker=broker),
        "cut-off": partial(faults.cut_off, proxy=proxy),
        "staged-failover": partial(faults.staged_failover, proxy=proxy),
    }
    with closing(proxy), ExitStack() as ending:
        ending.callback(broker.kill)  # its log stays in the directory
        yield broker.start().address, {faults.PROXIED_SLOT: proxy.address}, on_kafka


@contextmanager
def _three_brokers(directory: Path, seed: int) -> Iterator[Kafka]:
    """Under even seeds a failover takes Kafka's usual time, which transactions seldom outlast."""
    with ThreeBrokers(FAST_CLEANER | (QUICK_FAILOVER if seed % 2 else {}), directory) as kafka:
        yield kafka.address, {}, {name: partial(fault, kafka=kafka) for name, fault in _ON_CLUSTER.items()}
