"""The commands that ask questions of a state directory or a server.

An option that a command does not name goes to the query as the keyword of the same name.
"""

import csv
import io
from collections.abc import Callable, Sequence
from typing import Any, get_args

import click
import msgspec

from sketchcf.results import MAX_LOOKALIKES, MAX_RECOMMENDATIONS, Interval, Order, Weight
from sketchcf.settings import MAX_NEIGHBORS, Ranking
from stream.cli.options import Command, option, options_of
from stream.cli.source import SourceSettings, asking
from stream.cli.tables import cell, json_option, print_json, print_table
from stream.errors import StreamError

_MAX_FILE_BYTES = 128 * 2**20
_FILE = click.Path(dir_okay=False, allow_dash=True)

QUERY_COMMANDS: list[str] = []


def _query(command: Command) -> click.Command:
    QUERY_COMMANDS.append(command.__name__.replace("_", "-"))
    return click.command()(options_of(SourceSettings, "source")(json_option(command)))


def _count_option(default: int, most: int) -> Callable[[Command], Command]:
    return option("--n", "-n", type=click.IntRange(1, most), default=default, help="How many to list.")


def _choice_option(flag: str, choices: Any, text: str) -> Callable[[Command], Command]:
    return option(flag, type=click.Choice(get_args(choices)), default=get_args(choices)[0], help=text)


def _show(results: Any, rows: Sequence[msgspec.Struct], as_json: bool, if_none: str) -> None:
    if as_json:
        print_json(results)
    elif rows:
        fields = [name for name in rows[0].__struct_fields__ if any(getattr(row, name) != () for row in rows)]
        print_table(fields, ([getattr(row, name) for name in fields] for row in rows))
    else:
        click.echo(if_none, err=True)


def _read_text(path: str) -> str:
    with click.open_file(path, "rb") as file:
        content = file.read(_MAX_FILE_BYTES + 1)
    if len(content) > _MAX_FILE_BYTES:
        raise StreamError(f"{path} is larger than {_MAX_FILE_BYTES // 2**20} MiB")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise StreamError(f"{path} is not UTF-8 text: see byte {error.start:,}") from None


def _read_ids(path: str | None) -> list[str]:
    """One a line. Spaces are part of an ID."""
    lines = [] if path is None else _read_text(path).replace("\r\n", "\n").split("\n")
    return [line for line in lines if line]


def _read_pairs(path: str, heading: str) -> list[list[str]]:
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


@_query
@click.argument("user")
@_count_option(20, MAX_NEIGHBORS)
@_choice_option("--rank-by", Ranking, "Overlap, or correlation among the best 10n by overlap.")
def neighbors(source: SourceSettings, as_json: bool, user: str, **options: Any) -> None:
    """List the users most like USER."""
    with asking(source) as queries:
        (record,) = queries.neighbor_records([user], **options)
    _show(record, record.neighbors, as_json, "No neighbors: no other user was found to share an item.")


@_query
@click.argument("user")
@click.argument("other")
def similarity(source: SourceSettings, as_json: bool, user: str, other: str) -> None:
    """Compare two users."""
    with asking(source, only=[user, other]) as queries:
        found = queries.similarity(user, other)
    if as_json:
        print_json(found)
        return

    def span(interval: Interval | None) -> str:
        return " to ".join(map(cell, interval)) if interval and not found.exact else ""

    rows = [
        ("jaccard", found.jaccard, span(found.jaccard_interval)),
        ("kendall", found.kendall, span(found.kendall_interval)),
        ("spearman", found.spearman, ""),
        ("cosine", found.cosine, ""),
        ("hamming", round(found.hamming), ""),
        ("shared", found.shared, ""),
        (f"size of {user}", round(found.size), ""),
        (f"size of {other}", round(found.other_size), ""),
    ]
    print_table(("measure", "exact", "") if found.exact else ("measure", "estimate", "95% interval"), rows)


@_query
@click.argument("user", required=False)
@click.argument("item", required=False)
@option("--pairs", type=_FILE, help="A CSV file of user,item lines, in place of USER and ITEM.")
@_choice_option("--weight", Weight, "The correlation that weights the item's other raters.")
def predict(
    source: SourceSettings,
    as_json: bool,
    user: str | None,
    item: str | None,
    pairs: str | None,
    **options: Any,
) -> None:
    """Predict the rating that USER would give ITEM."""
    if (item is None) if pairs is None else (user is not None):
        raise click.UsageError("give USER and ITEM, or else --pairs FILE")
    asked = [[user, item]] if pairs is None else _read_pairs(pairs, "user,item")
    with asking(source) as queries:
        found = queries.predict_many([pair[0] for pair in asked], [pair[1] for pair in asked], **options)
    _show(found[0] if pairs is None else found, found, as_json, "No pairs.")


def _history(rated: Sequence[str], path: str | None) -> list[tuple[str, float]] | None:
    if not rated and path is None:
        return None
    pairs = [] if path is None else _read_pairs(path, "item,rating")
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


@_query
@click.argument("user", required=False)
@_count_option(10, MAX_RECOMMENDATIONS)
@_choice_option("--by", Order, "Order by neighbors' votes, by predicted rating, or by what comes next.")
@option("--exclude", multiple=True, metavar="ITEM", help="An item to leave out. Repeatable.")
@option("--exclude-file", type=_FILE, help="Items to leave out, one a line.")
@option("--rated", multiple=True, metavar="ITEM=RATING", help="A rating, in place of USER. Repeatable.")
@option("--history", type=_FILE, help="A CSV file of item,rating lines, in place of USER.")
def recommend(
    source: SourceSettings,
    as_json: bool,
    user: str | None,
    exclude: tuple[str, ...],
    exclude_file: str | None,
    rated: tuple[str, ...],
    history: str | None,
    **options: Any,
) -> None:
    """Recommend items that USER has not rated. An unknown user gets popular ones."""
    ratings, excluded = _history(rated, history), [*exclude, *_read_ids(exclude_file)]
    if (user is None) == (ratings is None):
        raise click.UsageError("give USER, or else ratings with --rated or --history")
    with asking(source) as queries:
        found = queries.recommend(user, exclude=excluded, history=ratings, **options)
    _show(found, found, as_json, "Nothing to recommend: no item is left.")


@_query
@click.argument("users", nargs=-1)
@_count_option(100, MAX_LOOKALIKES)
@option("--seeds-file", type=_FILE, help="More seed users, one a line.")
@option("--skip-unknown", is_flag=True, help="Pass over seeds who have no ratings.")
def lookalikes(
    source: SourceSettings, as_json: bool, users: tuple[str, ...], seeds_file: str | None, **options: Any
) -> None:
    """List the other users most like any of the seed USERS."""
    seeds = [*users, *_read_ids(seeds_file)]
    if not seeds:
        raise click.UsageError("give seed users, as arguments or in --seeds-file")
    with asking(source) as queries:
        found = queries.lookalikes(seeds, **options)
    _show(found, found, as_json, "No lookalikes: no other user was found to share an item.")
