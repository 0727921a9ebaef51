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
    def stalled(self, pid: int) -> Iterator[None]:
        """That worker gets no other worker's sketches during the block, as if its fetches were slow."""
        mark = self.directory / f"{pid}.stalled"
        mark.touch()
        yield
        mark.unlink()

    def is_stalled(self) -> bool:
        return self.is_set(f"{os.getpid()}.stalled")

    def note_transactional_id(self, name: str) -> None:
        (self.directory / f"{os.getpid()}.id").write_text(name)

    def transactional_id(self, pid: int) -> str:
        return wait_until((self.directory / f"{pid}.id").read_text, "a worker's transactional ID")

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
