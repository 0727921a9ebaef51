"""The commands that ask questions of a state directory or a server.

An option that a command does not name goes to the query as the keyword of the same name.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import msgspec

from sketchcf.results import Interval, Lift, Resemblance, Weight
from sketchcf.settings import MAX_NEIGHBORS, Ranking
from stream.cli.arguments import (
    FILE,
    by_option,
    choice_option,
    count_option,
    item_list_options,
    read_history,
    read_ids,
    read_pairs,
    recommending_options,
)
from stream.cli.options import Command, option, options_of
from stream.cli.source import SourceSettings, asking
from stream.cli.tables import cell, json_option, print_json, print_structs, print_table

QUERY_COMMANDS: list[str] = []


def _query(command: Command) -> click.Command:
    QUERY_COMMANDS.append(command.__name__.replace("_", "-"))
    return click.command()(options_of(SourceSettings, "source")(json_option(command)))


def _show(results: Any, rows: Sequence[msgspec.Struct], as_json: bool, if_none: str) -> None:
    if as_json:
        print_json(results)
    elif rows:
        print_structs(rows)
    else:
        click.echo(if_none, err=True)


def _about_a_user(command: Command) -> Command:
    rank_by = choice_option("--rank-by", Ranking, "Overlap, or correlation among the best 10n by overlap.")
    return click.argument("user")(count_option(20, MAX_NEIGHBORS)(rank_by(command)))


@_query
@_about_a_user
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
@option("--pairs", type=FILE, help="A CSV file of user,item lines, in place of USER and ITEM.")
@choice_option(
    "--weight",
    Weight,
    "A correlation to weight the item's raters by, or fit: a regression.",
)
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
    asked = [[user, item]] if pairs is None else read_pairs(pairs, "user,item")
    with asking(source) as queries:
        found = queries.predict_many([pair[0] for pair in asked], [pair[1] for pair in asked], **options)
    _show(found[0] if pairs is None else found, found, as_json, "No pairs.")


@_query
@click.argument("user", required=False)
@recommending_options
@option("--rated", multiple=True, metavar="ITEM=RATING", help="A rating that is not stored. Repeatable.")
@option("--history", type=FILE, help="A CSV file of such item,rating lines, oldest first.")
def recommend(
    source: SourceSettings,
    as_json: bool,
    user: str | None,
    rated: tuple[str, ...],
    history: str | None,
    items_file: Path | None,
    **options: Any,
) -> None:
    """Recommend items that USER has not rated. An unknown user gets popular ones."""
    ratings = read_history(rated, history)
    if user is None and ratings is None:
        raise click.UsageError("give USER, or ratings with --rated or --history, or both")
    with asking(source, items_file=items_file) as queries:
        found = queries.recommend(user, history=ratings, **options)
    _show(found, found, as_json, "Nothing to recommend: no item is left.")


@_query
@click.argument("item")
@item_list_options
def similar_items(
    source: SourceSettings, as_json: bool, item: str, items_file: Path | None, **options: Any
) -> None:
    """List what the raters of ITEM also liked. An unknown item gets popular ones."""
    with asking(source, items_file=items_file) as queries:
        found = queries.similar_items(item, **options)
    _show(found, found, as_json, "Nothing to list: no item is left.")


@_query
@click.argument("users", nargs=-1)
@option("--n", "-n", default="100", metavar="N|P%", help="How many to list, or a share of all users.")
@by_option(Resemblance, "Score by what the seeds have in common, or by overlap with the nearest seed.")
@option("--seeds-file", type=FILE, help="More seed users: one a line, or CSV with --seeds-column.")
@option("--seeds-column", metavar="NAME", help="The heading of that file's column of users.")
@option("--seeds-encoding", default="utf-8-sig", help="The encoding of that CSV, such as cp1252 or utf-16.")
@option("--skip-unknown", is_flag=True, help="Pass over seeds who have no ratings.")
@option("--output-file", "-o", type=FILE, help="Write FILE.csv or FILE.parquet. - is CSV on standard output.")
@option("--lift/--no-lift", default=True, help="Report how well such an audience finds held-out seeds.")
def lookalikes(
    source: SourceSettings,
    as_json: bool,
    users: tuple[str, ...],
    n: str,
    seeds_file: str | None,
    seeds_column: str | None,
    seeds_encoding: str,
    output_file: str | None,
    lift: bool,
    **options: Any,
) -> None:
    """List the other users most like the seed USERS."""
    seeds = list(dict.fromkeys([*users, *_read_seeds(seeds_file, seeds_column, seeds_encoding)]))
    if not seeds:
        raise click.UsageError("give seed users, as arguments or in --seeds-file")
    if output_file:
        from stream.exporting import AUDIENCE_WRITERS, writer_for, writing

        write = writer_for(output_file, AUDIENCE_WRITERS)
    size = int(n) if n.isdecimal() and len(n) < 20 else n
    with asking(source) as queries:
        found = queries.lookalikes(seeds, size, **options)
        measured = queries.lookalike_lift(seeds, size, **options) if lift else None
    if output_file:
        with writing(output_file) as file:
            write(found, file)
        click.echo(f"{len(found):,} users written", err=True)
    else:
        _show(found, found, as_json, "No lookalikes: no other user was found to share an item.")
    if measured:
        _report_lift(measured)


@_query
@_about_a_user
def show(source: SourceSettings, as_json: bool, user: str, **options: Any) -> None:
    """Print all that is held on USER: items, ratings, times, their list, and what was dropped."""
    with asking(source) as queries:
        found = queries.show(user, **options)
    if as_json:
        print_json(found)
        return
    summary = found.user, len(found.ratings), found.dropped, round(found.size), found.newest, found.erased
    print_table(("user", "held", "dropped", "size", "newest", "erased"), [summary])
    for rows in filter(None, (found.ratings, found.neighbors)):
        click.echo()
        print_structs(rows)


def _read_seeds(path: str | None, column: str | None, encoding: str) -> list[str]:
    if column is None:
        return read_ids(path)
    if path is None:
        raise click.UsageError("--seeds-column names a column of --seeds-file")
    from stream.input.user_column import read_user_column

    return read_user_column(path, column, encoding)


def _report_lift(it: Lift) -> None:
    click.echo(
        f"Lift {it.lift:.1f} over chance: of {it.held_out:,} held-out seeds, "
        f"{it.found:,} are in an audience of {it.audience:,} built from the others.",
        err=True,
    )
