"""`sketchcf serve`"""

import logging
import time
from contextlib import ExitStack
from pathlib import Path

import click

from sketchcf.settings import SearchSettings, SketchSettings
from stream.api.settings import ApiSettings
from stream.cli.arguments import catalog_option
from stream.cli.options import option, options_of
from stream.cli.worker import stop_signals
from stream.settings import ListSettings, MetricsSettings

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.25


@click.command()
@option("--state", type=click.Path(path_type=Path), required=True, help="A state directory to answer from.")
@options_of(ApiSettings, "port")
@options_of(MetricsSettings, "probes")
@options_of(SearchSettings, "search")
@option("--hash-key", default=SketchSettings.hash_key, help="The secret hash key, if the state has one.")
@catalog_option
def serve(
    state: Path,
    port: ApiSettings,
    probes: MetricsSettings,
    search: SearchSettings,
    hash_key: str,
    items_file: Path | None,
) -> None:
    """Answer queries over HTTP from a state directory, and follow its changes."""
    stop = stop_signals()
    from stream.api.following import UNREADABLE, FollowedCatalog, FollowedState
    from stream.api.service import serving_api
    from stream.observability.metrics import Metrics
    from stream.observability.probes import Health, serving_probes
    from stream.state.opening import open_for_queries
    from stream.state.state import State
    from stream.steps.warm_up import warm_up

    metrics, health = Metrics(), Health()
    metrics.drop_stream_metrics()
    catalog = FollowedCatalog(items_file, metrics)

    def open_state() -> State:
        opened = open_for_queries(state, hash_key, search)
        opened.queries.use_catalog(catalog.current)
        warm_up(opened.population.sketch_settings, search, ListSettings())
        metrics.users.set(opened.population.size)
        return opened

    with ExitStack() as closing:
        api = closing.enter_context(serving_api(port, cpu_share=1.0))
        url = closing.enter_context(serving_probes(probes, metrics, health))
        followed = FollowedState(state, open_state)
        closing.enter_context(api.answering(followed.queries, metrics))
        log.info("started", extra={"metrics": url})
        while not stop.is_set():
            followed.refresh()
            catalog.refresh()
            if followed.current is not None:
                followed.current.use_catalog(catalog.current)
            health.beat()
            health.not_ready = UNREADABLE if followed.current is None else None
            metrics.ready.set(health.not_ready is None)
            time.sleep(_LOOK_SECONDS)
