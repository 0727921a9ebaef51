"""Real and generated ratings as columns of whole-number IDs, cached on disk."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.measure import load_columns
from sketchcf import synthetic
from tests.support import datasets

ITEMS = 50_000
TYPICAL_MEDIAN = 69
LIGHT_MEDIAN = 20  # keeps a million users' events within minutes
SMALL_DIVISOR = 40
SMALL_EVENTS = 100_000
TITLES = {
    "ml-100k": "MovieLens 100K",
    "ml-1m": "MovieLens 1M",
    "movietweetings": "MovieTweetings",
    "jester5k": "Jester",
}


@dataclass(frozen=True)
class Dataset:
    title: str
    path: Path
    users: int
    events: int

    def columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Users, items and ratings. Users are numbered from 0 without gaps."""
        return load_columns(self.path)

    def sample_users(self, count: int, seed: int, min_ratings: int = 1) -> list[int]:
        eligible = np.flatnonzero(np.bincount(self.columns()[0]) >= min_ratings)
        return np.random.default_rng(seed).permutation(eligible)[:count].tolist()

    def planted_pairs(self) -> list[list[int]]:
        with np.load(self.path) as saved:
            return saved["pairs"].tolist()


def data_folder() -> Path:
    if not os.environ.get("SKETCHCF_DATA"):
        raise FileNotFoundError("set SKETCHCF_DATA to the folder of real ratings; see docs/performance.md")
    return Path(os.environ["SKETCHCF_DATA"])


class Inputs:
    def __init__(self, folder: Path, seed: int, small: bool) -> None:
        self._folder, self._seed, self._small = folder, seed, small

    def real(self, name: str) -> Dataset:
        folder = data_folder()
        rows = slice(SMALL_EVENTS if self._small else None)

        def read() -> dict[str, np.ndarray]:
            users, items, ratings, _ = datasets.load(folder, name)
            numbered = (np.unique(ids[rows], return_inverse=True)[1] for ids in (users, items))
            return _compact(*numbered, ratings[rows])

        title = f"the start of {TITLES[name]}" if self._small else TITLES[name]
        return self._cached(title, (name, str(folder)), read)

    def typical(self, users: int) -> Dataset:
        return self._generated("{:,} users", users, ITEMS, TYPICAL_MEDIAN)

    def light(self, users: int) -> Dataset:
        return self._generated("{:,} light users", users, ITEMS, LIGHT_MEDIAN)

    def sparse(self) -> Dataset:
        return self._generated("{:,} sparse users", 100_000, 200_000, 1)

    def tied(self, users: int) -> Dataset:
        ones = np.ones(self._scaled(users))
        columns = _compact(np.arange(len(ones)), 0 * ones, ones)
        return self._cached(f"{len(ones):,} tied users", ("tied", users), lambda: columns)

    def planted(self, users: int, pairs: int) -> Dataset:
        users, pairs = self._scaled(users), self._scaled(pairs)

        def make() -> dict[str, np.ndarray]:
            background = synthetic.generate(users - pairs, ITEMS, LIGHT_MEDIAN, self._seed)
            columns, planted = synthetic.plant_pairs(background, pairs, seed=self._seed)
            return {**_compact(*columns), "pairs": planted}

        return self._cached(f"{users:,} light users", (users, pairs, ITEMS, LIGHT_MEDIAN), make)

    def _generated(self, title: str, users: int, items: int, median: int) -> Dataset:
        shape = (self._scaled(users), items, median)
        return self._cached(
            title.format(shape[0]), shape, lambda: _compact(*synthetic.generate(*shape, self._seed))
        )

    def _scaled(self, count: int) -> int:
        return count // SMALL_DIVISOR if self._small else count

    def _cached(self, title: str, recipe: tuple, make: Callable[[], dict[str, np.ndarray]]) -> Dataset:
        key = repr((recipe, self._seed, self._small)).encode() + Path(synthetic.__file__).read_bytes()
        path = self._folder / f"{hashlib.sha256(key).hexdigest()[:16]}.npz"
        if not path.exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_suffix(f".{os.getpid()}.npz")
            np.savez(unfinished, **make())
            unfinished.rename(path)
        with np.load(path) as saved:
            users = saved["users"]
        return Dataset(title, path, int(users.max()) + 1, len(users))


def _compact(users: np.ndarray, items: np.ndarray, ratings: np.ndarray) -> dict[str, np.ndarray]:
    return {"users": users.astype("i4"), "items": items.astype("i4"), "ratings": ratings.astype("f4")}
