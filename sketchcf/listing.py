"""Tables of estimates as lists of result objects."""

from itertools import pairwise
from typing import Any

import numpy as np

from sketchcf.arrays import offsets_of
from sketchcf.compiled import Array
from sketchcf.estimates import NOBODY
from sketchcf.names import Names
from sketchcf.results import Likeness, NeighborList


def _nullable(values: Array) -> list[float | None]:
    listed = values.tolist()
    for place in np.flatnonzero(np.isnan(values)).tolist():
        listed[place] = None
    return listed


def as_lists(kind: type[Any], estimates: Array, users: Names, *more: Array) -> list[list[Any]]:
    """A list of `kind` for each row of estimates. `more` holds tables of further fields."""
    filled = estimates["user"] != NOBODY
    fields = (estimates[name][filled] for name in estimates.dtype.names or ())
    others, jaccard, kendall, spearman, shared, exact = fields
    flat = list(
        map(
            kind,
            users.take(others).to_text(),
            jaccard.tolist(),
            _nullable(kendall),
            _nullable(spearman),
            shared.tolist(),
            exact.tolist(),
            *(table[filled].tolist() for table in more),
        )
    )
    return [flat[start:end] for start, end in pairwise(offsets_of(filled.sum(axis=1)).tolist())]


DECIMALS = 6


def as_records(users: Array, estimates: Array, names: Names) -> list[NeighborList]:
    """Output records, with estimates rounded as they are published."""
    rounded = estimates.copy()
    for field in "jaccard", "kendall", "spearman":
        rounded[field] = np.round(estimates[field], DECIMALS) + 0.0
    return list(map(NeighborList, names.take(users).to_text(), as_lists(Likeness, rounded, names)))
