"""Reading files in tests."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from sketchcf.events.checks import Events
from stream.input.decoded import Decoded
from stream.input.files import FileSettings, read_files
from stream.input.formats import FormatSettings


def read(*paths: Path | str, **settings: Any) -> Decoded:
    """All of some files as one batch. Takes the settings of formats and of files."""
    files = {field.name: settings.pop(field.name) for field in fields(FileSettings) if field.name in settings}
    named = read_files(list(map(str, paths)), FormatSettings(**settings), FileSettings(**files))
    batches = [batch for _, batch in named]
    return Decoded(
        Events.concat([batch.events for batch in batches]),
        [rejection for batch in batches for rejection in batch.rejections],
        sum(batch.ignored for batch in batches),
    )
