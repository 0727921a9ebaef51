"""How soon every list shows a change under steady traffic, and what that costs."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import perf_counter

from benchmarks import processes, topics
from benchmarks.api_latency import ask_steadily
from benchmarks.bench import CHECKOUT, Bench
from benchmarks.jobs import shards
from benchmarks.probes import OWN, STEPS
from benchmarks.replay import replay, settled_rate
from benchmarks.rows import Row
from benchmarks.traffic import Phase, Traffic
from scripts.broker import free_port

USERS, RATE, LOW_RATE = 160_000, 1_000, 100
LADDER = 2_500, 4_000, 6_000, 10_000
BASELINE_LADDER_UP, BASELINE_LADDER_DOWN = (200, 500, 1_000, 2_500), (50, 20)
STEP_SECONDS, LIMIT_SECONDS, PATIENCE_SECONDS = 30, 5, 60
HIGHEST_RATE = f"highest rate tried with p99 under {LIMIT_SECONDS} s"
# The index is rebuilt once a quarter of the users have changed. A burst stops short of that.
BURST_SHARE, RENEWED = 0.243, "renewed the index"
# A worker that is overloaded would show its queue, and not the stall.
STALL_RATE, STALL_QUERIES_PER_SECOND = 300, 20


def run(bench: Bench) -> Iterator[Row]:
    """160,000 users under steady traffic: delay to every list, CPU and memory, beside the baseline."""
    ours = {}
    for row in _measure(bench, CHECKOUT):
        ours[row.measure] = row
        yield row
    if not bench.baseline:
        return
    for row in _measure(bench, bench.baseline_source):
        if row.measure not in ours:
            yield replace(row, measure=f"{bench.baseline_title}: {row.measure}")
            continue
        beside, value = bench.baseline_title, row.value
        if row.measure == HIGHEST_RATE and not value:
            beside, value = f"{beside}, which misses even this", BASELINE_LADDER_DOWN[-1]
        target = 20 if row.measure == HIGHEST_RATE else None
        yield Row(row.measure, ours[row.measure].value, row.unit, beside, value, at_least=target)


def _measure(bench: Bench, source: Path) -> Iterator[Row]:
    fewer, dataset = bench.inputs.typical(USERS // 10), bench.inputs.typical(USERS)
    _warm(bench, source)
    with replay(bench, fewer, source=source) as running:
        fewer_bytes = running.resident_when_idle()
    with replay(bench, dataset, source=source) as running:
        yield Row(f"backlog to settled output, {dataset.title}", running.seconds_to_settled(), "s")
        added = (running.resident_when_idle() - fewer_bytes) / (dataset.users - fewer.users)
        yield Row("resident memory for each added user", added, "bytes", at_most=1_500)
        traffic = Traffic(bench, running.worker, running.topic, dataset)
        low = traffic.run(LOW_RATE, bench.seconds(60), PATIENCE_SECONDS)
        yield from _phase_rows(low, f"{LOW_RATE} events/s", percent=30)
        usual = traffic.run(RATE, bench.seconds(300 if source == CHECKOUT else 60), PATIENCE_SECONDS)
        yield from _phase_rows(usual, f"{RATE:,} events/s", seconds=2, own_seconds=1, percent=100)
        met = [rate for rate, phase in ((LOW_RATE, low), (RATE, usual)) if _is_fresh(phase)]
        rates = LADDER if source == CHECKOUT else BASELINE_LADDER_UP if met else BASELINE_LADDER_DOWN
        for rate in rates:
            phase = traffic.run(rate, bench.seconds(STEP_SECONDS), LIMIT_SECONDS)
            yield Row(f"{rate:,} events/s for a step: other lists, p99", phase.percentile(99), "s")
            if _is_fresh(phase):
                met.append(rate)
            if _is_fresh(phase) == (rates is BASELINE_LADDER_DOWN):
                break
        yield Row(HIGHEST_RATE, max(met, default=0), "events/s", at_least=2_500)


def _warm(bench: Bench, source: Path = CHECKOUT, *options: str) -> None:
    """Compile the kernels, which would count as time and as memory."""
    settled_rate(bench, bench.inputs.light(16_000), *options, source=source)


def _is_fresh(phase: Phase) -> bool:
    return max(phase.percentile(99), phase.percentile(99, OWN)) < LIMIT_SECONDS


def _phase_rows(
    phase: Phase,
    title: str,
    seconds: float | None = None,
    own_seconds: float | None = None,
    percent: float | None = None,
) -> Iterator[Row]:
    yield Row(f"{title}: other lists, median", phase.percentile(50), "s")
    yield Row(f"{title}: other lists, p99", phase.percentile(99), "s", at_most=seconds)
    for step in STEPS:
        yield Row(f"{title}: {step}, p99", phase.percentile(99, step), "s", at_most=seconds)
    yield Row(f"{title}: {OWN}, p99", phase.percentile(99, OWN), "s", at_most=own_seconds)
    yield Row(f"{title}: the worker's share of a core", phase.worker_percent, "%", at_most=percent)
    yield Row(f"{title}: the prober's share of a core", phase.prober_percent, "%")
    yield Row(f"{title}: lists waiting, median", phase.lists_waiting, "")


def run_pairs(bench: Bench) -> Iterator[Row]:
    """Bytes written for each event of steady traffic, with lists and with pairs as the output."""
    dataset, published = bench.inputs.typical(USERS), {}
    for form in "lists", "pairs":
        with replay(bench, dataset, "--output-form", form) as running:
            running.seconds_to_settled()
            traffic = Traffic(bench, running.worker, running.topic, dataset, pairs=form == "pairs")
            before = topics.bytes_by_role(bench.broker, running.topic)
            output = topics.reader(bench.brokers, f"{running.topic}-output")
            traffic.run(RATE, bench.seconds(STEP_SECONDS))
            traffic.settle()
            for role, size in topics.bytes_by_role(bench.broker, running.topic).items():
                if each := (size - before[role]) / traffic.sent:
                    yield Row(f"{form}: written to the {role} topic for each event", each, "bytes")
            size = sum(len(key) + len(value or b"") for key, value in topics.read_to_end(output))
            published[form] = size / traffic.sent
            if form == "pairs":
                measure = "pairs: uncompressed keys and values for each event"
                yield Row(measure, published["pairs"], "bytes", "lists", published["lists"], at_least=6)
                phase = traffic.run(RATE, bench.seconds(STEP_SECONDS), PATIENCE_SECONDS)
                yield from _phase_rows(phase, f"pairs, {RATE:,} events/s")


def run_million(bench: Bench) -> Iterator[Row]:
    """1,000,000 light users: delay to every list, a restart, and four shards beside one worker."""
    dataset = bench.inputs.light(1_000_000)
    shards.warm(bench, shards.SHARDS)
    with ExitStack() as running:
        one = running.enter_context(shards.started(bench, 1))
        topic, (state,), cost = one.topic, one.states, shards.take_backlog(bench, one, dataset)
        yield Row(f"{dataset.title}: CPU time for the backlog", cost.cpu_seconds, "s")
        yield Row(f"{dataset.title}: added memory for each user", cost.added_bytes / dataset.users, "bytes")
        yield Row(f"{dataset.title}: disk for each user", cost.disk_bytes / dataset.users, "bytes")
        traffic = Traffic(bench, one.fleet, topic, dataset)
        phase = traffic.run(RATE, bench.seconds(60), PATIENCE_SECONDS)
        yield from _phase_rows(phase, f"{dataset.title}, {RATE:,} events/s", seconds=LIMIT_SECONDS)
        traffic.settle()

        start = perf_counter()
        running.close()
        worker = running.enter_context(processes.worker(bench, topic, state=state))
        worker.wait_until(lambda: (now := worker.metrics())["settled"] and now["users"] == dataset.users)
        yield Row("restart, from SIGTERM until settled again", perf_counter() - start, "s", at_most=60)
        share = 100 * worker.metrics().searched / dataset.users
        yield Row("lists searched after the restart", share, "%", at_most=5)
    yield from shards.beside_one_worker(bench, dataset, cost, RATE, phase.worker_percent)


def run_rebuild(bench: Bench) -> Iterator[Row]:
    """1,000,000 light users on two threads: stalls across an index rebuild, and the delay to every list."""
    dataset, port, seconds = bench.inputs.light(1_000_000), free_port(), bench.seconds(45)
    with replay(bench, dataset, "--api-port", port, "--threads", 2) as running:
        running.seconds_to_settled()
        worker, traffic = running.worker, Traffic(bench, running.worker, running.topic, dataset)
        ask = partial(ask_steadily, port, dataset, routes=["neighbors"], rate=STALL_QUERIES_PER_SECOND)
        ask(1, bench.seed + 1)
        traffic.burst(BURST_SHARE)
        traffic.settle()
        renewals = worker.log.read_text().count(RENEWED)
        with ThreadPoolExecutor(1) as background:
            asking = background.submit(ask, seconds, bench.seed)
            phase = traffic.run(STALL_RATE, seconds, PATIENCE_SECONDS)
        was_rebuilt = worker.log.read_text().count(RENEWED) > renewals
        title = f"{STALL_RATE} events/s, {'across an' if was_rebuilt else 'but without the'} index rebuild"
        yield Row(f"{title}: slowest HTTP query", max(asking.result()["neighbors"]) / 1e3, "s", at_most=0.25)
        longest, usual = phase.percentile(100, OWN), phase.percentile(50, OWN)
        yield Row(f"longest delay of {OWN} meanwhile", longest, "s")
        yield Row("that delay beyond the median", longest - usual, "s", at_most=0.25)
        phase = traffic.run(RATE, bench.seconds(60), PATIENCE_SECONDS)
        yield from _phase_rows(phase, f"two threads, {RATE:,} events/s", seconds=LIMIT_SECONDS)
