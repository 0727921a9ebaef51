"""Run seeded series of faults, each seed on brokers of its own, and compare with an undisturbed run."""

import argparse
import math
import shutil
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from pathlib import Path

from tests.faults import campaign
from tests.faults.fleet import VARIANTS

_SHOWN_PROBLEMS = 5
_VARIANT_CYCLE = "bottom-k", "k-hash", "window", "bottom-k", "k-hash-window"
_FORMS = "lists", "pairs"


def run_seed(seed: int, options: argparse.Namespace, deadline: float) -> bool:
    form = options.output_form or _FORMS[seed // 2 % 2]  # odd and even seeds differ in their brokers
    variant = options.variant or _VARIANT_CYCLE[seed % len(_VARIANT_CYCLE)]
    directory = Path(tempfile.mkdtemp(prefix=f"sketchcf-faults-{seed}-"))

    def report(line: str) -> None:
        print(f"seed {seed} ({variant}, {form}): {line}\n", end="", flush=True)

    deck = options.only or campaign.deck_for(options.brokers, options.shards)
    planned = campaign.plan(seed, options.faults, deck, shared=options.shards > 1)
    names = takewhile(lambda _: time.monotonic() < deadline, planned)
    try:
        problems = campaign.run(
            names, directory, seed, variant, options.without, report, options.brokers, form, options.shards
        )
    except Exception:
        problems = [traceback.format_exc()]
    for problem in problems[:_SHOWN_PROBLEMS]:
        report(problem)
    if problems:
        kinds = sorted({problem.partition(":")[0] for problem in problems})
        report(f"FAILED with {len(problems)} problems ({', '.join(kinds)}); the logs are in {directory}")
    else:
        report("passed")
        shutil.rmtree(directory)
    return not problems


def main() -> None:
    parser = argparse.ArgumentParser("python -m tests.faults", description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10), help="default: 0 to 9")
    parser.add_argument("--faults", type=int, default=20, help="for each seed (default: 20)")
    parser.add_argument("--at-once", type=int, default=5, help="seeds that run together (default: 5)")
    parser.add_argument("--variant", choices=VARIANTS, help="the sketch settings (default: by seed)")
    parser.add_argument("--output-form", choices=_FORMS, help="default: by seed")
    parser.add_argument("--minutes", type=float, default=math.inf, help="then strike no more, and judge")
    parser.add_argument("--brokers", type=int, choices=(1, 3), default=1, help="3 for failovers")
    parser.add_argument("--shards", type=int, choices=(1, 2), default=1, help="each has two workers")
    names = ", ".join(sorted(campaign.names_for(1, 2) | campaign.names_for(3, 2)))
    parser.add_argument("--only", nargs="+", default=(), metavar="FAULT", help=names)
    parser.add_argument(
        "--without", choices=campaign.SAFEGUARDS, default="none", help="remove a safeguard, to see a failure"
    )
    options = parser.parse_args()
    for name in set(options.only) - campaign.names_for(options.brokers, options.shards):
        parser.error(f"there is no fault {name} with --brokers {options.brokers} --shards {options.shards}")
    started = time.monotonic()
    with ThreadPoolExecutor(options.at_once) as pool:
        passed = list(
            pool.map(lambda seed: run_seed(seed, options, started + 60 * options.minutes), options.seeds)
        )
    minutes = (time.monotonic() - started) / 60
    print(f"{sum(passed)} of {len(passed)} seeds passed in {minutes:.1f} min")
    sys.exit(not all(passed))


main()
