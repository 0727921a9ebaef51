"""Workers under traffic: what faults act on."""

import random
import shutil
import signal
import time
from collections.abc import Iterable
from pathlib import Path

from confluent_kafka.admin import NewTopic

from sketchcf.settings import SketchSettings
from tests.faults import verdict
from tests.faults.forking import ForkedWorker
from tests.faults.traffic import Traffic
from tests.faults.traps import Traps
from tests.support.pipeline import Pipeline, WorkerProcess, wait_until

PARTITIONS, USUAL_WORKERS = 3, 2  # for each shard
NEIGHBORS = 5
_SLOTS_A_SHARD = 10
# Most users of the script pass this k, and its window is a few thousand events long.
VARIANTS = {
    "bottom-k": SketchSettings(k=12),
    "k-hash": SketchSettings(k=12, scheme="k-hash"),
    "window": SketchSettings(k=12, window="1000s"),
    "k-hash-window": SketchSettings(k=12, scheme="k-hash", window="1000s"),
}


def slot_in(shard: int, replica: int) -> int:
    return _SLOTS_A_SHARD * shard + replica


def shard_of(slot: int) -> int:
    return slot // _SLOTS_A_SHARD


class Fleet:
    """Each worker has a numbered slot, which keeps its state directory from one process to the next.

    Slots 0 to 9 are those of shard 0, 10 to 19 those of shard 1, and so on.
    """

    def __init__(
        self,
        brokers: str,
        directory: Path,
        seed: int = 0,
        variant: str = "bottom-k",
        without: str = "none",
        form: str = "lists",
        shards: int = 1,
    ) -> None:
        self.pipeline = Pipeline(brokers, directory, input_partitions=0)
        self.shards, self.partitions = shards, PARTITIONS * shards
        self.create_input(self.partitions)
        self.pick, self.settings, self._form = random.Random(seed), VARIANTS[variant], form
        self.traps = Traps(directory / "traps")
        self.traps.directory.mkdir()
        self._launcher = [self.traps.directory, without]
        self.workers: dict[int, WorkerProcess] = {}
        self._stopping: list[WorkerProcess] = []
        self.routes: dict[int, str] = {}  # slots that reach Kafka by another address
        self.problems: list[str] = []
        self.traffic = Traffic(self.pipeline, seed)

    def __enter__(self) -> Fleet:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure:
            for worker in self.pipeline.workers:
                worker.process.send_signal(signal.SIGUSR1)  # writes to its log where it hangs
            time.sleep(1)
        self.traffic.close()
        self.pipeline.__exit__()

    def create_input(self, partitions: int) -> None:
        """On all brokers, as a careful owner would."""
        pipeline = self.pipeline
        copies = min(3, len(pipeline.admin.list_topics(timeout=30).brokers))
        topic = NewTopic(pipeline.input, partitions, copies, config={"min.insync.replicas": min(2, copies)})
        pipeline.admin.create_topics([topic])[pipeline.input].result()
        wait_until(lambda: len(pipeline.partitions(pipeline.input)) == partitions, "the input topic")

    def state(self, slot: int) -> Path:
        return self.pipeline.directory / f"state-{slot}"

    def start(self, slot: int) -> WorkerProcess:
        options = ["--k", self.settings.k, "--scheme", self.settings.scheme, "--partitions", self.partitions]
        options += ["--neighbors", NEIGHBORS, "--min-change", 0, "--threads", 1, "--output-form", self._form]
        options += ["--window", self.settings.window] if self.settings.window else []
        # Only the faults of shards ask the API.
        sharded = ["--shards", self.shards, "--shard", shard_of(slot), "--api-port", 0]
        options += sharded if self.shards > 1 else ["--no-api"]
        options += ["--brokers", self.routes[slot]] if slot in self.routes else []
        self.workers[slot] = self.pipeline.start(
            *options,
            state=self.state(slot),
            launcher=self._launcher,
            spawn=ForkedWorker,
        )
        return self.workers[slot]

    def run_command(self, *arguments: object) -> tuple[int, str]:
        """Another command than `worker`, with the same traps. Returns its exit status and its output."""
        command = [str(it) for it in (*self._launcher, *arguments, *self.pipeline.options())]
        process = WorkerProcess(command, None, self.pipeline.directory / "command.log", ForkedWorker)
        try:
            return process.wait(120), process.log()
        finally:
            process.kill()

    def kill(self, slot: int) -> None:
        self.require_running()
        self.workers.pop(slot).kill()

    def stop(self, slot: int) -> None:
        self.ask_to_stop(slot)
        self.wait_stopped()

    def ask_to_stop(self, slot: int) -> None:
        worker = self.workers.pop(slot)
        worker.url("metrics")  # by now it handles signals
        worker.process.terminate()
        self._stopping.append(worker)

    def wait_stopped(self) -> None:
        while self._stopping:
            worker = self._stopping.pop()
            assert worker.wait() == 0, f"a worker did not stop cleanly:\n{worker.log()}"

    def scale(self, count: int, shard: int | None = None) -> None:
        """To this many workers in that shard, or in each."""
        shards = range(self.shards) if shard is None else [shard]
        for replica in range(count, _SLOTS_A_SHARD):
            for slot in self.workers.keys() & {slot_in(it, replica) for it in shards}:
                self.ask_to_stop(slot)
            self.wait_stopped()
        for slot in sorted({slot_in(it, n) for it in shards for n in range(count)} - self.workers.keys()):
            self.start(slot)

    def slots(self, shard: int) -> list[int]:
        """Those that have a worker."""
        return sorted(slot for slot in self.workers if shard_of(slot) == shard)

    def kept(self, shard: int) -> list[int]:
        return [it for it in range(self.partitions) if it * self.shards // self.partitions == shard]

    def pid(self, slot: int) -> int:
        return self.workers[slot].process.pid

    def any_shard(self) -> int:
        return self.pick.randrange(self.shards) if self.shards > 1 else 0

    def any_slot(self) -> int:
        return self.pick.choice(sorted(self.workers))

    def trapped_slot(self) -> int:
        pid = self.traps.victim()
        return next(slot for slot, worker in self.workers.items() if worker.process.pid == pid)

    def wait_ready(self) -> None:
        for worker in self.workers.values():
            wait_until(lambda it=worker: it.metrics()["ready"], lambda it=worker: it.log(), pause=0.3)

    def wait_for_shares(self) -> None:
        """Wait until the partitions are spread as evenly as they can be."""

        def even(shard: int) -> bool:
            shares = [self.workers[slot].metrics()["partitions_owned"] for slot in self.slots(shard)]
            return sum(shares) == len(self.kept(shard)) and max(shares) - min(shares) <= 1

        self.wait_ready()
        wait_until(lambda: all(map(even, range(self.shards))), "even shares of the partitions", pause=0.3)

    def wait_for_takeover(self, frozen: int | None = None) -> None:
        """Wait until the running workers own every partition, and each shard has published since."""
        others = self.workers.keys() - {frozen}
        wait_until(lambda: self.total("partitions_owned", others) == self.partitions, "a takeover", pause=0.3)
        self.wait_for_more("events_forwarded_total", others)
        self.wait_for_more(
            "lists_total:published", *(others & {*self.slots(it)} for it in range(self.shards))
        )

    def total(self, metric: str, slots: Iterable[int]) -> float:
        return sum(self.workers[slot].metrics()[metric] for slot in slots)

    def wait_for_more(self, metric: str, *groups: Iterable[int], than: int = 0) -> None:
        """Wait until a counter has grown by more than so much, in each of these groups of slots."""
        for slots, goal in [(it, self.total(metric, it) + than) for it in groups]:
            wait_until(
                lambda it=slots, at=goal: self.total(metric, it) > at, f"more {metric} in {slots}", pause=0.3
            )

    def require_running(self) -> None:
        for worker in self.workers.values():
            assert worker.running, f"a worker ended by itself:\n{worker.log()}"

    def require_refusal(self, slot: int, *phrases: str) -> None:
        """The worker must end by itself, with one line that holds the phrases."""
        worker = self.workers.pop(slot)
        wait_until(lambda: not worker.running, lambda: f"a worker to stop:\n{worker.log()}")
        plain = [line for line in worker.log().splitlines() if not line.startswith("{")]
        assert worker.wait() == 1 and len(plain) == 1, worker.log()
        assert all(phrase in plain[0] for phrase in ("error: ", *phrases)), plain[0]

    def back_up(self, slot: int) -> None:
        """Copy a running worker's directory as a disk snapshot would."""
        process = self.workers[slot].process
        process.send_signal(signal.SIGSTOP)
        try:
            shutil.copytree(self.state(slot), self.backup(slot))
        finally:
            process.send_signal(signal.SIGCONT)

    def backup(self, slot: int) -> Path:
        return self.pipeline.directory / f"backup-{slot}"

    def check_lists(self) -> None:
        """Judge the lists so far. A later search of all lists would mend a wrong one unseen."""
        with self.traffic.paused():
            self.pipeline.settle()
            self._judge_lists()

    def _judge_lists(self) -> verdict.Undisturbed:
        expected = verdict.Undisturbed(self.settings, self.traffic.script.events, NEIGHBORS)
        lists = self.pipeline.lists() if self._form == "lists" else self.pipeline.lists_from_pairs()
        assert lists, "the run was too short to show anything"
        self.problems += expected.list_problems(lists)
        return expected

    def judge(self) -> list[str]:
        """End the traffic, let the workers settle, stop them, and list all that is wrong."""
        pipeline, script, slots = self.pipeline, self.traffic.script, list(self.workers)
        self.traffic.close()
        with self.traffic.paused():
            self.require_running()
            pipeline.settle()
        self.scale(0)
        assert script.bad, "the run was too short to show anything"
        expected, (in_kafka, partition_of) = self._judge_lists(), verdict.sketches_in_kafka(pipeline)
        self.problems += expected.sketch_problems(in_kafka, "Kafka")
        for slot in slots:
            state, kept = self.state(slot), self.kept(shard_of(slot))
            foreign = {key for key, number in partition_of.items() if number not in kept}
            on_disk = verdict.sketches_on_disk(state, self.partitions)
            self.problems += expected.sketch_problems(on_disk, state.name, absent=foreign)
        self.problems += verdict.repeat_problems(pipeline)
        self.problems += verdict.rejection_problems(pipeline, script.bad)
        self.problems += [f"traceback: {it.log_path}" for it in pipeline.workers if "Traceback" in it.log()]
        return self.problems
