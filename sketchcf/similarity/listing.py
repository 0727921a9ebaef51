"""Tables of estimates as lists of result objects."""

from itertools import pairwise
from typing import Any

import numpy as np

from sketchcf.events.id_column import IdColumn
from sketchcf.kernels.arrays import offsets_of
from sketchcf.kernels.compiled import Array
from sketchcf.results import Likeness, NeighborList
from sketchcf.similarity.estimates import NOBODY


def _nullable(values: Array) -> list[float | None]:
    defined, listed = ~np.isnan(values), np.empty(len(values), object)
    listed[defined] = values[defined]
    return listed.tolist()


def as_lists(kind: type[Any], estimates: Array, users: IdColumn, *more: Array) -> list[list[Any]]:
    """A list of `kind` for each row of estimates. `more` holds tables of further fields."""
    filled = estimates["user"] != NOBODY
    places = slice(None) if filled.all() else np.flatnonzero(filled)
    tables = *(estimates[name] for name in estimates.dtype.names or ()), *more
    others, jaccard, kendall, spearman, *rest = (table.reshape(-1)[places] for table in tables)
    columns = users.take(others).to_text(), jaccard.tolist(), _nullable(kendall), _nullable(spearman)
    flat = list(map(kind, *columns, *(column.tolist() for column in rest)))
    del columns  # or the collections that the rows set off would walk through them
    return [flat[start:end] for start, end in pairwise(offsets_of(filled.sum(axis=1)).tolist())]


DECIMALS = 6


def as_records(users: Array, estimates: Array, names: IdColumn) -> list[NeighborList]:
    """Output records, with estimates rounded as they are published."""
    rounded = estimates.copy()
    for field in "jaccard", "kendall", "spearman":
        rounded[field] = np.round(estimates[field], DECIMALS) + 0.0
    return list(map(NeighborList, names.take(users).to_text(), as_lists(Likeness, rounded, names)))
