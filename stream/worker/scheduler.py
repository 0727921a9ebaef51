"""What a worker runs next. The scheduler sees only plain facts and the clock that it is given.

A turn offers each stage a go, in the order of the data. Four rules hold work back:

1. A backlog at intake holds back sketching, because a batch rewrites every sketch that it touches.
2. A backlog anywhere holds back matching, because its lists would be out of date at once.
3. The other workers' share of a backlog counts too, for a while. One of them may be dead.
   Matching also waits for other shards' backlogs, and altogether while a shard has no worker.
4. Steady traffic is taken a few times a second, because a transaction costs the same however small.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from stream.steps.intake import ROUTED_AT_ONCE

type Timer = Callable[[], bool]  # whether the time is up


@dataclass(frozen=True)
class Tuning:
    """Times are in seconds."""

    # Readers wait behind an open transaction, so a stage begins no more work for one after this long.
    transaction: float = 1.0
    reading: float = 0.25  # of sketches or lists, in one turn
    # A broker's pause must not end a backlog. But lag may also be other producers' open transactions.
    grace: float = 3.0
    decoder_retry: float = 2.0
    peer_patience: float = 8.0
    # Events gather for longer with more users, or rewriting them would take an ever larger share of the time.
    least_gathering: float = 30.0
    most_gathering: float = 300.0
    gathering_for_a_user: float = 150e-6
    # New events wait behind a round of matching. A longer one is cheaper for each list.
    short_round: float = 0.1
    long_round: float = 0.6
    sweep_share: float = 0.4  # of the time, while events flow
    pace: float = 0.2  # of steady traffic: between two intakes, and between two rounds of matching
    shortest_pause: float = 0.003
    longest_pause: float = 0.1
    maintenance: float = 5.0
    routed_events: int = ROUTED_AT_ONCE
    buffer_bytes: int = 48 * 2**20  # of all partitions' events together
    partition_bytes: int = 128 * 2**20  # of one partition's, in a backlog


class Step(Enum):
    INTAKE = auto()
    SKETCH = auto()
    FOLLOW = auto()


class Task(Enum):
    """Work that comes now and then: the least seconds between two runs, and its largest share of the time."""

    BARRIER = 0.1, 1.0
    WATERMARK = 0.25, 1.0
    SAMPLE = 0.25, 0.02
    REPORT = 0.5, 1.0
    MARK = 2.0, 0.05
    TRIM = 3.0, 1.0
    MAINTENANCE = 0.0, 1.0  # see `Tuning`
    BACKLOG_ROUND = 5.0, 0.05


class Facts(NamedTuple):
    input_cut_short: bool = False  # intake stopped while input was waiting
    input_lags: bool = False
    decoder_is_down: bool = False
    events_overflow: bool = False  # more wait than the buffer has room for, or a pass over them is under way
    buffered_users: int = 0
    sketches_cut_short: bool = False
    has_peers: bool = False
    peers_wait_at: Step | None = None
    other_shards_lag: bool = False
    shard_is_down: bool = False
    foreign_cut_short: bool = False  # more of other shards' changes wait than the last round took
    lists_wait: bool = False
    is_sweeping: bool = False
    changed_users: int = 0


class Peers(Enum):
    """What to do about the barrier that follows a backlog through the other workers."""

    RESTART = auto()
    POLL = auto()
    CANCEL = auto()


class Round(NamedTuple):
    searches: int
    sweep: bool  # whether lists that no known change concerns get a turn


# The smallest is for distant brokers, where even an empty transaction takes a round's time.
_SMALLEST_ROUND, _LARGEST_ROUND = 512, 8192
_LONG_AGO = float("-inf")


class Scheduler:
    def __init__(self, tuning: Tuning, clock: Callable[[], float]) -> None:
        self._tuning, self.now = tuning, clock
        self._periods = {task: task.value[0] for task in Task} | {Task.MAINTENANCE: tuning.maintenance}
        self._due = dict.fromkeys(Task, _LONG_AGO) | {Task.MAINTENANCE: clock() + tuning.maintenance}
        self._cut_short_at = self._patient_until = self._changed_at = self._next_sweep = _LONG_AGO
        self._input_taken_at = self._matched_at = _LONG_AGO
        self._gathering_since: float | None = None
        self._searches_a_second = 20_000.0
        self._pause = tuning.shortest_pause

    def transaction_timer(self) -> Timer:
        return self._timer(self._tuning.transaction)

    def reading_timer(self) -> Timer:
        return self._timer(self._tuning.reading)

    def run_if_due(self, task: Task, work: Callable[[], object]) -> None:
        if (started := self.now()) >= self._due[task]:
            work()
            self._rest(task, started)

    def _is_input_due(self, facts: Facts) -> bool:
        if facts.decoder_is_down:
            return self.now() >= self._input_taken_at + self._tuning.decoder_retry
        return self._is_behind_on_input(facts) or self.now() >= self._input_taken_at + self._tuning.pace

    def take_input(self, facts: Facts, work: Callable[[], bool]) -> None:
        """Run intake, if it is due. `work` returns whether it found input."""
        if self._is_input_due(facts):
            started = self.now()
            if work():
                self._input_taken_at = started

    def backlog(self, facts: Facts) -> Step | None:
        """The first step at which a backlog stands, here or among the other workers."""
        if self._is_behind_on_input(facts) or facts.peers_wait_at is Step.INTAKE:
            return Step.INTAKE
        if facts.events_overflow:
            return Step.SKETCH
        return Step.FOLLOW if facts.sketches_cut_short else facts.peers_wait_at

    def about_peers(self, facts: Facts) -> Peers:
        begins = self._is_behind_on_input(facts) or (facts.events_overflow and not facts.peers_wait_at)
        if begins or (facts.events_overflow and facts.peers_wait_at is not Step.INTAKE):
            self._patient_until = self.now() + self._tuning.peer_patience
        if not facts.has_peers or self.now() > self._patient_until:
            return Peers.CANCEL
        return Peers.RESTART if begins else Peers.POLL

    def gathers(self, facts: Facts) -> bool:
        """Whether events should wait for those behind them, as far as there is room."""
        tuning = self._tuning
        if self.backlog(facts) is not Step.INTAKE:
            self._gathering_since = None
            return False
        if self._gathering_since is None:
            self._gathering_since = self.now()
            return True
        wanted = max(tuning.least_gathering, tuning.gathering_for_a_user * facts.buffered_users)
        return self.now() - self._gathering_since < min(wanted, tuning.most_gathering)

    def note_sketches(self, are_own: bool) -> None:
        self._changed_at = self.now()
        if are_own:
            self._gathering_since = None

    def match(self, facts: Facts, work: Callable[[Round], int]) -> None:
        """Run a round of matching, if one is due. `work` returns how many lists it searched."""
        tuning, started, backlog = self._tuning, self.now(), self.backlog(facts) or facts.other_shards_lag
        if not (backlog and facts.lists_wait):
            self._rest(Task.BACKLOG_ROUND, started)
        if (
            not facts.lists_wait
            or facts.shard_is_down
            or (backlog and started < self._due[Task.BACKLOG_ROUND])
        ):
            return
        has_news = facts.changed_users or facts.foreign_cut_short or self._changed_at > self._matched_at
        if not (has_news or facts.is_sweeping) and started < self._matched_at + tuning.pace:
            return
        self._matched_at = started
        is_quiet = started - self._changed_at > tuning.transaction
        short, long = (self._searches_a_second * it for it in (tuning.short_round, tuning.long_round))
        # A new event's list would take its turn behind those of the users who have changed anyway.
        fitting = long if is_quiet else min(long, max(short, 0 if backlog else facts.changed_users))
        size = int(min(_LARGEST_ROUND, max(_SMALLEST_ROUND, fitting)))
        sweep = is_quiet or started >= self._next_sweep
        searched = work(Round(size, sweep))
        spent = self.now() - started
        self._rest(Task.BACKLOG_ROUND, started)
        if searched >= size // 4 and spent:
            self._searches_a_second = max(self._searches_a_second / 2, searched / spent)
        if sweep:
            self._next_sweep = started + min(spent, 2 * tuning.short_round) / tuning.sweep_share

    def pause(self, worked: bool) -> float:
        """How long to wait for input after a turn. It grows while there is nothing to do."""
        longer = min(self._tuning.longest_pause, 1.1 * self._pause)
        self._pause = self._tuning.shortest_pause if worked else longer
        return 0 if worked else self._pause

    def _is_behind_on_input(self, facts: Facts) -> bool:
        if facts.input_cut_short:
            self._cut_short_at = self.now()
            return True
        return facts.input_lags and self.now() - self._cut_short_at < self._tuning.grace

    def _timer(self, seconds: float) -> Timer:
        deadline = self.now() + seconds
        return lambda: self.now() > deadline

    def _rest(self, task: Task, started: float) -> None:
        self._due[task] = started + max(self._periods[task], (self.now() - started) / task.value[1])
