"""The file that says whose a state directory is, and with what settings it was made."""

import secrets
from pathlib import Path
from typing import Any, Literal, Self, get_args

import msgspec

from sketchcf.settings import SketchSettings
from sketchcf.sketch import NewerFormatError, differences, fingerprint, replacing
from stream.errors import StreamError
from stream.state.store import DamagedStore
from stream.steps.partitioning import Sharding

VERSION = 1
Kind = Literal["worker", "ingest"]
_WHOLE = Sharding(1)


class _Versioned(msgspec.Struct, kw_only=True):
    format: int = VERSION


class Manifest(_Versioned):
    fingerprint: dict[str, Any]
    partitions: int = 1
    source: str | None = None  # a worker's cluster and sketches topic
    worker_id: str = msgspec.field(default_factory=lambda: secrets.token_hex(6))
    shards: int = 1
    shard: int = 0

    @classmethod
    def of(cls, settings: SketchSettings, sharding: Sharding = _WHOLE, source: str | None = None) -> Self:
        return cls(
            fingerprint(settings), sharding.partitions, source, shards=sharding.shards, shard=sharding.own
        )

    @property
    def sharding(self) -> Sharding:
        return Sharding(self.partitions, self.shards, self.shard)

    @property
    def kind(self) -> Kind:
        return "ingest" if self.source is None else "worker"

    def settings(self, hash_key: str) -> SketchSettings:
        stored, window = self.fingerprint, self.fingerprint["window-seconds"]
        fields = stored["k"], stored["scheme"], stored["hash-family"], hash_key, stored["seen-filter"]
        return SketchSettings(*fields, window and f"{window}s")

    def require_settings(self, settings: SketchSettings, directory: Path) -> None:
        if different := differences(self.fingerprint, settings):
            raise StreamError(f"the state directory {directory} was made with other settings: {different}")

    def write(self, directory: Path) -> None:
        with replacing(_path(directory, self.kind)) as file:
            file.write(msgspec.json.format(msgspec.json.encode(self)) + b"\n")


def _path(directory: Path, kind: Kind) -> Path:
    # The kind is in the name, so that a worker knows a directory for its own even when it is damaged.
    return directory / f"sketchcf-{kind}.json"


def kind_of(directory: Path) -> Kind | None:
    return next((kind for kind in get_args(Kind) if _path(directory, kind).exists()), None)


def require_usable(directory: Path, wanted: Kind) -> None:
    """Refuse a directory that holds anything but this kind's state."""
    kind = kind_of(directory)
    if kind == "worker" != wanted:
        raise StreamError(
            f"the state directory {directory} belongs to a worker; use `sketchcf produce` to feed it"
        )
    if kind == "ingest" != wanted:
        raise StreamError(
            f"the state directory {directory} was made by `sketchcf ingest`; give the worker its own"
        )
    if directory.exists() and not directory.is_dir():
        raise StreamError(f"the state directory {directory} is a file")
    if kind is None and directory.exists() and not all(map(_is_harmless, directory.iterdir())):
        raise StreamError(f"the directory {directory} holds files that are not sketchcf's; give an empty one")


def _is_harmless(path: Path) -> bool:
    """Part of an empty volume, or left by a crash while the manifest was written."""
    return path.name == "lost+found" or path.match("sketchcf-*.partial")


def read_manifest(directory: Path) -> Manifest | None:
    kind = kind_of(directory)
    if kind is None:
        return None
    content = _path(directory, kind).read_bytes()
    try:
        version = msgspec.json.decode(content, type=_Versioned).format
        if version > VERSION:
            raise StreamError(str(NewerFormatError(f"the state directory {directory}", version, VERSION)))
        return msgspec.json.decode(content, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DamagedStore(f"{_path(directory, kind)} is damaged: {error}") from None
