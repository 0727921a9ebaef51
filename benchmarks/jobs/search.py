"""Each user's top 20, from no earlier list."""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

from benchmarks.bench import Bench
from benchmarks.inputs import Dataset
from benchmarks.library import loaded_model, neighbor_numbers
from benchmarks.measure import median_seconds, timed
from benchmarks.recall import recalls
from benchmarks.rows import Row

TOP = 20
MIN_RATINGS = 10
QUERIES = 1_000
LSH_QUERIES = 300
PEERS = {
    "similaripy": ("search:with_similaripy", QUERIES),
    "SciPy product": ("search:with_scipy", QUERIES),
    "rensa LSH": ("search:with_rensa", LSH_QUERIES),
    "datasketch LSH": ("search:with_datasketch", LSH_QUERIES),
}

TURNS = 7  # on one thread and on two


def run(bench: Bench) -> Iterator[Row]:
    """Top 20 on the real sets and the sparse one, beside similaripy, SciPy, rensa and datasketch."""
    yield from compare(bench, bench.inputs.real("ml-1m"), dict.fromkeys(PEERS, 5), min_recall=0.87)
    yield from compare(bench, bench.inputs.sparse(), {"similaripy": 2, "SciPy product": 1})
    for name in "movietweetings", "jester5k":
        yield from compare(bench, bench.inputs.real(name), {})


def run_large(bench: Bench) -> Iterator[Row]:
    """Top 20 among 160,000 users, beside the same peers."""
    yield from compare(bench, bench.inputs.typical(160_000), dict.fromkeys(PEERS, 30), min_recall=0.9)


def run_threads(bench: Bench) -> Iterator[Row]:
    """The search on two threads beside one."""
    dataset = bench.inputs.typical(160_000)
    queries = dataset.sample_users(8 * QUERIES, bench.seed)
    searches = [searcher(bench, dataset, queries, threads) for threads in (1, 2)]
    turns = [[timed(search)[0] for search in searches] for _ in range(TURNS)]
    one, two = (1e6 * median(seconds) / len(queries) for seconds in zip(*turns, strict=True))
    yield Row(f"top {TOP} on two threads, {dataset.title}", two, "µs", "one thread", one, at_least=1.7)


def searcher(bench: Bench, dataset: Dataset, queries: list[int], threads: int) -> Callable[[], list]:
    search = partial(loaded_model(dataset.path, bench.hash_key, threads).neighbors_many, queries, n=TOP)
    search()  # builds the index and loads the kernels
    return search


def compare(
    bench: Bench, dataset: Dataset, targets: dict[str, float], min_recall: float | None = None
) -> Iterator[Row]:
    queries = dataset.sample_users(QUERIES, bench.seed, MIN_RATINGS)
    search = searcher(bench, dataset, queries, threads=1)
    seconds, found = median_seconds(search), neighbor_numbers(search())
    peers = {
        name: bench.peer(function, path=dataset.path, queries=queries[:count], n=TOP)
        for name, (function, count) in PEERS.items()
    }
    answers = {"sketchcf": found} | {name: peer["found"] for name, peer in peers.items()}
    recall = recalls(dataset.path, queries, answers, TOP)
    yield Row(f"recall@{TOP}, {dataset.title}", recall["sketchcf"], "", at_least=min_recall)
    for name, peer in peers.items():
        yield Row(
            f"top {TOP} of one user, {dataset.title}",
            1e6 * seconds / len(queries),
            "µs",
            f"{name} (recall {recall[name]:.2f})",
            1e6 * peer["seconds"] / len(peer["found"]),
            at_least=targets.get(name),
        )
