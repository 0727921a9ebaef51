"""Three real Kafka brokers on loopback, for tests of what a broker's failure does."""

import shutil
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, ClusterMetadata

from scripts.broker import HOST, SMALL, Broker
from tests.support.pipeline import wait_until

# A dead broker's partitions move after about 3 s instead of 9, or twice that if it led the controllers.
QUICK_FAILOVER = {"broker.session.timeout.ms": "3000", "broker.heartbeat.interval.ms": "500"}


class Node(Broker):
    """A broker that is also one of the cluster's controllers."""

    defaults = SMALL

    def lose_disk(self) -> None:
        """Crash. The next `start` finds nothing stored."""
        self.kill()
        shutil.rmtree(self.directory / "data")

    def _fence_crashed_broker(self) -> None:
        """The other controllers do that."""


class ThreeBrokers:
    """Replication is as Kafka ships it: three copies of its own topics, and by default one of any other.

    `nodes` has the brokers by ID, from 1. `close` deletes their folder, unless the caller gave it.
    """

    def __init__(self, properties: Mapping[str, object] | None = None, directory: Path | None = None) -> None:
        self._temporary = directory is None
        self.directory = directory or Path(tempfile.mkdtemp(prefix="sketchcf-cluster-"))
        self.nodes = {
            number: Node(directory=self.directory / f"broker-{number}", properties=properties, docker=False)
            for number in (1, 2, 3)
        }
        voters = ",".join(f"{number}@{HOST}:{it.controller_port}" for number, it in self.nodes.items())
        for number, node in self.nodes.items():
            node.cluster_id = self.nodes[1].cluster_id
            node.properties |= {"node.id": number, "controller.quorum.voters": voters}
        self.address = ",".join(node.address for node in self.nodes.values())

    def start(self) -> ThreeBrokers:
        """Start all that are down, together, since none is ready without a majority."""
        with ThreadPoolExecutor(len(self.nodes)) as pool:
            list(pool.map(Node.start, self.nodes.values()))
        self.wait_in_sync()
        return self

    def close(self) -> None:
        for node in self.nodes.values():
            node.kill()
        if self._temporary:
            shutil.rmtree(self.directory, ignore_errors=True)

    def __enter__(self) -> ThreeBrokers:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exception: object) -> None:
        self.close()

    def metadata(self) -> ClusterMetadata:
        running = next(node for node in self.nodes.values() if node.running)
        return wait_until(lambda: _metadata(running), "a broker's metadata")

    def leader(self, topic: str, partition: int = 0) -> Node:
        def find() -> Node | None:
            return self.nodes.get(self.metadata().topics[topic].partitions[partition].leader)

        return wait_until(find, f"a leader of {topic}")

    def group_coordinator(self, group: str) -> Node:
        return self._coordinator("__consumer_offsets", group)

    def transaction_coordinator(self, transactional_id: str) -> Node:
        return self._coordinator("__transaction_state", transactional_id)

    def wait_in_sync(self) -> None:
        """Wait until every broker sees every replica in sync, so that any one of them may fail next."""

        def in_sync(node: Node) -> bool:
            seen = _metadata(node)
            if not seen or len(seen.brokers) < len(self.nodes):
                return False
            partitions = [it for topic in seen.topics.values() for it in topic.partitions.values()]
            return all(len(it.isrs) == len(it.replicas) for it in partitions)

        wait_until(lambda: all(map(in_sync, self.nodes.values())), "replicas to be in sync", pause=0.3)

    def _coordinator(self, topic: str, key: str) -> Node:
        """Kafka gives a key to the leader of the partition that Java's string hash picks."""
        code = 0
        for character in key:
            code = (31 * code + ord(character)) % 2**32
        return self.leader(topic, min(code, 2**32 - code) % len(self.metadata().topics[topic].partitions))


def _metadata(node: Node) -> ClusterMetadata | None:
    with suppress(KafkaException):  # a new client each time, since an old one may keep asking a dead broker
        return AdminClient({"bootstrap.servers": node.address, "log_level": 0}).list_topics(timeout=3)
    return None
