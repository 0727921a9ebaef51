"""How far each partition has been read.

A group's offsets will not do alone: they expire, and they outlive the topics of a deployment. So:

1. Each transaction writes a `Progress` for each of its partitions to a compacted topic, which is the truth.
2. It also commits the group's offsets, which fences it, with the same `Progress` as their metadata.
3. A new owner takes that copy if it is there and has the right `origin`, and otherwise reads the topic.
"""

import hashlib
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import closing, suppress

import msgspec
from confluent_kafka import TopicPartition

from stream.deployment.input_options import InputOptions
from stream.deployment.settings_topic import START_ANEW, SettingsTopic
from stream.kafka.cluster import ASKING_SECONDS, Cluster, Offsets, Partition, Unreachable
from stream.kafka.membership import Membership
from stream.kafka.reader import Reader
from stream.kafka.settings import TopicSettings
from stream.kafka.transactions import Aborted, Records, Transactions
from stream.observability.metrics import Metrics

# Each partition's mark has an offset for every partition, and goes with every commit. A broker takes 4 kB
# with a group's offset.
MOST_MARKED_PARTITIONS, MOST_MARKED_OFFSETS = 256, 64 * 64
OPTIONS_KEY = b"options"


class Mark(msgspec.Struct):
    """A partition's lists show every sketch before these offsets."""

    settings: str  # a digest of those that the lists were made under
    sketches: list[int]


class Progress(msgspec.Struct, omit_defaults=True):
    """A field that is added needs a default, for the records of earlier releases."""

    origin: str  # see `SettingsTopic.origin`
    offset: int  # the next to read
    lists: Mark | None = None
    options: str = ""  # a digest of the `InputOptions` that were announced with it, or before


def _key(partition: Partition) -> bytes:
    return "{}/{}".format(*partition).encode()


class ProgressLog:
    def __init__(self, cluster: Cluster, names: TopicSettings, settings_topic: SettingsTopic) -> None:
        self._cluster, self._names, self._settings_topic = cluster, names, settings_topic
        self.partition = names.progress, 0

    def encode(self, partition: Partition, offset: int, mark: Mark | None, options: str = "") -> bytes:
        return msgspec.json.encode(Progress(self._settings_topic.origin(partition[0]), offset, mark, options))

    def find(
        self,
        committed: dict[Partition, TopicPartition],
        read_topic: Callable[[], dict[bytes | None, bytes | None]] | None = None,
    ) -> dict[Partition, Progress]:
        """The progress of those of the partitions that have any, given what their group says."""
        found = self.in_group(committed)
        if missing := committed.keys() - found.keys():
            latest = (read_topic or self.latest)()
            found |= {it: own for it in missing if (own := self.own(it, latest.get(_key(it))))}
        return found

    def in_group(self, committed: dict[Partition, TopicPartition]) -> dict[Partition, Progress]:
        found = {}
        for partition, it in committed.items():
            if own := self.own(partition, it.metadata):
                found[partition] = own
            elif self._settings_topic.began_with_group_offsets and it.offset >= 0 and not it.metadata:
                found[partition] = Progress("", it.offset)
        return found

    def preserve(self, committed: dict[Partition, TopicPartition]) -> None:
        """Copy to the topic what only a group knows, as in a deployment of format 1. No worker may run."""
        only_there = {it: own.offset for it, own in self.in_group(committed).items() if not own.origin}
        self._cluster.write(
            self._names.progress, [(_key(it), self.encode(it, at, None)) for it, at in only_there.items()]
        )

    def own(self, partition: Partition, value: bytes | str | None) -> Progress | None:
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            progress = msgspec.json.decode(value or "", type=Progress)
            if progress.origin == self._settings_topic.origin(partition[0]):
                return progress
        return None

    def latest(self) -> dict[bytes | None, bytes | None]:
        """Each key's last value in the topic. Raises Unreachable."""
        partition, latest = self.partition, dict[bytes | None, bytes | None]()
        ends = self._cluster.ends([partition], stable=False, timeout=ASKING_SECONDS)
        if not ends[partition]:
            return latest
        with closing(Reader(self._cluster, self._names.owner_group, START_ANEW)) as reader:
            reader.start({partition: 0})
            for chunk in reader.chunks(slack=sys.maxsize, until=ends, patience=ASKING_SECONDS):
                latest.update((it.key(), it.value()) for it in chunk)
            if reader.positions[partition] < ends[partition]:
                raise Unreachable(f"Kafka did not send the records of {partition[0]}")
        return latest


class Group(Membership):
    """A membership that commits the progress of its partitions."""

    def __init__(
        self,
        cluster: Cluster,
        group: str,
        topics: Iterable[str],
        metrics: Metrics,
        progress: ProgressLog,
        transactions: Transactions,
        stands_for: Mapping[Partition, Partition] | None = None,
    ) -> None:
        super().__init__(cluster, group, transactions.worker_id, topics, metrics, stands_for)
        self._progress, self._transactions = progress, transactions
        self.marks: dict[Partition, Mark | None] = {}  # as claimed, or as they are to be committed
        self._announcement: Records = {}
        self._options = ""

    def announce(self, options: InputOptions) -> None:
        """Publish these with each claim of a partition that was last read under others."""
        value = msgspec.json.encode(options)
        self._announcement = {self._progress.partition: [(OPTIONS_KEY, value)]}
        self._options = hashlib.sha256(value).hexdigest()[:8]

    def commit(self, records: Records, offsets: Offsets) -> Offsets:
        """Commit the records, and with them that these partitions are read so far. Raises Aborted."""
        encode, partition = self._progress.encode, self._progress.partition
        values = {it: encode(it, at, self.marks.get(it), self._options) for it, at in offsets.items()}
        own = {partition: [*records.get(partition, ()), *((_key(it), value) for it, value in values.items())]}
        copies = [TopicPartition(*it, offsets[it], value.decode()) for it, value in values.items()]
        return self._transactions.commit({**records, **own}, self, copies)

    def claim(self, firsts: Offsets) -> Offsets:
        """Where a new owner goes on: at `firsts`, if nobody has read there. Raises Unreachable."""
        committed = self.committed(firsts)
        known = self._progress.find(committed)
        found = firsts | {it: progress.offset for it, progress in known.items()}
        self.marks |= dict.fromkeys(firsts) | {it: progress.lists for it, progress in known.items()}
        # So that the group's offsets are whole again, and those of a format-1 deployment stop expiring.
        copies = {it: self._progress.own(it, committed[it].metadata) for it in found}
        if lacking := {
            it: found[it] for it, own in copies.items() if not own or own.options != self._options
        }:
            try:
                self.commit(self._announcement, lacking)
            except Aborted:
                raise Unreachable("the claim was not committed") from None
        return found

    def reached(self, partitions: Collection[Partition]) -> Offsets:
        """How far all workers together have come, for the partitions that have been claimed."""
        return {it: own.offset for it, own in self._progress.in_group(self.committed(partitions)).items()}
