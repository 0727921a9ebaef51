"""Files of ratings, in any format, turned into checked events."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from stream.input.files.settings import FileSettings
from stream.input.formats.settings import FormatSettings
from stream.observability.logs import printable

if TYPE_CHECKING:
    from stream.input.decoded import Decoded, Rejection

__all__ = ["FileSettings", "read_files", "report"]

LINES_FOR_EACH_REASON = 20


def read_files(
    paths: Sequence[str], formats: FormatSettings, files: FileSettings
) -> Iterator[tuple[str, Decoded]]:
    """Each file's name with its batches, in order. "-" is standard input.

    Raises StreamError for a file that cannot be read, or that can be read in more than one way.
    """
    # Imported late, so that reading the settings loads neither Numba nor Arrow.
    from stream.input.files.reading import read_all

    return read_all(paths, formats, files)


def report(name: str, rejections: Sequence[Rejection]) -> None:
    """Print `file:line: cause` for a batch's first rejections of each reason, and count the others."""
    counts: Counter[int] = Counter()
    last = {}
    for rejection in rejections:
        counts[rejection.reason] += 1
        last[rejection.reason] = rejection
        if counts[rejection.reason] <= LINES_FOR_EACH_REASON:
            print(printable(f"{name}:{rejection.position}: {rejection.message}"), file=sys.stderr)
    for reason, rejection in last.items():
        if (others := counts[reason] - LINES_FOR_EACH_REASON) > 0:
            summary = f"{name}: and {others:,} more, up to line {rejection.position}: {rejection.message}"
            print(printable(summary), file=sys.stderr)
