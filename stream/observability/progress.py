"""Progress bars, shown on a terminal only."""

import sys
from collections.abc import Callable, Iterable, Iterator


def with_progress[Step](
    steps: Iterable[Step], total: int, label: str, size: Callable[[Step], int] = lambda step: 1
) -> Iterator[Step]:
    """The steps as they are, while a bar shows their sizes adding up to the total."""
    if not sys.stderr.isatty():
        yield from steps
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), redirect_stdout=False) as progress:
        task = progress.add_task(label, total=total)
        for step in steps:
            yield step
            progress.advance(task, size(step))
        progress.update(task, completed=total)
