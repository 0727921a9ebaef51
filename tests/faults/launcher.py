"""`sketchcf` with traps in it, and perhaps without one of its safeguards.

No other file of the harness reaches into a running worker.
"""

import faulthandler
import os
import signal
import sys
from pathlib import Path
from typing import Any

from stream.cli import main
from stream.kafka.cluster import Cluster
from stream.observability.status import Status
from stream.state.store import Store
from stream.steps.match import Matcher
from stream.worker.follower import Follower
from stream.worker.ownership import Ownership
from tests.faults.traps import Traps
from tests.support.tuned import tune

_STEP_BY_SUFFIX = {"events": "intake", "rejected": "intake", "sketches": "sketch", "out": "match"}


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
    make_producer, follow = Cluster.producer, Follower.step

    def producer(cluster: Cluster, config: dict[str, Any]) -> Any:
        if "transactional.id" not in config:
            return make_producer(cluster, config)
        traps.note_transactional_id(config["transactional.id"])
        return TrappedProducer(make_producer(cluster, config), traps)

    replace(Cluster, "producer", producer)
    replace(Follower, "step", lambda *arguments: [] if traps.is_stalled() else follow(*arguments))
    trap_before(Store, "set_position", "before-position", traps)
    trap_before(Matcher, "remember", "reading-back", traps)
    report = Status.restoring

    def restoring(status: Status, source: str, done: float) -> None:
        report(status, source, done)
        if done:
            traps.reach("restoring")

    replace(Status, "restoring", restoring)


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
    elif safeguard == "fencing":
        # Proof of membership from a consumer that never joined passes the broker's check.
        send, outsiders = TrappedProducer.send_offsets_to_transaction, {}

        def consumer(cluster: Cluster, config: dict[str, Any]) -> Any:
            made = make_consumer(cluster, config)
            outsiders[config["group.id"].rpartition("-")[2]] = made.consumer_group_metadata()
            return made

        def unfenced(producer: TrappedProducer, offsets: list[Any], _: Any, timeout: float) -> None:
            group = "sketch" if offsets[0].topic.endswith("-events") else "intake"
            send(producer, offsets, outsiders[group], timeout)

        replace(Cluster, "consumer", consumer)
        replace(TrappedProducer, "send_offsets_to_transaction", unfenced)
    elif safeguard != "none":
        raise ValueError(f"no safeguard is called {safeguard}")


def launch(command: list[str], log_path: str) -> None:
    """Become a worker. `command` is the traps' directory, a safeguard or "none", and the arguments."""
    traps, without, *arguments = command
    with open(log_path, "ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    faulthandler.register(signal.SIGUSR1)
    install(Traps(Path(traps)))
    remove(without)
    if Path(log_path).stem[-1] in "13579":  # in every other worker, a few events take the paths of a backlog
        tune(routed_events=8, buffer_bytes=2000, partition_bytes=8000)
    sys.argv = ["sketchcf", *arguments, "--no-api"]  # nothing here asks it, and it is slow to import
    main()
