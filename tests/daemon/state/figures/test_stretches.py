"""Slot time comes out as each scheduler accounts for it, watched or not."""

import random

import pytest
from msgspec.structs import replace

from drmon_schemas.enums import JobState, Scope
from drmon_schemas.gpus import GpuClaim
from drmon_schemas.jobs import Stretch
from drmon_schemas.reports import PollsMissed, ReservationChanged
from drmon_schemas.resources import Limits, ReservationInfo
from tests.harness.daemon.bench import Bench
from tests.harness.daemon.runner import Runner
from tests.harness.reports import T0, ended, running, shares

FREED = {"suspension_frees_slots": True}
SUSPENDED = {"state": JobState.SUSPENDED}


def laid_out(job):
    began = job.attempts[0].stretches[0].start
    return [
        (s.start - began, s.finish and s.finish - began, s.slots, s.suspended_time)
        for s in job.attempts[0].stretches
    ]


def test_a_suspension_that_frees_slots_is_not_charged(bench):
    times = {"reserved_start_time": bench.now, "reserved_end_time": bench.now + 999}
    bench.send(ReservationChanged(ReservationInfo(reservation_id="r", reserved_slots=8, **times)))
    gpu = [GpuClaim("node1", "0", share=0.5)]
    limit = Limits(wallclock_limit=100)
    job = Runner(bench, slots=8, reservation_id="r", allocated_gpus=gpu, enforced=limit)
    job.work(10, cpus=8)
    bench.wait(4)
    job.poll(suspended_time=4, **SUSPENDED, **FREED).work(20, cpus=0)
    assert (bench.machine("node1").slots_used, bench.reservation("r").used_slots) == (0, 0)
    assert (bench.job().slot_time, bench.job().wallclock_remaining) == (80, 90)
    bench.wait(20)
    job.cpu += 80
    job.poll(suspended_time=34, **FREED).end()
    shown = bench.job()
    assert laid_out(shown) == [(0, 10, 8, 0), (10, 44, 8, 34), (44, 54, 8, 0)]
    assert (shown.slot_time, shown.gpu_time, shown.suspended_time) == (160, 10, 34)
    assert (shown.efficiency.cpu, shown.efficiency.wallclock, shown.wallclock_time) == (1, 0.2, 54)
    assert bench.reservation("r").used_slot_time == 160


def test_a_suspension_that_keeps_slots_is_charged_but_is_no_waste(bench):
    job = Runner(bench, slots=2, planned_duration=100).work(20, cpus=2)
    job.poll(**SUSPENDED).work(30, cpus=0)
    assert bench.machine("node1").slots_used == 2
    job.poll().work(10, cpus=2).end()
    shown = bench.job()
    assert (shown.slot_time, shown.suspended_time) == (120, 30)
    assert (shown.efficiency.cpu, shown.efficiency.wallclock) == (1, 0.6)


def test_a_record_that_waited_in_an_outbox_is_dated_by_its_poll(bench):
    polls = [(running(**SUSPENDED), T0 + 15), (running(), T0 + 18)]
    bench.wait(500)
    bench.send(running(), *(replace(record, time=time) for record, time in polls))
    assert laid_out(bench.job()) == [(0, 5, 1, 0), (5, 8, 1, 3), (8, None, 1, 0)]


def from_accounting(seconds, slots, **fields):
    job = {"slots": slots, "planned_duration": 120, **FREED}
    times = {"start": T0, "finish": T0 + seconds, "dispatch_time": T0}
    return ended(scope=Scope.ATTEMPT, job=job, **times, **fields)


@pytest.mark.parametrize("seed", range(30))
def test_whole_seconds_in_the_books_stay_whole_wherever_polls_put_the_suspension(bench, seed):
    draw = random.Random(seed)
    gpu = [GpuClaim("node1", "0", share=1)]
    report = {"slots": 4, "allocated_gpus": gpu, "start_time": T0, "dispatch_time": T0, **FREED}
    bench.send(
        replace(running(**report), time=T0),
        replace(running(**report, **SUSPENDED), time=T0 + draw.random()),
        replace(running(**report, suspended_time=5), time=T0 + 5 + draw.random()),
    )
    bench.send(from_accounting(7, 4, suspended_time=6))
    job = bench.job()
    assert (job.slot_time, job.gpu_time, job.suspended_time) == (4, 1, 6)


def test_a_suspension_that_only_accounting_tells_of(bench):
    bench.send(from_accounting(148, 8, cpu=72, suspended_time=130))
    job = bench.job()
    assert (job.slot_time, job.suspended_time) == pytest.approx((144, 130))
    assert (job.efficiency.cpu, job.efficiency.wallclock) == (0.5, 0.15)


def test_suspended_time_is_unknown_if_neither_polls_nor_the_record_cover_it(bench):
    bench.send(ended("1"), ended("2", suspended_time=0), ended("3", suspended_time=3))
    bench.send(ended("4", suspended_time=3, floors=("suspendedTime",)))
    assert [bench.job(job_id).suspended_time for job_id in "1234"] == [None, 0, 3, None]


BOTH, FIRST = shares(node1=32, node2=32), shares(node1=32)
SIZES = [
    Stretch(start=T0, finish=T0 + 31, slots=64, machines=shares(node1=None, node2=None)),
    Stretch(start=T0 + 31, finish=T0 + 41, slots=32, machines=shares(node1=None)),
]


@pytest.mark.parametrize("polls", [0, 1, 2])
def test_a_resized_job_is_charged_for_each_size(bench, polls):
    seen = [running(at=T0, on={"node1": 32, "node2": 32})]
    seen.append(running(at=T0, on={"node1": 32}, resize_time=T0 + 31))
    bench.wait(21)
    bench.send(*seen[:polls])
    if polls == 2:
        assert (bench.job().slot_time, bench.job().allocated_machines) == (2304, FIRST)
    bench.send(from_accounting(41, 32, cpu=1152, stretches=SIZES))
    job = bench.job()
    assert (job.slot_time, job.efficiency.cpu) == (2304, 0.5)
    assert laid_out(job) == [(0, 31, 64, 0), (31, 41, 32, 0)]
    assert job.attempts[0].allocated_machines == (BOTH if polls else SIZES[0].machines)


def test_a_job_that_shrank_after_the_last_poll_has_no_slot_time_until_the_books_say_when(bench):
    bench.send(running(at=T0, on={"node1": 32, "node2": 32}))
    polled_end = from_accounting(41, 32, cpu=1152)
    polled_end.job.allocated_machines = FIRST
    bench.send(polled_end)
    assert (bench.job().slot_time, bench.job().efficiency.cpu) == (None, None)
    bench.send(from_accounting(41, 32, cpu=1152, stretches=SIZES))
    assert bench.job().slot_time == 2304


def test_a_size_that_nobody_saw_leaves_slot_time_unknown(bench):
    bench.wait(21)
    bench.send(running(at=T0, on={"node1": 32}, resize_time=T0 + 31))
    assert laid_out(bench.job()) == [(0, 31, None, 0), (31, None, 32, 0)]
    assert bench.job().slot_time is None


@pytest.mark.parametrize("frees", [True, False])
def test_any_suspensions_add_up_however_they_fall_between_polls(frees):
    for seed in range(20):
        dice, bench, suspended, stopped = random.Random(seed), Bench(), 0, False
        job, step = Runner(bench, slots=3), 10 if frees else 1
        for second in range(1, 601):
            bench.now += 1
            suspended += stopped
            stopped ^= dice.random() < 0.3
            if second % step == 0:
                counted = {"suspended_time": suspended, **FREED} if frees else {}
                job.poll(**counted, **SUSPENDED if stopped else {})
        shown = bench.job()
        assert shown.suspended_time == pytest.approx(suspended), seed
        assert shown.slot_time == pytest.approx(3 * (600 - frees * suspended)), seed
        assert len(shown.attempts[0].stretches) <= 101


@pytest.mark.parametrize("requeued", [False, True])
def test_an_end_that_is_dated_at_the_suspension_loses_no_slot_time(bench, requeued):
    """This is how Slurm records a suspended job that is cancelled or requeued."""
    job = Runner(bench, slots=8).work(10)
    bench.wait(4)
    job.poll(suspended_time=4, **SUSPENDED, **FREED).work(10, cpus=0)
    ends = {"scope": Scope.ATTEMPT, "start": job.start, "dispatch_time": job.start}
    if requeued:
        bench.send(ended(final=False, finish=bench.now, job=FREED, **ends))
        assert bench.job().slot_time == 80
    bench.send(ended(final=not requeued, finish=job.start + 10, suspended_time=0, **ends))
    assert (bench.job().slot_time, bench.job().suspended_time) == (80, 0)


def test_a_requeue_ends_a_second_suspension_that_its_record_does_not_count(bench):
    job = Runner(bench, slots=8).work(20)
    job.poll(suspended_time=10, **FREED).work(10)
    job.poll(suspended_time=10, **SUSPENDED, **FREED).work(20, cpus=0)
    ends = {"scope": Scope.ATTEMPT, "start": job.start, "dispatch_time": job.start}
    bench.send(ended(final=False, finish=bench.now, job={"suspended_time": 10, **FREED}, **ends))
    assert (bench.job().slot_time, bench.job().suspended_time) == pytest.approx((160, 30))


@pytest.mark.parametrize(
    ("afterwards", "known"), [("ended", 10), ("running", 10), ("suspended", 70)]
)
def test_a_gap_in_the_polls_makes_an_uncounted_suspension_unknown(bench, afterwards, known):
    job = Runner(bench).work(10)
    job.poll(**SUSPENDED).work(10, cpus=0)
    last_poll = bench.now
    job.work(60, cpus=0)
    bench.send(PollsMissed(last_poll))
    if afterwards != "ended":
        job.poll(**SUSPENDED if afterwards == "suspended" else {})
    job.end()
    shown = bench.job()
    assert shown.suspended_time is None
    assert sum(stretch.suspended_time for stretch in shown.attempts[0].stretches) == known
