"""The lists that the output topic holds now, of all shards.

A partition at a time goes through a temporary table on disk, which keeps each key's last record.
"""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby
from operator import attrgetter

import msgspec
from confluent_kafka import Message

from sketchcf.results import Likeness, NeighborList, Pair
from stream.deployment.settings_topic import SettingsTopic
from stream.errors import StreamError
from stream.kafka.cluster import Cluster, Partition, Unreachable, patiently
from stream.kafka.reader import Reader
from stream.kafka.settings import TopicSettings
from stream.observability.progress import with_progress

_STALLED_SECONDS = 90.0  # longer than a crashed worker's transaction stays open
_TOO_BRIEF_FOR_CLEANING_SECONDS = 1.0
_FETCHING = {"fetch.wait.max.ms": 10}  # a fetch at one partition's end holds up the next partition


class OutputTopic:
    def __init__(self, cluster: Cluster, names: TopicSettings) -> None:
        record = SettingsTopic.of_existing(cluster, names).record
        assert record
        self._cluster, self._group = cluster, names.owner_group
        self.name, self.form = record.output, record.output_form
        if not (topic := patiently(lambda: cluster.describe([self.name])).get(self.name)):
            raise StreamError(
                f"the topic {self.name} was deleted; restart the workers, which publish it again"
            )
        self._partitions = [(self.name, number) for number in range(topic.partitions)]

    def lists(self) -> Iterator[NeighborList]:
        """Each user's once. Pairs have no rank, so their lists are in the order of the keys."""
        with closing(Reader(self._cluster, self._group, "export again", _FETCHING)) as reader:
            for partition in with_progress(self._partitions, len(self._partitions), "Reading lists"):
                try:
                    yield from self._decoded(_last_values(self._records(reader, partition)))
                except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                    raise StreamError(
                        f"partition {partition[1]} of {self.name} has a record that no worker wrote ({error})"
                    ) from None

    def _decoded(self, values: Iterator[bytes]) -> Iterator[NeighborList]:
        if self.form == "lists":
            yield from map(msgspec.json.Decoder(NeighborList).decode, values)
            return
        # A pair's key starts with its user, so each user's come together.
        for user, pairs in groupby(map(msgspec.json.Decoder(Pair).decode, values), attrgetter("user")):
            yield NeighborList(user, [Likeness(*msgspec.structs.astuple(it)[1:]) for it in pairs])

    def _records(self, reader: Reader, partition: Partition) -> Iterator[Message]:
        """Up to the present end, and then what came during a long read.

        Kafka may have cleaned away an unread record meanwhile, for a newer one of its key beyond that end.
        """
        start = patiently(lambda: self._cluster.starts([partition]))[partition]
        while True:
            began, end = time.monotonic(), self._end_of_transactions(partition)
            yield from (it for it in reader.between(partition, start, end) if it.key())
            if start >= end or time.monotonic() - began < _TOO_BRIEF_FOR_CLEANING_SECONDS:
                return
            start = end

    def _end_of_transactions(self, partition: Partition) -> int:
        """An offset between two transactions, after all that is committed now. An open one can hide some."""
        written = patiently(lambda: self._cluster.ends([partition], stable=False))[partition]

        def stable_end() -> int:
            if (end := self._cluster.ends([partition], stable=True)[partition]) < written:
                raise Unreachable(f"a transaction stays open in partition {partition[1]} of {self.name}")
            return end

        return patiently(stable_end, _STALLED_SECONDS)


def _last_values(records: Iterator[Message]) -> Iterator[bytes]:
    """In the order of their keys, without those that a tombstone ends."""
    try:
        # The file has no name, and so leaves nothing behind.
        with closing(sqlite3.connect("")) as table:
            table.execute("PRAGMA journal_mode = OFF")
            table.execute("CREATE TABLE last (key BLOB PRIMARY KEY, value BLOB)")
            table.executemany("REPLACE INTO last VALUES (?, ?)", ((it.key(), it.value()) for it in records))
            for (value,) in table.execute("SELECT value FROM last WHERE value IS NOT NULL ORDER BY key"):
                yield value
    except sqlite3.OperationalError as error:
        raise StreamError(
            f"cannot use a temporary file ({error}); set TMPDIR to a folder with room"
        ) from None
