"""`sketchcf` with traps in it, and perhaps without one of its safeguards.

No other file of the harness reaches into a running worker.
"""

import faulthandler
import os
import random
import signal
import sys
import threading
from pathlib import Path
from typing import Any

from stream.cli import main
from stream.deployment.deployment import Deployment
from stream.deployment.progress import ProgressLog
from stream.deployment.settings_topic import SettingsTopic
from stream.kafka.cluster import Cluster
from stream.observability.status import Status
from stream.shards.calls import Calls
from stream.shards.exchange import Exchange
from stream.shards.peers import Peers
from stream.state.store import Store
from stream.steps.match import Matcher
from stream.worker.follower import Follower
from stream.worker.ownership import Ownership
from tests.faults.traps import Traps
from tests.support.tuned import tune

_STEP_BY_SUFFIX = {"events": "intake", "rejected": "intake", "sketches": "sketch", "out": "match"}
_LOST_SHARE, _LONGEST_DELAY_SECONDS = 0.3, 3.0


class TrappedProducer:
    """A real producer that passes a trap point at each stage of a transaction."""

    def __init__(self, producer: Any, traps: Traps) -> None:
        self._producer, self._traps = producer, traps
        self._step: str | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._producer, name)

    def begin_transaction(self) -> None:
        self._step = None
        self._producer.begin_transaction()

    def produce(self, topic: str, *arguments: Any, **options: Any) -> None:
        if self._step is None:
            self._step = _STEP_BY_SUFFIX.get(topic.rpartition("-")[2])
            self._traps.reach(f"{self._step}-before-records")
        self._producer.produce(topic, *arguments, **options)

    def send_offsets_to_transaction(self, *arguments: Any) -> None:
        if self._traps.is_set(f"{self._step}-after-records"):
            self._producer.flush(5)
            self._traps.reach(f"{self._step}-after-records")
        self._producer.send_offsets_to_transaction(*arguments)
        if self._traps.is_set(f"{self._step}-after-offsets"):
            self._producer.flush(5)
            self._traps.reach(f"{self._step}-after-offsets")

    def commit_transaction(self, *arguments: Any) -> None:
        self._producer.commit_transaction(*arguments)
        self._traps.reach(f"{self._step}-after-commit")


def trap_before(owner: type, method: str, point: str, traps: Traps) -> None:
    original = getattr(owner, method)

    def trapped(*arguments: Any) -> Any:
        traps.reach(point)
        return original(*arguments)

    setattr(owner, method, trapped)


def install(traps: Traps) -> None:
    make_producer, follow, join = Cluster.producer, Follower.step, Deployment.join_owners

    def producer(cluster: Cluster, config: dict[str, Any]) -> Any:
        if "transactional.id" not in config:
            return make_producer(cluster, config)
        traps.note("transactional-id", config["transactional.id"])
        return TrappedProducer(make_producer(cluster, config), traps)

    def join_owners(deployment: Deployment, *arguments: Any) -> Any:
        traps.note("owner-group", deployment.owner_group)
        return join(deployment, *arguments)

    replace(Cluster, "producer", producer)
    replace(Deployment, "join_owners", join_owners)
    stalled = f"stalled-{os.getpid()}"
    replace(Follower, "step", lambda *arguments: [] if traps.is_set(stalled) else follow(*arguments))
    trap_before(Calls, "_answer", "answering", traps)
    trap_before(Store, "set_position", "before-position", traps)
    trap_before(Matcher, "remember", "reading-back", traps)
    report = Status.restoring

    def restoring(status: Status, source: str, done: float) -> None:
        report(status, source, done)
        if done:
            traps.reach("restoring")

    replace(Status, "restoring", restoring)


def disturb_exchange(traps: Traps) -> None:
    send, pick = Exchange.send, random.Random()

    def disturbed(exchange: Exchange, kind: Any, *rest: Any) -> None:
        if kind == "report" and traps.is_set(f"unheard-{os.getpid()}"):
            return
        if traps.is_set("lost") and pick.random() < _LOST_SHARE:
            traps.count(f"lost-{kind}")
            return
        send(exchange, kind, *rest)
        if traps.is_set("repeated"):
            traps.count(f"repeated-{kind}")
            delay = pick.choice([0, pick.uniform(0, _LONGEST_DELAY_SECONDS)])
            threading.Timer(delay, send, (exchange, kind, *rest)).start()

    replace(Exchange, "send", disturbed)


def install_in_reshard(traps: Traps) -> None:
    create, append, delete = Cluster.create, SettingsTopic.append, Cluster.delete_topics

    def after_the_first(work: Any, point: str) -> Any:
        """Kafka may have carried out only part of a request."""

        def trapped(cluster: Cluster, topics: Any) -> Any:
            topics = list(topics)
            if traps.is_set(point):
                work(cluster, topics[:1])
                traps.reach(point)
            return work(cluster, topics)

        return trapped

    def trapped_append(*arguments: Any) -> None:
        traps.reach("reshard-before-record")
        append(*arguments)
        traps.reach("reshard-after-record")

    replace(Cluster, "create", after_the_first(create, "reshard-between-topics"))
    trap_before(ProgressLog, "preserve", "reshard-before-progress", traps)
    replace(SettingsTopic, "append", trapped_append)
    replace(Cluster, "delete_topics", after_the_first(delete, "reshard-between-deletions"))


def replace(owner: object, name: str, value: object) -> None:
    getattr(owner, name)  # fails if the product has renamed it
    setattr(owner, name, value)


def remove(safeguard: str) -> None:
    make_consumer = Cluster.consumer
    if safeguard == "read-back":
        replace(Matcher, "remember", lambda *_: None)
    elif safeguard == "read-committed":
        dirty = {"isolation.level": "read_uncommitted"}
        replace(Cluster, "consumer", lambda cluster, config: make_consumer(cluster, config | dirty))
    elif safeguard == "catch-up":
        claim = Ownership.claim

        def without_sketches(ownership: Ownership) -> Any:
            claims = {number: it._replace(sketches={}) for number, it in claim(ownership).items()}
            ownership.claims |= claims
            return claims

        replace(Ownership, "claim", without_sketches)
    elif safeguard == "current-replica":
        chosen = Peers.chosen
        replace(Peers, "chosen", lambda peers, required=None: chosen(peers))
    elif safeguard == "fencing":
        # Proof of membership from a consumer that never joined passes the broker's check.
        send, outsiders = TrappedProducer.send_offsets_to_transaction, {}

        def consumer(cluster: Cluster, config: dict[str, Any]) -> Any:
            made = make_consumer(cluster, config)
            if "partition.assignment.strategy" in config:  # a member, and not a reader
                role = "intake" if config["group.id"].endswith("-intake") else "sketch"
                outsiders[role] = made.consumer_group_metadata()
            return made

        def unfenced(producer: TrappedProducer, offsets: list[Any], _: Any, timeout: float) -> None:
            group = "sketch" if offsets[0].topic.endswith("-events") else "intake"
            send(producer, offsets, outsiders[group], timeout)

        replace(Cluster, "consumer", consumer)
        replace(TrappedProducer, "send_offsets_to_transaction", unfenced)
    elif safeguard != "none":
        raise ValueError(f"no safeguard is called {safeguard}")


def launch(command: list[str], log_path: str) -> None:
    """Become `sketchcf`. `command` is the traps' directory, a safeguard or "none", and the arguments."""
    traps, without, *arguments = command
    with open(log_path, "ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    faulthandler.register(signal.SIGUSR1)
    for prepare in [install_in_reshard] if arguments[0] == "reshard" else [install, disturb_exchange]:
        prepare(Traps(Path(traps)))
    remove(without)
    if Path(log_path).stem[-1] in "13579":  # in every other worker, a few events take the paths of a backlog
        tune(routed_events=8, buffer_bytes=2000, partition_bytes=8000)
    sys.argv = ["sketchcf", *arguments]
    main()
