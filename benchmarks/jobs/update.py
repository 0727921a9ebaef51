"""Sketching in memory."""

from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.inputs import Dataset
from benchmarks.measure import median_seconds
from benchmarks.rows import Row
from sketchcf import Model

BATCH = 10_000
PEER = "DataSketches tuple sketch"


def run(bench: Bench) -> Iterator[Row]:
    """`Model.update` beside Apache DataSketches' tuple sketch."""
    movielens = bench.inputs.real("ml-1m")
    for dataset in movielens, bench.inputs.typical(16_000):
        peer_rate = dataset.events / bench.peer("tuple_sketch:update_seconds", path=dataset.path)
        measure = f"update in batches of {BATCH:,}, {dataset.title}"
        yield Row(measure, update_rate(bench, dataset), "events/s", PEER, peer_rate, at_least=3)
        if dataset is movielens:
            # A model gathers batches until a query. This is the cost of asking after every one.
            rate = update_rate(bench, dataset, flush_each=True)
            yield Row(f"{measure}, each flushed", rate, "events/s", PEER, peer_rate)


def update_rate(bench: Bench, dataset: Dataset, flush_each: bool = False) -> float:
    columns = dataset.columns()

    def update() -> None:
        model = Model(hash_key=bench.hash_key, threads=1)
        for first in range(0, dataset.events, BATCH):
            model.update(*(column[first : first + BATCH] for column in columns))
            if flush_each:
                model.flush()
        model.flush()

    update()  # loads the kernels
    return dataset.events / median_seconds(update)
