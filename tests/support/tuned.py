"""Workers under other limits than the usual ones."""

import sys
from functools import partial

from stream.worker import service
from stream.worker.scheduler import Tuning


def tune(**limits):
    """Make the `worker` command of this process use these fields of `Tuning`."""
    service.run_worker = partial(service.run_worker, tuning=Tuning(**limits))


def launcher(*statements, **limits):
    """A command in place of `sketchcf`, which first runs the statements."""
    lines = ["from tests.support.tuned import tune", f"tune(**{limits!r})", *statements]
    return [sys.executable, "-c", "\n".join([*lines, "from stream.cli import main", "main()"])]
