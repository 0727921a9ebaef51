"""`sketchcf evaluate`."""

import importlib.util
import logging
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import click
import msgspec

from sketchcf.evaluation import MAX_EVENTS, NEIGHBORS, TOP, EvaluationSettings, Replay, Report
from sketchcf.settings import HashFamily, Scheme, SketchSettings
from stream.cli.options import option, options_of
from stream.cli.tables import json_option, print_json, print_table
from stream.errors import StreamError
from stream.input.files import FileSettings, read_files, report
from stream.input.formats.settings import FormatSettings

if TYPE_CHECKING:
    from sketchcf.events import Events

_PLOT_KINDS = ".png", ".svg", ".pdf"
_HEADINGS = {
    "method": "method",
    "k": "k",
    "bytes_per_user": "bytes/user",
    "whole_share": "whole",
    "jaccard_rmse": "Jaccard RMSE",
    "kendall_rmse": "tau RMSE",
    "recall": f"recall@{NEIGHBORS}",
    "rating_rmse": "rating RMSE",
    "fit_rmse": "fit RMSE",
    "ndcg": f"nDCG@{TOP}",
}


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="FILE...")
@options_of(EvaluationSettings, "settings")
@option(
    "--scheme",
    type=click.Choice(get_args(Scheme)),
    default=SketchSettings.scheme,
    help="How sketches are made.",
)
@option(
    "--hash-family",
    type=click.Choice(get_args(HashFamily)),
    default=SketchSettings.hash_family,
    help="The kind of item hash.",
)
@option("--hash-key", default=SketchSettings.hash_key, show_default=False, help="Key of the item hash.")
@option("--plot", type=click.Path(dir_okay=False, path_type=Path), help="Save a chart as PNG, SVG or PDF.")
@json_option
@options_of(FormatSettings, "formats")
@options_of(FileSettings, "files")
def evaluate(
    paths: tuple[str, ...],
    settings: EvaluationSettings,
    scheme: Scheme,
    hash_family: HashFamily,
    hash_key: str,
    plot: Path | None,
    as_json: bool,
    formats: FormatSettings,
    files: FileSettings,
) -> None:
    """Measure accuracy and size on your own ratings, for several k."""
    if plot:
        _check_plot(plot)
    from sketchcf.evaluation import evaluate as measure

    try:
        sketch = SketchSettings(scheme=scheme, hash_family=hash_family, hash_key=hash_key)
        events, rejected = _read(paths, formats, files)
        result = measure(
            events, sketch, settings, lambda step: logging.getLogger(__name__).info("measuring %s", step)
        )
    except ValueError as error:
        raise StreamError(str(error)) from None
    if as_json:
        print_json(result)
    else:
        _print(result)
    if plot:
        from stream.cli.chart import save_chart

        save_chart(result, _HEADINGS, plot)
    if rejected:
        raise StreamError(f"rejected rows: {rejected:,}; the figures are for the others")


def _check_plot(path: Path) -> None:
    """Fail before the long work."""
    if importlib.util.find_spec("matplotlib") is None:
        raise StreamError("--plot needs Matplotlib; install sketchcf with the plot extra")
    if path.suffix.lower() not in _PLOT_KINDS:
        raise StreamError(f"--plot must name a file that ends in one of {', '.join(_PLOT_KINDS)}")
    if not path.parent.is_dir():
        raise StreamError(f"cannot save the plot: {path.parent} is not a directory")


def _read(paths: tuple[str, ...], formats: FormatSettings, files: FileSettings) -> tuple[Events, int]:
    """The events, and the number of rejected rows."""
    from sketchcf.events import Events

    parts, count, rejected = [], 0, 0
    for name, batch in read_files(paths, formats, files):
        report(name, batch.rejections)
        parts.append(batch.events)
        count, rejected = count + batch.events.size, rejected + len(batch.rejections)
        if count > MAX_EVENTS:
            raise StreamError(f"evaluate takes at most {MAX_EVENTS:,} events; give it a sample of the users")
    return Events.concat(parts), rejected


def _print(result: Report) -> None:
    click.echo(f"{result.ratings:,} ratings by {result.users:,} users of {result.items:,} items.")
    if result.replay:
        _print_replay(result.replay)
    if result.methods:
        _print_random_split(result)


def _print_replay(replay: Replay) -> None:
    within = f", in a window of {replay.window}" if replay.window else ""
    click.echo(
        f"\nIn time order{within}: {replay.tested_ratings:,} late ratings, each from those before it.\n"
    )
    orders = list(replay.methods[0].next_item)
    print_table(
        ["method", "k", *(f"by {by}" for by in orders), _HEADINGS["rating_rmse"], _HEADINGS["fit_rmse"]],
        (
            [each.method, each.k, *map(each.next_item.get, orders), each.rating_rmse, each.fit_rmse]
            for each in replay.methods
        ),
    )
    click.echo(f"\nby: how often the next item was among the {TOP} recommended.")
    if replay.undated_ratings:
        click.echo(f"Left out for want of a time: {replay.undated_ratings:,} ratings.")
    _note_wild(replay.wild_ratings)


def _print_random_split(result: Report) -> None:
    click.echo(
        f"\nSplit at random: {result.sampled_users:,} users and their "
        f"{result.tested_ratings:,} held-out ratings.\n"
    )
    rows = [msgspec.structs.asdict(measures) for measures in result.methods]
    for row in rows:
        row["bytes_per_user"] = row["bytes_per_user"] and round(row["bytes_per_user"])
    print_table(list(_HEADINGS.values()), ([row[field] for field in _HEADINGS] for row in rows))
    click.echo(
        f"\nwhole: the share of users whose sketch dropped nothing. "
        f"For nDCG, ratings from {result.relevant_from:g} up are relevant."
    )
    _note_wild(result.wild_ratings)


def _note_wild(count: int) -> None:
    if count:
        click.echo(f"Wild ratings, far off the scale of the others, that no RMSE counts: {count:,}.")
