"""`sketchcf produce`"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import click

from sketchcf.settings import require_range
from stream.cli.options import options_of
from stream.errors import StreamError
from stream.files import FileSettings, read_files, report
from stream.formats import FormatSettings
from stream.kafka.settings import ClusterSettings, require_topic_name

if TYPE_CHECKING:
    from sketchcf.events import Events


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
@options_of(ClusterSettings, "cluster")
@options_of(Destination, "to")
@options_of(FormatSettings, "formats")
@options_of(FileSettings, "files")
def produce(
    paths: tuple[str, ...],
    cluster: ClusterSettings,
    to: Destination,
    formats: FormatSettings,
    files: FileSettings,
) -> None:
    """Send files of ratings to Kafka as JSON events. - is standard input."""
    from stream.kafka.produce import send_events

    rejected = 0

    def good_rows() -> Iterator["Events"]:
        nonlocal rejected
        for name, batch in read_files(paths, formats, files):
            report(name, batch.rejections)
            rejected += len(batch.rejections)
            yield batch.events

    sent = send_events(cluster, to.input[0], good_rows(), keyed=to.keyed, partitions=to.partitions)
    click.echo(f"{sent:,} events sent to {to.input[0]}", err=True)
    if rejected:
        raise StreamError(f"{rejected:,} of {sent + rejected:,} rows were rejected")
