"""`sketchcf worker`, and the commands that look after its topics."""

import shlex
import signal
import sys
import threading
from contextlib import ExitStack
from typing import Any

import click
import msgspec
from click.core import ParameterSource

from sketchcf.settings import SearchSettings, SketchSettings
from stream.api.settings import ApiSettings
from stream.cli.options import option, options_of
from stream.input.formats import FormatSettings
from stream.kafka.settings import ClusterSettings, TopicSettings, WorkerSettings
from stream.settings import ListSettings, MetricsSettings

# A query takes the interpreter from the stream dozens of times, and by default would wait 5 ms for each.
_SWITCH_SECONDS = 0.0002
_API_CPU_SHARE = 0.7


@click.command()
@options_of(ClusterSettings, "cluster")
@options_of(WorkerSettings, "worker")
@options_of(TopicSettings, "topics")
@options_of(MetricsSettings, "metrics")
@options_of(SketchSettings, "sketch")
@options_of(ListSettings, "lists")
@options_of(SearchSettings, "search")
@options_of(FormatSettings, "formats")
@options_of(ApiSettings, "port")
@option("--api/--no-api", default=True, help="Answer queries over HTTP.")
@option("--items", metavar="TOPIC", help="The catalog: a compacted topic of items' tags and hidden marks.")
def worker(api: bool, port: ApiSettings, items: str | None, **settings: Any) -> None:
    """Read ratings from Kafka, and publish the lists of neighbors that change."""
    if items is not None and not api:
        raise click.UsageError("--items serves only the API's answers; leave it out, or --no-api")
    stop = stop_signals()
    with ExitStack() as closing:
        serving: Any = None
        if api:
            from stream.api.service import serving_api

            sys.setswitchinterval(_SWITCH_SECONDS)
            listening = serving_api(port, _API_CPU_SHARE, sharded=settings["topics"].shards > 1)
            serving = closing.enter_context(listening).answering_once_restored
        if items is not None:
            from stream.api.catalog_topic import CatalogTopic

            serving = CatalogTopic(settings["cluster"], settings["topics"], items).followed_while(serving)
        from stream.worker.service import ServiceSettings, run_worker

        run_worker(ServiceSettings(**settings), stop, serving)


def stop_signals() -> threading.Event:
    """Only a flag: an exception from a handler would discard records that were already read."""
    stop = threading.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda *_: stop.set())
    return stop


@click.command()
@options_of(TopicSettings, "names")
@options_of(SketchSettings, "sketch")
@options_of(ListSettings, "lists")
@option("--json", "as_json", is_flag=True, help="Print JSON in place of kafka-topics.sh arguments.")
def topics(names: TopicSettings, sketch: SketchSettings, lists: ListSettings, as_json: bool) -> None:
    """Print the topics that a worker needs, for making them in advance."""
    from stream.kafka.cluster import REPLICAS
    from stream.kafka.topics import DEFAULT_PARTITIONS, plan_topics

    partitions, replicas = names.partitions or DEFAULT_PARTITIONS, names.replication_factor or REPLICAS
    plans = plan_topics(names, sketch, lists, partitions, replicas)
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(plans)))
        return
    for plan in plans:
        config = [part for key, value in plan.config.items() for part in ("--config", f"{key}={value}")]
        size = "--partitions", str(plan.partitions), "--replication-factor", str(replicas)
        click.echo(shlex.join(["--create", "--topic", plan.name, *size, *config]))


@click.command("resume-input")
@options_of(ClusterSettings, "cluster")
@options_of(TopicSettings, "names")
def resume_input(cluster: ClusterSettings, names: TopicSettings) -> None:
    """Accept that unread input is gone, so that the workers can go on. Stop them first."""
    from stream.deployment import deployment
    from stream.kafka.cluster import Cluster

    moved = deployment.resume_input(Cluster(cluster), names)
    for (topic, number), offset in sorted(moved.items()):
        click.echo(f"{topic} partition {number}: reading goes on from offset {offset}")
    if not moved:
        click.echo("no input is missing; nothing was changed")


@click.command()
@options_of(ClusterSettings, "cluster")
@options_of(TopicSettings, "names")
def reshard(cluster: ClusterSettings, names: TopicSettings) -> None:
    """Change the number of shards to --shards. Stop the workers first."""
    from stream.deployment import resharding
    from stream.kafka.cluster import Cluster

    if click.get_current_context().get_parameter_source("shards") == ParameterSource.DEFAULT:
        raise click.UsageError("give the new number as --shards")
    before = resharding.reshard(Cluster(cluster), names)
    change = "as before" if before == names.shards else f"in place of {before}"
    click.echo(f"{names.name} has --shards {names.shards}, {change}. Start the workers with that")
