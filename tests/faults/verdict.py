"""Comparing what the workers left behind with one undisturbed run of the same events."""

import itertools
import math
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from pathlib import Path
from typing import Any

import msgspec

from sketchcf import Model, SketchSettings
from sketchcf.sketch import archive
from sketchcf.sketch.sketcher import Sketcher
from stream.state.store import Store, sketches_prefix
from tests.support.oracle import Event, feed
from tests.support.pipeline import Pipeline


class Undisturbed:
    """The events applied in order, in one process, without Kafka."""

    def __init__(self, settings: SketchSettings, events: Sequence[Event], neighbors: int) -> None:
        model = Model(**vars(settings))
        for op, run in itertools.groupby(events, lambda event: event.op):
            if op == "rate":
                model.update(*map(list, list(zip(*run, strict=True))[1:5]))
            else:
                feed(model, run)
        self._neighbors, self._sketcher = neighbors, Sketcher(settings)
        # Far more than are published, so that any choice among ties can be looked up.
        records = msgspec.to_builtins(model.neighbor_records(model.users(), 200))
        self._ranked = {record["user"]: record["neighbors"] for record in records if record["neighbors"]}
        with tempfile.TemporaryDirectory() as scratch:
            model.save(Path(scratch, "model"))
            self._sketches = dict(archive.read(Path(scratch, "model"), settings.hash_key)[1])

    def list_problems(self, lists: dict[str, list[dict[str, Any]]]) -> Iterator[str]:
        yield from (f"lost list: {user}" for user in self._ranked.keys() - lists.keys())
        yield from (f"stale list: {user} should have none" for user in lists.keys() - self._ranked.keys())
        for user in lists.keys() & self._ranked.keys():
            listed, ranked = lists[user], self._ranked[user]
            scores, best = ([it["jaccard"] for it in some] for some in (listed, ranked[: self._neighbors]))
            distinct = len({it["user"] for it in listed}) == len(best) == len(listed)
            if not (
                distinct
                and all(map(math.isclose, scores, best, strict=True))
                and all(it in ranked for it in listed)
            ):
                yield f"wrong list: {user} has {listed}, not {ranked[: self._neighbors]}"

    def sketch_problems(
        self, sketches: dict[bytes, bytes], where: str, absent: Set[bytes] = frozenset()
    ) -> Iterator[str]:
        """A list can hide a lost event, and a sketch's bytes cannot. The `absent` keys must not be there."""
        wanted = {key: record for key, record in self._sketches.items() if key not in absent}
        keys = sketches.keys() | wanted.keys()
        if wrong := sum(self._content(sketches.get(it)) != self._content(wanted.get(it)) for it in keys):
            yield f"wrong sketches: {wrong} of {len(keys)} in {where}"

    def _content(self, record: bytes | None) -> object:
        if record is None or not self._sketcher.rules.windowed:
            return record
        # Not the filter: an item that is dropped and rated again is in it only if a batch ended between.
        sketch = self._sketcher.decode([record])
        entries = sketch.entries[: sketch.offsets[-1]]
        return sketch.heads.tolist(), [entries[field].tobytes() for field in ("hash", "stamp", "rating")]


def sketches_in_kafka(pipeline: Pipeline) -> tuple[dict[bytes, bytes], dict[bytes, int]]:
    """Each key's record, and its partition."""
    latest = {message.key(): message for message in pipeline.read(f"{pipeline.name}-sketches")}
    records = {key: it.value() for key, it in latest.items() if it.value()}
    return records, {key: it.partition() for key, it in latest.items()}


def sketches_on_disk(directory: Path, partitions: int) -> dict[bytes, bytes]:
    store = Store(directory, writable=False)
    found = [some for number in range(partitions) for some in store.scan(sketches_prefix(number), 1000)]
    store.close()
    return {key: record for some in found for key, record in some.items()}


def repeat_problems(pipeline: Pipeline) -> Iterator[str]:
    for key, values in pipeline.history().items():
        if any(earlier == later for earlier, later in itertools.pairwise(values)):
            yield f"repeated list: {key} was published twice in a row unchanged"


def rejection_problems(pipeline: Pipeline, bad: Sequence[bytes]) -> Iterator[str]:
    found = Counter(record["value"] for record in pipeline.rejected())
    wanted = Counter(value.decode(errors="backslashreplace") for value in bad)
    yield from (f"lost rejection: {value}" for value in wanted - found)
    yield from (f"extra rejection: {value}" for value in found - wanted)
