"""Starting and stopping a worker."""

import functools
import logging
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, replace

from sketchcf.population import check_bands
from sketchcf.queries import Queries
from sketchcf.settings import SearchSettings, SketchSettings
from stream.deployment.deployment import Deployment
from stream.errors import StreamError
from stream.input.formats import FormatSettings, make_decoder
from stream.kafka.cluster import Cluster, patiently
from stream.kafka.settings import ClusterSettings, TopicSettings, WorkerSettings
from stream.observability.metrics import TOPICS
from stream.observability.probes import serving_probes
from stream.observability.status import Status, Stopping
from stream.settings import ListSettings, MetricsSettings
from stream.shards.others import OtherShards
from stream.state.manifest import Manifest
from stream.state.opening import check_for_worker, open_for_worker
from stream.steps.warm_up import warm_up
from stream.worker.loop import Worker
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
    shard = _own_shard(settings.worker.shard, names.shards)
    status.metrics.topic_roles = {getattr(names, role): role for role in TOPICS}
    check_bands(sketch, settings.search)
    check_for_worker(settings.worker.state, sketch)
    make_decoder(settings.formats)  # so that a missing extra is reported before any topic is made
    keep_little_free_memory()
    with suppress(Stopping), ExitStack() as closing:
        metrics_url = closing.enter_context(serving_probes(settings.metrics, status.metrics, status.health))
        cluster = Cluster(settings.cluster)
        deployment = patiently(lambda: Deployment(cluster, names, sketch, settings.lists, shard))
        status.metrics.kafka_up.set(1)
        source = f"{names.sketches}, ID {deployment.topics[names.sketches].id}, in cluster {cluster.id}"
        state = open_for_worker(
            settings.worker.state,
            Manifest.of(sketch, deployment.sharding, source),
            sketch,
            settings.search,
            deployment.stale_seconds,
            functools.partial(status.restoring, "disk"),
        )
        closing.callback(state.close)
        others = OtherShards(deployment, state, status)
        closing.callback(others.close)
        if serving:
            closing.enter_context(serving(others.queries, status))
        log.info(
            "started", extra={"metrics": metrics_url, "input": list(names.input), "output": names.output}
        )
        warm_up(sketch, settings.search, settings.lists, names.shards > 1)
        tuning = replace(tuning, maintenance=min(tuning.maintenance, names.roll_seconds))
        options = settings.worker, settings.formats, settings.lists, tuning
        Worker(deployment, state, others, *options, status, closing).run(stop)
        others.leave()
        status.set_ready("stopping")
    log.info("stopped")


def _own_shard(given: int | None, shards: int) -> int:
    if given is None and shards == 1:
        return 0
    if given is None or not 0 <= given < shards:
        raise StreamError(f"with --shards {shards}, give --shard a number from 0 to {shards - 1}")
    return given
