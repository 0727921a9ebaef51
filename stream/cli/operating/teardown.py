"""`sketchcf teardown`"""

import click
from click.core import ParameterSource

from stream.cli.operating import names_options
from stream.cli.options import options_of
from stream.cli.tables import json_option, print_json, print_structs
from stream.kafka.settings import ClusterSettings, TopicSettings


@click.command()
@options_of(ClusterSettings, "cluster")
@names_options
@click.option("--yes", is_flag=True, help="Delete them. This counts only on the command line.")
@json_option
def teardown(cluster: ClusterSettings, names: TopicSettings, yes: bool, as_json: bool) -> None:
    """List a deployment's topics and groups, and with --yes delete them. The input always stays."""
    if yes and click.get_current_context().get_parameter_source("yes") != ParameterSource.COMMANDLINE:
        raise click.UsageError("--yes counts only on the command line; take it out of the config file")
    from stream.operations.existing import Existing
    from stream.operations.teardown import parts_of, tear_down

    parts = (tear_down if yes else parts_of)(Existing(cluster, names))
    (print_json if as_json else print_structs)(parts)
    if yes:
        click.echo("The workers' state directories still hold ratings; delete them too.", err=True)
    else:
        click.echo("Nothing was deleted. Stop the workers, and repeat this with --yes.", err=True)
