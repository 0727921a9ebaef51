"""MovieLens 1M through the worker."""

from collections.abc import Iterator
from contextlib import ExitStack
from statistics import median

from benchmarks import processes, topics
from benchmarks.bench import Bench
from benchmarks.measure import timed
from benchmarks.replay import STEPS, bare_rate, has_settled, replay, settled_rate, warm_up
from benchmarks.rows import Row

TURNS = 21  # for each side, since single runs differ by a quarter
OTHER_SETTINGS = [
    "--k 64",
    "--k 1024",
    "--scheme k-hash",
    "--hash-family hmac",
    "--search lsh",
    "--rank-by kendall",
    "--window 90d",
    "--min-change 0",
]


def run(bench: Bench) -> Iterator[Row]:
    """MovieLens 1M from topic to settled output, beside Quix Streams and a bare consumer."""
    dataset = bench.inputs.real("ml-1m")
    warm_up(bench)
    runs, bare_rates = [], []
    for _ in range(TURNS):
        with replay(bench, dataset) as running:
            runs.append((running.seconds_to_settled(), running.spent()))
        bare_rates.append(bare_rate(bench, dataset))
    rate = dataset.events / median(seconds for seconds, _ in runs)
    keyed_topic = topics.new_topic(bench.brokers)
    topics.fill(bench.brokers, keyed_topic, dataset, keyed=True)

    def quix_rate(topic: str, keyed: bool) -> float:
        task = {"brokers": bench.brokers, "events": dataset.events, "state": bench.new_path()}
        return dataset.events / bench.peer("quix:sketch_seconds", topic=topic, keyed=keyed, **task)

    ours = f"topic to settled output, {dataset.title}", rate, "events/s"
    yield Row(*ours, "Quix Streams with rensa, sketching only", quix_rate(running.topic, False), at_least=10)
    yield Row(*ours, "Quix Streams, input already keyed by user", quix_rate(keyed_topic, True))
    yield Row(*ours, "a loop that only consumes and decodes", median(bare_rates), at_least=0.4)
    for step in STEPS:
        yield Row(f"time in the {step} step", median(metrics.seconds(step) for _, metrics in runs), "s")


def run_settings(bench: Bench) -> Iterator[Row]:
    """The worker under other settings, and its start on a kept and on a lost disk."""
    dataset = bench.inputs.real("ml-1m")
    warm_up(bench)
    for options in ["", *OTHER_SETTINGS]:
        rate = settled_rate(bench, dataset, *options.split())
        yield Row(f"topic to settled output, {dataset.title}, {options or 'defaults'}", rate, "events/s")

    topic, state = topics.new_topic(bench.brokers), bench.new_path()
    topics.fill(bench.brokers, topic, dataset)
    with processes.worker(bench, topic, state=state) as first:
        first.wait_until(lambda: has_settled([first.metrics()], dataset))
    for disk, folder, target in ("kept", state, 3), ("lost", bench.new_path(), None):
        with ExitStack() as running:
            seconds, _ = timed(running.enter_context, processes.worker(bench, topic, state=folder))
        yield Row(f"start to ready on a {disk} disk, {dataset.title}", seconds, "s", at_most=target)
