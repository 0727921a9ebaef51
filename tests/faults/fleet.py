"""Workers under traffic: what faults act on."""

import random
import shutil
import signal
import time
from pathlib import Path

from confluent_kafka.admin import NewTopic

from sketchcf.settings import SketchSettings
from tests.faults import verdict
from tests.faults.forking import ForkedWorker
from tests.faults.traffic import Traffic
from tests.faults.traps import Traps
from tests.support.pipeline import Pipeline, WorkerProcess, wait_until

PARTITIONS, NEIGHBORS, USUAL_WORKERS = 3, 5, 2
# Most users of the script pass this k, and its window is a few thousand events long.
VARIANTS = {
    "bottom-k": SketchSettings(k=12),
    "k-hash": SketchSettings(k=12, scheme="k-hash"),
    "window": SketchSettings(k=12, window="1000s"),
    "k-hash-window": SketchSettings(k=12, scheme="k-hash", window="1000s"),
}


class Fleet:
    """Each worker has a numbered slot, which keeps its state directory from one process to the next."""

    def __init__(
        self,
        brokers: str,
        directory: Path,
        seed: int = 0,
        variant: str = "bottom-k",
        without: str = "none",
        form: str = "lists",
    ) -> None:
        self.pipeline = Pipeline(brokers, directory, input_partitions=0)
        self.create_input(PARTITIONS)
        self.pick, self.settings, self._form = random.Random(seed), VARIANTS[variant], form
        self.traps = Traps(directory / "traps")
        self.traps.directory.mkdir()
        self._launcher = [self.traps.directory, without]
        self.workers: dict[int, WorkerProcess] = {}
        self._stopping: list[WorkerProcess] = []
        self.routes: dict[int, str] = {}  # slots that reach Kafka by another address
        self.problems: list[str] = []
        self.traffic = Traffic(self.pipeline, seed)

    def __enter__(self) -> "Fleet":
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
        options = ["--k", self.settings.k, "--scheme", self.settings.scheme, "--partitions", PARTITIONS]
        options += ["--neighbors", NEIGHBORS, "--min-change", 0, "--threads", 1, "--output-form", self._form]
        options += ["--window", self.settings.window] if self.settings.window else []
        options += ["--brokers", self.routes[slot]] if slot in self.routes else []
        self.workers[slot] = self.pipeline.start(
            *options,
            state=self.state(slot),
            launcher=self._launcher,
            spawn=ForkedWorker,
        )
        return self.workers[slot]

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

    def scale(self, count: int) -> None:
        for slot in sorted(self.workers.keys() - range(count)):
            self.stop(slot)
        for slot in sorted(range(count) - self.workers.keys()):
            self.start(slot)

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

        def even() -> bool:
            shares = [worker.metrics()["partitions_owned"] for worker in self.workers.values()]
            return sum(shares) == PARTITIONS and max(shares) - min(shares) <= 1

        self.wait_ready()
        wait_until(even, "even shares of the partitions", pause=0.3)

    def wait_for_takeover(self, frozen: int | None = None) -> None:
        """Wait until the running workers own every partition, and have published since."""
        others = [worker for slot, worker in self.workers.items() if slot != frozen]

        def total(name: str) -> float:
            return sum(worker.metrics()[name] for worker in others)

        wait_until(lambda: total("partitions_owned") == PARTITIONS, "a takeover", pause=0.3)
        for name in "events_forwarded_total", "lists_total:published":
            before = total(name)
            wait_until(lambda it=name, at=before: total(it) > at, f"{name} after a takeover", pause=0.3)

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

    def judge(self) -> list[str]:
        """End the traffic, let the workers settle, stop them, and list all that is wrong."""
        pipeline, script, slots = self.pipeline, self.traffic.script, list(self.workers)
        self.traffic.close()
        with self.traffic.paused():
            self.require_running()
            pipeline.settle()
        self.scale(0)
        expected = verdict.Undisturbed(self.settings, script.events, NEIGHBORS)
        lists = pipeline.lists() if self._form == "lists" else pipeline.lists_from_pairs()
        assert lists and script.bad, "the run was too short to show anything"
        self.problems += expected.list_problems(lists)
        self.problems += expected.sketch_problems(verdict.sketches_in_kafka(pipeline), "Kafka")
        for state in map(self.state, slots):
            self.problems += expected.sketch_problems(verdict.sketches_on_disk(state, PARTITIONS), state.name)
        self.problems += verdict.repeat_problems(pipeline)
        self.problems += verdict.rejection_problems(pipeline, script.bad)
        self.problems += [f"traceback: {it.log_path}" for it in pipeline.workers if "Traceback" in it.log()]
        return self.problems
