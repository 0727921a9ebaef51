"""Settings for Kafka. The text beside each field is also its help on the command line."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from sketchcf.settings import duration_seconds, require_range
from stream.errors import StreamError

_VARIABLE_PREFIX = "SKETCHCF_KAFKA_"
_OWN_VARIABLES = {"SKETCHCF_KAFKA_CONFIG", "SKETCHCF_KAFKA_OPTION"}
_PROPERTY_NAME = re.compile(r"[a-z][a-z0-9._]{0,80}")
_TOPIC_NAME = re.compile(r"[A-Za-z0-9._-]{1,230}")

# librdkafka properties that sketchcf must set itself, by the reason why.
_RESERVED = {
    "give --brokers instead": "bootstrap.servers metadata.broker.list",
    "give --worker-id instead": "transactional.id",
    "it would let records be lost or repeated": (
        "acks request.required.acks enable.idempotence isolation.level enable.auto.commit auto.commit.enable "
        "enable.auto.offset.store auto.offset.reset delivery.report.only.error "
        "retries message.send.max.retries"
    ),
    "workers depend on it to hand over partitions": (
        "group.id group.instance.id group.protocol group.protocol.type group.remote.assignor "
        "partition.assignment.strategy enable.partition.eof"
    ),
    "it would make topics with the wrong settings": "allow.auto.create.topics",
    "it would refuse or misplace sketchcf's own records": "message.max.bytes partitioner",
}
_TOPIC_ROLES = "output", "events", "sketches", "rejected", "settings", "progress", "exchange", "slots"
_TOPIC_OPTION = re.compile(rf"(?:({'|'.join(_TOPIC_ROLES)}):)?({_PROPERTY_NAME.pattern})=(.*)")
_RESERVED_FOR_TOPICS = {
    "cleanup.policy": "records would be lost, or kept for ever",
    "max.message.bytes": "it follows from --k and --neighbors",
    **dict.fromkeys(
        ("retention.ms", "retention.bytes"), "records could be lost; only `rejected:` may have it"
    ),
}


def require_topic_name(option: str, name: str) -> None:
    if not _TOPIC_NAME.fullmatch(name) or name in (".", ".."):
        raise ValueError(f"{option} must be up to 230 letters, digits, '.', '_' or '-', not {name!r}")


@dataclass(frozen=True)
class ClusterSettings:
    brokers: Annotated[str, "Kafka brokers, as HOST:PORT[,HOST:PORT...]."]
    kafka_config: Annotated[Path | None, "A file of librdkafka properties, NAME=VALUE a line."] = None
    kafka_option: Annotated[
        tuple[str, ...],
        "NAME=VALUE for librdkafka. Repeatable. Also as SKETCHCF_KAFKA_SASL_PASSWORD and so on.",
    ] = field(default=(), repr=False)
    oauth_callback: Annotated[
        str | None, "FILE.py:FUNCTION or MODULE:FUNCTION that gives tokens for SASL/OAUTHBEARER."
    ] = None

    def __post_init__(self) -> None:
        if not self.brokers.strip():
            raise ValueError("--brokers must be HOST:PORT")

    def client_config(self) -> dict[str, str]:
        """The user's librdkafka properties. Options win over the environment, and that over the file."""
        lines = self.kafka_config.read_text("utf-8-sig", "replace").splitlines() if self.kafka_config else []
        config = dict(
            _property(line, f"line {number} of {self.kafka_config}")
            for number, line in enumerate(lines, 1)
            if line.strip() and not line.lstrip().startswith(("#", "!"))
        )
        for variable, value in os.environ.items():
            if variable.startswith(_VARIABLE_PREFIX) and variable not in _OWN_VARIABLES:
                config[variable.removeprefix(_VARIABLE_PREFIX).lower().replace("_", ".")] = value
        config.update(_property(option, "each --kafka-option") for option in self.kafka_option)
        for reason, names in _RESERVED.items():
            for name in config:
                # librdkafka takes a topic's properties with this prefix too.
                if name.removeprefix("topic.") in names.split():
                    raise StreamError(f"the Kafka setting {name} cannot be changed: {reason}")
        if self.oauth_callback is not None:
            _choose_oauth(config)
        return {**config, "bootstrap.servers": self.brokers, "allow.auto.create.topics": "false"}


def _choose_oauth(config: dict[str, str]) -> None:
    """librdkafka would pass over the callback under any other login."""
    config.setdefault("security.protocol", "SASL_SSL")
    mechanisms = {config.pop(it, "OAUTHBEARER") for it in ("sasl.mechanism", "sasl.mechanisms")}
    if mechanisms != {"OAUTHBEARER"} or not config["security.protocol"].upper().startswith("SASL_"):
        raise StreamError(
            "--oauth-callback needs sasl.mechanism=OAUTHBEARER, and a security.protocol with SASL"
        )
    config["sasl.mechanism"] = "OAUTHBEARER"


def _property(text: str, where: str) -> tuple[str, str]:
    name, separator, value = (part.strip() for part in text.partition("="))
    if not separator or not _PROPERTY_NAME.fullmatch(name):
        raise StreamError(f"{where} must be NAME=VALUE")  # the text itself may be a secret
    return name, value


def _topic_option(text: str) -> tuple[str, str, str]:
    """The topic's role, which is empty for all, the setting and its value."""
    if not (match := _TOPIC_OPTION.fullmatch(text.strip())):
        roles = ", ".join(f"{it}:" for it in _TOPIC_ROLES)
        raise ValueError(
            f"--topic-option must be NAME=VALUE or NAME=, alone or after one of {roles} not {text!r}"
        )
    role, name, value = match.groups("")
    if name in _RESERVED_FOR_TOPICS and not (role == "rejected" and name.startswith("retention.")):
        raise ValueError(f"--topic-option cannot change {name}: {_RESERVED_FOR_TOPICS[name]}")
    return role, name, value.strip()


@dataclass(frozen=True)
class TopicSettings:
    input: Annotated[tuple[str, ...], "Topic of rating events. Repeatable."] = ("ratings",)
    backfill: Annotated[
        str | None, "One more input topic, read as `sketchcf produce` writes it, whatever the format options."
    ] = field(default=None, kw_only=True)
    output: Annotated[str, "Topic for the lists of neighbors."] = "similarities"
    name: Annotated[str, "Prefix of the internal topics and the consumer groups."] = "sketchcf"
    partitions: Annotated[
        int | None, "Partitions of new topics, and so the most workers that share the work.  [default: 12]"
    ] = None
    shards: Annotated[int, "How many parts the users are split into. Each worker keeps one."] = field(
        default=1, kw_only=True
    )
    compaction_lag: Annotated[str, "For new topics: how long erased or overwritten records may stay."] = "1d"
    replication_factor: Annotated[
        int | None, "Replicas of new topics.  [default: 3, or as many as there are brokers]"
    ] = None
    topic_option: Annotated[
        tuple[str, ...],
        "For new topics: NAME=VALUE sets a setting, and NAME= leaves it out. "
        "A prefix such as output: or sketches: picks one topic. Repeatable.",
    ] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        inputs = [name.strip() for names in self.input for name in names.split(",")]
        inputs += [] if self.backfill is None else [self.backfill]
        object.__setattr__(self, "input", tuple(dict.fromkeys(inputs)))
        for option, name in (
            ("--output", self.output),
            ("--name", self.name),
            *(("--input", n) for n in inputs),
        ):
            require_topic_name(option, name)
        own = [
            self.output,
            self.events,
            self.sketches,
            self.rejected,
            self.settings,
            self.progress,
            self.exchange,
            self.slots,
        ]
        if not inputs or len({*self.input, *own}) < len(self.input) + len(own):
            raise ValueError("--input, --output and the topics named after --name must all differ")
        if self.partitions is not None:
            require_range("partitions", self.partitions, 1, 1024)
        require_range("shards", self.shards, 1, self.partitions or 1024)
        if self.replication_factor is not None:
            require_range("replication_factor", self.replication_factor, 1, 100)
        duration_seconds("compaction_lag", self.compaction_lag)
        for text in self.topic_option:
            _topic_option(text)

    def options_for(self, topic: str) -> dict[str, str]:
        """An empty value leaves the setting out. An option for this topic wins over one for all."""
        options = sorted(map(_topic_option, self.topic_option), key=lambda it: bool(it[0]))
        return {name: value for role, name, value in options if not role or getattr(self, role) == topic}

    @property
    def events(self) -> str:
        return f"{self.name}-events"

    @property
    def sketches(self) -> str:
        return f"{self.name}-sketches"

    @property
    def rejected(self) -> str:
        return f"{self.name}-rejected"

    @property
    def settings(self) -> str:
        return f"{self.name}-settings"

    @property
    def progress(self) -> str:
        return f"{self.name}-progress"

    @property
    def exchange(self) -> str:
        """What shards say to each other."""
        return f"{self.name}-exchange-{self.shards}"

    @property
    def slots(self) -> str:
        """It stays empty. Its partitions stand for those of a shard, so that a group can deal them out."""
        return f"{self.name}-slots-{self.shards}"

    @property
    def between_shards(self) -> list[str]:
        return [self.exchange, self.slots] if self.shards > 1 else []

    @property
    def intake_group(self) -> str:
        return f"{self.name}-intake"

    @property
    def owner_group(self) -> str:
        return f"{self.name}-sketch"

    @property
    def roll_seconds(self) -> float:
        """How often a partition starts a new segment. Only a closed segment can be cleaned."""
        return duration_seconds("compaction_lag", self.compaction_lag) / 3


@dataclass(frozen=True)
class WorkerSettings:
    state: Annotated[Path, "Directory for this worker's RocksDB."]
    worker_id: Annotated[
        str | None, "A name that no other running worker has.  [default: one kept in --state]"
    ] = None
    stop_on_rejects: Annotated[bool, "Stop when nearly all records are rejected."] = True
    shard: Annotated[int | None, "Which of the --shards this worker keeps, counted from 0."] = None

    def __post_init__(self) -> None:
        if self.worker_id is not None:
            require_topic_name("--worker-id", self.worker_id)
