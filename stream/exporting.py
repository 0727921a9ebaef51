"""Every user's current list, as JSON Lines or Parquet."""

from collections.abc import Callable, Iterator
from typing import IO, Any, TypeAlias

import numpy as np

from sketchcf.events import IdColumn
from sketchcf.kernels import Array
from sketchcf.population import DECIMALS, NOBODY, Population
from stream.observability.progress import with_progress
from stream.settings import ListSettings
from stream.steps.lists.rendering import render

# Users and their rows of estimates, a batch at a time.
Batches: TypeAlias = Iterator[tuple[Array, Array]]
Writer: TypeAlias = Callable[[Batches, IdColumn, IO[bytes]], None]

_ESTIMATES_AT_ONCE = 400_000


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


WRITERS: dict[str, Writer] = {
    ".parquet": _write_parquet,
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
}
