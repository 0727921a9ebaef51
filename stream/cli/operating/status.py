"""`sketchcf status`"""

from collections.abc import Sequence
from typing import Any

import click
import msgspec

from stream.cli.operating import seconds_of
from stream.cli.options import option, options_of
from stream.cli.tables import cell, json_option, print_json, print_structs, print_table
from stream.kafka.settings import ClusterSettings, TopicSettings

# 1 and 2 are taken by errors and by wrong usage.
_EXIT_STATUS = {"healthy": 0, "degraded": 3, "down": 4}


@click.command()
@options_of(ClusterSettings, "cluster")
@options_of(TopicSettings, "names", only=("name", "replication_factor"))
@option("--max-wait", default="1m", help="How long a record may be unread in a healthy deployment.")
@json_option
def status(cluster: ClusterSettings, names: TopicSettings, max_wait: str, as_json: bool) -> int:
    """Say how a deployment is doing. Exits with 0 if it is healthy, 3 if degraded and 4 if down."""
    most_wait = seconds_of("--max-wait", max_wait)
    from stream.operations.existing import Existing
    from stream.operations.status import examine

    found = examine(Existing(cluster, names), most_wait)
    if as_json:
        print_json(found)
        return _EXIT_STATUS[found.verdict]
    print_table(("setting", "value"), ((name, _as_text(it)) for name, it in found.settings.items()))
    tables: list[Sequence[msgspec.Struct]] = [found.workers, found.topics, found.backlog]
    for rows in filter(None, tables):
        click.echo()
        print_structs(rows)
    if found.rejections:
        click.echo()
        print_table(("rejected as", "records"), found.rejections.items())
    click.echo(f"\n{found.name} is {found.verdict}{':' if found.problems else '.'}")
    for problem in found.problems:
        click.echo(f"- {problem.text}")
    return _EXIT_STATUS[found.verdict]


def _as_text(value: Any) -> str:
    return cell(tuple(value) if isinstance(value, list) else value)
