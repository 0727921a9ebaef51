"""Where the query commands get their answers."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from sketchcf.settings import SearchSettings, SketchSettings

if TYPE_CHECKING:
    from sketchcf.queries import Queries


@dataclass(frozen=True)
class SourceSettings(SearchSettings):
    state: Annotated[Path | None, "A state directory to answer from."] = None
    url: Annotated[str | None, "A worker's API, or that of `sketchcf serve`, to ask instead."] = None
    hash_key: Annotated[str, "The secret hash key, if the state has one."] = field(
        default=SketchSettings.hash_key, repr=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.state is None and self.url is None:
            raise ValueError("give --state DIR or --url URL")


@contextmanager
def open_queries(source: SourceSettings) -> Iterator["Queries"]:
    from stream.state.opening import open_for_queries

    assert source.state
    with closing(open_for_queries(source.state, source.hash_key, source)) as state:
        yield state.queries
