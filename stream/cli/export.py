"""`sketchcf export`"""

from contextlib import closing
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from sketchcf.settings import SearchSettings, SketchSettings
from stream.cli.arguments import recommending_options
from stream.cli.options import option, options_of
from stream.errors import StreamError
from stream.settings import ListSettings


@click.command()
@click.argument("path", metavar="FILE")
@option("--state", type=click.Path(path_type=Path), required=True, help="A state directory.")
@options_of(ListSettings, "lists", without=("min_interval", "output_form"))
@options_of(SearchSettings, "search")
@option("--hash-key", default=SketchSettings.hash_key, help="The secret hash key, if the state has one.")
@option("--recommendations", is_flag=True, help="Write recommended items in place of neighbors.")
@recommending_options
def export(
    path: str,
    state: Path,
    lists: ListSettings,
    search: SearchSettings,
    hash_key: str,
    recommendations: bool,
    items_file: Path | None,
    **question: Any,
) -> None:
    """Write every user's neighbors or recommendations to FILE.parquet or FILE.jsonl. - is standard output."""
    from stream import exporting
    from stream.input.catalog import read_catalog
    from stream.state.opening import open_for_queries

    if not recommendations:
        _refuse_typed({*question, "items_file", "only_file", "exclude_file"})
    write: Any = exporting.writer_for(
        path, exporting.RECOMMENDATION_WRITERS if recommendations else exporting.WRITERS
    )
    catalog = read_catalog(items_file if recommendations else None)
    with closing(open_for_queries(state, hash_key, search)) as opened, exporting.writing(path) as file:
        if recommendations:
            opened.queries.use_catalog(catalog)
            try:
                count = exporting.export_recommendations(opened.queries, write, file, **question)
            except ValueError as error:
                raise StreamError(str(error)) from None
        else:
            count = exporting.export_lists(opened.population, lists, write, file)
    click.echo(f"{count:,} lists written", err=True)


def _refuse_typed(names: set[str]) -> None:
    context = click.get_current_context()
    for it in context.command.params:
        if it.name in names and context.get_parameter_source(it.name) == ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{it.opts[0]} goes with --recommendations")
