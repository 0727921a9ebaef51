"""160,000 users through the worker: the backlog, then memory and idling."""

import time
from collections.abc import Iterator

from benchmarks import topics
from benchmarks.bench import Bench
from benchmarks.inputs import Dataset
from benchmarks.replay import STEPS, Replay, bare_rate, replay
from benchmarks.rows import Row

IDLE_SECONDS = 10


def run(bench: Bench) -> Iterator[Row]:
    """160,000 users through the worker: backlog, bytes written, memory and idle cost."""
    fewer, dataset = bench.inputs.typical(16_000), bench.inputs.typical(160_000)
    with replay(bench, fewer) as running:
        fewer_bytes = running.resident_when_idle()
    with replay(bench, dataset) as running:
        to_sketches, to_settled = running.seconds_to_sketches(), running.seconds_to_settled()
        metrics = running.spent()
        added_bytes = (running.resident_when_idle() - fewer_bytes) / (dataset.users - fewer.users)
        yield Row(
            f"backlog to committed sketches, {dataset.title}",
            dataset.events / to_sketches,
            "events/s",
            "a loop that only consumes and decodes",
            bare_rate(bench, dataset),
            at_least=0.3,
        )
        yield Row("backlog to settled output", to_settled, "s")
        for step in STEPS:
            yield Row(f"time in the {step} step", metrics.seconds(step), "s")
        yield from bytes_written(bench, running)
        yield Row("an idle worker's share of a core", idle_percent(bench, running), "%", at_most=2)
    yield from memory(bench, dataset, added_bytes)


def bytes_written(bench: Bench, running: Replay) -> Iterator[Row]:
    for role, size in topics.bytes_by_role(bench.broker, running.topic).items():
        if size:
            yield Row(f"written to the {role} topic for each event", size / running.dataset.events, "bytes")


def idle_percent(bench: Bench, running: Replay) -> float:
    seconds, before = 2 if bench.small else IDLE_SECONDS, running.worker.cpu_seconds()
    time.sleep(seconds)
    return 100 * (running.worker.cpu_seconds() - before) / seconds


def memory(bench: Bench, dataset: Dataset, added_bytes: float) -> Iterator[Row]:
    ours = f"resident memory for each added user, {dataset.title}", added_bytes, "bytes"
    yield Row(*ours, at_most=1_500)
    for name, function in ("rensa LSH", "search:rensa_bytes"), ("similaripy", "search:similaripy_bytes"):
        yield Row(*ours, name, bench.peer(function, path=dataset.path) / dataset.users)
