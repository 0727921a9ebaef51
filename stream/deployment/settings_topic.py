"""The settings topic: the facts on which all workers of one name must agree.

It has one partition, so everyone reads the same records in the same order.
"""

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Self

import msgspec
from confluent_kafka import Message

from sketchcf.sketch import NewerFormatError
from stream.errors import StreamError
from stream.kafka.cluster import ASKING_SECONDS, PATIENCE, Cluster, Topic, Unreachable, patiently
from stream.kafka.reader import Reader, offset_of
from stream.kafka.settings import TopicSettings

# Version 2 of the deployment record says that progress has a topic. It keeps out workers that lack one.
VERSION = 2
START_ANEW = "start anew under another --name, --output and --state, which reads the input from its beginning"


class _Versioned(msgspec.Struct, kw_only=True):
    format: int = 1


class DeploymentRecord(_Versioned, tag="founding"):
    """The first of these holds for good."""

    fingerprint: dict[str, object]
    output: str
    partitions: int
    topic_ids: dict[str, str]
    output_form: str = "lists"
    shards: int = 1  # until a Resharding

    def lost_topics(self, found: dict[str, Topic], names: TopicSettings) -> list[str]:
        """Those that the sketches depend on, and that were deleted, made again or given more partitions."""
        return [
            name
            for name, recorded in self.topic_ids.items()
            if found.get(name) != Topic(recorded, 1 if name == names.progress else self.partitions)
        ]


class Resharding(_Versioned, tag="shards"):
    """The last of these holds."""

    shards: int


class InputStart(_Versioned, tag="input"):
    """Where reading of an input topic began. The first holds until one that `replaces` it."""

    topic: str
    id: str
    starts: list[int]
    replaces: bool = False


class Trust(_Versioned, tag="trust"):
    """Whether a way of decoding has been seen to fit the input. Once it has, that holds."""

    decoding: str
    trusted: bool


type Record = DeploymentRecord | Resharding | InputStart | Trust


class SettingsTopic:
    def __init__(self, cluster: Cluster, topic: str, group: str) -> None:
        self._cluster, self._topic, self._group = cluster, topic, group
        self._next = 0
        self._writing: Future[None] | None = None
        self.record: DeploymentRecord | None = None
        self.shard_counts: list[int] = []  # every number of shards so far, the present one last
        self.inputs: dict[str, InputStart] = {}
        self._input_offsets: dict[str, int] = {}  # where each of those is in this topic
        self._trusted: set[str] = set()
        self.refresh()

    @classmethod
    def of_existing(cls, cluster: Cluster, names: TopicSettings) -> Self:
        """For a command that looks after a deployment, and must not make one."""
        if (
            cluster.describe([names.settings])
            and (found := cls(cluster, names.settings, names.owner_group)).record
        ):
            return found
        raise StreamError(f"no worker has run under the name {names.name}")

    @property
    def began_with_group_offsets(self) -> bool:
        return self.record is not None and self.record.format == 1

    def owner_group(self, shard: int) -> str:
        """The group of a shard's workers. Each resharding has new ones, which no earlier offsets mislead."""
        return self._group_under(self.shard_counts, shard)

    def every_owner_group(self) -> list[str]:
        """Those from before each resharding too."""
        counts = self.shard_counts
        return [
            self._group_under(counts[: at + 1], it) for at, count in enumerate(counts) for it in range(count)
        ]

    def _group_under(self, shard_counts: list[int], shard: int) -> str:
        return self._group if shard_counts == [1] else f"{self._group}-{len(shard_counts)}-{shard}"

    def has_grown(self) -> bool:
        """A quick look, for a running worker. Raises Unreachable."""
        partition = self._topic, 0
        return self._cluster.ends([partition], stable=False, timeout=ASKING_SECONDS)[partition] > self._next

    def origin(self, topic: str) -> str:
        """Names this deployment and its present reading of a topic. Progress of another origin is void."""
        assert self.record
        return f"{min(self.record.topic_ids.items())[1]}/{self._input_offsets.get(topic, 0)}"

    def trust(self, decoding: str) -> None:
        """Append a Trust from another thread, so that the events that earned it need not wait."""
        self._wait_for_writer()

        def write() -> None:
            with suppress(Unreachable):  # the caller finds it still untrusted, and tries again
                self._append([Trust(decoding, True)])

        self._writing = ThreadPoolExecutor(1, "settings_topic").submit(write)

    def is_trusted(self, decoding: str) -> bool:
        self._wait_for_writer()
        return decoding in self._trusted

    def _wait_for_writer(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def refresh(self) -> None:
        self._wait_for_writer()
        self._read_on()

    def _read_on(self) -> None:
        partition = self._topic, 0
        end = patiently(lambda: self._cluster.ends([partition], stable=False))[partition]
        if self._next >= end:
            return
        reader = Reader(self._cluster, self._group, f"its records must never be deleted; {START_ANEW}")
        try:
            reader.start({partition: self._next})
            deadline = time.monotonic() + PATIENCE
            while reader.positions[partition] < end:
                if time.monotonic() > deadline:
                    raise Unreachable(f"Kafka did not send the records of {self._topic}")
                for chunk in reader.chunks(until={partition: end}):
                    for message in chunk:
                        self._take(message)
            self._next = reader.positions[partition]
        finally:
            reader.close()

    def append(self, *records: Record) -> None:
        """Write records, then read on to learn whether they won."""
        self._wait_for_writer()
        if records:
            self._append(records)

    def _append(self, records: Sequence[Record]) -> None:
        self._cluster.write(self._topic, [(None, msgspec.json.encode(record)) for record in records])
        self._read_on()

    def _take(self, message: Message) -> None:
        where = f"record {offset_of(message)} of {self._topic}"
        try:
            version = msgspec.json.decode(message.value() or b"", type=_Versioned).format
            if version > VERSION:
                raise StreamError(str(NewerFormatError(where, version, VERSION)))
            record = msgspec.json.decode(message.value() or b"", type=Record)
        except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
            raise StreamError(f"{where} was not written by sketchcf; choose another --name") from None
        if isinstance(record, DeploymentRecord):
            self.record = self.record or record
            self.shard_counts = self.shard_counts or [record.shards]
        elif isinstance(record, Resharding):
            self.shard_counts.append(record.shards)
        elif isinstance(record, Trust):
            self._trusted.add(record.decoding)  # one that is not `trusted` only follows one that was
        elif record.replaces or record.topic not in self.inputs:
            self.inputs[record.topic], self._input_offsets[record.topic] = record, offset_of(message)
