"""Sketching in memory."""

from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.library import UPDATE_BATCH, update_rate
from benchmarks.rows import Row

PEER = "DataSketches tuple sketch"


def run(bench: Bench) -> Iterator[Row]:
    """`Model.update` beside Apache DataSketches' tuple sketch."""
    movielens = bench.inputs.real("ml-1m")
    for dataset in movielens, bench.inputs.typical(16_000):
        peer_rate = dataset.events / bench.peer("tuple_sketch:update_seconds", path=dataset.path)
        measure = f"update in batches of {UPDATE_BATCH:,}, {dataset.title}"
        yield Row(measure, update_rate(dataset.path, bench.hash_key), "events/s", PEER, peer_rate, at_least=3)
        if dataset is movielens:
            # A model gathers batches until a query. This is the cost of asking after every one.
            rate = update_rate(dataset.path, bench.hash_key, flush_each=True)
            yield Row(f"{measure}, each flushed", rate, "events/s", PEER, peer_rate)
