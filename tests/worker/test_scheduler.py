"""The scheduler, with a clock that moves only when told to."""

import pytest

from stream.worker.scheduler import Facts, Peers, Scheduler, Step, Task, Tuning

BEHIND = Facts(input_cut_short=True)
LISTS = Facts(lists_wait=True)
SWEEP = LISTS._replace(is_sweeping=True)


class Timed(Scheduler):
    def __init__(self):
        self.time = 1000.0
        super().__init__(Tuning(), lambda: self.time)

    def round(self, facts, seconds=0.0):
        """The plan of the round that ran, if one did."""
        plans = []

        def work(plan):
            plans.append(plan)
            self.time += seconds
            return plan.searches

        self.match(facts, work)
        return plans[0] if plans else None

    def seconds_while(self, condition, step=0.05):
        start = self.time
        while condition():
            self.time += step
            assert self.time < start + 1000
        return self.time - start


@pytest.fixture
def scheduler():
    return Timed()


def test_steady_traffic_is_sketched_and_matched_at_once(scheduler):
    assert not scheduler.gathers(LISTS)
    assert scheduler.round(LISTS)
    assert not scheduler.round(Facts())


@pytest.mark.parametrize(("users", "seconds"), [(100, 30), (1_000_000, 150), (10_000_000, 300)])
def test_a_backlog_gathers_for_longer_with_more_users(scheduler, users, seconds):
    facts = BEHIND._replace(buffered_users=users)
    for _ in range(2):
        assert scheduler.seconds_while(lambda: scheduler.gathers(facts)) == pytest.approx(seconds, abs=0.1)
        scheduler.note_sketches(are_own=True)


def test_lag_prolongs_a_backlog_only_for_a_moment(scheduler):
    lagging = Facts(input_lags=True)
    assert scheduler.backlog(lagging) is None
    assert scheduler.backlog(BEHIND) is Step.INTAKE
    assert scheduler.backlog(Facts()) is None
    assert scheduler.seconds_while(lambda: scheduler.gathers(lagging)) == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize(
    "backlog",
    [BEHIND, Facts(events_overflow=True), Facts(sketches_cut_short=True), Facts(peers_wait_at=Step.FOLLOW)],
)
def test_under_a_backlog_rounds_are_rare_but_never_stop(scheduler, backlog):
    facts = backlog._replace(lists_wait=True)
    scheduler.round(Facts())
    assert scheduler.seconds_while(lambda: not scheduler.round(facts)) == pytest.approx(5, abs=0.1)
    assert scheduler.seconds_while(lambda: not scheduler.round(facts, 1)) == pytest.approx(6, abs=0.1)
    assert scheduler.seconds_while(lambda: not scheduler.round(facts)) == pytest.approx(19, abs=0.1)
    assert scheduler.round(SWEEP)


def test_a_worker_waits_for_its_peers_but_not_for_ever(scheduler):
    assert scheduler.about_peers(BEHIND) is Peers.CANCEL
    assert scheduler.about_peers(BEHIND._replace(has_peers=True)) is Peers.RESTART
    waiting = Facts(has_peers=True, peers_wait_at=Step.INTAKE, events_overflow=True)
    assert scheduler.gathers(waiting)
    waited = scheduler.seconds_while(lambda: scheduler.about_peers(waiting) is Peers.POLL)
    assert waited == pytest.approx(8, abs=0.1)


def test_a_sweep_gets_a_share_of_the_time_while_events_flow_and_all_of_it_after(scheduler):
    def share(changing):
        plans = []
        for _ in range(100):
            if changing:
                scheduler.note_sketches(are_own=False)
            plans.append(scheduler.round(SWEEP, 0.11))
        return sum(plan.sweep for plan in plans[20:]) / 80

    assert 0.3 < share(changing=True) <= 0.4
    assert share(changing=False) == 1


def test_rounds_shrink_when_searches_are_slow(scheduler):
    sizes = [scheduler.round(LISTS, 30).searches for _ in range(9)]
    assert sizes == sorted(sizes, reverse=True)
    assert (sizes[0], sizes[-1]) == (8192, 512)


def test_a_task_keeps_its_period_and_its_share(scheduler):
    runs = []

    def sample():
        runs.append(scheduler.time)
        scheduler.time += 0.1 * (len(runs) == 2)

    scheduler.seconds_while(lambda: scheduler.run_if_due(Task.SAMPLE, sample) or len(runs) < 3, step=0.01)
    assert [run - runs[0] for run in runs] == pytest.approx([0, 0.25, 5.25], abs=0.03)


@pytest.mark.parametrize(
    ("facts", "seconds"), [(Facts(), 0.2), (BEHIND, 0), (Facts(decoder_is_down=True), 2)]
)
def test_intake_keeps_a_pace(scheduler, facts, seconds):
    runs = []

    def intake():
        runs.append(scheduler.time)
        return len(runs) > 2  # looking in vain does not count

    scheduler.seconds_while(lambda: scheduler.take_input(facts, intake) or len(runs) < 4, step=0.01)
    assert [run - runs[0] for run in runs] == pytest.approx([0, 0.01, 0.02, 0.02 + seconds], abs=0.015)


def test_lists_that_wait_for_their_interval_go_out_together(scheduler):
    assert scheduler.round(LISTS)
    assert scheduler.seconds_while(lambda: not scheduler.round(LISTS), 0.01) == pytest.approx(0.2, abs=0.015)
    assert scheduler.round(LISTS._replace(changed_users=1))


def test_pauses_grow_while_idle_and_end_with_work(scheduler):
    pauses = [scheduler.pause(worked=False) for _ in range(60)]
    assert pauses == sorted(pauses)
    assert pauses[0] < 0.005
    assert pauses[-1] == 0.1
    assert scheduler.pause(worked=True) == 0
    assert scheduler.pause(worked=False) == pauses[0]
