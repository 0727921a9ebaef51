"""`sketchcf ingest`"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import BinaryIO

import click
import msgspec

from sketchcf.results import NeighborList
from sketchcf.settings import SearchSettings, SketchSettings
from stream.cli.options import option, options_of
from stream.errors import StreamError
from stream.input.files import FileSettings
from stream.input.formats import FormatSettings
from stream.observability.progress import with_progress
from stream.settings import ListSettings


@click.command()
@click.argument("paths", metavar="FILE...", nargs=-1, required=True)
@option("--state", type=click.Path(path_type=Path), required=True, help="Directory for RocksDB.")
@option("--output", metavar="FILE", help="Append what changed, as JSON Lines; - is standard output.")
@option("--dry-run", is_flag=True, help="Check the files and say what they hold, but change nothing.")
@options_of(SketchSettings, "sketch")
@options_of(ListSettings, "lists", without=("min_interval",))
@options_of(SearchSettings, "search")
@options_of(FormatSettings, "formats")
@options_of(FileSettings, "files")
def ingest(
    paths: tuple[str, ...],
    state: Path,
    output: str | None,
    dry_run: bool,
    sketch: SketchSettings,
    lists: ListSettings,
    search: SearchSettings,
    formats: FormatSettings,
    files: FileSettings,
) -> None:
    """Apply files of ratings to a state directory, without Kafka. - is standard input."""
    from stream.file_runner import FileRunner
    from stream.input.files.checking import CheckedFiles
    from stream.state.opening import open_for_ingest

    if output and any(Path(output).resolve() == Path(path).resolve() for path in paths if path != "-"):
        raise StreamError(f"--output {output} is also an input file")
    published = 0
    with ExitStack() as stack:
        checked = stack.enter_context(closing(CheckedFiles()))
        if dry_run:
            checked.read(paths, formats, files)
            click.echo(checked.summary(), err=True)
            checked.require_none_rejected()
            return
        opened = stack.enter_context(closing(open_for_ingest(state, sketch, search)))
        runner = FileRunner(opened, lists)
        if output:
            runner.require_form()
        sink = stack.enter_context(_appending(output)) if output else None
        checked.read(paths, formats, files)
        if not output:
            runner.require_no_removals(checked.has_erasures)
        for events in checked.events():
            runner.add(events)
        runner.finish()
        users = opened.population.size
        if sink:
            rounds = runner.publish(_users_in(str(output)))
            for done in with_progress(rounds, users, "Finding neighbors", lambda it: it.searched):
                sink.write(b"".join(line + b"\n" for line in done.lines))
                sink.flush()
                published += len(done.lines)
    written = f"; {published:,} {lists.output_form} written" if output else ""
    ignored = f", {count:,} ignored" if (count := checked.ignored + runner.ignored) else ""
    applied = checked.size - runner.ignored
    click.echo(f"{applied:,} events applied{ignored}; {users:,} users{written}", err=True)
    if runner.owed_to_erased:
        click.echo(
            f"erased users whose lists in earlier output are not yet emptied: {runner.owed_to_erased:,}; "
            "give that file as --output, or erase them again with any --output",
            err=True,
        )
    checked.require_none_rejected()


def _users_in(output: str) -> Iterator[bytes]:
    if output != "-" and os.path.isfile(output):
        with open(output, "rb") as file:
            for line in file:
                with suppress(msgspec.DecodeError, UnicodeDecodeError):
                    yield msgspec.json.decode(line, type=NeighborList).user.encode()


def _appending(output: str) -> BinaryIO:
    if output == "-":
        return open(sys.stdout.fileno(), "wb", closefd=False)
    if os.path.isfile(output) and os.path.getsize(output):
        with open(output, "r+b") as file:
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":  # a run that was cut short must not spoil the next line too
                file.write(b"\n")
    return open(output, "ab")
