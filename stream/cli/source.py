"""Where the query commands get their answers."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import click
from click.core import ParameterSource

from sketchcf.results import UnknownUserError
from sketchcf.settings import SearchSettings, SketchSettings
from stream.api.settings import TokenSettings
from stream.errors import StreamError


@dataclass(frozen=True)
class SourceSettings(SearchSettings, TokenSettings):
    state: Annotated[Path | None, "A state directory to answer from."] = None
    url: Annotated[str | None, "A worker's API, or that of `sketchcf serve`, to ask instead."] = None
    hash_key: Annotated[str, "The secret hash key, if the state has one."] = field(
        default=SketchSettings.hash_key, repr=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.state is None and self.url is None:
            raise ValueError("give --state DIR or --url URL")


def _is_remote(source: SourceSettings) -> bool:
    """With both given, the command line wins over the environment and the config file."""
    if source.state is None or source.url is None:
        return source.url is not None
    context = click.get_current_context()
    state, url = (context.get_parameter_source(it) == ParameterSource.COMMANDLINE for it in ("state", "url"))
    if state == url:
        raise click.UsageError("give --state DIR or --url URL, not both")
    return url


@contextmanager
def asking(
    source: SourceSettings, only: list[str] | None = None, items_file: Path | None = None
) -> Iterator[Any]:
    """A `Queries` or a `RemoteQueries`. With `only`, the questions concern just these users."""
    queries: Any
    with ExitStack() as opened:
        if _is_remote(source):
            from stream.api.client import RemoteQueries

            if click.get_current_context().get_parameter_source("items_file") == ParameterSource.COMMANDLINE:
                raise click.UsageError("--items-file goes with --state; a server keeps to its own catalog")
            queries = opened.enter_context(RemoteQueries(str(source.url), source.token()))
        else:
            from stream.input.catalog import read_catalog
            from stream.state.opening import open_for_queries

            assert source.state
            catalog = read_catalog(items_file)
            state = open_for_queries(source.state, source.hash_key, source, only)
            queries = opened.enter_context(closing(state)).queries
            queries.use_catalog(catalog)
        try:
            yield queries
        except (UnknownUserError, ValueError) as error:
            raise StreamError(str(error)) from None
