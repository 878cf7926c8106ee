import pytest

from drmon_daemon.state.model import MAX_MISSES
from drmon_schemas.enums import Scope
from drmon_schemas.reports import StepFacts, TasksMissed
from tests.harness.daemon.bench import host
from tests.harness.daemon.runner import MIB
from tests.harness.reports import T0, ended, line, running, task, task_ended


def seen(bench, task_id, on="node1", **fields):
    """A task whose end its host has read."""
    usual = {"step_id": task_id.partition(".")[0], "floors": (), "oom_kills": 0}
    bench.send(task_ended("1", task_id, on, **usual | fields), sender=host(on))


def recorded(step_id, facts, start=T0 + 12, **fields):
    return line("1", step_id, start=start, scope=Scope.STEP, step=facts, **fields)


def job_end(**fields):
    return ended(task_id="batch.0", scope=Scope.ATTEMPT, **{"cpu": None} | fields)


def test_hosts_alone_give_steps(bench):
    bench.send(running())
    bench.sample(task(task_id="batch.0", step_id="batch", cpu=1, floors=()))
    for rank, status in enumerate((0, 3)):
        figures = {"cpu": 2 + rank, "peak_memory": (9 - rank) * MIB, "exit_status": status}
        seen(bench, f"0.{rank}", start=T0 + 12, finish=T0 + 15 + rank, step_name="sim", **figures)
    script, step = bench.job().steps
    assert (script.step_id, script.state, script.finish_time) == ("batch", "RUNNING", None)
    assert (step.name, step.state, step.cause, step.exit_status) == (
        "sim",
        "FAILED",
        "NONZERO_EXIT",
        3,
    )
    assert (step.start_time, step.finish_time, step.task_count) == (T0 + 12, T0 + 16, 2)
    assert (step.cpu_time, step.peak_memory, step.floors) == (5, 9 * MIB, ())
    assert bench.job().failed_steps == [step]


def test_a_step_that_no_source_says_the_end_of_is_undetermined(bench):
    bench.send(running())
    seen(bench, "0.0", floors=("cpuTime", "oomKills"), cpu=1)
    [step] = bench.job().steps
    assert (step.state, step.floors, step.oom_kills) == ("UNDETERMINED", ("cpuTime",), None)


def test_records_alone_give_steps_and_their_sum(bench):
    facts = StepFacts(name="burn", exit_status=0, machines=["node1"], task_count=1)
    bench.send(running(), recorded("0", facts, cpu=3, peak_memory=7 * MIB))
    assert (bench.job().cpu_time, bench.job().floors) == (3, ("cpuTime", "peakMemory"))
    bench.send(job_end(cpu=4))
    job = bench.job()
    [step] = job.steps
    assert (step.name, step.state, step.cpu_time, step.floors) == (
        "burn",
        "DONE",
        3,
        ("peakMemory",),
    )
    assert (job.cpu_time, job.peak_memory, job.floors) == (4, 7 * MIB, ("peakMemory",))
    assert job.tasks == []


def test_a_step_that_its_host_charged_to_the_script_counts_once(bench):
    bench.send(running(), recorded("0", StepFacts(exit_status=0), cpu=3))
    seen(bench, "batch.0", cpu=4, unattributed_cpu_time=3)
    bench.send(job_end())
    job = bench.job()
    assert (job.cpu_time, job.floors) == (4, ())
    assert [(s.step_id, s.state, s.cpu_time) for s in job.steps] == [
        ("batch", "DONE", 1),
        ("0", "DONE", 3),
    ]


def test_a_step_with_a_host_that_has_no_agent_has_floors(bench):
    bench.send(running(on={"node1": 1, "node2": 1}))
    seen(bench, "0.0", cpu=2, peak_memory=MIB, exit_status=0)
    [step] = bench.job().steps
    assert (step.state, step.task_count, step.floors) == (
        "UNDETERMINED",
        None,
        ("cpuTime", "peakMemory"),
    )
    facts = StepFacts(exit_status=0, machines=["node1", "node2"], task_count=2)
    bench.send(recorded("0", facts, cpu=4))
    [step] = bench.job().steps
    assert (step.state, step.cpu_time, step.floors) == ("DONE", 4, ("peakMemory",))


def test_a_kill_for_memory_shows_on_a_job_whose_script_succeeds(bench):
    bench.send(running())
    for number in range(12):
        seen(bench, f"{number}.0", start=T0 + 11 + number, exit_status=1)
    seen(bench, "12.0", start=T0 + 30, oom_kills=1, terminating_signal="SIGKILL")
    assert bench.events()[-1] == "ATTRIBUTE_CHANGE RUNNING"
    bench.send(job_end())
    job = bench.job()
    assert (job.job_state, job.annotation) == ("DONE", "step 12 was killed for lack of memory")
    assert (job.failed_steps[0].cause, len(job.failed_steps), job.failed_step_count) == (
        "MEMORY_LIMIT",
        10,
        13,
    )


def test_a_script_that_fails_with_its_step_has_failed_for_memory(bench):
    bench.send(running(), job_end(status=1))
    assert bench.job().job_sub_state == "NONZERO_EXIT"
    bench.send(recorded("0", StepFacts(cause="MEMORY_LIMIT")))
    job = bench.job()
    assert (job.job_state, job.job_sub_state, job.exit_status) == ("FAILED", "MEMORY_LIMIT", 1)
    assert (job.oom_kills, "oomKills" in job.floors) == (1, True)
    assert bench.events()[-1] == "ATTRIBUTE_CHANGE FAILED"


def test_a_later_failure_is_not_put_down_to_an_earlier_kill(bench):
    bench.send(running(), recorded("0", StepFacts(cause="MEMORY_LIMIT")))
    bench.send(recorded("1", StepFacts(exit_status=2), start=T0 + 30), job_end(status=2))
    job = bench.job()
    assert (job.job_sub_state, job.annotation) == (
        "NONZERO_EXIT",
        "step 0 was killed for lack of memory",
    )


def test_each_attempt_has_its_own_steps(bench):
    bench.send(running(), recorded("0", StepFacts(cause="CANCELLED"), finish=T0 + 14))
    bench.send(running(at=T0 + 15), recorded("0", StepFacts(exit_status=0), start=T0 + 16))
    assert [(s.attempt, s.state) for s in bench.job().steps] == [(1, "FAILED"), (2, "DONE")]


def test_a_step_that_is_cancelled_with_its_job_has_not_failed_by_itself(bench):
    bench.send(running(), recorded("9", StepFacts(cause="CANCELLED"), finish=T0 + 20))
    bench.send(recorded("10", StepFacts(cause="CANCELLED")), recorded("batch", StepFacts()))
    bench.send(job_end(cause="CANCELLED"))
    assert [step.step_id for step in bench.job().steps] == ["batch", "9", "10"]
    assert [step.step_id for step in bench.job().failed_steps] == ["9"]


def test_a_step_that_no_host_charged_to_anyone_leaves_a_floor(bench):
    bench.send(running(), recorded("0", StepFacts(exit_status=0), cpu=0.5))
    seen(bench, "batch.0", cpu=0.25)
    assert (bench.job().cpu_time, bench.job().floors) == (0.5, ("cpuTime",))


def missed(bench, *step_ids, on="node1", covered):
    record = TasksMissed(job_id="1", time=bench.now, step_ids=list(step_ids), covered=covered)
    bench.send(record, sender=host(on))


WHOLE = {"cpu": 1, "job_peak_memory": 4 * MIB, "job_peak_ceiling": 4 * MIB, "exit_status": 0}


@pytest.mark.parametrize("when", ["before its job is named", "while it runs", "after its end"])
def test_a_missed_step_on_a_host_with_no_lasting_task_leaves_floors(bench, when):
    if when == "before its job is named":
        missed(bench, "1", on="node2", covered=False)
    bench.send(running(on={"node1": 1, "node2": 1}))
    seen(bench, "batch.0", **WHOLE)
    seen(bench, "0.1", "node2", **WHOLE)
    if when == "while it runs":
        missed(bench, "1", on="node2", covered=False)
    bench.send(job_end())
    if when == "after its end":
        assert bench.job().floors == ()
        bench.wait(9)
        missed(bench, "1", on="node2", covered=False)
        assert bench.events()[-1] == "ATTRIBUTE_CHANGE DONE"
    job = bench.job()
    assert job.floors == ("cpuTime", "peakMemory")
    assert (job.steps[-1].step_id, job.steps[-1].machines) == ("1", ["node2"])


def test_a_missed_step_is_listed_though_the_jobs_cgroup_has_its_use(bench):
    bench.send(running(on={"node1": 1, "node2": 1}))
    missed(bench, "0", "1", covered=True)
    seen(bench, "1+1.1", "node2", **WHOLE)
    seen(bench, "batch.0", **WHOLE)
    bench.send(job_end())
    job = bench.job()
    assert job.floors == ()
    assert [(s.step_id, s.state, s.cpu_time, s.floors) for s in job.steps[1:]] == [
        ("0", "UNDETERMINED", None, ()),
        ("1+1", "UNDETERMINED", 1, ("cpuTime",)),
    ]


@pytest.mark.parametrize(("missed_on", "blamed"), [("node1", []), ("node2", ["batch"])])
def test_a_kill_that_may_be_a_missed_steps_is_not_blamed_on_the_script(bench, missed_on, blamed):
    bench.send(running(on={"node1": 1, "node2": 1}))
    missed(bench, "0", on=missed_on, covered=True)
    seen(bench, "batch.0", cpu=1, oom_kills=1, exit_status=0)
    bench.send(job_end())
    job = bench.job()
    assert (job.oom_kills, [step.step_id for step in job.failed_steps]) == (1, blamed)


def test_a_flood_of_missed_steps_is_bounded_and_still_leaves_floors(bench):
    bench.send(running())
    seen(bench, "batch.0", **WHOLE)
    for first in range(0, 1000, 100):
        missed(bench, *map(str, range(first, first + 100)), covered=first < 500)
    assert len(bench.cluster.newest("1").misses) == MAX_MISSES + 1
    assert "peakMemory" in bench.job().floors
