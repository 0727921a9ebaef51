"""RocksDB. docs/formats.md lists the keys."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import rocksdict

from stream.errors import StreamError

LISTS, DEBTS, PAIRS = b"l", b"d", b"r"
_SKETCHES, _POSITION = b"s", b"p"
_PARTITION, _NUMBER = struct.Struct(">H"), struct.Struct(">q")
_SYNCED, _WRITES, _SCRUBBED, _FORM = b"t", b"w", b"e", b"f"
_IDLE_BUFFER_BYTES = 4 * 2**20


class StoreError(StreamError):
    """RocksDB failed."""


class DamagedStore(StoreError):
    """Its files are corrupt or incomplete."""


class DiskFull(StoreError):
    def __init__(self, directory: Path) -> None:
        super().__init__(f"the disk of the state directory {directory} is full; make room and start again")


def sketches_prefix(partition: int) -> bytes:
    return _SKETCHES + _PARTITION.pack(partition)


def _options() -> rocksdict.Options:
    table = rocksdict.BlockBasedOptions()
    table.set_bloom_filter(10, False)
    table.set_block_size(16 * 1024)
    # The operating system caches the files, and an active user's record is in the write buffer.
    table.set_block_cache(rocksdict.Cache(8 * 2**20))
    options = rocksdict.Options(raw_mode=True)  # the default mode pickles
    options.set_block_based_table_factory(table)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_write_buffer_size(32 * 2**20)
    options.set_max_write_buffer_number(3)
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(4 * 2**20)
    return options


class Store:
    def __init__(self, directory: Path, *, writable: bool) -> None:
        self._directory, self._first_cause = directory, ""
        self._open(writable)
        try:
            self._writes = self._count_writes()
        except StoreError:
            self.abandon()
            raise

    def _open(self, writable: bool) -> None:
        access = rocksdict.AccessType.read_write() if writable else rocksdict.AccessType.read_only(False)
        with self._errors():
            # Without naming the column family, reopening would swap in a default block cache.
            families = {"default": _options()}
            self._db = rocksdict.Rdict(str(self.path_in(self._directory)), _options(), families, access)

    def _count_writes(self) -> int:
        """Each write leaves its number and removes the one before, and the first also leaves a 0.

        So other numbers show a gap, which RocksDB does not notice when its MANIFEST has lost its end.
        """
        numbers = [_NUMBER.unpack(key)[0] for found in self.scan(_WRITES, 1024) for key in found]
        if numbers and numbers[:-1] != [0]:
            raise self._damaged("some writes are missing")
        return max(numbers, default=0)

    @staticmethod
    def path_in(directory: Path) -> Path:
        return directory / "rocksdb"

    def get(self, prefix: bytes, keys: Sequence[bytes]) -> list[bytes | None]:
        with self._errors():
            return cast(list[bytes | None], self._db.get([prefix + key for key in keys]))

    def write(self, prefix: bytes, records: Mapping[bytes, bytes | None]) -> None:
        """Writes survive a crash in the order made, so a position written later never runs ahead."""
        batch = rocksdict.WriteBatch(raw_mode=True)
        for key, record in records.items():
            if record is None:
                batch.delete(prefix + key)
            else:
                batch.put(prefix + key, record)
        self._write(batch)

    def drop_partition(self, partition: int) -> None:
        """Its sketches and its position go together."""
        batch = rocksdict.WriteBatch(raw_mode=True)
        batch.delete_range(sketches_prefix(partition), sketches_prefix(partition + 1))
        batch.delete(_POSITION + _PARTITION.pack(partition))
        self._write(batch)

    def _write(self, batch: rocksdict.WriteBatch) -> None:
        batch.put(_WRITES + _NUMBER.pack(self._writes + 1), b"")
        if self._writes:
            batch.delete(_WRITES + _NUMBER.pack(self._writes))
        else:
            batch.put(_WRITES + _NUMBER.pack(0), b"")
        with self._errors():
            self._db.write(batch)
        self._writes += 1

    def scan(self, prefix: bytes, size: int) -> Iterator[dict[bytes, Any]]:
        """The records under a prefix, `size` at a time, without the prefix in their keys."""
        cursor, found = self._db.iter(), {}
        try:
            cursor.seek(prefix)
            while cursor.valid() and (key := cursor.key()).startswith(prefix):
                found[key[len(prefix) :]] = cursor.value()
                if len(found) == size:
                    yield found
                    found = {}
                cursor.next()
            with self._errors():
                cursor.status()  # a damaged file only ends the scan early
        finally:
            del cursor  # in a traceback, it would keep RocksDB's lock
        if found:
            yield found

    def positions(self) -> dict[int, int]:
        """For each partition of the sketches topic, the next offset to read."""
        return {
            _PARTITION.unpack(key)[0]: _NUMBER.unpack(value)[0]
            for found in self.scan(_POSITION, 1024)
            for key, value in found.items()
        }

    def set_position(self, partition: int, offset: int) -> None:
        self.write(_POSITION, {_PARTITION.pack(partition): _NUMBER.pack(offset)})

    def synced_at(self) -> int | None:
        """The Unix time by which the store had seen every deletion."""
        (stored,) = self.get(_SYNCED, [b""])
        return None if stored is None else _NUMBER.unpack(stored)[0]

    def set_synced_at(self, seconds: int) -> None:
        self.write(_SYNCED, {b"": _NUMBER.pack(seconds)})

    @property
    def nbytes(self) -> int:
        names = "rocksdb.total-sst-files-size", "rocksdb.cur-size-all-mem-tables"
        return sum(self._db.property_int_value(name) or 0 for name in names)

    def sync(self) -> None:
        with self._errors():
            self._db.flush_wal(True)

    def release_write_buffer(self) -> None:
        """Write the buffer out if it is large. Otherwise it keeps its memory until more writes fill it."""
        if (self._db.property_int_value("rocksdb.cur-size-all-mem-tables") or 0) > _IDLE_BUFFER_BYTES:
            with self._errors():
                self._db.flush()

    def purge(self) -> None:
        """Rewrite the files, so that no overwritten record stays on disk. Other threads go on meanwhile."""
        options = rocksdict.CompactOptions()
        options.set_bottommost_level_compaction(rocksdict.BottommostLevelCompaction.force_optimized())
        with self._errors():
            self._db.flush()
            self._db.compact_range(None, None, options)

    def scrub(self) -> None:
        """Purge, and leave no deleted key in RocksDB's notes either. No other thread may use the store."""
        self.purge()
        # The MANIFEST and the LOG name the first and last keys of past files. Opening starts both anew.
        self.close()
        self._open(writable=True)
        with self._errors():
            for log in self.path_in(self._directory).glob("LOG.old*"):
                log.unlink()

    def is_scrubbed(self) -> bool:
        """Whether the files are known to hold nothing of an erased user."""
        return not self._writes or self.get(_SCRUBBED, [b""]) != [None]

    def set_scrubbed(self, scrubbed: bool) -> None:
        self.write(_SCRUBBED, {b"": b"" if scrubbed else None})

    def output_form(self) -> str | None:
        """Of the output that `ingest` has written, if any."""
        (stored,) = self.get(_FORM, [b""])
        if stored is None:  # the first release did not note it
            return "lists" if any(any(self.scan(prefix, 1)) for prefix in (LISTS, DEBTS)) else None
        return stored.decode()

    def set_output_form(self, form: str) -> None:
        self.write(_FORM, {b"": form.encode()})

    def stop_background_work(self) -> None:
        self._db.cancel_all_background(True)

    def close(self) -> None:
        with self._errors():
            self._db.close()

    def abandon(self) -> None:
        """Close after a failure, which is the one to report."""
        with suppress(StoreError):
            self.close()

    def _damaged(self, cause: str) -> DamagedStore:
        where = f"the state directory {self._directory}"
        return DamagedStore(f"{where} is damaged ({cause}); a worker rebuilds its own at start")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # rocksdict raises nothing more specific
            # Later calls, such as closing, say only that there was an earlier error.
            self._first_cause = self._first_cause or str(error)
            raise self._explained(self._first_cause) from None

    def _explained(self, cause: str) -> StoreError:
        where = f"the state directory {self._directory}"
        if "LOCK" in cause:
            return StoreError(f"{where} is in use by another process; give each its own --state")
        if "No space left" in cause or "quota" in cause or "File too large" in cause:
            return DiskFull(self._directory)
        if cause.startswith(("Corruption", "NotFound", "Invalid argument")) or "No such file" in cause:
            return self._damaged(cause)
        return StoreError(f"cannot use {where}: {cause}")
