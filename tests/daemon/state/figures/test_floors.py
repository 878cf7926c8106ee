"""Each total is exact, a floor or unknown, whatever the others are."""

import pytest

from drmon_schemas.enums import Scope
from drmon_schemas.reports import StepFacts
from tests.harness.daemon.bench import SCHEDULER, host
from tests.harness.daemon.runner import MIB
from tests.harness.reports import T0, ended, line, running, task, task_ended

FIGURES = {"peak_memory": 5 * MIB, "read_bytes": 7, "written_bytes": 7, "oom_kills": 0}
TWO_HOSTS = running(on={"node1": 1, "node2": 1})


def bounds(held, ceiling):
    return {"job_peak_memory": held * MIB, "job_peak_ceiling": ceiling and ceiling * MIB}


def end_on_host(bench, *args, on="node1", **fields):
    bench.send(task_ended("1", *args, on=on, **{"floors": ()} | fields), sender=host(on))


def test_an_end_that_the_host_read_needs_no_accounting_record(bench):
    bench.send(running())
    end_on_host(bench, cpu=4, **FIGURES, **bounds(305, 309))
    bench.send(ended(cpu=None, scope=Scope.ATTEMPT))
    job = bench.job()
    assert (job.cpu_time, job.peak_memory, job.oom_kills) == (4, 305 * MIB, 0)
    assert (job.floors, job.sampled, job.partial) == ((), False, False)


@pytest.mark.parametrize("said", [None, ("cpuTime", "peakMemory", "readBytes", "writtenBytes")])
def test_a_record_clears_only_the_marks_of_figures_that_it_has(bench, said):
    bench.send(running())
    end_on_host(bench, cpu=3, floors=said, **FIGURES)
    bench.send(ended(cpu=None, scope=Scope.ATTEMPT))
    assert bench.job().floors == ("cpuTime", "peakMemory", "readBytes", "writtenBytes")
    bench.send(ended(cpu=4, peak_memory=20 * MIB, scope=Scope.ATTEMPT))
    job = bench.job()
    assert (job.cpu_time, job.peak_memory) == (4, 20 * MIB)
    assert job.floors == ("peakMemory", "readBytes", "writtenBytes")
    assert bench.events()[-1] == "ATTRIBUTE_CHANGE DONE"


def test_a_killed_jobs_recorded_cpu_time_is_a_floor(bench):
    bench.send(running(), ended(cpu=2, floors=("cpuTime",), cause="CANCELLED", scope=Scope.ATTEMPT))
    job = bench.job()
    assert (job.cpu_time, job.floors, job.attempts[0].floors) == (2, ("cpuTime",), ("cpuTime",))
    assert job.partial
    end_on_host(bench, cpu=6)
    assert (bench.job().cpu_time, bench.job().floors, bench.job().partial) == (6, (), False)


def test_a_figure_that_another_source_refutes_is_not_exact(bench):
    bench.send(running())
    bench.sample(task(cpu=9))
    bench.send(ended(cpu=4))
    assert (bench.job().cpu_time, bench.job().floors) == (9, ("cpuTime",))


def test_a_job_that_ended_before_its_hosts_last_word_has_floors(bench):
    bench.send(running())
    bench.sample(task(cpu=3, floors=(), **FIGURES, **bounds(5, 5)))
    assert bench.job().floors == ()
    bench.send(ended(cpu=None, scope=Scope.ATTEMPT))
    assert bench.job().floors == ("cpuTime", "peakMemory", "readBytes", "writtenBytes")


def test_a_running_jobs_totals_are_floors_while_a_host_is_unheard(bench):
    bench.send(TWO_HOSTS)
    bench.sample(task(cpu=3))
    assert bench.job().floors == ("cpuTime",)
    bench.sample(task("1", "1.node2", "node2", cpu=2), sender=SCHEDULER)
    assert bench.job().floors == ("cpuTime",)
    bench.sample(task("1", "1.node2", "node2", cpu=2))
    assert bench.job().floors == ()
    bench.wait(60)
    assert bench.job().floors == bench.job().tasks[0].floors == ("cpuTime",)


@pytest.mark.parametrize(
    ("ceiling", "recorded", "peak", "exact"),
    [
        *((310, None, 300, True), (400, None, 300, False), (None, None, 300, False)),
        *((400, 395, 395, True), (None, 700, 700, False)),
        # A recorded peak that the host rules out may be of mapped files, or the host be wrong.
        *((310, 700, 300, False), (400, 700, 300, False)),
    ],
)
def test_a_peak_is_exact_if_little_more_was_possible(bench, ceiling, recorded, peak, exact):
    bench.send(running())
    end_on_host(bench, cpu=1, **bounds(300, ceiling))
    bench.send(ended(cpu=1, peak_memory=recorded and recorded * MIB))
    job = bench.job()
    assert (job.peak_memory, job.floors == ()) == (peak * MIB, exact)


def test_a_recorded_peak_within_close_bounds_is_the_better_figure(bench):
    bench.send(running())
    end_on_host(bench, cpu=1, **bounds(139, 152))
    bench.send(ended(cpu=1, peak_memory=151 * MIB))
    assert (bench.job().peak_memory, bench.job().floors) == (151 * MIB, ())


def test_files_that_the_host_saw_mapped_are_no_part_of_a_recorded_peak(bench):
    bench.send(running())
    seen = {"peak_memory": 10 * MIB, "mapped_files": 280 * MIB, "floors": ("peakMemory",)}
    end_on_host(bench, cpu=1, **seen, **bounds(10, 370))
    bench.send(ended(cpu=1, peak_memory=291 * MIB))
    job = bench.job()
    assert job.peak_memory == job.tasks[0].peak_memory == 11 * MIB
    assert job.floors == ("peakMemory",)


@pytest.mark.parametrize(("source", "exact"), [("proc", False), ("cgroup", True)])
def test_cpu_time_that_only_the_books_have_shows_a_process_that_proc_missed(bench, source, exact):
    bench.send(running())
    end_on_host(bench, cpu=0.01, source=source, **bounds(1, 3))
    bench.send(ended(cpu=0.9))
    assert ("peakMemory" not in bench.job().floors) == exact


def test_a_ceiling_from_before_the_last_task_ended_is_none(bench):
    bench.send(running())
    end_on_host(bench, "0.0", finish=T0 + 30, **bounds(300, 300))
    end_on_host(bench, "batch.0", **bounds(300, None))
    bench.send(ended(scope=Scope.ATTEMPT))
    assert bench.job().floors == ("peakMemory",)


@pytest.mark.parametrize(("together", "peak", "floors"), [(1, 400, ()), (0, 300, ("peakMemory",))])
def test_hosts_peaks_add_up_only_if_they_were_seen_together(bench, together, peak, floors):
    bench.send(TWO_HOSTS)
    for name, on, held in (("master", "node1", 100), ("1.node2", "node2", 300)):
        bench.sample(task("1", name, on, memory=held * MIB * together, **bounds(held, held)))
    assert (bench.job().peak_memory, bench.job().floors) == (peak * MIB, floors)


@pytest.mark.parametrize(("began", "floors"), [(T0 + 11, ()), (T0 + 110, ("cpuTime",))])
def test_steps_may_have_passed_on_a_host_before_its_agent_started(bench, began, floors):
    bench.send(TWO_HOSTS)
    bench.wait(100)
    bench.sample(task(task_id="batch.0", cpu=1), watching_since=T0 + 100)
    bench.sample(task("1", "7.1", "node2", began, cpu=2), watching_since=T0 + 100)
    assert bench.job().floors == floors


@pytest.mark.parametrize("returns", [True, False])
def test_a_silent_host_may_have_run_steps_though_it_was_idle(bench, returns):
    bench.send(TWO_HOSTS)
    bench.sample(on="node2", idle=["1"], watching_since=T0)
    for _ in range(4):
        bench.wait(10)
        bench.sample(task(task_id="batch.0", cpu=1))
    assert bench.job().floors == ("cpuTime",)
    if returns:
        bench.sample(on="node2", idle=["1"], watching_since=T0)
    end_on_host(bench, "batch.0", cpu=1, finish=bench.now)
    bench.send(ended(cpu=None, scope=Scope.ATTEMPT, finish=bench.now))
    assert bench.job().floors == (() if returns else ("cpuTime",))


def test_a_job_that_its_host_only_saw_idle_may_have_run_all_the_same(bench):
    bench.send(running())
    bench.sample(on="node1", idle=["1"])
    assert (bench.job().cpu_time, bench.job().floors) == (0, ())
    bench.send(ended(cpu=None, scope=Scope.ATTEMPT))
    assert (bench.job().floors, bench.job().efficiency.cpu) == (("cpuTime",), None)


def test_a_host_is_not_idle_if_a_steps_record_names_it(bench):
    bench.send(TWO_HOSTS)
    bench.sample(task(task_id="batch.0", cpu=1))
    bench.sample(on="node2", idle=["1"])
    for step, floors in (("extern", ()), ("0", ("cpuTime",))):
        facts = StepFacts(machines=["node2"])
        bench.send(line("1", step, "node2", cpu=0.01, scope=Scope.STEP, step=facts))
        assert bench.job().floors == floors


def test_tasks_with_records_of_their_own_are_exact_once_the_last_has_come(bench):
    bench.send(TWO_HOSTS, line(task_id="1.node2", on="node2", cpu=5))
    bench.sample(task(cpu=1))
    assert bench.job().floors == ("cpuTime",)
    bench.send(ended(cpu=2, scope=Scope.TASK_OR_ATTEMPT))
    assert (bench.job().cpu_time, bench.job().floors) == (7, ())


def test_an_id_that_is_only_its_owners_word_charges_nobody_elses_job(bench):
    bench.send(running("1"), running("2", job_owner="bob"))
    bench.sample(*(task(job_id, cpu=5, unverified=True) for job_id in "123"))
    assert (bench.job("1").cpu_time, bench.job("2").cpu_time) == (5, None)
    assert not bench.cluster.jobs.with_id("3")
