"""An attempt whose end nothing dates has no length: the job may have waited after it."""

import pytest

from drmon_schemas.enums import Scope, SubState
from drmon_schemas.gpus import GpuClaim
from drmon_schemas.reports import JobChanged, JobGone, PollsMissed, PollsResumed, ReservationChanged
from drmon_schemas.resources import ReservationInfo
from tests.harness.reports import T0, ended, running, shares, waiting

FIRST, SECOND = T0 + 30, T0 + 3630
GIVEN = {
    "reservation_id": "r",
    "planned_duration": 1000,
    "allocated_gpus": [GpuClaim("node1", "0")],
}


def run(dispatched, finish=None, final=False):
    """An end record that names its attempt by the dispatch time, as HTCondor's do."""
    job = {"dispatch_time": dispatched, "allocated_machines": shares(node1=1)} | GIVEN
    times = {"dispatch_time": dispatched, "start": finish and dispatched, "finish": finish}
    cause = None if final else SubState.RESCHEDULED
    return ended(cause=cause, final=final, scope=Scope.ATTEMPT, cpu=5, job=job, **times)


def lengths(job):
    return job.wallclock_time, job.slot_time, job.gpu_time


@pytest.mark.parametrize(
    "before", [waiting(**GIVEN), waiting(restarted=True, **GIVEN), running(at=FIRST, **GIVEN)]
)
def test_the_next_dispatch_does_not_date_an_end(bench, before):
    times = {"reserved_start_time": T0, "reserved_end_time": T0 + 9999}
    bench.send(ReservationChanged(ReservationInfo(reservation_id="r", reserved_slots=1, **times)))
    bench.now = FIRST
    bench.send(before)
    bench.now = SECOND + 110
    bench.send(run(FIRST), run(SECOND, finish=SECOND + 100, final=True))
    job = bench.job()
    assert (job.job_state, job.cpu_time, lengths(job)) == ("DONE", 10, (None, None, None))
    assert [len(attempt.stretches) for attempt in job.attempts] == [0, 1]
    reservation = bench.reservation("r")
    assert (reservation.used_slot_time, reservation.floors) == (100, ("usedSlotTime",))
    [rows] = bench.commit().rows.values()
    shown = [(row.cpu_time, row.slots, row.gpus, row.wallclock_need) for row in rows]
    assert shown == [(5, None, None, None), (5, 1, 1, 100)]
    assert bench.cluster.outcomes["alice", "all.q"].runs.count == 0


@pytest.mark.parametrize("after", [[], [waiting()]])
def test_a_wait_after_an_unseen_attempt_is_no_run_time(bench, after):
    bench.send(waiting())
    bench.now = SECOND
    bench.send(run(FIRST), *after)
    assert (bench.job().job_state, lengths(bench.job())) == ("REQUEUED", (None, None, None))


def test_a_final_record_with_no_time_gives_no_ratio_of_times(bench):
    bench.now = SECOND
    bench.send(run(FIRST, final=True))
    job = bench.job()
    assert (job.job_state, job.efficiency.cpu, job.efficiency.wallclock) == ("DONE", None, None)


@pytest.mark.parametrize("gap", [[], [PollsMissed(FIRST)]])
def test_polls_date_the_end_of_an_attempt_that_they_saw_leave(bench, gap):
    bench.now = FIRST
    bench.send(running(at=FIRST, start_time=FIRST, **GIVEN), *gap)
    bench.now = FIRST + 11
    bench.send(run(FIRST), waiting())
    bench.now = SECOND + 110
    bench.send(run(SECOND, finish=SECOND + 100, final=True))
    assert lengths(bench.job()) == (111, 111, 111)


def leaving(time):
    """A poll's records for a job that is gone, that waits again, or that runs again."""
    again = running(at=time - 5, restarted=True, **GIVEN).job
    return JobGone(job_id="1", time=time), JobChanged(waiting().job, time), JobChanged(again, time)


@pytest.mark.parametrize("record", leaving(SECOND))
def test_an_end_in_a_gap_of_the_polls_is_not_dated_by_the_next_poll(bench, record):
    bench.now = FIRST
    bench.send(running(at=FIRST, start_time=FIRST, **GIVEN))
    bench.now = SECOND
    bench.send(PollsMissed(FIRST + 10), record, PollsResumed())
    assert lengths(bench.job()) == (None, None, None)


@pytest.mark.parametrize("record", leaving(FIRST + 10))
def test_an_end_is_not_dated_by_the_arrival_of_a_backlog(bench, record):
    bench.now = FIRST
    bench.send(running(at=FIRST, start_time=FIRST, **GIVEN))
    bench.now = SECOND
    bench.send(record)
    assert lengths(bench.job()) == (None, None, None)


@pytest.mark.parametrize("record", leaving(SECOND)[:2])
def test_an_attempt_that_outlasts_a_gap_keeps_its_length(bench, record):
    bench.now = FIRST
    bench.send(running(at=FIRST, start_time=FIRST, **GIVEN))
    bench.now = SECOND - 10
    bench.send(PollsMissed(FIRST + 10), PollsResumed())
    bench.now = SECOND
    bench.send(record)
    assert lengths(bench.job()) == (3600, 3600, 3600)
