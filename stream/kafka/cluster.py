"""The connection to a Kafka cluster: its clients, and questions about its topics."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka import (
    Consumer,
    ConsumerGroupState,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    MemberDescription,
    NewTopic,
    OffsetSpec,
    ResourceType,
)

from stream.errors import StreamError
from stream.kafka.settings import ClusterSettings
from stream.kafka.tokens import Tokens

log = logging.getLogger(__name__)

type Partition = tuple[str, int]
type Offsets = dict[Partition, int]

PATIENCE = 10.0  # seconds for an answer at start
ASKING_SECONDS = 1.0  # for a running worker, which asks again later
_FAILOVER_SECONDS = 30.0  # by then a dead broker's partitions have new leaders
REPLICAS = 3
_SECONDS_BETWEEN_WARNINGS = 30
_DENIED = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}
# At any log level, librdkafka would print its fatal errors raw, though a worker recovers from them.
_UNHEARD = logging.getLogger("librdkafka")
_UNHEARD.disabled = True
_DEFAULTS = {
    "client.id": "sketchcf",
    "log_level": 0,  # errors come through the callback, once
    "socket.nagle.disable": True,
    "socket.keepalive.enable": True,
    "retry.backoff.ms": 5,  # at the default, back-to-back transactions take 105 ms each
    "reconnect.backoff.max.ms": 1000,
}


@dataclass(frozen=True)
class Topic:
    id: str
    partitions: int
    # Of the partition that has the fewest. One without a leader has none in sync.
    replicas: int = field(default=0, compare=False)
    in_sync: int = field(default=0, compare=False)

    @classmethod
    def of(cls, described: Any) -> Topic:
        partitions = described.partitions
        replicas = min(len(it.replicas) for it in partitions)
        in_sync = min(len(it.isr) if it.leader else 0 for it in partitions)
        return cls(str(described.topic_id), len(partitions), replicas, in_sync)


@dataclass(frozen=True)
class TopicPlan:
    name: str
    partitions: int
    config: Mapping[str, object] = field(default_factory=dict)
    replicas: int | None = None  # or the cluster's `usual_replicas`, with their `durability`


def durability(replicas: int) -> dict[str, int]:
    """Two copies of each record before it counts as written, if a broker can then still be down."""
    return {"min.insync.replicas": 2 if replicas > 2 else 1}


class Unreachable(StreamError):
    """The cluster did not answer. A running worker asks again later."""


def refuse_if_denied(error: KafkaError, action: str) -> None:
    if error.code() in _DENIED:
        raise StreamError(
            f"Kafka does not let this user {action} ({error.name()}); docs/security.md lists the ACLs"
        )


def topic_partitions(offsets: Offsets) -> list[TopicPartition]:
    return [TopicPartition(*partition, offset) for partition, offset in offsets.items()]


class Cluster:
    def __init__(self, settings: ClusterSettings) -> None:
        """Connect, or raise a StreamError that says why not."""
        self._brokers = settings.brokers
        self.given = settings.client_config()
        callback = settings.oauth_callback
        self._tokens = (
            None if callback is None else Tokens(callback, self.given.get("sasl.oauthbearer.config"))
        )
        self._last_error: KafkaError | None = None
        self._connected = False
        self._warned_at = -float("inf")
        self.admin = self._client(AdminClient, {})
        try:
            patiently(lambda: self.count_brokers(PATIENCE / 4), PATIENCE)
        except Unreachable as error:
            cause = self._redacted(self._last_error.str()) if self._last_error else error
            raise Unreachable(f"cannot reach a Kafka broker at {self._brokers}: {cause}") from None
        self._connected = True

    def count_brokers(self, timeout: float) -> None:
        found = self.answer(self.admin.describe_cluster(request_timeout=timeout), "describe the cluster")
        self.id, self.usual_replicas = found.cluster_id, min(REPLICAS, len(found.nodes))

    def consumer(self, config: Mapping[str, object]) -> Consumer:
        return self._client(Consumer, config)

    def producer(self, config: Mapping[str, object]) -> Producer:
        return self._client(Producer, config)

    def describe(self, names: Iterable[str], timeout: float = PATIENCE) -> dict[str, Topic]:
        """Those of the topics that exist."""
        asked = self.admin.describe_topics(TopicCollection(list(names)), request_timeout=timeout)
        found = {
            name: self.answer(future, f"describe the topic {name}", KafkaError.UNKNOWN_TOPIC_OR_PART)
            for name, future in asked.items()
        }
        return {name: Topic.of(it) for name, it in found.items() if it}

    def create(self, plans: Iterable[TopicPlan]) -> dict[str, Topic]:
        """Make topics, unless someone else just has."""
        new = []
        for plan in plans:
            replicas = plan.replicas or self.usual_replicas
            usual = {} if plan.replicas else durability(replicas)
            config = {key: str(it) for key, it in {**usual, **plan.config}.items()}
            new.append(NewTopic(plan.name, plan.partitions, replicas, config=config))
        if not new:
            return {}
        for name, future in self.admin.create_topics(new, request_timeout=3 * PATIENCE).items():
            remedy = "a worker's --topic-option NAME= leaves a setting out"
            self.answer(future, f"create the topic {name}", KafkaError.TOPIC_ALREADY_EXISTS, remedy=remedy)
        return patiently(lambda: self._describe_all([topic.topic for topic in new]))

    def _describe_all(self, names: list[str]) -> dict[str, Topic]:
        found = self.describe(names)
        if len(found) < len(names):
            raise Unreachable(f"Kafka has not yet made the topics {', '.join(names)}")
        return found

    def configs(self, names: Iterable[str], timeout: float = PATIENCE) -> dict[str, dict[str, str]]:
        resources = [ConfigResource(ResourceType.TOPIC, name) for name in names]
        return {
            resource.name: {
                key: entry.value
                for key, entry in self.answer(future, f"read the settings of {resource.name}").items()
            }
            for resource, future in self.admin.describe_configs(resources, request_timeout=timeout).items()
        }

    def set_config(self, name: str, key: str, value: object) -> None:
        entry = ConfigEntry(key, str(value), incremental_operation=AlterConfigOpType.SET)
        change = ConfigResource(ResourceType.TOPIC, name, incremental_configs=[entry])
        asked = self.admin.incremental_alter_configs([change], request_timeout=PATIENCE)
        self.answer(asked[change], f"set {key} of {name}")

    def delete_records(self, before: Offsets) -> list[Future[Any]]:
        return list(self.admin.delete_records(topic_partitions(before)).values()) if before else []

    def group_offsets(self, group: str) -> dict[Partition, TopicPartition]:
        asked = self.admin.list_consumer_group_offsets(
            [ConsumerGroupTopicPartitions(group)], require_stable=True, request_timeout=PATIENCE
        )
        listed = self.answer(asked[group], f"read the offsets of {group}").topic_partitions
        return {(it.topic, it.partition): it for it in listed}

    def group_members(self, group: str) -> list[MemberDescription]:
        found = self._describe_group(group)
        return found.members if found else []

    def has_group(self, group: str) -> bool:
        found = self._describe_group(group)
        return found is not None and found.state != ConsumerGroupState.DEAD

    def _describe_group(self, group: str) -> Any:
        asked = self.admin.describe_consumer_groups([group], request_timeout=PATIENCE)
        return self.answer(asked[group], f"describe the group {group}", KafkaError.GROUP_ID_NOT_FOUND)

    def delete_group(self, group: str) -> None:
        """If it exists. Kafka refuses while it has members."""
        asked = self.admin.delete_consumer_groups([group], request_timeout=PATIENCE)
        self.answer(asked[group], f"delete the group {group}", KafkaError.GROUP_ID_NOT_FOUND)

    def delete_topics(self, names: list[str]) -> None:
        """Those that exist."""
        for name, future in (
            self.admin.delete_topics(names, request_timeout=3 * PATIENCE) if names else {}
        ).items():
            self.answer(future, f"delete the topic {name}", KafkaError.UNKNOWN_TOPIC_OR_PART)

    def write(self, topic: str, records: Iterable[tuple[bytes | None, bytes]]) -> None:
        """Append to a topic of one partition, outside any transaction."""
        producer = self.producer({"acks": "all", "linger.ms": 0})
        errors: list[KafkaError | None] = []
        for key, value in records:
            producer.produce(
                topic, value, key, partition=0, on_delivery=lambda error, _: errors.append(error)
            )
        unsent = producer.flush(PATIENCE)
        for error in filter(None, errors):
            refuse_if_denied(error, f"write to {topic}")
        if unsent or any(errors):
            raise Unreachable(f"Kafka did not take a record for {topic}")

    def move_group_offsets(self, group: str, offsets: Offsets) -> bool:
        """False while the group has members."""
        change = [ConsumerGroupTopicPartitions(group, topic_partitions(offsets))]
        future = self.admin.alter_consumer_group_offsets(change, request_timeout=PATIENCE)[group]
        result = self.answer(future, f"move the offsets of {group}", KafkaError.UNKNOWN_MEMBER_ID)
        return result is not None and not any(it.error for it in result.topic_partitions)

    def poll(self) -> None:
        """Hear of errors, which are then logged."""
        self.admin.poll(0)

    def starts(self, partitions: Iterable[Partition], timeout: float = PATIENCE) -> Offsets:
        return self._offsets(partitions, OffsetSpec.earliest(), IsolationLevel.READ_UNCOMMITTED, timeout)

    def ends(self, partitions: Iterable[Partition], *, stable: bool, timeout: float = PATIENCE) -> Offsets:
        """The stable end stops before any open transaction, and so before committed records behind it."""
        level = IsolationLevel.READ_COMMITTED if stable else IsolationLevel.READ_UNCOMMITTED
        return self._offsets(partitions, OffsetSpec.latest(), level, timeout)

    def _offsets(self, partitions: Iterable[Partition], which: Any, level: Any, timeout: float) -> Offsets:
        wanted = {TopicPartition(*partition): which for partition in partitions}
        asked = (
            self.admin.list_offsets(wanted, isolation_level=level, request_timeout=timeout) if wanted else {}
        )
        found = {
            (it.topic, it.partition): self.answer(future, f"list the offsets of {it.topic}").offset
            for it, future in asked.items()
        }
        for (topic, number), offset in found.items():
            if offset < 0:  # which comes without an error
                raise self._unreachable(f"the leader of {topic} partition {number} did not answer")
        return found

    def answer(self, future: Future[Any], action: str, *harmless: int, remedy: str = "") -> Any:
        """The result of an admin request, or None after one of the harmless errors.

        With a `remedy`, a refusal by the broker's rules is final. Otherwise the caller may try again.
        """
        try:
            return self._wait(future)
        except KafkaException as failure:
            error = failure.args[0]
            if error.code() in harmless:
                return None
            refuse_if_denied(error, action)
            cause = f"Kafka could not {action}: {self._redacted(error.str())}"
            if error.code() == KafkaError.INVALID_REPLICATION_FACTOR:
                raise StreamError(f"{cause} Start more brokers, or lower --replication-factor") from None
            if remedy and error.code() in (KafkaError.INVALID_CONFIG, KafkaError.POLICY_VIOLATION):
                raise StreamError(f"{cause}; {remedy}") from None
            raise self._unreachable(cause) from None

    def _unreachable(self, cause: str) -> Unreachable:
        """Unless it is made to look again, the admin client keeps asking a dead broker."""
        with suppress(KafkaException):
            self.admin.list_topics(timeout=1)
        return Unreachable(cause)

    def _wait(self, future: Future[Any]) -> Any:
        while True:
            try:
                return future.result(0.05)
            except TimeoutError:
                self.admin.poll(0)  # a wrong password reaches only the error callback
            error = self._last_error
            if not self._connected and error is not None and error.code() == KafkaError._AUTHENTICATION:
                raise StreamError(
                    f"Kafka at {self._brokers} refused the login: {self._redacted(error.str())}"
                )

    def _client[Client](
        self, kind: Callable[[dict[str, Any]], Client], config: Mapping[str, object]
    ) -> Client:
        defaults = _DEFAULTS | ({"log_level": 7} if "debug" in self.given else {"logger": _UNHEARD})
        if self._tokens:
            self._tokens.current()  # a client would wait 10 s for one, and then not say why there is none
            defaults["oauth_cb"] = self._tokens.current
        try:
            return kind({**defaults, **config, **self.given, "error_cb": self.note})
        except (KafkaException, TypeError, ValueError) as error:
            cause = error.args[0].str() if isinstance(error, KafkaException) else str(error)
            raise StreamError(f"a Kafka setting is wrong: {self._redacted(cause)}") from None

    def note(self, error: KafkaError) -> None:
        """Take note of an error that librdkafka recovers from by itself."""
        if error.code() == KafkaError._ALL_BROKERS_DOWN:  # follows the error that says why
            return
        self._last_error = error
        if self._connected and time.monotonic() - self._warned_at > _SECONDS_BETWEEN_WARNINGS:
            self._warned_at = time.monotonic()
            log.warning("trouble with Kafka; retrying", extra={"cause": self._redacted(error.str())})

    def _redacted(self, text: str) -> str:
        for name, value in self.given.items():
            if value and any(word in name for word in ("password", "secret", "pem", "passphrase", "config")):
                text = text.replace(value, "[hidden]")
        token = self._tokens and self._tokens.last
        return text.replace(token.value, "[hidden]") if token else text


def patiently[Client](ask: Callable[[], Client], seconds: float = _FAILOVER_SECONDS) -> Client:
    """Ask until there is an answer, for a while. Leaders move, and new topics take a moment to spread."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return ask()
        except Unreachable:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
