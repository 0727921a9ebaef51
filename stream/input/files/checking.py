"""Reading files to their end before any event is used, so that a wrong file changes nothing."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import numpy as np

from sketchcf.events import ERASE, LATEST, NEVER, OPS, RATE, SECOND, UNDATED, Events, IdColumn
from stream.errors import StreamError
from stream.input.files import FileSettings, read_files, report
from stream.input.formats.settings import FormatSettings

_IN_MEMORY_BYTES = 64 * 2**20


class CheckedFiles:
    """The good rows of some files, held in a temporary file that has no name."""

    def __init__(self) -> None:
        self.size = self.rejected = self.ignored = self.undated_ratings = 0
        self._held = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._batches, self._ops = list[int](), np.zeros(256, np.int64)
        self._oldest, self._newest = LATEST, NEVER

    @property
    def has_erasures(self) -> bool:
        return bool(self._ops[ERASE])

    def read(self, paths: Sequence[str], formats: FormatSettings, files: FileSettings) -> None:
        """Report bad rows. Raises StreamError if a file cannot be read, or is mostly rejected."""
        good, bad = Counter[str](), Counter[str]()
        for name, batch in read_files(paths, formats, files):
            report(name, batch.rejections)
            good[name] += batch.events.size + batch.ignored
            self.ignored += batch.ignored
            bad[name] += len(batch.rejections)
            if batch.events.size:
                self._hold(batch.events)
        self.rejected = bad.total()
        for name, count in bad.items():
            if count > good[name]:
                raise StreamError(
                    f"{count:,} of {count + good[name]:,} rows of {name} were rejected, so nothing was used"
                )

    def _hold(self, events: Events) -> None:
        arrays = [it for it in (*events.users, *events.items, *events[2:]) if it is not None]
        self._batches.append(len(arrays))
        self.size += events.size
        self.undated_ratings += int(np.count_nonzero((events.ops == RATE) & (events.codes & UNDATED > 0)))
        self._ops += np.bincount(events.ops, minlength=len(self._ops))
        self._oldest = min(self._oldest, int(events.times.min()))
        self._newest = max(self._newest, int(events.times.max()))
        try:
            for array in arrays:
                np.save(self._held, array, allow_pickle=False)
        except OSError as error:
            raise StreamError(f"cannot hold the events in a temporary file ({error}); set TMPDIR") from None

    def events(self) -> Iterator[Events]:
        self._held.seek(0)
        for count in self._batches:
            arrays = [np.load(self._held) for _ in range(count)]
            yield Events(IdColumn(*arrays[:2]), IdColumn(*arrays[2:4]), *arrays[4:])
        self.close()

    def summary(self) -> str:
        """What a dry run says."""
        if not self.size:
            return "dry run: no events"
        counts = ", ".join(f"{self._ops[code]:,} {op}" for op, code in OPS.items())
        oldest, newest = (datetime.fromtimestamp(it // SECOND, UTC) for it in (self._oldest, self._newest))
        return f"dry run: {self.size:,} events ({counts}), dated {oldest} to {newest}"

    def require_none_rejected(self) -> None:
        if self.rejected:
            raise StreamError(f"{self.rejected:,} of {self.size + self.rejected:,} rows were rejected")

    def close(self) -> None:
        self._held.close()
