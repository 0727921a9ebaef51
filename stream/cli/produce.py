"""`sketchcf produce`"""

from contextlib import closing
from dataclasses import dataclass
from typing import Annotated

import click

from sketchcf.settings import require_range
from stream.cli.options import option, options_of
from stream.input.files import FileSettings
from stream.input.formats import FormatSettings
from stream.kafka.settings import ClusterSettings, require_topic_name


@dataclass(frozen=True)
class Destination:
    input: Annotated[tuple[str, ...], "Topic to send to: the worker's input."] = ("ratings",)
    partitions: Annotated[int | None, "Partitions of the topic, if it must be made.  [default: 6]"] = None
    keyed: Annotated[bool, "Key records by user, which keeps each user's events in order."] = True

    def __post_init__(self) -> None:
        # A list, so that the config file of a worker can be used as it is.
        if len(self.input) != 1 or "," in self.input[0]:
            raise ValueError("produce sends to one topic; give a single --input")
        require_topic_name("--input", self.input[0])
        if self.partitions is not None:
            require_range("partitions", self.partitions, 1, 1024)


@click.command()
@click.argument("paths", metavar="FILE...", nargs=-1, required=True)
@option("--dry-run", is_flag=True, help="Check the files and say what they hold, but send nothing.")
@options_of(ClusterSettings, "cluster")
@options_of(Destination, "to")
@options_of(FormatSettings, "formats")
@options_of(FileSettings, "files")
def produce(
    paths: tuple[str, ...],
    dry_run: bool,
    cluster: ClusterSettings,
    to: Destination,
    formats: FormatSettings,
    files: FileSettings,
) -> None:
    """Send files of ratings to Kafka as JSON events. - is standard input."""
    from stream.input.files.checking import CheckedFiles
    from stream.kafka.produce import refuse_if_in_use, send_events

    with closing(CheckedFiles()) as checked:
        checked.read(paths, formats, files)
        if dry_run:
            click.echo(checked.summary(), err=True)
        else:
            if checked.undated_ratings and not files.undated:
                refuse_if_in_use(cluster, to.input[0], checked.undated_ratings)
            sent = send_events(
                cluster, to.input[0], checked.events(), keyed=to.keyed, partitions=to.partitions
            )
            click.echo(f"{sent:,} events sent to {to.input[0]}", err=True)
    checked.require_none_rejected()
