"""Why a job ended, from what its scheduler and its hosts report."""

import pytest

from drmon_schemas.directives import DirectiveForm
from drmon_schemas.enums import JobState, SubState
from drmon_schemas.jobs import JobTemplate
from drmon_schemas.reports import JobGone, MachineChanged, TasksMissed
from drmon_schemas.resources import Limits, MachineInfo
from tests.harness.daemon.bench import host
from tests.harness.daemon.past import past, past_end
from tests.harness.reports import running, task, task_ended, waiting

MIB = 2**20
TWO = {"node1": 2, "node2": 2}
KILLED, TERMINATED = {"terminating_signal": "SIGKILL"}, {"terminating_signal": "SIGTERM"}


class Job:
    """Job 1. Its ranks 0 and 1 are on its first host, and any others on its last."""

    def __init__(self, bench, on=None, **fields):
        self.bench, self.start, self.hosts = bench, bench.now, list(on or ["node1"])
        bench.send(running(at=self.start, on=on, **fields))
        bench.sample(self.script())
        bench.wait(30)

    def script(self, **fields):
        return task("1", "batch.0", self.hosts[0], self.start, step_id="batch", **fields)

    def script_ends(self, **fields):
        self._ends("batch.0", self.hosts[0], step_id="batch", **fields)

    def rank_ends(self, rank, step="0", after=0.1, **fields):
        self.bench.now += after
        on = self.hosts[-(rank > 1)]
        self._ends(f"{step}.{rank}", on, rank=rank, step_id=step, **fields)

    def _ends(self, task_id, on, **fields):
        began = self.start + (task_id != "batch.0") * (1 + int(task_id[0] == "1"))
        record = task_ended("1", task_id, on, began, finish=self.bench.now, **fields)
        self.bench.send(record, sender=host(on))

    def end(self, status=None, cause=None, **how):
        self.bench.end(self.start, status, cause, **how)


def ranks(finding):
    return [each.rank for each in finding.tasks]


def memory(mib, **more):
    return {"enforced": Limits(memory_limit=mib * MIB), "planned_memory": mib * MIB, **more}


def test_a_memory_kill_names_the_rank_and_its_hosts_limit_and_explains_the_rest(judged):
    per_node = DirectiveForm(limit="memory_limit", text="#node {}", unit=MIB, parts=2)
    job, limit = Job(judged, TWO, **memory(800, directives=[per_node])), {"memory_limit": 400 * MIB}
    # The cgroup that the ranks share has its kill counted for the wrong one.
    job.rank_ends(3, **KILLED, **limit, oom_kills=0)
    job.rank_ends(2, **TERMINATED, **limit, oom_kills=1)
    job.rank_ends(0, exit_status=1, **limit)
    judged.step_ends("batch", job.start + 1, exit_status=1)
    job.end(1)
    found = judged.only("OUT_OF_MEMORY")
    assert found.summary == (
        "Rank 3 of step 0 on node2 was killed for lack of memory, "
        "with a limit of 400MiB for the job on that node."
    )
    assert "`#node 800`" in found.advice and (ranks(found), found.machines) == ([3], ["node2"])
    assert judged.job().job_sub_state == "MEMORY_LIMIT"


def test_a_steps_own_limit_is_not_mended_by_the_jobs_line(judged):
    job = Job(judged, **memory(800))
    job.rank_ends(0, **KILLED, memory_limit=64 * MIB, oom_kills=1)
    assert judged.only("OUT_OF_MEMORY").summary.endswith("of 64.0MiB; the job is still running.")
    job.rank_ends(0, step="1", after=30, exit_status=0, memory_limit=800 * MIB)
    job.end(0)
    found = judged.only("OUT_OF_MEMORY")
    assert "step's own limit" in found.summary and "exited with status 0" in found.summary
    assert "`" not in found.advice


@pytest.mark.parametrize(
    ("ceiling", "missed", "by_host"),
    [(100, False, True), (790, False, False), (None, False, False), (100, True, False)],
)
def test_only_a_sure_ceiling_far_below_the_limit_blames_the_host(judged, ceiling, missed, by_host):
    job = Job(judged, **memory(800))
    if missed:
        judged.send(TasksMissed(job_id="1", time=judged.now, step_ids=["0"]), sender=host("node1"))
    peak = {"job_peak_memory": 90 * MIB, "job_peak_ceiling": ceiling and ceiling * MIB}
    job.script_ends(exit_status=137, oom_kills=1, memory_limit=800 * MIB, **peak)
    job.end(137)
    found = judged.only("OUT_OF_MEMORY")
    assert ("node itself" in found.summary, "`#M 1600`" in found.advice) == (by_host, not by_host)


def test_a_hold_for_memory_outlasts_the_cancellation_that_follows(judged):
    judged.send(MachineChanged(MachineInfo(name="node1", phys_memory=960 * MIB)))
    job = Job(judged, planned_memory=800 * MIB)
    job.end(cause=SubState.MEMORY_LIMIT, final=False)
    judged.send(waiting(state=JobState.QUEUED_HELD, job_sub_state=SubState.MEMORY_LIMIT))
    found = judged.only("OUT_OF_MEMORY")
    assert "held for going over its limit of 800MiB" in found.summary
    assert found.advice.endswith("the most that it can get is `#M 960`.")
    judged.send(waiting())
    assert judged.kinds() == []
    judged.send(JobGone(job_id="1", cause=SubState.CANCELLED, cancelled_by="alice"))
    assert judged.kinds() == ["OUT_OF_MEMORY", "CANCELLED"]
    assert judged.findings()[1].summary == "It was cancelled by its owner, alice, while it waited."


@pytest.mark.parametrize(
    ("virtual", "end", "kind", "says"),
    [
        (95, {"cause": SubState.LIMIT}, "OUT_OF_MEMORY", True),
        (50, {"cause": SubState.LIMIT}, "OTHER_LIMIT", False),
        (95, {"status": 1}, "NONZERO_EXIT", True),
        (50, {"status": 1}, "NONZERO_EXIT", False),
        (95, {"status": 127}, "NONZERO_EXIT", False),
    ],
)
def test_a_failure_near_the_limit_on_virtual_memory(judged, virtual, end, kind, says):
    job = Job(judged, enforced=Limits(virtual_memory_limit=100 * MIB, wallclock_limit=600))
    judged.sample(job.script(virtual_memory=virtual * MIB))
    job.end(**end)
    assert ("had reached 95.0MiB" in judged.only(kind).summary) == says


@pytest.mark.parametrize(
    ("most", "advice"),
    [
        (None, "for example with `#T 20`"),
        (930, "the most that it can get is `#T 15`"),
        (600, "would grant no more run time than 10m"),
    ],
)
def test_a_time_limit_is_raised_no_further_than_would_be_granted(judged, most, advice):
    form = DirectiveForm(limit="wallclock_limit", text="#T {}", unit=60, most=most)
    job = Job(judged, TWO, enforced=Limits(wallclock_limit=600), directives=[form])
    job.rank_ends(0, **TERMINATED)
    job.rank_ends(1, exit_status=1)
    job.end(cause=SubState.WALLCLOCK_LIMIT, **TERMINATED)
    found = judged.only("TIME_LIMIT")
    assert found.summary == "It was stopped at its time limit of 10m." and advice in found.advice


def test_a_rank_that_crashed_long_before_the_time_limit_is_named_too(judged):
    job = Job(judged, TWO)
    job.rank_ends(2, terminating_signal="SIGSEGV")
    assert judged.kinds() == []
    judged.wait(10)
    assert ranks(judged.only("STEP_FAILED")) == [2]
    job.rank_ends(0, **TERMINATED)
    job.end(cause=SubState.WALLCLOCK_LIMIT)
    assert judged.kinds() == ["TIME_LIMIT", "STEP_FAILED"]


@pytest.mark.parametrize(
    ("first", "later", "kind", "says"),
    [
        ({"terminating_signal": "SIGSEGV"}, TERMINATED, "SIGNALLED", "SIGSEGV (a segmentation"),
        ({"exit_status": 139}, {"exit_status": 1}, "SIGNALLED", "139, which usually means SIGSEGV"),
        ({"exit_status": 3}, KILLED, "STEP_FAILED", "exited with status 3"),
        (KILLED, {"exit_status": 1}, "SIGNALLED", "killed by SIGKILL"),
    ],
)
def test_ranks_that_the_launcher_then_stops_are_not_blamed(judged, first, later, kind, says):
    job = Job(judged, TWO)
    job.rank_ends(2, **first)
    for rank in (0, 1, 3):
        job.rank_ends(rank, **later)
    judged.step_ends("0", job.start + 1, cause=SubState.CANCELLED, task_count=4, **TERMINATED)
    job.end(143)
    found = judged.only(kind)
    assert ranks(found) == [2] and found.summary.startswith("Rank 2 of step 0 on node2")
    assert says in found.summary


def test_an_mpi_rank_is_named_in_place_of_the_step_that_holds_it(judged):
    job, times = Job(judged, TWO), {"on": "node2", "start": judged.now - 20, "finish": judged.now}
    part = {"part_of": "0.0", "step_id": "mpirun"}
    judged.send(
        task_ended("1", "0.0", step_id="0", rank=0, exit_status=1, **times),
        task_ended("1", "0.0", part_of="0.0", **times),
        task_ended("1", "0.0/mpi.2", rank=2, terminating_signal="SIGBUS", **part, **times),
        task_ended("1", "0.0/mpi.3", rank=3, **TERMINATED, **part, **times),
        sender=host("node2"),
    )
    job.end(135)
    assert judged.only("SIGNALLED").summary.startswith("MPI rank 2 on node2 was killed by SIGBUS")


def test_a_helper_step_that_the_script_stops_is_no_failure(judged):
    job = Job(judged, TWO)
    job.rank_ends(0, **KILLED)
    job.rank_ends(2, **KILLED)
    judged.step_ends("0", job.start + 1, cause=SubState.CANCELLED, **KILLED)
    judged.step_ends("1", job.start + 2, cause=SubState.CANCELLED)
    job.end(0)
    assert judged.kinds() == []


@pytest.mark.parametrize(
    ("status", "kinds"),
    [(0, ["STEP_FAILED"]), (3, ["STEP_FAILED"]), (2, ["STEP_FAILED", "NONZERO_EXIT"])],
)
def test_a_failed_step_explains_only_the_exit_status_that_it_passed_on(judged, status, kinds):
    job = Job(judged)
    judged.step_ends("0", job.start + 1, name="prepare", exit_status=3, machines=["node1"])
    judged.wait(20)
    judged.step_ends("1", job.start + 31, exit_status=0)
    job.end(status)
    assert judged.kinds() == kinds
    assert judged.findings()[0].summary.startswith("Step 0 (prepare) on node1 exited with status 3")


def test_a_steps_exit_status_keeps_the_128_that_its_record_lacks(judged):
    job = Job(judged)
    job.rank_ends(0, exit_status=139)
    judged.step_ends("0", job.start + 1, exit_status=11)
    judged.step_ends("1", job.start + 2, exit_status=11)
    assert [step.exit_status for step in judged.job().steps[1:]] == [139, 11]


@pytest.mark.parametrize(
    ("status", "asked", "says"),
    [
        (1, {"error_path": "e.txt", "output_path": "o.txt"}, "error output in e.txt."),
        (1, {"error_path": "e.txt", "output_path": "o.txt", "join_files": True}, "in o.txt."),
        (1, {"error_path": "/dev/null"}, "Run it again with a file"),
        (1, {"output_path": "o.txt"}, "Read the error output."),
        (126, {}, "execute permission"),
        (127, {}, "PATH"),
    ],
)
def test_advice_on_an_exit_status(judged, status, asked, says):
    Job(judged, current=JobTemplate(**asked)).end(status)
    assert says in judged.only("NONZERO_EXIT").advice


@pytest.mark.parametrize(("name", "named"), [("fit", True), ("renamed", False)])
def test_advice_names_the_error_file_while_that_is_sure(judged, name, named):
    job = Job(judged, current=JobTemplate(job_name="fit"), error_file="/w/fit-1.err")
    later = {"current": JobTemplate(job_name=name), "error_file": f"/w/{name}-1.err"}
    judged.send(running(at=job.start, **later))
    job.end(1)
    advice = judged.only("NONZERO_EXIT").advice
    assert advice == f"Read the error output{' in /w/fit-1.err' * named}."


def test_a_later_record_adds_who_cancelled_it(judged):
    job = Job(judged)
    job.rank_ends(0, exit_status=1)
    job.end(cause=SubState.CANCELLED, annotation="it was cancelled", **TERMINATED)
    assert judged.only("CANCELLED").summary == "It was cancelled after 30s."
    job.end(cause=SubState.CANCELLED, cancelled_by="root")
    assert judged.only("CANCELLED").summary == "It was cancelled by root after 30s."


@pytest.mark.parametrize("cause", [SubState.NODE_FAILURE, SubState.PREEMPTED])
@pytest.mark.parametrize(("lost", "status", "told"), [(90, 0, True), (0, 0, False), (90, 1, False)])
def test_a_requeue_is_told_if_it_cost_time_and_nothing_worse_came(
    judged, cause, lost, status, told
):
    first = Job(judged)
    judged.wait(lost)
    first.end(cause=cause, final=False)
    judged.send(waiting())
    Job(judged, {"node2": 1}).end(status)
    found = [each for each in judged.findings() if each.kind == cause]
    assert [("2m00s on node1" in each.summary, each.machines) for each in found] == [
        (True, ["node1"])
    ] * told


def test_a_fault_of_the_batch_system_counts_against_a_host_only_if_its_record_names_one(judged):
    Job(judged).end(cause=SubState.SYSTEM_FAILURE, annotation="the epilog failed", on="node1")
    found = judged.only("NODE_FAILURE")
    assert found.summary == "The batch system failed on node1: the epilog failed."
    assert "`--again`" in found.advice
    judged.add_past(past(past_end("2", status=None, cause=SubState.SYSTEM_FAILURE)))
    assert judged.kinds("2") == ["NONZERO_EXIT"]


def test_a_job_held_in_error_has_the_schedulers_reason(judged):
    Job(judged).end(cause=SubState.START_FAILED, final=False, annotation="no directory")
    held = {"state": JobState.QUEUED_HELD, "annotation": "can't chdir to\n/gone."}
    judged.send(waiting(job_sub_state=SubState.ERROR, **held))
    found = judged.only("START_FAILED")
    assert found.summary == "It is held for an error on node1: can't chdir to /gone."
    judged.send(waiting(job_sub_state=SubState.USER_HOLD, **held))
    assert judged.kinds() == []


def test_a_script_whose_exit_status_holds_its_job_did_start(judged):
    Job(judged).end(100, final=False)
    judged.send(waiting(state=JobState.QUEUED_HELD, job_sub_state=SubState.ERROR))
    found = judged.only("NONZERO_EXIT")
    assert found.summary == (
        "The script on node1 exited with status 100 after 30s, "
        "so the job is held in an error state."
    )
    assert "until it is released" in found.advice


def test_a_steps_own_time_limit_comes_with_its_run_time(judged):
    job = Job(judged)
    judged.step_ends("0", job.start + 1, name="fit", cause=SubState.WALLCLOCK_LIMIT)
    job.end(0)
    assert judged.only("TIME_LIMIT").summary == (
        "Step 0 (fit) was stopped at a time limit of its own, after running for 29s."
    )


@pytest.mark.parametrize("end", [{"exit_status": 3}, {"oom_kills": 1, **KILLED}])
def test_ranks_have_their_steps_name_once(judged, end):
    job = Job(judged, TWO)
    job.rank_ends(0, exit_status=0)
    job.rank_ends(1, **end)
    job.rank_ends(2, **end)
    judged.step_ends("0", job.start + 1, name="align", exit_status=3, task_count=3)
    job.end(0)
    (found,) = judged.findings()
    assert found.summary.startswith("Ranks 1, 2 of step 0 (align) on node1, node2 ")


def test_each_cause_gives_an_imported_job_one_finding_and_no_unchecked_line(judged):
    causes = [*SubState, "FROM_A_NEWER_AGENT"]
    limits = {"enforced": Limits(wallclock_limit=60, memory_limit=2**30)}
    ran = [past_end(f"r{cause}", status=None, cause=cause, job=limits) for cause in causes]
    waited = [JobGone(job_id=f"w{c}", cause=c, job=waiting(f"w{c}").job) for c in causes]
    judged.add_past(*map(past, ran + waited))
    for record in ran + waited:
        found, *more = judged.findings(record.job_id)
        assert not more, record.job_id
        assert found.severity == "FAILURE" and "`#" not in found.advice, record.job_id
