"""`sketchcf rejected`"""

import click

from stream.cli.operating import names_options
from stream.cli.options import option, options_of
from stream.cli.tables import json_option, print_json, print_structs, print_table
from stream.input.formats import FormatSettings
from stream.kafka.settings import ClusterSettings, TopicSettings

_REGISTRY = [name for name in vars(FormatSettings()) if name.startswith("registry_")]
_SHOWN_CHARACTERS = 200


@click.command()
@options_of(ClusterSettings, "cluster")
@names_options
@option("--examples", type=click.IntRange(0, 1000), default=3, help="How many to show of each cause.")
@option("--replay", is_flag=True, help="Put the records through the workers' present options.")
@options_of(FormatSettings, "registry", only=_REGISTRY)
@json_option
def rejected(
    cluster: ClusterSettings,
    names: TopicSettings,
    examples: int,
    replay: bool,
    registry: FormatSettings,
    as_json: bool,
) -> None:
    """Group the rejected records by cause, or replay them."""
    from stream.operations import rejections, replaying
    from stream.operations.existing import Existing

    deployment = Existing(cluster, names)
    if replay:
        counts = replaying.replay(deployment, registry)
        if as_json:
            print_json(counts)
        else:
            print_structs([counts])
        return
    causes = rejections.causes(deployment, examples)
    if as_json:
        print_json(causes)
    elif not causes:
        click.echo("No rejected records.", err=True)
    else:
        print_table(("code", "records", "cause"), ((it.code, it.records, it.cause) for it in causes))
        rows = [
            (it.code, f"{it.topic}/{it.partition}@{it.offset}", _start_of(it.value))
            for cause in causes
            for it in cause.examples
        ]
        if rows:
            click.echo()
            print_table(("code", "record", "value"), rows)


def _start_of(value: str | None) -> str | None:
    return f"{value[:_SHOWN_CHARACTERS]}..." if value and len(value) > _SHOWN_CHARACTERS else value
