"""The real rating sets, read without the product's own readers so that tests can check those."""

import functools
import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq


class Layout(NamedTuple):
    path: str
    separator: str
    has_header: bool


LAYOUTS = {
    "ml-100k": Layout("ml-100k/u.data", "\t", has_header=False),
    "ml-1m": Layout("ml-1m/ratings.csv.gz", ",", has_header=True),
    "movietweetings": Layout("movietweetings/ratings.dat", "::", has_header=False),
    "jester5k": Layout("jester5k/ratings.csv.gz", ",", has_header=True),
}
NAMES = tuple(LAYOUTS)


class Ratings(NamedTuple):
    """Columns in file order. IDs are NumPy strings, which keeps leading zeros."""

    users: np.ndarray
    items: np.ndarray
    ratings: np.ndarray
    timestamps: np.ndarray | None


def path(data_dir: Path, name: str) -> Path:
    return Path(data_dir) / LAYOUTS[name].path


@functools.cache
def load(data_dir: Path, name: str) -> Ratings:
    """Read one of `NAMES`. Callers share the arrays, so they are read-only."""
    layout, file = LAYOUTS[name], path(data_dir, name)
    content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    text = content.decode()
    width = text[: text.index("\n")].count(layout.separator) + 1
    cells = text.replace(layout.separator, " ").split()[width if layout.has_header else 0 :]
    columns = Ratings(
        users=np.array(cells[0::width]),
        items=np.array(cells[1::width]),
        ratings=np.array(cells[2::width], dtype=np.float64),
        timestamps=np.array(cells[3::width], dtype=np.int64) if width > 3 else None,
    )
    for column in columns:
        if column is not None:
            column.setflags(write=False)
    return columns


class Split(NamedTuple):
    """A published split of ratings that are all 1: whole-number IDs, and which rows are held out."""

    users: np.ndarray
    items: np.ndarray
    is_test: np.ndarray


def gowalla(data_dir: Path) -> Split:
    training, test = (pq.read_table(Path(data_dir) / f"gowalla/{part}.parquet") for part in ("train", "test"))
    users, items = (np.concatenate([training[name], test[name]]) for name in ("user", "item"))
    return Split(users, items, np.arange(len(users)) >= len(training))


def movielens_fold(data_dir: Path, fold: int) -> Split:
    """One of the five top-N splits of MovieLens 1M, from 0."""
    table = pq.read_table(Path(data_dir) / "ml-1m/top-n-folds.parquet")
    return Split(*(table[name].to_numpy() for name in ("user", "item", f"test{fold}")))
