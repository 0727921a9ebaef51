"""Watch a worker's resident memory under a long load, and fail if it keeps growing.

python -m tests.worker.soak backlog      # 20,000,000 events over 20,000 users
python -m tests.worker.soak churn        # 20 minutes in which users and items come and go
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from sketchcf.events.checks import ERASE, RATE, check
from sketchcf.events.times import ReadingClock
from stream.kafka.produce import send_events
from stream.kafka.settings import ClusterSettings
from tests.support.broker import shared_broker
from tests.support.pipeline import Pipeline

# The last third may peak this much above the middle one. The first is for filling sketches and buffers.
ALLOWED_GROWTH = 1.10
CLOCK, RANDOM = ReadingClock(), np.random.default_rng(0)


def events(users, items, op=RATE):
    ops, ratings = np.full(len(users), op, np.uint8), RANDOM.integers(1, 6, len(users))
    return check(users, items, ratings, None, ops, received=CLOCK.advance(len(users)))[0]


def backlog(pipeline, total):
    """Yields the progress, from 0 to 1, and the worker."""
    size = 500_000
    batches = (
        events(RANDOM.integers(0, 20_000, size), RANDOM.zipf(1.2, size) % 50_000)
        for _ in range(total // size)
    )
    sent = send_events(ClusterSettings(pipeline.brokers), pipeline.input, batches, keyed=False)
    worker = pipeline.start().wait_ready()
    while (applied := worker.metrics()["events_applied_total"]) < sent:
        yield (worker.metrics()["events_forwarded_total"] + applied) / (2 * sent), worker
        time.sleep(0.2)


def churn(pipeline, seconds):
    """Each second, 150 users arrive with 8 ratings of new items, and 150 of the 5,000 present are erased."""
    worker, started = pipeline.start().wait_ready(), time.monotonic()
    for second in range(seconds):
        arriving = np.arange(150 * second, 150 * (second + 1))
        raters = np.repeat(arriving, 8)
        batches = [events(raters, 2 * raters + RANDOM.integers(0, 60, len(raters)))]
        batches += [events(arriving[arriving >= 5000] - 5000, None, ERASE)]
        send_events(ClusterSettings(pipeline.brokers), pipeline.input, batches)
        time.sleep(max(0, started + second + 1 - time.monotonic()))
        yield second / seconds, worker
    pipeline.settle()
    assert worker.metrics()["users"] == 5000 == len(pipeline.lists())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("load", choices=["backlog", "churn"])
    parser.add_argument("--events", type=int, default=20_000_000)
    parser.add_argument("--minutes", type=int, default=20)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        shared_broker() as brokers,
        Pipeline(brokers, Path(scratch)) as pipeline,
    ):
        load = (
            backlog(pipeline, options.events)
            if options.load == "backlog"
            else churn(pipeline, 60 * options.minutes)
        )
        done, resident = np.transpose(
            [(it, worker.metrics()["process_resident_memory_bytes"]) for it, worker in load]
        )
    peaks = [resident[(done * 6).astype(int) == sixth].max(initial=0) / 2**20 for sixth in range(6)]
    print("peak resident MiB in each sixth of the run:", *(f"{peak:.0f}" for peak in peaks))
    if max(peaks[4:]) > ALLOWED_GROWTH * max(peaks[2:4]):
        raise SystemExit("memory kept growing")


if __name__ == "__main__":
    main()
