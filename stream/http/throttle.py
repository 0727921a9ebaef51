"""Keeping a server's threads from crowding out the stream, which shares the interpreter with them."""

import time

# Rests are short and frequent, so that none adds much to one request.
_BURST_SECONDS = 0.05
_LONGEST_REST = 0.1


class Allowance:
    """A share of one core for one thread. Under that share it never waits."""

    def __init__(self, share: float) -> None:
        self._share, self._credit = share, _BURST_SECONDS
        self._at, self._used = time.monotonic(), 0.0

    def rest_if_spent(self) -> None:
        now, used = time.monotonic(), time.thread_time()
        self._credit += self._share * (now - self._at) - (used - self._used)
        self._credit = max(-self._share * _LONGEST_REST, min(self._credit, _BURST_SECONDS))
        self._at, self._used = now, used
        if self._credit < 0:
            time.sleep(-self._credit / self._share)
