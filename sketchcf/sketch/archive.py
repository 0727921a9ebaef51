"""The file of a saved `Model`: one MessagePack document. docs/formats.md has the layout."""

import os
from pathlib import Path
from typing import Any

import msgspec

from sketchcf.settings import SketchSettings
from sketchcf.sketch.files import replacing
from sketchcf.sketch.hashing import differences, fingerprint
from sketchcf.sketch.records import FormatError, NewerFormatError, is_intact, sealed

VERSION = 1


class _Version(msgspec.Struct):
    sketchcf_model: int


class _Archive(_Version):
    settings: dict[str, Any]
    fingerprint: dict[str, Any]
    records: list[tuple[bytes, bytes]]
    checksum: bytes = bytes(4)  # last, so that it ends the file


def write(path: str | os.PathLike[str], settings: SketchSettings, records: dict[bytes, bytes]) -> None:
    public = {name: value for name, value in vars(settings).items() if name != "hash_key"}
    document = _Archive(VERSION, public, fingerprint(settings), list(records.items()))
    with replacing(Path(path)) as file:
        file.write(sealed(msgspec.msgpack.encode(document, enc_hook=lambda number: number.item())[:-4]))


def read(path: str | os.PathLike[str], hash_key: str) -> tuple[SketchSettings, list[tuple[bytes, bytes]]]:
    content = Path(path).read_bytes()
    if not is_intact(content):
        raise FormatError(f"{os.fspath(path)} is damaged, or not a saved sketchcf model")
    try:
        version = msgspec.msgpack.decode(content, type=_Version).sketchcf_model
        if version > VERSION:
            raise NewerFormatError(os.fspath(path), version, VERSION)
        document = msgspec.msgpack.decode(content, type=_Archive)
        settings = msgspec.convert({**document.settings, "hash_key": hash_key}, SketchSettings)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise FormatError(f"{os.fspath(path)} is not a saved sketchcf model: {error}") from None
    if different := differences(document.fingerprint, settings):
        raise ValueError(f"{os.fspath(path)} was saved with other settings: {different}")
    return settings, document.records
