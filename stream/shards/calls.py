"""Questions and answers over the exchange, and the reports that say who can answer.

A question has a number. Until it is answered it is asked again, ever more seldom, and at once if
another replica has become the better one to ask. It is given up when its shard has no ready worker.
"""

import itertools
import logging
import threading
import time
from collections.abc import Callable, Mapping
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from sketchcf.results import ShardUnavailable
from stream.observability.metrics import Metrics
from stream.shards.exchange import Envelope, Exchange, Kind
from stream.shards.peers import REPORT_SECONDS, Peers, Report

log = logging.getLogger(__name__)

_FIRST_REPEAT_SECONDS, _GIVE_UP_SECONDS, _LOOK_SECONDS = 1.0, 120.0, 0.1
_ANSWERING_THREADS = 4  # so that a query need not wait behind all of a sweep's searches


@dataclass
class _Call:
    shard: int
    question: bytes
    answer: futures.Future[bytes] = field(default_factory=futures.Future)
    asked_of: str = ""
    repeat_at: float = 0.0


class Calls:
    def __init__(
        self,
        exchange: Exchange,
        peers: Peers,
        reply: Callable[[bytes], bytes],
        report: Callable[[], Report],
        metrics: Metrics,
    ) -> None:
        self._exchange, self._peers, self._reply, self._report = exchange, peers, reply, report
        self._metrics, self._numbers = metrics, itertools.count()
        self._open: dict[int, _Call] = {}
        self._answering: set[tuple[str, int]] = set()
        self._reporting = threading.Lock()  # so that reports leave in the order in which they were made
        self._closing = threading.Event()
        self._answerers = futures.ThreadPoolExecutor(_ANSWERING_THREADS, "answer")
        self._listening = futures.ThreadPoolExecutor(1, "exchange").submit(self._listen)

    def ask(
        self, questions: list[tuple[int, bytes]], required: Mapping[int, int], waiting: Callable[[], None]
    ) -> list[bytes]:
        """Of workers who have the sketches before the `required` offsets. Raises ShardUnavailable."""
        calls, started = {next(self._numbers): _Call(*it) for it in questions}, time.monotonic()
        self._peers.all_chosen(required)
        self._open.update(calls)
        try:
            while unanswered := {number: it for number, it in calls.items() if not it.answer.done()}:
                self._send_due(unanswered, required, started)
                if futures.wait([it.answer for it in unanswered.values()], _LOOK_SECONDS).not_done:
                    waiting()
            return [it.answer.result() for it in calls.values()]
        finally:
            for number in calls:
                del self._open[number]
            self._metrics.shard_wait_seconds.inc(time.monotonic() - started)

    def send_report(self) -> None:
        with self._reporting:
            content = msgspec.msgpack.encode(self._report())
            for shard in self._peers.shards:
                self._exchange.send("report", shard, content)

    def check(self) -> None:
        """Raises what has stopped the listening, if anything."""
        if self._listening.done():
            self._listening.result()

    def close(self) -> None:
        self._closing.set()
        futures.wait([self._listening])
        self._answerers.shutdown()
        self._exchange.close()

    def _send_due(self, calls: dict[int, _Call], required: Mapping[int, int], started: float) -> None:
        now, chosen = time.monotonic(), self._peers.all_chosen(required)
        for number, call in calls.items():
            if now - started > _GIVE_UP_SECONDS or self._closing.is_set():
                raise ShardUnavailable(f"shard {call.shard} does not answer")
            if now >= call.repeat_at or call.asked_of != chosen[call.shard].worker:
                self._metrics.shard_questions.labels("repeated" if call.asked_of else "asked").inc()
                call.asked_of = chosen[call.shard].worker
                call.repeat_at = now + max(_FIRST_REPEAT_SECONDS, now - started)
                self._exchange.send("question", call.shard, call.question, call.asked_of, number)

    def _listen(self) -> None:
        next_report = 0.0
        while not self._closing.is_set():
            if time.monotonic() >= next_report:
                self.send_report()
                next_report = time.monotonic() + REPORT_SECONDS
            for envelope, content in self._exchange.receive(_LOOK_SECONDS):
                self._take(envelope, content)

    def _take(self, envelope: Envelope, content: bytes) -> None:
        key, call = (envelope.sender, envelope.question), self._open.get(envelope.question)
        if envelope.kind == "report":
            with suppress(msgspec.DecodeError):
                self._peers.hear(
                    envelope.sender, envelope.shard, msgspec.msgpack.decode(content, type=Report)
                )
        elif envelope.kind == "question":
            if key not in self._answering:
                self._answering.add(key)
                self._answerers.submit(self._answer, envelope, content)
        elif call and not call.answer.done():
            if envelope.kind == "answer":
                call.answer.set_result(content)
            else:
                call.answer.set_exception(
                    ShardUnavailable(f"shard {call.shard} failed to answer; see its log")
                )

    def _answer(self, asked: Envelope, question: bytes) -> None:
        kind: Kind
        try:
            kind, content = "answer", self._reply(question)
        except Exception as error:  # the asker must hear of it, whatever it is
            log.error("could not answer another shard", extra={"cause": repr(error)})
            kind, content = "failure", b""
        self._metrics.shard_questions.labels("answered" if kind == "answer" else "failed").inc()
        self._exchange.send(kind, asked.shard, content, asked.sender, asked.question)
        self._answering.discard((asked.sender, asked.question))
