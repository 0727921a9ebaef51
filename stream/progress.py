"""Progress bars, shown on a terminal only."""

import sys
from collections.abc import Iterable


def show_progress(steps: Iterable[int], total: int, label: str) -> None:
    """Run through `steps`, each of which says how much more is done."""
    if not sys.stderr.isatty():
        for _ in steps:
            pass
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True)) as progress:
        task = progress.add_task(label, total=total)
        for amount in steps:
            progress.advance(task, amount)
        progress.update(task, completed=total)
