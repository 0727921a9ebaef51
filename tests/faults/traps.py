"""Stopping a worker at a chosen point of its work. The first worker to get there springs the trap."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from tests.support.pipeline import wait_until

STEPS = "intake", "sketch", "match"
STAGES = "before-records", "after-records", "after-offsets", "after-commit"
TRANSACTION_POINTS = [f"{step}-{stage}" for step in STEPS for stage in STAGES]
# Sketches are in RocksDB, and their offset is not yet.
COMMIT_POINTS = [*TRANSACTION_POINTS, "before-position"]
# In the order in which `reshard` passes them. The new number holds from the fourth on.
RESHARD_POINTS = [
    f"reshard-{it}"
    for it in ("between-topics", "before-progress", "before-record", "after-record", "between-deletions")
]


class Traps:
    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def set(self, point: str, action: Literal["kill", "freeze", "hold"]) -> None:
        """A frozen worker gets SIGSTOP. A held one waits for `release`, and its other threads go on."""
        self.release()
        draft = self.directory / "draft"
        draft.write_text(action)
        draft.rename(self.directory / point)

    def victim(self) -> int:
        """The process ID of the worker that sprang the trap, once one has."""
        return int(wait_until(lambda: next(self.directory.glob("*.sprung"), None), "a trap to spring").stem)

    def release(self) -> None:
        for path in self.directory.glob("*.sprung"):
            path.unlink()

    @contextmanager
    def marked(self, trouble: str) -> Iterator[None]:
        """A trouble that lasts for the block.

        - `stalled-PID`: that worker gets no other worker's sketches, as if its fetches were slow.
        - `unheard-PID`: its reports to other shards are lost.
        - `lost`, `repeated`: so are some of all messages between shards.
        """
        mark = self.directory / trouble
        mark.touch()
        yield
        mark.unlink()

    def count(self, what: str) -> None:
        with (self.directory / f"{what}.count").open("ab") as tally:
            tally.write(b".")

    def counted(self, what: str) -> int:
        """By all workers, since the start."""
        return (self.directory / f"{what}.count").stat().st_size if self.is_set(f"{what}.count") else 0

    def note(self, what: str, name: str) -> None:
        """Called inside a worker."""
        (self.directory / f"{os.getpid()}.{what}").write_text(name)

    def noted(self, pid: int, what: str) -> str:
        return wait_until((self.directory / f"{pid}.{what}").read_text, f"a worker's {what}")

    def is_set(self, point: str) -> bool:
        return (self.directory / point).exists()

    def reach(self, point: str) -> None:
        """Called inside a worker."""
        with suppress(FileNotFoundError):
            action = (self.directory / point).read_text()
            sprung = (self.directory / point).rename(self.directory / f"{os.getpid()}.sprung")
            if action != "hold":
                os.kill(os.getpid(), signal.SIGKILL if action == "kill" else signal.SIGSTOP)
            while action == "hold" and sprung.exists():
                time.sleep(0.005)
