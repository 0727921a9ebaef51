"""The settings topic: the facts on which all workers of one name must agree.

It has one partition, so everyone reads the same records in the same order.
"""

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import msgspec
from confluent_kafka import KafkaError, Message

from sketchcf.sketch import NewerFormatError
from stream.errors import StreamError
from stream.kafka.cluster import PATIENCE, Cluster, Unreachable, patiently, refuse_if_denied
from stream.kafka.reader import Reader, offset_of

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


class SettingsTopic:
    def __init__(self, cluster: Cluster, topic: str, group: str) -> None:
        self._cluster, self._topic, self._group = cluster, topic, group
        self._next = 0
        self._writing: Future[None] | None = None
        self.record: DeploymentRecord | None = None
        self.inputs: dict[str, InputStart] = {}
        self._input_offsets: dict[str, int] = {}  # where each of those is in this topic
        self._trusted: set[str] = set()
        self.refresh()

    @property
    def began_with_group_offsets(self) -> bool:
        return self.record is not None and self.record.format == 1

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

    def append(self, *records: DeploymentRecord | InputStart | Trust) -> None:
        """Write records, then read on to learn whether they won."""
        self._wait_for_writer()
        if records:
            self._append(records)

    def _append(self, records: Sequence[DeploymentRecord | InputStart | Trust]) -> None:
        producer = self._cluster.producer({"acks": "all", "linger.ms": 0})
        errors: list[KafkaError | None] = []
        for record in records:
            value = msgspec.json.encode(record)
            producer.produce(
                self._topic, value, partition=0, on_delivery=lambda error, _: errors.append(error)
            )
        unsent = producer.flush(PATIENCE)
        for error in filter(None, errors):
            refuse_if_denied(error, f"write to {self._topic}")
        if unsent or any(errors):
            raise Unreachable(f"Kafka did not take a record for {self._topic}")
        self._read_on()

    def _take(self, message: Message) -> None:
        where = f"record {offset_of(message)} of {self._topic}"
        try:
            version = msgspec.json.decode(message.value() or b"", type=_Versioned).format
            if version > VERSION:
                raise StreamError(str(NewerFormatError(where, version, VERSION)))
            record = msgspec.json.decode(message.value() or b"", type=DeploymentRecord | InputStart | Trust)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise StreamError(f"{where} was not written by sketchcf; choose another --name") from None
        if isinstance(record, DeploymentRecord):
            self.record = self.record or record
        elif isinstance(record, Trust):
            self._trusted.add(record.decoding)  # one that is not `trusted` only follows one that was
        elif record.replaces or record.topic not in self.inputs:
            self.inputs[record.topic], self._input_offsets[record.topic] = record, offset_of(message)
