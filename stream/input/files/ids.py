"""IDs that a program took for numbers before it saved them."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from sketchcf.kernels import Array
from stream.input.files.tables import matching

_WHOLE_WITH_POINT = r"^(-?\d{1,15}\.0)?$"
_ROUNDED = r"^\d([.,]\d+)?[Ee]\+\d\d$"


class Ids:
    """One column of a file, as Arrow text."""

    def __init__(self) -> None:
        self._saved_as_floats: bool | None = None

    def restored(self, column: Any) -> Any:
        """pandas writes 42 as 42.0 once one ID is missing. Only a whole column of those is changed back."""
        if self._saved_as_floats is None and _characters(column).size:
            self._saved_as_floats = _has_marks(column) and bool(matching(column, _WHOLE_WITH_POINT).all())
        return pc.replace_substring_regex(column, r"^(-?\d+)\.0$", r"\1") if self._saved_as_floats else column

    @staticmethod
    def rounded(column: Any) -> Array:
        """The rows with an ID such as 1.23457E+18, which has lost digits and may stand for many."""
        return np.flatnonzero(matching(column, _ROUNDED)) if _has_marks(column) else np.zeros(0, np.int64)


def _characters(column: Any) -> Array:
    return np.frombuffer(column.buffers()[2] or b"", np.uint8)


def _has_marks(column: Any) -> bool:
    """A quick test that spares most columns the patterns."""
    return bool((_characters(column) == ord(".")).any() or (_characters(column) == ord("+")).any())
