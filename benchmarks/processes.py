"""Runs `sketchcf` commands as users do, and watches workers through their metrics."""

import os
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.bench import CHECKOUT, ONE_THREAD, Bench
from scripts.broker import HOST, free_port, is_listening

COMMAND = [sys.executable, "-m", "stream"]
PATIENCE_SECONDS = 1_800
# A scrape takes the worker's interpreter for a moment, so a long wait asks less often.
_PAUSE_SHARE, _SHORTEST_PAUSE, _LONGEST_PAUSE = 0.01, 0.02, 0.5
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _environment() -> dict[str, str]:
    """Without the caller's own settings, which would change what is measured."""
    return {
        name: value for name, value in os.environ.items() if not name.startswith("SKETCHCF_")
    } | ONE_THREAD


def command_seconds(*arguments: object) -> float:
    """From starting the process to its exit."""
    start = time.perf_counter()
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, env=_environment()
    )
    if result.returncode:
        raise RuntimeError(f"sketchcf {arguments[0]} failed:\n{result.stderr[-3000:]}")
    return time.perf_counter() - start


@dataclass(frozen=True)
class Service:
    """A `sketchcf` process that runs until it is told to stop."""

    process: psutil.Popen
    log: Path

    def wait_until(self, condition: Callable[[], object], least_pause: float = _SHORTEST_PAUSE) -> None:
        start = time.monotonic()
        while not condition():
            waited = time.monotonic() - start
            if self.process.poll() is not None or waited > PATIENCE_SECONDS:
                raise RuntimeError(f"sketchcf stopped or hung. Its log ends:\n{self.log.read_text()[-3000:]}")
            time.sleep(min(max(_PAUSE_SHARE * waited, least_pause), _LONGEST_PAUSE))

    def cpu_seconds(self) -> float:
        times = self.process.cpu_times()
        return times.user + times.system

    def resident_bytes(self) -> int:
        """Without the pages of program files, which the system drops and reads again as it likes."""
        memory = self.process.memory_info()
        return memory.rss - getattr(memory, "shared", 0)


@contextmanager
def service(bench: Bench, port: int, *arguments: object, source: Path = CHECKOUT) -> Iterator[Service]:
    """Start a command, and wait until it listens on `port`. `python -m` takes the code from `source`."""
    log = bench.new_path(".log")
    with log.open("wb") as sink:
        process = psutil.Popen(
            [*COMMAND, *map(str, arguments)], stdout=sink, stderr=sink, cwd=source, env=_environment()
        )
    try:
        started = Service(process, log)
        started.wait_until(lambda: is_listening(port))
        yield started
    finally:
        if process.poll() is None:
            process.terminate()
            try:
                process.wait(30)
            except psutil.TimeoutExpired:
                process.kill()


class Metrics(dict[str, float]):
    """One scrape. Keys are series as they are exposed, without the `sketchcf_` prefix."""

    @property
    def forwarded(self) -> float:
        return self["events_forwarded_total"]

    @property
    def applied(self) -> float:
        return self["events_applied_total"]

    @property
    def searched(self) -> float:
        """A baseline without the counter searches every list that it checks."""
        checked = sum(value for series, value in self.items() if series.startswith("lists_total"))
        return self.get("lists_searched_total", checked)

    def seconds(self, step: str) -> float:
        return self[f'step_seconds_total{{step="{step}"}}']

    def cpu_seconds(self, step: str) -> float:
        return self[f'step_cpu_seconds_total{{step="{step}"}}']

    def since(self, earlier: Metrics) -> Metrics:
        return Metrics({series: value - earlier.get(series, 0) for series, value in self.items()})


@dataclass(frozen=True)
class Worker(Service):
    metrics_port: int

    def metrics(self) -> Metrics:
        with _DIRECT.open(f"http://{HOST}:{self.metrics_port}/metrics", timeout=120) as response:
            lines = response.read().decode().splitlines()
        samples = (line.rpartition(" ") for line in lines if line.startswith("sketchcf_"))
        scrape = Metrics({series.removeprefix("sketchcf_"): float(value) for series, _, value in samples})
        if scrape['events_total{outcome="rejected"}']:
            raise RuntimeError(f"the worker rejected events. Its log ends:\n{self.log.read_text()[-3000:]}")
        return scrape

    def wait_until_settled(self, applied: float) -> None:
        """Wait until that many events are applied, and every list is current."""
        Fleet([self]).wait_until_settled(applied)


@dataclass(frozen=True)
class Fleet:
    """Workers, watched as if they were one."""

    workers: list[Worker]

    def metrics(self) -> Metrics:
        scrapes = [worker.metrics() for worker in self.workers]
        return Metrics({series: sum(it.get(series, 0) for it in scrapes) for series in scrapes[0]})

    def cpu_seconds(self) -> float:
        return sum(worker.cpu_seconds() for worker in self.workers)

    def wait_until_settled(self, applied: float) -> None:
        self.workers[0].wait_until(lambda: self.metrics().applied >= applied, 0.2)
        time.sleep(1.5)  # gauges trail the counters
        self.workers[0].wait_until(lambda: self.metrics()["settled"] == len(self.workers), 0.2)


@contextmanager
def worker(
    bench: Bench, topic: str, *options: object, state: Path | None = None, source: Path = CHECKOUT
) -> Iterator[Worker]:
    """A ready worker with one search thread. Its own topics are named after its input."""
    port = free_port()
    arguments = ["--brokers", bench.brokers, "--input", topic, "--name", topic, "--output", f"{topic}-output"]
    arguments += ["--state", state or bench.new_path(), "--hash-key", bench.hash_key, "--threads", 1]
    arguments += ["--metrics-port", port, "--api-port", 0]
    with service(bench, port, "worker", *arguments, *options, source=source) as started:
        running = Worker(started.process, started.log, port)
        running.wait_until(lambda: running.metrics()["ready"])
        yield running
