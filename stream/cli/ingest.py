"""`sketchcf ingest`"""

import os
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import BinaryIO

import click

from sketchcf.settings import SearchSettings, SketchSettings
from stream.cli.options import option, options_of
from stream.errors import StreamError
from stream.files import FileSettings, read_files, report
from stream.formats import FormatSettings
from stream.progress import with_progress
from stream.settings import ListSettings


@click.command()
@click.argument("paths", metavar="FILE...", nargs=-1, required=True)
@option("--state", type=click.Path(path_type=Path), required=True, help="Directory for RocksDB.")
@option(
    "--output", metavar="FILE", help="Append the lists that changed, as JSON Lines; - is standard output."
)
@options_of(SketchSettings, "sketch")
@options_of(ListSettings, "lists")
@options_of(SearchSettings, "search")
@options_of(FormatSettings, "formats")
@options_of(FileSettings, "files")
def ingest(
    paths: tuple[str, ...],
    state: Path,
    output: str | None,
    sketch: SketchSettings,
    lists: ListSettings,
    search: SearchSettings,
    formats: FormatSettings,
    files: FileSettings,
) -> None:
    """Apply files of ratings to a state directory, without Kafka. - is standard input."""
    from stream.runner import FileRunner
    from stream.state.opening import open_for_ingest

    if output and any(Path(output).resolve() == Path(path).resolve() for path in paths if path != "-"):
        raise StreamError(f"--output {output} is also an input file")
    applied = rejected = published = 0
    with ExitStack() as stack:
        opened = stack.enter_context(closing(open_for_ingest(state, sketch, search)))
        sink = stack.enter_context(_appending(output)) if output else None
        runner = FileRunner(opened, lists)
        for name, batch in read_files(paths, formats, files):
            report(name, batch.rejections)
            runner.add(batch.events)
            applied, rejected = applied + batch.events.size, rejected + len(batch.rejections)
        runner.finish()
        users = opened.population.size
        if sink:
            for done in with_progress(runner.publish(), users, "Finding neighbors", lambda it: it.searched):
                sink.write(b"".join(line + b"\n" for line in done.lines))
                sink.flush()
                published += len(done.lines)
    written = f"; {published:,} lists written" if output else ""
    click.echo(f"{applied:,} events applied; {users:,} users{written}", err=True)
    if rejected:
        raise StreamError(f"{rejected:,} of {applied + rejected:,} rows were rejected")


def _appending(output: str) -> BinaryIO:
    if output == "-":
        return open(sys.stdout.fileno(), "wb", closefd=False)
    if os.path.isfile(output) and os.path.getsize(output):
        with open(output, "r+b") as file:
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":  # a run that was cut short must not spoil the next line too
                file.write(b"\n")
    return open(output, "ab")
