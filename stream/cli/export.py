"""`sketchcf export`"""

from contextlib import closing
from pathlib import Path

import click

from sketchcf.settings import SearchSettings, SketchSettings
from stream.cli.options import option, options_of
from stream.errors import StreamError
from stream.settings import ListSettings


@click.command()
@click.argument("path", metavar="FILE")
@option("--state", type=click.Path(path_type=Path), required=True, help="A state directory.")
@options_of(ListSettings, "lists", without=("min_interval", "output_form"))
@options_of(SearchSettings, "search")
@option("--hash-key", default=SketchSettings.hash_key, help="The secret hash key, if the state has one.")
def export(path: str, state: Path, lists: ListSettings, search: SearchSettings, hash_key: str) -> None:
    """Write every user's current list to FILE.parquet or FILE.jsonl. - is standard output."""
    from sketchcf.sketch import replacing
    from stream.exporting import WRITERS, export_lists
    from stream.state.opening import open_for_queries

    suffix = ".jsonl" if path == "-" else Path(path).suffix.lower()
    if suffix not in WRITERS:
        raise StreamError(f"cannot tell the format of {path}: end its name with one of {', '.join(WRITERS)}")
    target = click.open_file(path, "wb") if path == "-" else replacing(Path(path))
    with closing(open_for_queries(state, hash_key, search)) as opened, target as file:
        count = export_lists(opened.population, lists, WRITERS[suffix], file)
    click.echo(f"{count:,} lists written", err=True)
