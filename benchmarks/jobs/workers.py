"""How the work divides among workers. It is measured in CPU time, since they may share cores."""

from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks import processes, topics
from benchmarks.bench import Bench
from benchmarks.inputs import Dataset
from benchmarks.processes import Metrics
from benchmarks.replay import STEPS, has_settled, warm_up
from benchmarks.rows import Row

PARTITIONS = 12
MOST_MATCHING_PERCENT = {2: 60, 4: 35}


def run(bench: Bench) -> Iterator[Row]:
    """One, two and four workers on the same backlog: what divides, and what each repeats."""
    dataset = bench.inputs.typical(40_000)
    warm_up(bench)
    (alone,) = share_backlog(bench, dataset, 1)
    total = sum(map(alone.cpu_seconds, STEPS))
    yield Row(f"one worker's CPU time, {dataset.title}", total, "s")
    yield Row("of that, matching", alone.cpu_seconds("match"), "s")
    for count, target in MOST_MATCHING_PERCENT.items():
        group = share_backlog(bench, dataset, count)
        matching = max(worker.cpu_seconds("match") for worker in group) / alone.cpu_seconds("match")
        overall = max(sum(map(worker.cpu_seconds, STEPS)) for worker in group) / total
        yield Row(f"busiest of {count} workers, matching, against one", 100 * matching, "%", at_most=target)
        yield Row(f"busiest of {count} workers, all steps, against one", 100 * overall, "%")

    # A lone worker reads no one else's sketches. One of n reads all but its own share of them.
    following = sum(worker.cpu_seconds("follow") for worker in group) / (len(group) - 1)
    yield Row("following all sketches, which every worker repeats", following, "s")
    yield Row("the most that adding workers could speed this up", total / following, "x")


def share_backlog(bench: Bench, dataset: Dataset, count: int) -> list[Metrics]:
    """What each of `count` workers spent from a balanced start until all had settled."""
    topic = topics.new_topic(bench.brokers, PARTITIONS)
    with ExitStack() as running:
        options = "--partitions", PARTITIONS
        group = [running.enter_context(processes.worker(bench, topic, *options)) for _ in range(count)]

        def scrape() -> list[Metrics]:
            return [worker.metrics() for worker in group]

        def is_balanced() -> bool:
            return all(
                each["settled"] and each["partitions_owned"] == PARTITIONS / count for each in scrape()
            )

        group[0].wait_until(is_balanced)
        topics.fill(bench.brokers, topic, dataset)
        before = scrape()
        group[0].wait_until(lambda: has_settled(scrape(), dataset))
        return [after.since(earlier) for after, earlier in zip(scrape(), before, strict=True)]
