"""`sketchcf export`"""

from collections.abc import Collection
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import click
from click.core import ParameterSource

from sketchcf.settings import SearchSettings, SketchSettings
from stream.api.settings import TokenSettings
from stream.cli.arguments import recommending_options
from stream.cli.options import option, options_of
from stream.cli.source import SourceSettings, asking
from stream.errors import StreamError
from stream.kafka.settings import ClusterSettings, TopicSettings
from stream.settings import ListSettings


@dataclass(frozen=True)
class _OptionalCluster(ClusterSettings):
    brokers: Annotated[str, "Kafka brokers, to read the lists that the workers have published."] = ""

    def __post_init__(self) -> None:
        """There may be no brokers."""


@click.command()
@click.argument("path", metavar="FILE")
@option("--state", type=click.Path(path_type=Path), help="A state directory.")
@options_of(_OptionalCluster, "cluster")
@option("--name", default=TopicSettings.name, help="With --brokers: the workers' --name.")
@option("--url", help="With --recommendations: a worker's API, or that of `sketchcf serve`, to ask.")
@options_of(TokenSettings, "token")
@options_of(ListSettings, "lists", without=("min_interval", "output_form"))
@options_of(SearchSettings, "search")
@option("--hash-key", default=SketchSettings.hash_key, help="The secret hash key, if the state has one.")
@option("--recommendations", is_flag=True, help="Write recommended items in place of neighbors.")
@recommending_options
def export(
    path: str,
    state: Path | None,
    cluster: ClusterSettings,
    name: str,
    url: str | None,
    token: TokenSettings,
    lists: ListSettings,
    search: SearchSettings,
    hash_key: str,
    recommendations: bool,
    items_file: Path | None,
    **question: Any,
) -> None:
    """Write every user's neighbors or recommendations to FILE.parquet or FILE.jsonl. - is standard output."""
    from stream import exporting

    if recommendations:
        _refuse_typed({"brokers"}, "gives only neighbors; for recommendations, give --url")
        recommending = exporting.writer_for(path, exporting.RECOMMENDATION_WRITERS)
        state = _chosen_state(state, "url", url)
        url = None if state else url
        source = SourceSettings(**asdict(search), **asdict(token), state=state, url=url, hash_key=hash_key)
        with asking(source, items_file=items_file) as queries, exporting.writing(path) as file:
            count = exporting.export_recommendations(queries, recommending, file, **question)
    else:
        for_items = {*question, "url", "items_file", "only_file", "exclude_file"}
        _refuse_typed(for_items, "goes with --recommendations")
        write = exporting.writer_for(path, exporting.WRITERS)
        if state := _chosen_state(state, "brokers", cluster.brokers.strip()):
            batches = exporting.lists_in_state(state, hash_key, search, lists)
        else:
            batches = exporting.lists_in_topic(_output_topic(cluster, name), lists.rank_by)
        with exporting.writing(path) as file:
            count = exporting.export_lists(batches, write, file)
    click.echo(f"{count:,} lists written", err=True)


def _chosen_state(state: Path | None, other: str, address: str | None) -> Path | None:
    """None for the other source. A worker's config file names both, and then the command line decides."""
    from stream.state.manifest import read_manifest

    if address and _is_typed(other):
        _refuse_typed({"state"}, f"and --{other} are two sources; give one")
        return None
    if state is None and not address:
        raise click.UsageError(f"give --state DIR or --{other}")
    manifest = read_manifest(state) if state else None
    if address and not _is_typed("state") and (manifest is None or manifest.shards > 1):
        return None
    if manifest and manifest.shards > 1:
        raise StreamError(
            f"{state} holds only shard {manifest.shard} of {manifest.shards}; "
            f"export with --{other}, which covers all shards"
        )
    return state


def _output_topic(cluster: ClusterSettings, name: str) -> Any:
    from stream.deployment.output_topic import OutputTopic
    from stream.kafka.cluster import Cluster

    as_published = "goes with --state; --brokers gives the lists as the workers published them"
    _refuse_typed({"neighbors", "min_change", *(it.name for it in fields(SearchSettings))}, as_published)
    try:
        names = TopicSettings(name=name)
    except ValueError as error:
        raise StreamError(str(error)) from None
    topic = OutputTopic(Cluster(cluster), names)
    if topic.form == "lists":
        _refuse_typed({"rank_by"}, as_published)
    return topic


def _is_typed(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) == ParameterSource.COMMANDLINE


def _refuse_typed(names: Collection[str], reason: str) -> None:
    for it in click.get_current_context().command.params:
        if it.name in names and _is_typed(it.name):
            raise click.UsageError(f"{it.opts[0]} {reason}")
