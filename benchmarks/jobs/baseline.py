"""This checkout beside an earlier commit."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import msgspec
from confluent_kafka import Producer

from benchmarks import topics
from benchmarks.bench import CHECKOUT, Bench
from benchmarks.jobs.search import MIN_RATINGS, QUERIES, TOP
from benchmarks.replay import replay, settled_rate
from benchmarks.rows import Row

SETTLE_TURNS, LIBRARY_TURNS, WARM_UP_TURNS = 9, 5, 2
TIED_USERS = 50_000


def run(bench: Bench) -> Iterator[Row]:
    """The main figures of `settle`, `search` and `update`, in turns with the baseline."""
    dataset = bench.inputs.real("ml-1m")
    task = {"path": dataset.path, "hash_key": bench.hash_key}
    queries = dataset.sample_users(QUERIES, bench.seed, MIN_RATINGS)

    def in_turns(measure: Callable[..., float], turns: int) -> tuple[float, float]:
        figures: dict[Path, list[float]] = {CHECKOUT: [], bench.baseline_source: []}
        for turn in range(1 if bench.small else turns):
            for source in list(figures)[:: -1 if turn % 2 else 1]:
                figures[source].append(measure(source=source))
        return median(figures[CHECKOUT]), median(figures[bench.baseline_source])

    def row(measure: str, unit: str, figures: tuple[float, float]) -> Row:
        title = f"{measure}, {dataset.title}"
        return Row(title, figures[0], unit, bench.baseline_title, figures[1], at_least=0.95)

    settle = partial(settled_rate, bench, dataset)
    in_turns(settle, WARM_UP_TURNS)
    yield row("topic to settled output", "events/s", in_turns(settle, SETTLE_TURNS))
    search = partial(bench.isolated, "library:search_microseconds", queries=queries, n=TOP, **task)
    yield row(f"top {TOP} of one user", "µs", in_turns(search, LIBRARY_TURNS))
    update = partial(bench.isolated, "library:update_rate", **task)
    yield row("update", "events/s", in_turns(update, LIBRARY_TURNS))


def run_ties(bench: Bench) -> Iterator[Row]:
    """What one rating publishes when 50,000 users are tied on one item, beside the baseline."""
    measure = f"lists published for one rating, {bench.inputs.tied(TIED_USERS).title}"
    lists, size = _published_for_one_rating(bench, CHECKOUT)
    yield Row(measure, lists, "", at_most=200)
    if bench.baseline:
        old_lists, old_size = _published_for_one_rating(bench, bench.baseline_source)
        yield Row(measure, lists, "", bench.baseline_title, old_lists)
        yield Row("their uncompressed keys and values", size, "bytes", bench.baseline_title, old_size)


def _published_for_one_rating(bench: Bench, source: Path) -> tuple[int, int]:
    """Records and bytes in the worst case: the user who is in the most lists rates a second item."""
    dataset = bench.inputs.tied(TIED_USERS)
    with replay(bench, dataset, source=source) as running:
        running.seconds_to_settled()
        output = f"{running.topic}-output"
        lists = dict(topics.read_to_end(topics.reader(bench.brokers, output, from_start=True)))
        rows = (msgspec.json.decode(value)["neighbors"] for value in lists.values() if value)
        [(user, _)] = Counter(neighbor["user"] for row in rows for neighbor in row).most_common(1)
        reader, producer = (
            topics.reader(bench.brokers, output),
            Producer({"bootstrap.servers": bench.brokers}),
        )
        producer.produce(running.topic, topics.plain_json((int(user), 1, 5)))
        producer.flush(30)
        running.worker.wait_until_settled(dataset.events + 1)
        sizes = [len(key) + len(value or b"") for key, value in topics.read_to_end(reader)]
    return len(sizes), sum(sizes)
