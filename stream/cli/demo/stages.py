"""Where the demo runs: on the file runner, or on a worker and Kafka."""

import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import msgspec

from sketchcf.events import Events
from sketchcf.results import NeighborList
from sketchcf.settings import SearchSettings, SketchSettings
from stream.file_runner import FileRunner
from stream.input.formats import FormatSettings
from stream.kafka.cluster import Cluster, TopicPlan
from stream.kafka.produce import send_events
from stream.kafka.reader import Reader, has_reached
from stream.kafka.settings import ClusterSettings, TopicSettings, WorkerSettings
from stream.observability.status import Status
from stream.settings import ListSettings, MetricsSettings
from stream.state.opening import open_for_ingest
from stream.worker.service import ServiceSettings, run_worker

# Sends events, waits until all has settled, and returns the lists that were published meanwhile.
type Stage = Callable[[Iterable[Events]], list[NeighborList]]

_DECODER = msgspec.json.Decoder(NeighborList)


@contextmanager
def local_stage(directory: Path) -> Iterator[Stage]:
    with closing(open_for_ingest(directory, SketchSettings(), SearchSettings())) as state:
        runner = FileRunner(state, ListSettings())

        def play(batches: Iterable[Events]) -> list[NeighborList]:
            for batch in batches:
                runner.add(batch)
            runner.finish()
            return [_DECODER.decode(line) for done in runner.publish() for line in done.lines]

        yield play


@contextmanager
def kafka_stage(directory: Path, connection: ClusterSettings) -> Iterator[Stage]:
    """Runs on topics of its own, and deletes them afterwards."""
    name = f"sketchcf-demo-{secrets.token_hex(4)}"
    names = TopicSettings((f"{name}-ratings",), f"{name}-similarities", name, partitions=4)
    defaults = FormatSettings(), SketchSettings(), SearchSettings(), ListSettings(), MetricsSettings(0)
    settings = ServiceSettings(connection, WorkerSettings(directory), names, *defaults)
    cluster, stop, running = Cluster(connection), threading.Event(), list[Status]()

    @contextmanager
    def watched(_: object, status: Status) -> Iterator[None]:
        running.append(status)
        yield

    def wait_until(is_done: Callable[[], object]) -> None:
        while not is_done():
            if worker.done():
                worker.result()
            time.sleep(0.05)

    def metric(name: str) -> float:
        return running[0].metrics.registry.get_sample_value(f"sketchcf_{name}") or 0

    def play(batches: Iterable[Events]) -> list[NeighborList]:
        expected = metric("events_applied_total") + send_events(connection, names.input[0], batches)
        wait_until(lambda: metric("events_applied_total") >= expected and metric("settled"))
        ends, values = cluster.ends(outputs, stable=False), list[bytes | None]()
        while not has_reached(reader.positions, ends):
            values += (message.value() for chunk in reader.chunks(until=ends) for message in chunk)
        return [_DECODER.decode(value) for value in values if value]

    def delete_topics() -> None:
        own = [
            *names.input,
            names.output,
            names.events,
            names.sketches,
            names.rejected,
            names.settings,
            names.progress,
        ]
        for topic, future in cluster.admin.delete_topics(list(cluster.describe(own))).items():
            cluster.answer(future, f"delete the topic {topic}")

    with ExitStack() as ending:
        cluster.create([TopicPlan(names.input[0], 6)])
        ending.callback(delete_topics)
        worker = ending.enter_context(ThreadPoolExecutor(1)).submit(run_worker, settings, stop, watched)
        ending.callback(stop.set)
        wait_until(lambda: running and metric("ready"))
        outputs = [(names.output, number) for number in range(4)]
        reader = ending.enter_context(closing(Reader(cluster, names.owner_group, "run the demo again")))
        reader.start(dict.fromkeys(outputs, 0))
        yield play
