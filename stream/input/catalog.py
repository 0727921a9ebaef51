"""Entries of the catalog, from a topic's records and from a file."""

from codecs import BOM_UTF8
from pathlib import Path

import msgspec

from sketchcf.events import ids
from sketchcf.queries import Catalog
from sketchcf.results import CatalogEntry
from stream.errors import StreamError
from stream.input.formats.records import JSON_ERRORS, Refused, too_large
from stream.input.formats.settings import MAX_RECORD_BYTES

_LINES_AT_ONCE = 2000


class _Line(CatalogEntry, frozen=True, kw_only=True):
    item: str | int


_parse_value = msgspec.json.Decoder(CatalogEntry | None).decode
_parse_line = msgspec.json.Decoder(_Line).decode


def item_of(key: bytes | None) -> str:
    """Raises `Refused`."""
    try:
        # Binary integers and the registry's framing both start with a zero byte.
        if key and key[0]:
            return _checked(key.decode())
    except UnicodeDecodeError:
        pass
    raise Refused("the key must be the item's ID, as UTF-8 text")


def entry_of(value: bytes | None) -> CatalogEntry | None:
    """None for a tombstone. Raises `Refused`."""
    if value is None:
        return None
    if len(value) > MAX_RECORD_BYTES:
        raise too_large()
    try:
        return _parse_value(value)
    except JSON_ERRORS as error:
        raise Refused(f'the value must be like {{"tags": ["a"], "hidden": true}}: {error}') from None


def _checked(item: str) -> str:
    _, missing, bad = ids([item])
    if missing[0] or bad[0]:
        raise Refused("an item's ID has 1 to 1,024 bytes")
    return item


def read_catalog(path: Path | None) -> Catalog:
    """From JSON Lines, where an item's last line stands. One bad line refuses the file."""
    catalog = Catalog()
    if path is None:
        return catalog
    entries: dict[str, CatalogEntry] = {}
    try:
        with path.open("rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD_BYTES + 1), b""), 1):
                entries |= _entries_on(line, f"{path}:{number}")
                if len(entries) == _LINES_AT_ONCE:
                    catalog.update(entries)
                    entries.clear()
    except OSError as error:
        raise StreamError(f"cannot read the catalog {path}: {error.strerror}") from None
    catalog.update(entries)
    return catalog


def _entries_on(line: bytes, where: str) -> dict[str, CatalogEntry]:
    if len(line) > MAX_RECORD_BYTES:
        raise StreamError(f"{where}: {too_large()}")
    if not (line := line.removeprefix(BOM_UTF8).strip()):
        return {}
    try:
        entry = _parse_line(line)
        return {_checked(str(entry.item)): entry}
    except (*JSON_ERRORS, Refused) as error:
        example = '{"item": "x", "tags": ["a"], "hidden": true}'
        raise StreamError(f"{where}: a catalog is UTF-8 text with lines like {example}: {error}") from None
