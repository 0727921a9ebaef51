"""The options that queries share, and the small files that can stand in for arguments."""

import csv
import functools
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

import click
from click.core import ParameterSource

from sketchcf.results import MAX_RECOMMENDATIONS, Order, Resemblance
from stream.cli.options import Command, option
from stream.errors import StreamError

_MAX_FILE_BYTES = 128 * 2**20
FILE = click.Path(dir_okay=False, allow_dash=True)

# The variable and the config key are not `items`, which names a worker's topic.
catalog_option = option(
    "--items-file",
    "--items",
    "items_file",
    type=click.Path(dir_okay=False, path_type=Path),
    help='The catalog: JSON Lines of "item", "tags" and "hidden".',
)


def count_option(default: int, most: int) -> Callable[[Command], Command]:
    return option("--n", "-n", type=click.IntRange(1, most), default=default, help="How many to list.")


def choice_option(flag: str, choices: Any, text: str) -> Callable[[Command], Command]:
    return option(flag, type=click.Choice(get_args(choices)), default=get_args(choices)[0], help=text)


def by_option(choices: Any, text: str) -> Callable[[Command], Command]:
    """SKETCHCF_BY and one config file serve every command, so another command's value is passed over."""
    own, every = get_args(choices), get_args(Order) + get_args(Resemblance)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_own_choice(by: str, **values: Any) -> Any:
            is_typed = click.get_current_context().get_parameter_source("by") == ParameterSource.COMMANDLINE
            if by not in (own if is_typed else every):
                raise click.UsageError(f"--by must be one of {', '.join(own)}, not {by!r}")
            return command(by=by if by in own else own[0], **values)

        return option("--by", metavar=f"[{'|'.join(own)}]", default=own[0], help=text)(with_own_choice)

    return decorate


def item_list_options(command: Command) -> Command:
    """The command gets the query's `n`, `exclude`, `tags` and `only`, and `items_file`."""

    @count_option(10, MAX_RECOMMENDATIONS)
    @option("--tag", "tags", multiple=True, metavar="TAG", help="A tag that items must have. Repeatable.")
    @option("--only", multiple=True, metavar="ITEM", help="An item to choose among. Repeatable.")
    @option("--only-file", type=FILE, help="Items to choose among, one a line.")
    @option("--exclude", multiple=True, metavar="ITEM", help="An item to leave out. Repeatable.")
    @option("--exclude-file", type=FILE, help="Items to leave out, one a line.")
    @catalog_option
    @functools.wraps(command)
    def with_lists(only_file: str | None, exclude_file: str | None, **values: Any) -> Any:
        values["exclude"] = [*values["exclude"], *read_ids(exclude_file)]
        # An empty file allows nothing, as when all is sold out.
        values["only"] = [*values["only"], *read_ids(only_file)] if values["only"] or only_file else None
        return command(**values)

    return with_lists


def recommending_options(command: Command) -> Command:
    """`item_list_options`, with `by` and `because`."""
    because = option("--because", is_flag=True, help="Name the user's own items that did most for each.")
    by = by_option(Order, "Order by neighbors' votes, by predicted rating, or by what comes next.")
    return by(because(item_list_options(command)))


def _read_text(path: str) -> str:
    with click.open_file(path, "rb") as file:
        content = file.read(_MAX_FILE_BYTES + 1)
    if len(content) > _MAX_FILE_BYTES:
        raise StreamError(f"{path} is larger than {_MAX_FILE_BYTES // 2**20} MiB")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise StreamError(f"{path} is not UTF-8 text: see byte {error.start:,}") from None


def read_ids(path: str | None) -> list[str]:
    """One a line. Spaces are part of an ID."""
    lines = [] if path is None else _read_text(path).replace("\r\n", "\n").split("\n")
    return [line for line in lines if line]


def read_pairs(path: str, heading: str) -> list[list[str]]:
    """CSV of two columns, under this heading or none."""
    reader, pairs = csv.reader(io.StringIO(_read_text(path), newline=""), strict=True), []
    try:
        for row in filter(None, reader):
            if len(row) != 2 or not all(row):
                raise csv.Error(f"expected {heading}")
            pairs.append(row)
    except csv.Error as error:
        raise StreamError(f"{path}:{reader.line_num}: {error}") from None
    return pairs[1:] if pairs and ",".join(pairs[0]).lower() == heading else pairs


def read_history(rated: Sequence[str], path: str | None) -> list[tuple[str, float]] | None:
    if not rated and path is None:
        return None
    pairs = [] if path is None else read_pairs(path, "item,rating")
    for text in rated:
        if "=" not in text:
            raise click.UsageError(f"--rated takes ITEM=RATING, not {text!r}")
        pairs.append(text.rsplit("=", 1))
    return [(item, _rating(item, rating)) for item, rating in pairs]


def _rating(item: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise StreamError(f"the rating of item {item!r} is {text!r}, which is not a finite number") from None
