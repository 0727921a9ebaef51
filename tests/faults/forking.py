"""Workers as forks of one warm process. Hundreds of fresh starts would spend minutes on imports."""

import multiprocessing
import os
import signal
import threading
from typing import IO, Any

from tests.faults.launcher import launch
from tests.support.pipeline import wait_until

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.faults.warm"])
# An exit status can be read only once, and starting a process reads those of all the others.
_STATUSES = threading.Lock()


class ForkedWorker:
    """As much of `subprocess.Popen` as `WorkerProcess` uses."""

    def __init__(self, command: list[str], stdout: IO[bytes], **_: Any) -> None:
        self._process = _CONTEXT.Process(target=launch, args=(command, stdout.name))
        with _STATUSES:
            self._process.start()
        assert self._process.pid
        self.pid = self._process.pid

    def poll(self) -> int | None:
        with _STATUSES:
            return self._process.exitcode

    def wait(self, timeout: float) -> int | None:
        wait_until(lambda: self.poll() is not None, "a worker to end", timeout)
        return self.poll()

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)
