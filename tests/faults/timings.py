"""Time handovers and a restore, with default settings: python -m tests.faults.timings"""

import argparse
import datetime
import itertools
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pyarrow
import pyarrow.parquet
from confluent_kafka import OFFSET_END, Producer, TopicPartition

from scripts.broker import Broker
from sketchcf import synthetic
from tests.faults.fleet import PARTITIONS, Fleet
from tests.support.pipeline import Pipeline, run_cli, wait_until

_PROBES = 30  # enough to land on every partition
_fresh = itertools.count()


def seconds_until_lists_flow(pipeline: Pipeline, end_worker: Callable[[], object]) -> float:
    """From a worker's end until new users, on every partition, all have a committed list."""
    consumer, producer = pipeline.consumer(), Producer(pipeline.client)
    consumer.assign([TopicPartition(pipeline.output, number, OFFSET_END) for number in range(PARTITIONS)])
    wait_until(lambda: consumer.poll(0.1), "the output topic")
    item, waiting = f"probe-{next(_fresh)}", {f"probe-{next(_fresh)}" for _ in range(_PROBES)}
    end_worker()
    started = time.monotonic()
    for number, user in enumerate(waiting):
        event = {"user": user, "item": item, "rating": 1}
        producer.produce(pipeline.input, json.dumps(event), partition=number % PARTITIONS)
    producer.flush()

    def all_listed() -> bool:
        waiting.difference_update((it.key() or b"").decode() for it in consumer.consume(500, 0.02))
        return not waiting

    wait_until(all_listed, "the new users' lists", pause=0)
    seconds = time.monotonic() - started
    consumer.close()
    return seconds


def time_handovers(brokers: str, directory: Path, repeats: int) -> None:
    with Fleet(brokers, directory) as fleet:

        def crash() -> None:
            fleet.traps.set("intake-after-offsets", "kill")
            fleet.trapped_slot()

        endings: dict[str, Callable[[], object]] = {
            "SIGTERM": lambda: fleet.workers[fleet.any_slot()].process.terminate(),
            "kill -9": lambda: fleet.kill(fleet.any_slot()),
            "kill -9 inside intake's transaction": crash,
        }
        for name, ending in endings.items():
            times = []
            for _ in range(repeats):
                fleet.scale(3)
                wait_until(
                    lambda: all(it.metrics()["partitions_owned"] == 1 for it in fleet.workers.values()),
                    "three busy workers",
                    pause=0.3,
                )
                time.sleep(fleet.pick.uniform(1, 3))
                times.append(seconds_until_lists_flow(fleet.pipeline, ending))
                wait_until(lambda: sum(it.running for it in fleet.workers.values()) == 2, "the worker's end")
                fleet.workers = {slot: it for slot, it in fleet.workers.items() if it.running}
            print(f"{name}: median {statistics.median(times):.1f} s, longest {max(times):.1f} s", flush=True)


def time_restores(brokers: str, directory: Path, repeats: int, users: int, median: int) -> None:
    columns = dict(zip(("user", "item", "rating"), synthetic.generate(users, 50_000, median), strict=True))
    pyarrow.parquet.write_table(pyarrow.table(columns), directory / "ratings.parquet")
    with Pipeline(brokers, directory) as pipeline:
        target = "--brokers", brokers, "--input", pipeline.input
        run_cli("produce", directory / "ratings.parquet", *target, check=True, timeout=3600)
        worker = pipeline.start()
        pipeline.settle(timeout=3600)
        print(f"{users:,} users, {len(columns['user']):,} ratings", flush=True)
        for _ in range(repeats):
            worker.stop()
            worker = pipeline.start()
            wait_until(lambda it=worker: '"ready"' in it.log(), "readiness", 3600, pause=0.2)
            at = {it["event"]: datetime.datetime.fromisoformat(it["timestamp"]) for it in worker.logged()}
            restored, ready = ((at[it] - at["started"]).total_seconds() for it in ("restored", "ready"))
            cpu = worker.metrics()["step_cpu_seconds_total:follow"]
            print(
                f"restored in {restored:.1f} s ({users / restored:,.0f} users a second), "
                f"ready in {ready:.1f} s ({users / ready:,.0f}), with {cpu:.1f} s of CPU in catching up",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser("python -m tests.faults.timings", description=__doc__)
    parser.add_argument("what", choices=["handover", "restore"])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--users", type=int, default=100_000, help="to restore")
    parser.add_argument("--median-ratings", type=int, default=20, help="of each of them")
    options = parser.parse_args()
    with Broker(heap="1g") as broker, tempfile.TemporaryDirectory() as scratch:
        common = broker.address, Path(scratch), options.repeats
        if options.what == "handover":
            time_handovers(*common)
        else:
            time_restores(*common, options.users, options.median_ratings)


if __name__ == "__main__":
    main()
