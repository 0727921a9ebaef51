"""Every other feature, through the library, HTTP and the command line."""

from collections.abc import Callable, Iterator
from typing import Any

from benchmarks import files, processes, topics
from benchmarks.bench import Bench
from benchmarks.inputs import Dataset
from benchmarks.library import loaded_model
from benchmarks.measure import median_milliseconds, timed
from benchmarks.processes import command_seconds
from benchmarks.rows import Row
from scripts.broker import HOST, free_port
from sketchcf import Model
from stream.api.client import RemoteQueries
from stream.errors import StreamError

SINGLE_CALLS, BATCH_CALLS, BATCH = 100, 3, 500


def run(bench: Bench) -> Iterator[Row]:
    """Each feature on MovieLens 100K, through the library, HTTP and the command line."""
    dataset = bench.inputs.real("ml-100k")
    yield from every_interface(bench, dataset)
    path, topic = files.csv(bench, dataset), topics.new_topic(bench.brokers)
    for name, *arguments in [
        ["--help"],
        ["demo"],
        ["evaluate", path],
        ["produce", path, "--brokers", bench.brokers, "--input", topic],
    ]:
        seconds = min(command_seconds(name, *arguments) for _ in range(2))  # the first may compile
        yield Row(f"command: {name}, {dataset.title}" if arguments else f"command: {name}", seconds, "s")


def run_large(bench: Bench) -> Iterator[Row]:
    """The same queries and commands among 160,000 users."""
    yield from every_interface(bench, bench.inputs.typical(160_000))


def every_interface(bench: Bench, dataset: Dataset) -> Iterator[Row]:
    users = dataset.sample_users(BATCH, bench.seed)
    items = dataset.columns()[1][: len(users)].tolist()
    for rows in library, commands:
        for measure, value, unit in rows(bench, dataset, users, items):
            yield Row(f"{measure}, {dataset.title}", value, unit)


def queries(source: Model | RemoteQueries, users: list[int], items: list[int]) -> Iterator[tuple[str, float]]:
    """The median milliseconds of each kind of query."""
    single: dict[str, Callable[[int, int], Any]] = {
        "similarity": lambda user, _: source.similarity(user, users[-1]),
        "neighbors": lambda user, _: source.neighbors(user),
        "neighbors by Kendall's tau": lambda user, _: source.neighbors(user, rank_by="kendall"),
        "predict": source.predict,
        "predict by fit": lambda user, item: source.predict(user, item, "fit"),
        "similar items": lambda _, item: source.similar_items(item),
        "recommend by recent": lambda user, _: source.recommend(user, by="recent"),
        "recommend with because": lambda user, _: source.recommend(user, because=True),
        "recommend": lambda user, _: source.recommend(user),
        "recommend by rating": lambda user, _: source.recommend(user, by="rating"),
        "recommend for a history": lambda *_: source.recommend(history=dict.fromkeys(items[:20], 4.0)),
    }
    batch: dict[str, Callable[[], Any]] = {
        f"neighbors of {len(users)} users": lambda: source.neighbors_many(users),
        f"predict {len(users)} pairs": lambda: source.predict_many(users, items),
        f"recommend for {len(users)} users": lambda: source.recommend_many(users),
        f"10% audience of {len(users)} seeds": lambda: source.lookalikes(users, n="10%"),
        f"lookalikes of {len(users)} seeds": lambda: source.lookalikes(users, n=1_000),
    }
    for name, ask in single.items():
        yield name, median_milliseconds(ask, zip(users[:SINGLE_CALLS], items, strict=False))
    for name, ask in batch.items():
        yield name, median_milliseconds(ask, [()] * BATCH_CALLS)


def library(bench: Bench, dataset: Dataset, users: list[int], items: list[int]) -> Iterator[tuple]:
    model = loaded_model(dataset.path, bench.hash_key)
    for name, milliseconds in queries(model, users, items):
        yield f"library: {name}", milliseconds, "ms"

    def rate_and_ask(user: int, item: int) -> None:
        model.update([user], [item], [3.0])
        model.neighbors(user)

    calls = list(zip(users[:SINGLE_CALLS], items, strict=False))
    yield "library: one rating, then neighbors", median_milliseconds(rate_and_ask, calls), "ms"
    yield "library: erase", median_milliseconds(lambda user, _: model.erase([user]), calls), "ms"
    saved = bench.new_path()
    yield "library: save", timed(model.save, saved)[0], "s"
    yield "library: load", timed(Model.load, saved, bench.hash_key)[0], "s"


def commands(bench: Bench, dataset: Dataset, users: list[int], items: list[int]) -> Iterator[tuple]:
    local = "--state", bench.new_path(), "--hash-key", bench.hash_key, "--threads", 1
    yield (
        "command: ingest, without lists",
        command_seconds("ingest", files.parquet(bench, dataset), *local),
        "s",
    )
    yield "command: export", command_seconds("export", bench.new_path(".parquet"), *local), "s"
    recommended = "export", bench.new_path(".parquet"), "--recommendations"
    yield "command: export --recommendations", command_seconds(*recommended, *local), "s"
    questions = [
        ("neighbors", users[0]),
        ("similarity", *users[:2]),
        ("predict", users[0], items[0]),
        ("recommend", users[0]),
        ("similar-items", items[0]),
        ("lookalikes", *users[:10]),
    ]
    for question in questions:
        yield f"command: {question[0]} --state", command_seconds(*question, *local), "s"

    port = free_port()
    url = f"http://{HOST}:{port}"
    serve = "serve", *local, "--api-port", port, "--metrics-port", 0
    with processes.service(bench, port, *serve) as server, RemoteQueries(url) as remote:
        server.wait_until(lambda: is_answering(remote))
        for name, milliseconds in queries(remote, users, items):
            yield f"HTTP: {name}", milliseconds, "ms"
        yield "command: neighbors --url", command_seconds(*questions[0], "--url", url), "s"


def is_answering(remote: RemoteQueries) -> bool:
    try:
        return len(remote) > 0
    except StreamError:  # it listens while it still loads the state
        return False
