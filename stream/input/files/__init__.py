"""Files of ratings, in any format, turned into checked events."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from stream.input.files.reporting import report
from stream.input.files.settings import FileSettings
from stream.input.formats.settings import FormatSettings

if TYPE_CHECKING:
    from stream.input.decoded import Decoded

__all__ = ["FileSettings", "read_files", "report"]


def read_files(
    paths: Sequence[str], formats: FormatSettings, files: FileSettings
) -> Iterator[tuple[str, "Decoded"]]:
    """Each file's name with its batches, in order. "-" is standard input.

    Raises StreamError for a file that cannot be read, or that can be read in more than one way.
    """
    # Imported late, so that reading the settings loads neither Numba nor Arrow.
    from stream.input.files.reading import read_all

    return read_all(paths, formats, files)
