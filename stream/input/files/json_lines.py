"""JSON Lines, a JSON array, and dumps of a topic with a record's key and value on each line.

1. Cut the file into records: its lines, or the array's elements.
2. Learn from the first records whether it is a dump, and what it calls its fields.
3. Decode the records as a topic's are, and name the rejected ones by their place in the file.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import msgspec
import numpy as np

from sketchcf.events import IN_ORDER, TAGS, UNDATED, Events, ReadingClock, timestamps
from sketchcf.kernels import Array
from stream.errors import StreamError
from stream.input.decoded import Decoded, DecoderUnavailable
from stream.input.files.blocks import UNDECODABLE, Block
from stream.input.files.headers import match_columns, refuse_unread_dates
from stream.input.files.settings import FileSettings
from stream.input.formats import make_decoder
from stream.input.formats.records import JSON_ERRORS, Refused, load_json
from stream.input.formats.settings import MAX_PATH_STEPS, FormatSettings, path_of

MAX_ARRAY_CHARACTERS = 256 * 2**20
_SAMPLE_RECORDS = 1000
_BATCH_RECORDS = 2**18
_NULL = msgspec.Raw(b"null")


class _Dumped(msgspec.Struct, gc=False):
    value: msgspec.Raw
    key: msgspec.Raw = _NULL
    timestamp: Any = None
    ts: Any = None  # as kcat calls it


_parse_dumped = msgspec.json.Decoder(_Dumped).decode


def read_json(
    blocks: Iterator[Block], formats: FormatSettings, files: FileSettings, clock: ReadingClock
) -> Iterator[Decoded]:
    first = next(blocks)
    split = _array_elements if first.text.lstrip().startswith("[") else _lines
    batches = split(chain([first], blocks))
    start = next(batches, None)
    if start is None:
        return
    sample = _objects(start[1])
    is_dump = bool(sample) and {"key", "value"} <= sample[0].keys() and formats.item_field not in sample[0]
    if is_dump:
        sample = _objects(_unpacked(start[1][:_SAMPLE_RECORDS])[0])
        formats = replace(formats, key_format="json")
    elif formats.user_from_key:
        raise StreamError("its lines have no keys; name the user's field with --user-field")
    named = _with_usual_names(formats, sample)
    if formats.format != "debezium":
        _check_dates(sample, named, files)
    decoder = make_decoder(named)
    for numbers, records in chain([start], batches):
        now = clock.advance(len(records))
        values, keys, times = _unpacked(records) if is_dump else (records, None, [])
        received = _record_times(times, now) if any(times) else now
        try:
            batch = decoder.decode(values, keys, received)
        except DecoderUnavailable as error:
            raise StreamError(str(error)) from None
        rejections = [replace(each, position=numbers[each.position]) for each in batch.rejections]
        events = _dated_before(now[0], batch.events) if any(times) else batch.events
        yield replace(batch, events=events, rejections=rejections)


def _record_times(times: list[Any], now: Array) -> Array:
    """A dump's times. Those of one millisecond are set a microsecond apart, to keep their order."""
    given = timestamps(times)
    order = np.argsort(given.values, kind="stable")
    places = np.empty_like(order)
    places[order] = np.arange(len(order)) - np.searchsorted(given.values[order], given.values[order])
    return np.where(given.missing | given.bad, now, (given.values // TAGS + places) * TAGS)


def _dated_before(now: int, events: Events) -> Events:
    """Events that took an old record's time are history, which must not count as new."""
    old = (events.codes & UNDATED > 0) & (events.times < now)
    codes = np.where(old, events.codes ^ (UNDATED | IN_ORDER), events.codes)
    return Events.coded(events.users, events.items, codes, events.ratings, events.times)


def _lines(blocks: Iterator[Block]) -> Iterator[tuple[list[int], list[Any]]]:
    """The lines that are not blank, and their numbers."""
    for block in blocks:
        lines = block.text.encode(errors=UNDECODABLE).split(b"\n")
        numbers = [number for number, line in enumerate(lines, block.line) if line.strip()]
        yield numbers, list(filter(bytes.strip, lines))


def _array_elements(blocks: Iterator[Block]) -> Iterator[tuple[list[int], list[Any]]]:
    """The elements, numbered from 1. An array cannot be read in parts, hence the limit."""
    content = bytearray()
    for block in blocks:
        content += block.text.encode(errors=UNDECODABLE)
        if len(content) > MAX_ARRAY_CHARACTERS:
            raise StreamError("it is a JSON array of over 256 MiB; save it as JSON Lines")
    if content.count(b",") > max(_BATCH_RECORDS, len(content) // 5):  # each would take far more memory
        raise StreamError("it is a JSON array of values too short to be events; save it as JSON Lines")
    try:
        elements = msgspec.json.decode(content, type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        raise StreamError(f"it starts as a JSON array, but is not a valid one: {error}") from None
    for at in range(0, len(elements), _BATCH_RECORDS):
        records = list(map(bytes, elements[at : at + _BATCH_RECORDS]))
        yield list(range(at + 1, at + 1 + len(records))), records


def _objects(records: list[Any]) -> list[dict[str, Any]]:
    sample = []
    for record in islice(filter(None, records), _SAMPLE_RECORDS):
        with suppress(Refused):
            sample.append(load_json(record))
    return [record for record in sample if isinstance(record, dict)]


def _unpacked(lines: list[bytes]) -> tuple[list[Any], list[Any], list[Any]]:
    """A dump's values, keys and record times. A line that is no record is left for the decoder to reject."""
    values: list[Any] = []
    keys: list[Any] = []
    times: list[Any] = []
    for line in lines:
        try:
            record = _parse_dumped(line)
        except JSON_ERRORS:
            record = _Dumped(msgspec.Raw(line))
        values.append(None if record.value == _NULL else bytes(record.value))
        keys.append(bytes(record.key))
        times.append(record.timestamp or record.ts)
    return values, keys, times


def _leaves(record: dict[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for name, value in record.items():
        if isinstance(value, dict) and len(path) < MAX_PATH_STEPS:
            yield from _leaves(value, (*path, name))
        else:
            yield (*path, name), value


def _check_dates(sample: list[dict[str, Any]], formats: FormatSettings, files: FileSettings) -> None:
    """Stop if records would be dated now although they hold a time."""
    read = {role: path_of(name) for role, name in formats.fields.items()}
    records = [dict(_leaves(record)) for record in sample]
    undated = [record for record in records if read["timestamp"] not in record]
    unread = defaultdict(list)
    for record in undated:
        for path in sorted(record.keys() - read.values()):
            unread[".".join(path)].append(record[path])
    if 2 * len(undated) > len(records):
        refuse_unread_dates(unread, files)
    if formats.timestamp_field and len(undated) == len(records) > 0 and not files.undated:
        raise StreamError(f"its first records have no {formats.timestamp_field!r}; check --timestamp-field")


def _with_usual_names(formats: FormatSettings, sample: list[dict[str, Any]]) -> FormatSettings:
    """Settings that name the fields as the file's first records do."""
    rows: list[Any] = sample
    if formats.format == "debezium":
        changes = [record.get("payload", record) for record in sample]
        rows = [change.get("after") or change.get("before") for change in changes if isinstance(change, dict)]
    names = list(dict.fromkeys(name for row in rows if isinstance(row, dict) for name in row))
    found: dict[str, Any] = {
        f"{role}_field": names[at].replace(".", "\\.") for role, at in match_columns(names, formats).items()
    }
    try:
        return replace(formats, **found)
    except ValueError as error:
        raise StreamError(str(error)) from None
