"""Files of every user's neighbors or recommendations, and of an audience."""

import csv
import io
import logging
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, nullcontext
from operator import attrgetter
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import msgspec
import numpy as np

from sketchcf.events import IdColumn
from sketchcf.kernels import Array
from sketchcf.population import DECIMALS, ESTIMATE, NOBODY, no_estimates, shrunk
from sketchcf.queries import Queries
from sketchcf.results import Lookalike, NeighborList, Recommendation
from sketchcf.settings import Ranking, SearchSettings
from sketchcf.sketch import replacing
from stream.errors import StreamError
from stream.observability.progress import with_progress
from stream.settings import ListSettings
from stream.state.opening import open_for_queries
from stream.steps.lists.rendering import render

if TYPE_CHECKING:
    from stream.deployment.output_topic import OutputTopic

log = logging.getLogger(__name__)

# Users, their rows of estimates, and the names of the numbers in both, a batch at a time.
type Batches = Iterator[tuple[Array, Array, IdColumn]]
type Writer = Callable[[Batches, IO[bytes]], None]
type Recommended = Iterator[list[tuple[str, list[Recommendation]]]]

_ESTIMATES_AT_ONCE = 400_000
_PUBLISHED_AT_ONCE = 100_000  # estimates too, but each is an object
_RECOMMENDATIONS_AT_ONCE = 50_000
# Where a spreadsheet could start a formula, even one that parts cells at semicolons or tabs.
_BEFORE_FORMULA = re.compile(r"""(?:^(?!-\d+\Z)|(?<=[;\t\r\n]))(?=[\s"]*[-=+@＝＋－＠'])""")  # noqa: RUF001


def writer_for[T](path: str, writers: Mapping[str, T]) -> T:
    """By the end of the name. Standard output, "-", gets the first."""
    suffix = next(iter(writers)) if path == "-" else Path(path).suffix.lower()
    if suffix not in writers:
        raise StreamError(f"cannot tell the format of {path}: end its name with one of {', '.join(writers)}")
    return writers[suffix]


def writing(path: str) -> AbstractContextManager[IO[bytes]]:
    return nullcontext(sys.stdout.buffer) if path == "-" else replacing(Path(path))


def export_lists(batches: Batches, write: Writer, file: IO[bytes]) -> int:
    """Returns how many lists were written. A user without neighbors has none."""
    counts = []

    def listed() -> Batches:
        for users, estimates, names in batches:
            has_neighbors = estimates["user"][:, 0] != NOBODY
            counts.append(int(has_neighbors.sum()))
            yield users[has_neighbors], estimates[has_neighbors], names

    write(listed(), file)
    return sum(counts)


def lists_in_state(directory: Path, hash_key: str, search: SearchSettings, lists: ListSettings) -> Batches:
    with closing(open_for_queries(directory, hash_key, search)) as state:
        population, size = state.population, _ESTIMATES_AT_ONCE // lists.neighbors
        members, names = population.members(), population.ids()
        firsts = range(0, len(members), size)
        for first in with_progress(firsts, len(firsts), "Finding neighbors"):
            users = members[first : first + size]
            yield users, population.neighbors(users, lists.neighbors, lists.rank_by), names


def lists_in_topic(topic: OutputTopic, rank_by: Ranking) -> Batches:
    """`rank_by` is the workers'. It orders pairs, which have no rank."""
    for records in _batched(topic.lists()):
        users, estimates, names = _as_table(records, topic.name)
        if topic.form == "pairs":
            scores = [estimates["jaccard"]]  # the last decides first
            if rank_by != "jaccard":
                scores.append(np.nan_to_num(shrunk(estimates, rank_by), nan=-2.0))
            order = np.lexsort([*(-it for it in scores), estimates["user"] == NOBODY])
            estimates = np.take_along_axis(estimates, order, axis=1)
        yield users, estimates, names


def _batched(records: Iterator[NeighborList]) -> Iterator[list[NeighborList]]:
    batch, width = [], 1
    for record in records:
        batch.append(record)
        width = max(width, len(record.neighbors))
        if len(batch) * width >= _PUBLISHED_AT_ONCE:
            yield batch
            batch, width = [], 1
    if batch:
        yield batch


def _as_table(records: list[NeighborList], topic: str) -> tuple[Array, Array, IdColumn]:
    """Each mention of a user gets a number of its own."""
    found = [neighbor for it in records for neighbor in it.neighbors]
    if not all(0 < it.shared < 2**31 for it in found):  # rendering checks no bounds
        raise StreamError(f"{topic} has a record that no worker wrote (`shared` is out of range)")
    lengths = np.array([len(it.neighbors) for it in records])
    estimates = no_estimates((len(records), max(1, lengths.max())))
    filled = np.arange(estimates.shape[1]) < lengths[:, None]
    estimates["user"][filled] = len(records) + np.arange(len(found))
    for name in "jaccard", "kendall", "spearman", "shared", "exact":
        estimates[name][filled] = np.fromiter(map(attrgetter(name), found), ESTIMATE[name], len(found))
    names = [it.user.encode() for it in records] + [it.user.encode() for it in found]
    return np.arange(len(records)), estimates, IdColumn.of_bytes(names)


def _write_json_lines(batches: Batches, file: IO[bytes]) -> None:
    for batch in batches:
        file.write(b"\n".join([*render(*batch), b""]))


def _write_parquet(batches: Batches, file: IO[bytes]) -> None:
    """A row for each user and neighbor, which suits SQL better than nested lists do."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def text(taken: IdColumn) -> Any:
        return pa.LargeStringArray.from_buffers(taken.size, *map(pa.py_buffer, taken))

    reals = [(name, pa.float64()) for name in ("jaccard", "kendall", "spearman")]
    pair = [("user", pa.large_string()), ("rank", pa.int32()), ("neighbor", pa.large_string())]
    schema = pa.schema([*pair, *reals, ("shared", pa.int32()), ("exact", pa.bool_())])
    with pq.ParquetWriter(file, schema) as writer:
        for users, table, names in batches:
            rows, places = np.nonzero(table["user"] != NOBODY)
            found = table[rows, places]
            columns = [text(names.take(users[rows])), places + 1, text(names.take(found["user"]))]
            columns += [pa.array(found[name].round(DECIMALS) + 0.0, from_pandas=True) for name, _ in reals]
            writer.write_table(pa.table([*columns, found["shared"], found["exact"]], schema=schema))


def export_recommendations(
    queries: Queries,
    write: Callable[[Recommended, IO[bytes]], None],
    file: IO[bytes],
    n: int,
    **question: Any,
) -> int:
    """Returns how many lists were written. Every user has one, so that an empty one replaces an older."""
    users, size = queries.users(), _RECOMMENDATIONS_AT_ONCE // n

    def batches() -> Recommended:
        firsts = range(0, len(users), size)
        for first in with_progress(firsts, len(firsts), "Recommending"):
            some = users[first : first + size]
            yield list(zip(some, queries.recommend_many(some, n, **question), strict=True))

    write(batches(), file)
    return len(users)


def _recommendations_as_json_lines(batches: Recommended, file: IO[bytes]) -> None:
    encoder = msgspec.json.Encoder()
    for batch in batches:
        file.write(encoder.encode_lines({"user": user, "recommendations": found} for user, found in batch))


def _recommendations_as_parquet(batches: Recommended, file: IO[bytes]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    text = pa.large_string()
    kinds = {"item": text, "score": pa.float64(), "fallback": text, "because": pa.list_(text)}
    schema = pa.schema({"user": text, "rank": pa.int32(), **kinds})
    with pq.ParquetWriter(file, schema) as writer:
        for batch in batches:
            rows = [
                {"user": user, "rank": rank, **msgspec.structs.asdict(it)}
                for user, found in batch
                for rank, it in enumerate(found, 1)
            ]
            writer.write_table(pa.Table.from_pylist(rows, schema))


def _audience_as_csv(audience: list[Lookalike], file: IO[bytes]) -> None:
    rows = [(_as_text(it.user), it.score, _as_text(it.seed)) for it in audience]
    if marked := sum((row[0], row[2]) != (it.user, it.seed) for row, it in zip(rows, audience, strict=True)):
        log.warning("IDs that could run as formulas got an apostrophe", extra={"rows": marked})
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows([Lookalike.__struct_fields__, *rows])
    file.write(text.getvalue().encode())


def _as_text(name: str) -> str:
    return _BEFORE_FORMULA.sub("'", name)


def _audience_as_parquet(audience: list[Lookalike], file: IO[bytes]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema({"user": pa.large_string(), "score": pa.float64(), "seed": pa.large_string()})
    pq.write_table(
        pa.table({name: [getattr(it, name) for it in audience] for name in schema.names}, schema), file
    )


WRITERS: dict[str, Writer] = {
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
    ".parquet": _write_parquet,
}
RECOMMENDATION_WRITERS = {
    ".jsonl": _recommendations_as_json_lines,
    ".ndjson": _recommendations_as_json_lines,
    ".parquet": _recommendations_as_parquet,
}
AUDIENCE_WRITERS = {".csv": _audience_as_csv, ".parquet": _audience_as_parquet}
