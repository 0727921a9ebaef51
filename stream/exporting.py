"""Files of every user's neighbors or recommendations, and of an audience."""

import csv
import io
import logging
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, Any, TypeAlias, TypeVar

import msgspec
import numpy as np

from sketchcf.events import IdColumn
from sketchcf.kernels import Array
from sketchcf.population import DECIMALS, NOBODY, Population
from sketchcf.queries import Queries
from sketchcf.results import Lookalike, Recommendation
from sketchcf.sketch import replacing
from stream.errors import StreamError
from stream.observability.progress import with_progress
from stream.settings import ListSettings
from stream.steps.lists.rendering import render

log = logging.getLogger(__name__)

T = TypeVar("T")
# Users and their rows of estimates, a batch at a time.
Batches: TypeAlias = Iterator[tuple[Array, Array]]
Writer: TypeAlias = Callable[[Batches, IdColumn, IO[bytes]], None]
Recommended: TypeAlias = Iterator[list[tuple[str, list[Recommendation]]]]

_ESTIMATES_AT_ONCE = 400_000
_RECOMMENDATIONS_AT_ONCE = 50_000
# Where a spreadsheet could start a formula, even one that parts cells at semicolons or tabs.
_BEFORE_FORMULA = re.compile(r"""(?:^(?!-\d+\Z)|(?<=[;\t\r\n]))(?=[\s"]*[-=+@＝＋－＠'])""")  # noqa: RUF001


def writer_for(path: str, writers: Mapping[str, T]) -> T:
    """By the end of the name. Standard output, "-", gets the first."""
    suffix = next(iter(writers)) if path == "-" else Path(path).suffix.lower()
    if suffix not in writers:
        raise StreamError(f"cannot tell the format of {path}: end its name with one of {', '.join(writers)}")
    return writers[suffix]


def writing(path: str) -> AbstractContextManager[IO[bytes]]:
    return nullcontext(sys.stdout.buffer) if path == "-" else replacing(Path(path))


def export_lists(population: Population, lists: ListSettings, write: Writer, file: IO[bytes]) -> int:
    """Returns how many lists were written. A user without neighbors has none."""
    members, size = population.members(), _ESTIMATES_AT_ONCE // lists.neighbors
    counts = []

    def batches() -> Batches:
        firsts = range(0, len(members), size)
        for first in with_progress(firsts, len(firsts), "Finding neighbors"):
            users = members[first : first + size]
            estimates = population.neighbors(users, lists.neighbors, lists.rank_by)
            listed = estimates["user"][:, 0] != NOBODY
            counts.append(int(listed.sum()))
            yield users[listed], estimates[listed]

    write(batches(), population.ids(), file)
    return sum(counts)


def _write_json_lines(batches: Batches, names: IdColumn, file: IO[bytes]) -> None:
    for users, estimates in batches:
        file.write(b"\n".join([*render(users, estimates, names), b""]))


def _write_parquet(batches: Batches, names: IdColumn, file: IO[bytes]) -> None:
    """A row for each user and neighbor, which suits SQL better than nested lists do."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def text(users: Array) -> Any:
        taken = names.take(users)
        return pa.LargeStringArray.from_buffers(taken.size, *map(pa.py_buffer, taken))

    reals = [(name, pa.float64()) for name in ("jaccard", "kendall", "spearman")]
    pair = [("user", pa.large_string()), ("rank", pa.int32()), ("neighbor", pa.large_string())]
    schema = pa.schema([*pair, *reals, ("shared", pa.int32()), ("exact", pa.bool_())])
    with pq.ParquetWriter(file, schema) as writer:
        for users, table in batches:
            rows, places = np.nonzero(table["user"] != NOBODY)
            found = table[rows, places]
            columns = [text(users[rows]), places + 1, text(found["user"])]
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
