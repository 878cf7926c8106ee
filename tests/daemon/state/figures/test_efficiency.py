import pytest

from drmon_schemas.enums import Benchmark, JobState, Origin, ReservationState
from drmon_schemas.jobs import Efficiency, Origins
from drmon_schemas.reports import ReservationChanged, ReservationGone
from drmon_schemas.resources import Limits, MachineInfo, ReservationInfo, SpeedRating
from tests.harness.daemon.bench import Bench, host
from tests.harness.daemon.runner import MIB, Runner
from tests.harness.reports import ended, running, task, waiting

PLAN = {"planned_duration": 1000, "planned_memory": 400 * MIB}


def test_use_is_measured_against_the_plan(bench):
    origins = Origins(planned_duration=Origin.INHERITED)
    job = Runner(bench, slots=4, origins=origins, **PLAN).work(100, cpus=1)
    bench.wait(9)
    assert bench.job().efficiency == Efficiency(cpu=0.25, memory=0.25, wallclock=None)
    bench.wait(-9)
    job.work(100, cpus=3).end()
    shown = bench.job()
    assert shown.efficiency == Efficiency(cpu=0.5, memory=0.25, wallclock=0.2)
    assert (shown.planned_duration, shown.origins) == (1000, origins)


def test_with_no_plan_the_enforced_limits_serve(bench):
    Runner(bench, enforced=Limits(wallclock_limit=200, memory_limit=200 * MIB)).work(100).end()
    assert bench.job().efficiency == Efficiency(cpu=1, memory=0.5, wallclock=0.5)


def test_a_waiting_job_has_a_plan_and_no_efficiency(bench):
    bench.send(waiting(**PLAN))
    assert (bench.job().planned_duration, bench.job().efficiency) == (1000, None)


def test_a_silent_host_leaves_none_until_its_counters_are_read_again(bench):
    job = Runner(bench, **PLAN).work(100, cpus=0.5).work(100, cpus=0.5, sampled=False)
    assert bench.job().efficiency == Efficiency()
    job.work(10, cpus=0.5).end()
    assert bench.job().efficiency == Efficiency(cpu=0.5, memory=0.25, wallclock=0.21)


def test_none_is_worked_out_from_a_floor(bench):
    Runner(bench, **PLAN).work(100, cpus=0.5).end(sampled=False, floors=("cpuTime",))
    assert (bench.job().cpu_time, bench.job().peak_memory) == (50, 100 * MIB)
    assert bench.job().efficiency == Efficiency(wallclock=0.1)


def test_the_rest_of_a_whole_core_is_not_held_against_a_job(bench):
    Runner(bench, slots=2, spare_slots=1).work(100).end()
    job = bench.job()
    assert (job.efficiency.cpu, job.spare_slots, job.slot_time) == (1, 1, 200)


def test_a_host_that_is_not_measured_leaves_none(bench):
    bench.send(running(at=(start := bench.now), on={"node1": 1, "node2": 1}, **PLAN))
    for step in range(1, 5):
        bench.wait(10)
        bench.sample(task(start=start, cpu=10 * step, memory=MIB))
    assert bench.job().efficiency == Efficiency()


def rate(bench, name, benchmark, value):
    bench.fold.machine(host(name), MachineInfo(name=name, rating=SpeedRating(benchmark, value)))


def test_cpu_time_is_normalised_by_the_rating_that_each_host_had(bench):
    rate(bench, "node1", Benchmark.SI00, 2500)
    rate(bench, "node2", Benchmark.HEPSCORE23, 20)
    for job_id, other in (("1", "node2"), ("2", "node3")):
        bench.send(running(job_id, on={"node1": 1, other: 1}))
        bench.sample(task(job_id, cpu=3))
        bench.sample(task(job_id, "1.x", other, cpu=5))
    rate(bench, "node1", Benchmark.HS06, 99)
    assert bench.job("1").normalized_cpu_time == 3 * 10 + 5 * 20
    assert bench.job("2").normalized_cpu_time is None


def test_a_job_keeps_its_changes_of_state(bench):
    began = bench.now
    for report in (waiting(state=JobState.QUEUED_HELD), running(state=JobState.SUSPENDED), ended()):
        bench.send(report, report)
        bench.wait(10)
    changes = [(c.time - began, c.job_state) for c in bench.job().state_changes]
    assert changes == [(0, "QUEUED_HELD"), (10, "SUSPENDED"), (20, "DONE")]


def reserve(bench, start, slots=8):
    times = {"reserved_start_time": start, "reserved_end_time": start + 1000}
    bench.send(
        ReservationChanged(ReservationInfo(reservation_id="r", reserved_slots=slots, **times))
    )


def slot_times(info):
    return info.reserved_slot_time, info.used_slot_time


def test_a_reservation_counts_slot_time_through_a_resize_to_its_end(bench):
    start = bench.now + 50
    reserve(bench, start)
    bench.wait(50)
    assert slot_times(bench.reservation("r")) == (0, 0)
    job = Runner(bench, slots=2, reservation_id="r").work(100)
    assert slot_times(bench.reservation("r")) == (800, 200)
    job.end()
    reserve(bench, start, slots=4)
    Runner(bench, "2", slots=3, reservation_id="r").work(100)
    assert slot_times(bench.reservation("r")) == (1200, 500)
    bench.wait(5000)
    bench.send(ReservationGone("r", ReservationState.EXPIRED))
    [past] = bench.cluster.changes.ended_reservations
    assert slot_times(past) == (800 + 4 * 900, 200 + 3 * 900)


def test_a_reservation_that_is_older_than_the_store_counts_from_when_it_was_seen():
    bench = Bench(scheduler=False)
    seen = bench.now
    reserve(bench, seen - 500)
    bench.send(running(at=seen - 400, reservation_id="r"))
    bench.wait(100)
    info = bench.reservation("r")
    assert (info.counted_since, *slot_times(info)) == pytest.approx((seen, 800, 100))
