"""One seed's run: a broker, traffic, a series of faults, and the verdict."""

import functools
import random
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from scripts.broker import FAST_CLEANER, Broker
from tests.faults import faults
from tests.faults.fleet import USUAL_WORKERS, Fleet
from tests.faults.proxy import Proxy, proxied_broker
from tests.faults.traps import COMMIT_POINTS, TRANSACTION_POINTS

Fault = Callable[[Fleet], str]

SAFEGUARDS = "fencing", "read-back"
_ON_WORKERS: dict[str, Fault] = {
    "kill": faults.kill,
    **{f"crash-{it}": functools.partial(faults.crash_at, point=it) for it in COMMIT_POINTS},
    "zombie": faults.zombie,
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
_AIMED: dict[str, Fault] = {
    f"zombie-{it}": functools.partial(faults.zombie, point=it) for it in TRANSACTION_POINTS
}
# Those with many forms come up more often.
_DECK = [*_ON_WORKERS, "kill", "zombie", "zombie", "corrupt-state", "crash-broker", "cut-off", "cut-off"]
NAMES = sorted({*_DECK, *_AIMED})


def plan(seed: int, count: int, only: Sequence[str] = ()) -> list[str]:
    """Faults are dealt from a shuffled deck, so that none is left out for long."""
    deck, pick = list(only or _DECK), random.Random(seed)
    dealt: list[str] = []
    while len(dealt) < count:
        dealt += pick.sample(deck, len(deck))
    return dealt[:count]


def run(
    names: Sequence[str],
    directory: Path,
    seed: int,
    variant: str = "bottom-k",
    without: str = "none",
    report: Callable[[str], None] = print,
) -> list[str]:
    """Returns the problems found. Raises AssertionError if the workers hang or end without cause."""
    broker, proxy = proxied_broker(directory / "broker", FAST_CLEANER)
    with closing(proxy), ExitStack() as ending:
        ending.callback(broker.kill)  # its log stays in the directory
        fleet = ending.enter_context(Fleet(broker.start().address, directory, seed, variant, without))
        fleet.routes[faults.PROXIED_SLOT] = proxy.address
        fleet.scale(USUAL_WORKERS)
        fleet.wait_ready()
        for slot in fleet.workers:
            fleet.back_up(slot)
        for name in names:
            time.sleep(fleet.pick.uniform(0, 2))
            started = time.monotonic()
            note = _fault(name, broker, proxy)(fleet)
            fleet.require_running()
            report(f"{name}: {note} ({time.monotonic() - started:.0f} s)")
        problems = fleet.judge()
        script = fleet.traffic.script
        report(f"checked {len(script.events):,} events and {len(script.bad):,} bad records")
        return problems


def _fault(name: str, broker: Broker, proxy: Proxy) -> Fault:
    on_kafka: dict[str, Fault] = {
        "crash-broker": functools.partial(faults.crash_broker, broker=broker),
        "cut-off": functools.partial(faults.cut_off, proxy=proxy),
    }
    return (_ON_WORKERS | _AIMED | on_kafka)[name]
