"""Starting and stopping a worker."""

import functools
import logging
import math
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, replace

from sketchcf.population import check_bands
from sketchcf.queries import Queries
from sketchcf.settings import SearchSettings, SketchSettings
from stream.deployment.deployment import Deployment
from stream.input.formats import FormatSettings, make_decoder
from stream.kafka.cluster import Cluster, patiently
from stream.kafka.settings import ClusterSettings, TopicSettings, WorkerSettings
from stream.observability.probes import serving_probes
from stream.observability.status import Status, Stopping
from stream.settings import ListSettings, MetricsSettings
from stream.state.manifest import Manifest
from stream.state.opening import check_for_worker, open_for_worker
from stream.steps.warm_up import warm_up
from stream.worker.loop import Worker
from stream.worker.maintenance import STALE_SECONDS
from stream.worker.memory import keep_little_free_memory
from stream.worker.scheduler import Tuning

log = logging.getLogger(__name__)

_USUAL_TUNING = Tuning()


@dataclass(frozen=True)
class ServiceSettings:
    cluster: ClusterSettings
    worker: WorkerSettings
    topics: TopicSettings
    formats: FormatSettings
    sketch: SketchSettings
    search: SearchSettings
    lists: ListSettings
    metrics: MetricsSettings


def run_worker(
    settings: ServiceSettings,
    stop: threading.Event,
    serving: Callable[[Queries, Status], AbstractContextManager[object]] | None = None,
    tuning: Tuning = _USUAL_TUNING,
) -> None:
    """Run until `stop` is set. `serving` is entered once there are sketches to query."""
    status, names, sketch = Status(stop), settings.topics, settings.sketch
    check_bands(sketch, settings.search)
    check_for_worker(settings.worker.state, sketch)
    make_decoder(settings.formats)  # so that a missing extra is reported before any topic is made
    keep_little_free_memory()
    with suppress(Stopping), ExitStack() as closing:
        metrics_url = closing.enter_context(serving_probes(settings.metrics, status.metrics, status.health))
        cluster = Cluster(settings.cluster)
        deployment = patiently(lambda: Deployment(cluster, names, sketch, settings.lists))
        status.metrics.kafka_up.set(1)
        source = f"{names.sketches}, ID {deployment.topics[names.sketches].id}, in cluster {cluster.id}"
        state = open_for_worker(
            settings.worker.state,
            Manifest.of(sketch, deployment.partitions, source),
            sketch,
            settings.search,
            STALE_SECONDS if sketch.window else math.inf,
            functools.partial(status.restoring, "disk"),
        )
        closing.callback(state.close)
        if serving:
            closing.enter_context(serving(state.queries, status))
        log.info(
            "started", extra={"metrics": metrics_url, "input": list(names.input), "output": names.output}
        )
        warm_up(sketch, settings.search, settings.lists)
        tuning = replace(tuning, maintenance=min(tuning.maintenance, names.roll_seconds))
        options = settings.worker, settings.formats, settings.lists, tuning
        Worker(deployment, state, *options, status, closing).run(stop)
        status.set_ready("stopping")
    log.info("stopped")
