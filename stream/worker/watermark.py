"""Moving a window's horizon only past what every partition has delivered.

The stream's time can run ahead on one partition while another lags. Expiring by it would remove
users whose newer ratings are still on their way.
"""

import time
from collections.abc import Iterator
from contextlib import suppress

from sketchcf.sketch import Window
from stream.deployment.deployment import Deployment
from stream.kafka.cluster import Unreachable
from stream.worker.intake_stage import IntakeStage
from stream.worker.ownership import Ownership
from stream.worker.sketch_stage import SketchStage

_SECONDS_BETWEEN_STEPS = 0.25
_ASKING_SECONDS = 2.0


class Watermark:
    def __init__(
        self,
        window: Window,
        deployment: Deployment,
        forwarder: IntakeStage,
        ownership: Ownership,
        applier: SketchStage,
    ) -> None:
        self._window, self._deployment = window, deployment
        self._forwarder, self._ownership, self._applier = forwarder, ownership, applier
        self._barrier: Iterator[None] = iter(())
        self._next_step = 0.0

    @property
    def is_settled(self) -> bool:
        horizon = self._window.horizon()
        return not any(self._window.due(horizon, number, 1) for number in self._ownership.active)

    def step(self) -> None:
        if time.monotonic() < self._next_step:
            return
        with suppress(Unreachable):  # which ends the barrier; the next one starts afresh
            if next(self._barrier, "ended") == "ended" and not self.is_settled:
                self._barrier = self._advance()
                next(self._barrier, None)
        self._next_step = time.monotonic() + _SECONDS_BETWEEN_STEPS

    def _advance(self) -> Iterator[None]:
        """Yields until all input that exists now has been applied, then moves the horizon."""
        cluster, names, active = self._deployment.cluster, self._deployment.names, self._ownership.active
        horizon = self._window.horizon()
        yield from self._forwarder.until_forwarded()
        ends = cluster.ends(
            [(names.events, number) for number in active], stable=False, timeout=_ASKING_SECONDS
        )
        while any(active.get(number, end) < end for (_, number), end in ends.items()):
            yield
        for _, number in ends:
            if number in active:
                self._applier.horizons[number] = max(self._applier.horizons[number], horizon)
