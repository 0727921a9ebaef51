"""The same shape of ratings at three sizes, through the worker."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from benchmarks.bench import Bench
from benchmarks.inputs import Dataset
from benchmarks.replay import replay, warm_up
from benchmarks.rows import Row

SIZES = 16_000, 160_000, 1_000_000


@dataclass(frozen=True)
class Cost:
    dataset: Dataset
    seconds_per_event: float
    seconds_per_list: float
    seconds_to_settled: float
    index_bytes: float
    resident_bytes: int


def run(bench: Bench) -> Iterator[Row]:
    """16,000, 160,000 and 1,000,000 users through the worker: cost for each event, user and search."""
    warm_up(bench)
    costs = [cost_of(bench, bench.inputs.light(users)) for users in SIZES]
    for cost in costs:
        title, users = cost.dataset.title, cost.dataset.users
        yield Row(f"topic to committed sketch, for each event, {title}", 1e6 * cost.seconds_per_event, "µs")
        yield Row(f"matching one list, {title}", 1e6 * cost.seconds_per_list, "µs")
        yield Row(
            f"the same for each user searched among, {title}", 1e9 * cost.seconds_per_list / users, "ns"
        )
        yield Row(f"backlog to settled output, {title}", cost.seconds_to_settled, "s")
        yield Row(f"profiles, index and lists for each user, {title}", cost.index_bytes / users, "bytes")
        yield Row(f"resident memory, {title}", cost.resident_bytes / 1e6, "MB")
    for fewer, more in pairwise(costs):
        added = (more.resident_bytes - fewer.resident_bytes) / (more.dataset.users - fewer.dataset.users)
        yield Row(f"resident memory for each added user, up to {more.dataset.title}", added, "bytes")


def cost_of(bench: Bench, dataset: Dataset) -> Cost:
    with replay(bench, dataset) as running:
        to_sketches, to_settled = running.seconds_to_sketches(), running.seconds_to_settled()
        spent = running.spent()
        return Cost(
            dataset,
            to_sketches / dataset.events,
            spent.seconds("match") / spent.searched,
            to_settled,
            running.worker.metrics()["index_bytes"],
            running.resident_when_idle(),
        )
