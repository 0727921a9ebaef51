"""Changes that a published list must show. An ordinary event may rightly publish nothing.

A probe takes a quiet user, who rates nothing meanwhile, through three steps:

1. A new twin rates the same items alike, and must enter the quiet user's list.
2. The twin turns a favorite into the worst rating, and the listed correlation must move.
3. The twin is erased, and must leave the list.

The first two must show in the twin's own list too. A step starts only after the one before has shown.
"""

import math
import uuid
from collections import deque
from dataclasses import dataclass, field

import msgspec

ENTER, MOVE, LEAVE = STEPS = "entering a list", "a moved correlation", "leaving a list"
OWN = "the rater's own list"
REST_SECONDS = 1.0  # between a probe's steps, so that it does not wait behind its own last record


@dataclass
class Probe:
    user: str
    ratings: dict[int, float]
    twin: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    step: str = ENTER
    due: float = 0.0
    unseen: int = 0

    def events(self) -> list[bytes]:
        if self.step == LEAVE:
            return [msgspec.json.encode({"op": "erase", "user": self.twin})]
        ratings = self.ratings
        if self.step == MOVE:
            ratings = {max(ratings, key=ratings.__getitem__): min(ratings.values()) - 1}
        return [
            msgspec.json.encode({"user": self.twin, "item": str(item), "rating": rating})
            for item, rating in ratings.items()
        ]

    def is_shown_by(self, estimate: dict | None) -> bool:
        if self.step == LEAVE:
            return estimate is None
        if estimate is None or estimate["jaccard"] < 0.98:  # only some of the twin's ratings so far
            return False
        return self.step == ENTER or (estimate["kendall"] is not None and estimate["kendall"] < 0.99)


class Prober:
    def __init__(self, quiet: dict[str, dict[int, float]], pairs: bool) -> None:
        self._pairs = pairs
        self._free = deque(quiet.items())
        self._resting: deque[tuple[float, Probe]] = deque()
        self._delays: dict[str, list[float]] = {kind: [] for kind in (*STEPS, OWN)}
        # By the output record's key: the probe, the neighbor to look for, and the kind of delay.
        self.awaited: dict[bytes, tuple[Probe, str, str]] = {}

    def start_step(self, due: float) -> list[bytes]:
        """The events of a rested probe's next step, or else of a new probe's first."""
        if self._resting and self._resting[0][0] <= due:
            probe = self._resting.popleft()[1]
        elif self._free:
            probe = Probe(*self._free.popleft())
        else:
            return []
        probe.due = due
        self._await(probe, probe.user, probe.twin, probe.step)
        if probe.step != LEAVE:
            self._await(probe, probe.twin, probe.user, OWN)
        return probe.events()

    def _await(self, probe: Probe, user: str, neighbor: str, kind: str) -> None:
        key = msgspec.json.encode({"user": user, "neighbor": neighbor}) if self._pairs else user.encode()
        self.awaited[key] = probe, neighbor, kind
        probe.unseen += 1

    def read(self, key: bytes, value: bytes | None, now: float) -> None:
        """Take an output record whose key is awaited."""
        probe, neighbor, kind = self.awaited[key]
        estimate = msgspec.json.decode(value) if value else None
        if estimate and not self._pairs:
            estimate = next((each for each in estimate["neighbors"] if each["user"] == neighbor), None)
        if not probe.is_shown_by(estimate):
            return
        del self.awaited[key]
        self._delays[kind].append(now - probe.due)
        probe.unseen -= 1
        if probe.step == LEAVE:
            self._free.append((probe.user, probe.ratings))
        elif not probe.unseen:
            probe.step = STEPS[STEPS.index(probe.step) + 1]
            self._resting.append((now + REST_SECONDS, probe))

    def delays(self) -> dict[str, list[float]]:
        """Seconds by kind. What has not shown is infinite."""
        missing = [kind for _, _, kind in self.awaited.values()]
        return {kind: seen + [math.inf] * missing.count(kind) for kind, seen in self._delays.items()}

    def erasures(self) -> list[bytes]:
        """Events that remove the remaining twins."""
        probes = [probe for _, probe in self._resting] + [probe for probe, _, _ in self.awaited.values()]
        twins = {probe.twin for probe in probes if probe.step != LEAVE or not probe.unseen}
        return [msgspec.json.encode({"op": "erase", "user": twin}) for twin in twins]
