"""What the demo shows."""

import time

import click

from sketchcf.results import NeighborList
from stream.cli.demo.crowd import TASTES, USERS, Crowd
from stream.cli.demo.stages import Stage
from stream.cli.tables import print_table
from stream.observability.progress import with_progress

_NEWCOMER = "newcomer"
_SHOWN = 5
_FIELDS = "user", "jaccard", "kendall", "spearman", "shared", "exact"


def tell(play: Stage) -> None:
    crowd = Crowd()
    total = len(crowd.users)
    click.secho(f"\n{USERS:,} made-up users in {len(TASTES)} taste groups send {total:,} ratings.", bold=True)
    started = time.monotonic()
    lists = play(with_progress(crowd.batches(), total, "Streaming ratings", lambda batch: batch.size))
    click.echo(f"{len(lists):,} lists of neighbors were published after {time.monotonic() - started:.1f} s.")

    for taste, count, heading in (
        ("horror", 8, "A newcomer rates 8 horror titles"),
        ("comedy", 30, "Then 30 comedies"),
        ("western", 120, "Then 120 westerns"),
    ):
        events = crowd.favorites(_NEWCOMER, taste, count)
        click.secho(f"\n{heading}.", bold=True)
        _show(play([events]))

    click.secho("\nThe same 120 events arrive again.", bold=True)
    _show(play([events]))
    click.echo("\nNext: `sketchcf ingest` reads your own files, and `sketchcf worker` your own topic.")


def _show(published: list[NeighborList]) -> None:
    latest = {record.user: record.neighbors for record in published}
    click.echo(f"{len(latest):,} of {USERS + 1:,} lists changed, and only those were published.")
    if _NEWCOMER in latest:
        click.echo("The newcomer's nearest neighbors are now:")
        print_table(_FIELDS, ([getattr(it, field) for field in _FIELDS] for it in latest[_NEWCOMER][:_SHOWN]))
