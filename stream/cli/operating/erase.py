"""`sketchcf erase`"""

import click

from stream.cli.arguments import FILE, read_ids
from stream.cli.operating import names_options, seconds_of
from stream.cli.options import option, options_of
from stream.cli.tables import json_option, print_json, print_structs
from stream.kafka.settings import ClusterSettings, TopicSettings

_TIMED_OUT = 3


@click.command()
@click.argument("users", nargs=-1)
@option("--users-file", type=FILE, help="More users, one a line. - is standard input.")
@options_of(ClusterSettings, "cluster")
@names_options
@option("--wait", is_flag=True, help="Return only once the output no longer names them.")
@option("--timeout", default="5m", help="How long to wait. After that, the exit status is 3.")
@json_option
def erase(
    users: tuple[str, ...],
    users_file: str | None,
    cluster: ClusterSettings,
    names: TopicSettings,
    wait: bool,
    timeout: str,
    as_json: bool,
) -> int:
    """Have the workers drop all that they hold on USERS."""
    seconds, listed = seconds_of("--timeout", timeout), list(dict.fromkeys([*users, *read_ids(users_file)]))
    if not listed:
        raise click.UsageError("give users, as arguments or in --users-file")
    from stream.operations.erasing import Erasure, await_erasure, send_erases
    from stream.operations.existing import Existing

    deployment = Existing(cluster, names)
    sent = send_erases(deployment, listed)
    if not all(map(deployment.workers, range(deployment.sharding.shards))):
        click.echo("Workers are missing. The erasure is kept for them, and shows once they run.", err=True)
    found = await_erasure(deployment, listed, sent, seconds) if wait else Erasure(len(listed), "sent")
    if as_json:
        print_json(found)
    else:
        print_structs([found])
    if wait and found.stage != "published":
        click.echo(
            f"The erasure did not show in the output within {timeout}; see `sketchcf status`.", err=True
        )
        return _TIMED_OUT
    return 0
