"""Quix Streams with rensa and RocksDB state, exactly-once. It sketches, and finds no neighbors."""

import time
import uuid
from collections import defaultdict

from quixstreams import Application, State
from rensa import RMinHash

SLOTS = 128


def sketch_seconds(brokers: str, topic: str, events: int, keyed: bool, state: str) -> float:
    """From the first record read to the last commit."""
    application = Application(
        brokers,
        consumer_group=uuid.uuid4().hex,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        # Regrouped records are invisible until a commit, so a short interval serves them best.
        commit_interval=5.0 if keyed else 1.0,
        consumer_poll_timeout=0.01,
        consumer_extra_config={"fetch.queue.backoff.ms": 5, "fetch.wait.max.ms": 10},
        producer_extra_config={"linger.ms": 50, "retry.backoff.ms": 5},
        broker_availability_timeout=0,
        state_dir=state,
        loglevel="ERROR",
    )
    # Live objects spare it from decoding a user's state for every event.
    sketches = defaultdict(lambda: RMinHash(SLOTS, 1))
    started, sketched = None, 0

    def start_clock(event: dict) -> None:
        nonlocal started
        started = started or time.perf_counter()

    def sketch(event: dict, state: State) -> None:
        nonlocal sketched
        minhash = sketches[event["user"]]
        minhash.update((event["item"],))
        state.set_bytes("sketch", minhash.__getstate__())
        sketched += 1
        if sketched == events:
            application.stop()

    frame = application.dataframe(application.topic(topic)).update(start_clock)
    (frame if keyed else frame.group_by("user")).update(sketch, stateful=True)

    # The clock stops at the final commit, which leaves out closing the consumer and the stores.
    run_and_commit, finished = application._run_dataframe, None

    def run_and_stop_clock(*arguments: object, **options: object) -> None:
        nonlocal finished
        run_and_commit(*arguments, **options)
        finished = time.perf_counter()

    application._run_dataframe = run_and_stop_clock
    application.run()
    return finished - started
