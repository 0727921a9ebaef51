"""Tables of estimates as lists of result objects."""

from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from sketchcf.events.id_column import IdColumn
from sketchcf.kernels.arrays import offsets_of, take_rows
from sketchcf.kernels.compiled import Array
from sketchcf.results import Likeness, NeighborList, Pair
from sketchcf.similarity.estimates import NOBODY

DECIMALS = 6


class Names(Protocol):
    """IDs by user number."""

    def take(self, rows: Array, /) -> IdColumn: ...


def as_lists(kind: type[Any], estimates: Array, names: IdColumn, *more: Array) -> list[list[Any]]:
    """A list of `kind` for each row of estimates. `more` holds tables of further fields."""
    filled = estimates["user"] != NOBODY
    flat = list(
        map(
            kind,
            *_columns(take_rows(estimates, filled), names),
            *(it[filled].tolist() for it in more),
            strict=True,
        )
    )
    return [flat[start:end] for start, end in pairwise(offsets_of(filled.sum(axis=1)).tolist())]


def as_records(users: Array, estimates: Array, names: IdColumn) -> list[NeighborList]:
    """Output records of the form `lists`."""
    return list(
        map(
            NeighborList,
            names.take(users).to_text(),
            as_lists(Likeness, _rounded(estimates), names),
            strict=True,
        )
    )


def as_pairs(users: Array, estimates: Array, names: Names) -> list[Pair]:
    """Output records of the form `pairs`, one for each user and estimate."""
    return list(map(Pair, names.take(users).to_text(), *_columns(_rounded(estimates), names), strict=True))


def _rounded(estimates: Array) -> Array:
    rounded = estimates.copy()
    for field in "jaccard", "kendall", "spearman":
        rounded[field] = np.round(estimates[field], DECIMALS) + 0.0
    return rounded


def _columns(estimates: Array, names: Names) -> list[list[Any]]:
    return [
        names.take(estimates["user"]).to_text(),
        estimates["jaccard"].tolist(),
        _nullable(estimates["kendall"]),
        _nullable(estimates["spearman"]),
        estimates["shared"].tolist(),
        estimates["exact"].tolist(),
    ]


def _nullable(values: Array) -> list[float | None]:
    defined, listed = ~np.isnan(values), np.empty(len(values), object)
    listed[defined] = values[defined]
    return listed.tolist()
