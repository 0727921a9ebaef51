"""Putting rejected records through the workers' present options.

1. Take each original from its rejected record if that quotes it whole, and otherwise from the input topic.
2. Decode it as the workers would, at its first time of arrival.
3. Commit the events together with a note on what was replayed, so that nothing is replayed twice.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache
from itertools import batched, groupby
from typing import NamedTuple

import msgspec
import numpy as np
from confluent_kafka import Message

from sketchcf.events import IN_ORDER, UNDATED, Events
from stream.errors import StreamError
from stream.input.decoded import Decoded, Decoder, DecoderUnavailable
from stream.input.formats import FormatSettings, make_decoder
from stream.kafka.cluster import Partition
from stream.kafka.reader import Reader, offset_of
from stream.operations.existing import Existing
from stream.operations.rejections import BLOCK, Replayed, standing
from stream.operations.writing import EventWriter
from stream.steps.intake import Rejected, quoted

_AT_ONCE = 256  # originals in memory, each of up to megabytes
_FAR_APART = 2000  # offsets; reading past fewer is quicker than starting anew


class Replay(msgspec.Struct):
    """Counts of records."""

    replayed: int = 0
    still_rejected: int = 0
    gone: int = 0  # from the input topic


class _Original(NamedTuple):
    place: int  # its rejection's offset
    key: bytes | None
    value: bytes | None
    arrived: int  # milliseconds


type _Rejection = tuple[Message, Rejected]


def replay(deployment: Existing, registry: FormatSettings) -> Replay:
    """Only the registry's options are taken from `registry`."""
    # First, so that no other replay can commit once the notes have been read.
    writer = EventWriter(deployment, "replay")
    notes, topic = Replayed(deployment), deployment.names.rejected
    with closing(deployment.reader()) as reader:
        replayer = _Replayer(deployment, _decoders(deployment, registry), reader)
        for block, rejections in groupby(standing(deployment), lambda it: offset_of(it[0]) // BLOCK):
            events, places = replayer.decode(list(rejections))
            if places:
                writer.write(events, notes.note(block, places))
    span = (it.get((topic, 0), 0) for it in (deployment.starts(topic), deployment.ends(topic, stable=False)))
    if any((stale := notes.tombstones(*span)).values()):
        writer.write(Events.none(), stale)
    return replayer.counts


def _decoders(deployment: Existing, registry: FormatSettings) -> dict[str, Decoder]:
    """By input topic."""
    if (options := deployment.input_options) is None:
        raise StreamError("no worker has announced its input options; start one of this release first")
    present = make_decoder(options.format_settings(registry))
    return {it: make_decoder(FormatSettings()) if it == options.backfill else present for it in options.input}


class _Replayer:
    def __init__(self, deployment: Existing, decoders: dict[str, Decoder], reader: Reader) -> None:
        self._decoders, self._reader, self.counts = decoders, reader, Replay()
        self._starts = deployment.starts
        self._ends = cache(lambda topic: deployment.ends(topic, stable=True))

    def decode(self, rejections: list[_Rejection]) -> tuple[Events, list[int]]:
        """The events of those that pass now, and those rejections' offsets."""
        by_source, parts, places = defaultdict[Partition, list[_Rejection]](list), [], []
        for message, it in rejections:
            if it.topic in self._decoders:
                by_source[it.topic, it.partition].append((message, it))
            else:  # from a topic that is no longer an input, or a damaged record of the events topic
                self.counts.still_rejected += 1
        for source, listed in by_source.items():
            decoder = self._decoders[source[0]]
            for some in batched(listed, _AT_ONCE, strict=False):
                originals = list(self._originals(source, some, decoder.needs_keys))
                failed = {it.position for it in _decoded(decoder, originals).rejections}
                # Again without those, since a change to a table can give an event and a rejection.
                good = [it for position, it in enumerate(originals) if position not in failed]
                parts.append(_decoded(decoder, good).events)
                places += [it.place for it in good]
                self.counts.still_rejected += len(failed)
                self.counts.gone += len(some) - len(originals)
        self.counts.replayed += len(places)
        return _as_dated(Events.concat(parts)), places

    def _originals(
        self, source: Partition, some: Sequence[_Rejection], needs_keys: bool
    ) -> Iterator[_Original]:
        """Those that can still be had."""
        wanted = {it.offset for _, it in some if needs_keys or it.arrived is None or it.whole is None}
        fetched = self._fetch(source, wanted)
        for rejection, it in some:
            key, value, arrived = None, it.whole, it.arrived
            if it.offset in wanted:
                found = fetched.get(it.offset)
                # In a topic that was made again, another record has that offset.
                if found is None or quoted(found.value()) != (it.size, it.value):
                    continue
                key, value = found.key(), found.value()
                if arrived is None:  # an earlier release did not note it
                    arrived = min(time for _, time in (found.timestamp(), rejection.timestamp()) if time >= 0)
            assert arrived is not None
            yield _Original(offset_of(rejection), key, value, arrived)

    def _fetch(self, source: Partition, offsets: set[int]) -> dict[int, Message]:
        if not offsets:
            return {}
        start, end = self._starts(source[0]).get(source, 0), self._ends(source[0]).get(source, 0)
        kept = np.array(sorted(it for it in offsets if start <= it < end), np.int64)
        found: dict[int, Message] = {}
        for run in np.split(kept, np.flatnonzero(np.diff(kept) > _FAR_APART) + 1) if len(kept) else ():
            between = self._reader.between(source, int(run[0]), int(run[-1]) + 1)
            found |= {offset_of(it): it for it in between if offset_of(it) in offsets}
        return found


def _decoded(decoder: Decoder, originals: list[_Original]) -> Decoded:
    if not originals:
        return Decoded(Events.none(), [])
    _, keys, values, arrived = map(list, zip(*originals, strict=True))
    try:
        return decoder.decode(values, keys, np.array(arrived, np.int64) * 10**6)
    except DecoderUnavailable as error:
        raise StreamError(f"{error}; run the command again, which goes on where it stopped") from None


def _as_dated(events: Events) -> Events:
    """They have lost their place in their partition, and must not overrule a later rating or erase."""
    codes = events.codes & ~np.uint8(UNDATED | IN_ORDER)
    return Events.coded(events.users, events.items, codes, events.ratings, events.times)
