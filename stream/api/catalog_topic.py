"""A worker's copy of the catalog, kept current from a compacted topic by a thread of its own.

1. At start, refuse a topic that is missing or could lose entries.
2. Read every partition from its beginning. The API answers once all are read to their ends.
3. Go on reading, and look now and then for new partitions, or a topic that was made again.

After any trouble, the entries so far stay in use and the topic is read again from its beginning.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress

from confluent_kafka import Message

from sketchcf.queries import Catalog, Queries
from sketchcf.results import CatalogEntry
from stream.errors import StreamError
from stream.input.catalog import entry_of, item_of
from stream.input.formats.records import Refused
from stream.kafka.cluster import ASKING_SECONDS, Cluster, Topic, Unreachable, patiently
from stream.kafka.reader import Reader, has_reached
from stream.kafka.settings import ClusterSettings, TopicSettings, require_topic_name
from stream.observability.status import Status

log = logging.getLogger(__name__)

type Serving = Callable[[Queries, Status], AbstractContextManager[object]]

_CHUNK = 500  # records at once, which take the interpreter from the stream for a few milliseconds
_LOOK_SECONDS = 2.0
_LOGGED_EACH_MINUTE = 20
# Compaction drops the good record before a bad one, and a restart must not then show a hidden item.
_FOR_A_BAD_VALUE = CatalogEntry(hidden=True)


class CatalogTopic:
    def __init__(self, cluster: ClusterSettings, names: TopicSettings, topic: str) -> None:
        """Raises StreamError for a topic that cannot serve."""
        try:
            require_topic_name("--items", topic)
        except ValueError as error:
            raise StreamError(str(error)) from None
        if topic in (*names.input, names.output, names.sketches, names.settings, names.progress):
            raise StreamError(f"--items needs a topic of its own, and the worker already uses {topic}")
        self._cluster, self._topic, self._group = Cluster(cluster), topic, names.owner_group
        self._id = patiently(self._usable_topic).id
        self._catalog, self._stop = Catalog(), threading.Event()
        self._latest: dict[str, tuple[int | None, int]] = {}  # the partition and time of each item's record
        self._trouble: str | None = None
        self._minute, self._logged = 0.0, 0

    def followed_while(self, serving: Serving) -> Serving:
        @contextmanager
        def following(queries: Queries, status: Status) -> Iterator[None]:
            queries.use_catalog(self._catalog)
            status.await_catalog(True)
            thread = threading.Thread(target=self._run, args=(status,), name="catalog")
            thread.start()
            try:
                with serving(queries, status):
                    yield
            finally:
                self._stop.set()
                thread.join()

        return following

    def _usable_topic(self) -> Topic:
        name = self._topic
        found = self._cluster.describe([name], ASKING_SECONDS).get(name)
        if found is None:
            raise StreamError(f"the catalog topic {name} does not exist; make it with cleanup.policy=compact")
        policy = self._cluster.configs([name], ASKING_SECONDS)[name]["cleanup.policy"]
        if policy != "compact":
            raise StreamError(
                f"the catalog topic {name} has cleanup.policy={policy}, so Kafka would forget "
                "which items are hidden; set cleanup.policy=compact"
            )
        return found

    def _run(self, status: Status) -> None:
        while not self._stop.is_set():
            try:
                self._follow(status)
            except Exception as error:  # of any kind, since nobody else would hear of this thread's end
                status.metrics.catalog_up.set(0)
                if self._trouble != (cause := str(error)):
                    log.error(
                        "the catalog cannot be followed; its entries stay in use", extra={"cause": cause}
                    )
                self._trouble = cause
                self._stop.wait(_LOOK_SECONDS)

    def _follow(self, status: Status) -> None:
        """Read from the beginning, until told to stop or the topic is no longer the same."""
        topic = self._usable_topic()
        if topic.id != self._id:
            log.warning(
                "the catalog topic was made again; old entries that it does not replace stay until a restart",
                extra={"topic": self._topic},
            )
            self._id, self._latest = topic.id, {}
        partitions = [(self._topic, number) for number in range(topic.partitions)]
        ends = self._cluster.ends(partitions, stable=False, timeout=ASKING_SECONDS)
        with closing(Reader(self._cluster, self._group, "reading it again")) as reader:
            reader.start(self._cluster.starts(partitions, ASKING_SECONDS))
            # Held back until the end, so that reading again never brings back an item's older entry.
            entries: dict[str, CatalogEntry | None] = {}
            looked_at = time.monotonic()
            while not self._stop.is_set():
                records = next(reader.chunks(size=_CHUNK), [])
                entries |= self._decoded(records, status)
                if has_reached(reader.positions, ends):
                    self._apply(entries, status)
                    entries = {}
                if not records:
                    reader.wait(0.2)
                if time.monotonic() - looked_at > _LOOK_SECONDS:
                    with suppress(Unreachable):  # the reader carries on by itself
                        if self._usable_topic() != topic:
                            return
                    looked_at = time.monotonic()

    def _apply(self, entries: dict[str, CatalogEntry | None], status: Status) -> None:
        items = list(entries)
        for first in range(0, len(items), _CHUNK):
            self._catalog.update({item: entries[item] for item in items[first : first + _CHUNK]})
        status.metrics.catalog_items.set(len(self._catalog))
        if status.awaits_catalog or self._trouble:
            log.info("read the catalog", extra={"items": len(self._catalog)})
            self._trouble = None
            status.metrics.catalog_up.set(1)
            status.await_catalog(False)

    def _decoded(self, records: list[Message], status: Status) -> dict[str, CatalogEntry | None]:
        entries: dict[str, CatalogEntry | None] = {}
        for record in records:
            try:
                item = item_of(record.key())
                if self._is_latest(item, record):
                    entries[item] = _FOR_A_BAD_VALUE
                    entries[item] = entry_of(record.value())
            except Refused as refusal:
                status.metrics.catalog_rejections.inc()
                self._log_bad(record, refusal)
        return entries

    def _is_latest(self, item: str, record: Message) -> bool:
        """Partitions have no order, and a key can be in two: after more are added, or from two producers."""
        partition, moment = record.partition(), record.timestamp()[1]
        last_partition, last_moment = self._latest.get(item, (partition, moment))
        if partition != last_partition and (moment, partition) < (last_moment, last_partition):
            return False
        self._latest[item] = partition, moment
        return True

    def _log_bad(self, record: Message, refusal: Refused) -> None:
        minute = math.floor(time.monotonic() / 60)
        self._minute, self._logged = minute, self._logged + 1 if minute == self._minute else 1
        if self._logged <= _LOGGED_EACH_MINUTE:
            where = {"partition": record.partition(), "offset": record.offset(), "cause": str(refusal)}
            log.warning("a bad catalog record; if it names an item, that is hidden for now", extra=where)
