"""Ends, steps and usage from the accounting database."""

import time

import pytest

from drmon_agents.systems.slurm.endings import sacct, steps
from drmon_schemas.reports import Accounting, TasksCancelled
from tests.agents.systems.slurm.endings.test_jobcomp import outcome
from tests.harness.slurm.stand_in import DATABASE, StandIn, T, line, ran, row, step


@pytest.fixture
async def accounted():
    standin = StandIn()
    standin.config |= DATABASE
    await standin.poll(ran(1), ran(2), ran(3))
    return standin


async def test_sacct_adds_to_what_polls_saw(accounted):
    await accounted.poll(ran(1, "COMPLETED", end=T + 300), ran(2), ran(3))
    accounted.sacct = [
        line(1, "COMPLETED", cpu="01:02.500"),
        step("1.batch", cpu="01:02.500"),
        line(2, "RESIZING"),
        line(2, "CANCELLED by 1234", submit=T + 100, cpu="00:01.000"),
        step("2.batch", "CANCELLED", cpu="00:01.000", ExitCode="0:15"),
        line(3, "PREEMPTED"),
        line(4, "CANCELLED by 0", start="None", nodes="None assigned", spelled="4_[1-9:2%2]"),
    ]
    accounted.restart()
    await accounted.poll(ran(1, "COMPLETED", end=T + 300), row(3, restarts=1, submit=T + 302))
    jobs = [accounted.job(n) for n in (1, 2, 3, 4)]
    assert list(map(outcome, jobs)) == [
        ("DONE", [None]),
        ("FAILED", ["CANCELLED"]),
        ("REQUEUED", ["PREEMPTED"]),
        ("FAILED", []),
    ]
    assert [job.cpu_time for job in jobs] == [62.5, 1, None, None]
    assert (jobs[1].annotation, jobs[3].array.never_started_count) == (
        "it was cancelled by uid 1234",
        5,
    )


async def test_a_requeued_run_whose_start_the_database_lost(accounted):
    accounted.sacct = [
        line(1, "REQUEUED", start="None"),
        line(1, "COMPLETED", submit=T + 300, start=T + 300),
    ]
    await accounted.poll(ran(2), ran(3))
    assert outcome(accounted.job(1)) == ("DONE", ["RESCHEDULED", None])
    assert accounted.job(1).attempts[0].allocated_machines[0].machine_name == "node1"


async def test_a_database_that_is_down_fails_no_poll_and_loses_no_end(accounted, caplog):
    accounted.failing, accounted.sacct = {"sacct"}, [line(1, "COMPLETED")]
    await accounted.poll(ran(2), ran(3))
    await accounted.poll(ran(3))
    assert not any("sacct" in call for call in accounted.calls)
    assert caplog.text.count("must wait for the database") == 1
    accounted.daemon.wait(100)
    assert accounted.job(1).job_state == "UNDETERMINED"
    accounted.failing = set()
    accounted.restart()
    await accounted.poll(ran(3))
    assert outcome(accounted.job(1)) == ("DONE", [None])


def usage(records):
    """The id, CPU time, floors and peak of each accounting record."""
    return [
        (each.task_id, each.cpu_time, each.floors, each.peak_memory)
        for each in records
        if isinstance(each, Accounting)
    ]


async def test_steps_come_once_and_before_their_attempt(accounted):
    first = step("1.0", "OUT_OF_MEMORY", cpu="00:03.000", ExitCode="0:125", MaxRSS=5000)
    accounted.sacct = [line(1, "RUNNING", End="Unknown"), first]
    accounted.restart()
    [record] = [r for r in await accounted.poll(ran(1), ran(2), ran(3)) if usage([r])]
    assert (record.scope, record.role, record.step.cause) == ("STEP", "SLAVE", "MEMORY_LIMIT")
    assert usage([record]) == [("0", 3, ("cpuTime",), 5000)]

    accounted.sacct = [line(1, "COMPLETED", cpu="00:03.000"), step("1.batch"), first]
    accounted.restart()
    assert usage(await accounted.poll(ran(2), ran(3))) == [
        ("batch", 0, (), None),
        ("batch.0", 3, ("cpuTime",), 5000),
    ]
    accounted.restart()
    assert usage(await accounted.poll(ran(2), ran(3))) == []


@pytest.mark.parametrize(
    ("partition", "end"), [("batch", "Unknown"), ("", T + 300)], ids=["open-step", "no-start"]
)
async def test_an_attempt_waits_for_its_start_and_its_steps(accounted, partition, end):
    now = int(time.time()) - 1
    accounted.sacct = [line(1, "COMPLETED", End=now, Partition=partition), step("1.batch", End=end)]
    assert usage(await accounted.poll(ran(2), ran(3))) == []
    accounted.sacct = [line(1, "COMPLETED", End=now, cpu="00:02.000"), step("1.batch")]
    accounted.restart()
    assert usage(await accounted.poll(ran(2), ran(3)))[-1] == ("batch.0", 2, (), None)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (2, (), 4096)),
        ({"SLURM_VERSION": "24.11.5"}, (2, (), None)),
        ({"CgroupPlugin": "autodetect"}, (2, (), None)),
        ({"JobAcctGatherType": "jobacct_gather/linux"}, (2, ("cpuTime",), None)),
        ({"JobAcctGatherType": "(null)"}, (None, (), None)),
    ],
)
async def test_a_figure_is_only_as_good_as_the_plugin(accounted, settings, expected):
    accounted.config |= settings
    figures = {"cpu": "00:02.000", "MaxRSS": 4096}
    accounted.sacct = [line(1, "COMPLETED", **figures), step("1.batch", **figures)]
    found = usage(await accounted.poll(ran(2), ran(3)))
    assert found == [("batch", *expected), ("batch.0", *expected)]


async def test_a_job_with_very_many_steps(accounted):
    many = [step(f"1.{n}", "FAILED" if n % 2 else "COMPLETED") for n in range(3000)]
    killed = step("1.3000", "OUT_OF_MEMORY", MaxRSS=777)
    accounted.sacct = [line(1, "COMPLETED", cpu="50:00.000"), *many, killed, step("1.batch")]
    found = usage(await accounted.poll(ran(2), ran(3)))
    assert len(found) == steps.MOST_WITH_FAILURES + 3
    assert [each[0] for each in found[-3:]] == ["3000", "batch", "batch.0"]
    assert found[-1] == ("batch.0", 3000, ("cpuTime",), 777)


async def test_very_many_ends_take_few_commands_and_none_is_lost(accounted, monkeypatch):
    monkeypatch.setattr(sacct, "MOST_JOBS", 10)
    accounted.sacct = [line(n, "COMPLETED") for n in range(100, 125)]
    accounted.restart()
    for poll in range(4):
        await accounted.poll()
        assert sum(call.startswith("sacct ") for call in accounted.calls) <= 2
        if poll == 0:
            accounted.restart()
    assert {accounted.job(n).job_state for n in range(100, 125)} == {"DONE"}


async def test_each_size_is_a_stretch(accounted):
    big = {"nodes": "node[1-2]", "AllocCPUS": 64, "AllocTRES": "cpu=64,gres/gpu=2"}
    accounted.sacct = [
        line(9, "RESIZING", End=T + 41, Suspended="00:00:04", cpu="00:05.000", **big),
        step("9.batch", "RESIZING"),
        step("9.0", cpu="00:05.000"),
        line(9, "COMPLETED", submit=T + 41, End=T + 51, AllocCPUS=32, cpu="00:01.000"),
        step("9.1", cpu="00:01.000"),
    ]
    *_, end = (r for r in await accounted.poll(ran(2), ran(3)) if usage([r]))
    assert [
        (s.start - T, s.finish - T, s.slots, len(s.machines), s.gpus, s.suspended_time)
        for s in end.stretches
    ] == [(10, 41, 64, 2, 2, 4), (41, 51, 32, 1, 0, 0)]
    assert (end.cpu_time, end.floors, end.suspended_time) == (6, ("cpuTime",), 4)
    assert end.job.suspension_frees_slots


async def test_an_id_that_is_cancelled_while_waiting_a_second_time(accounted):
    waiting = {"start": "None", "nodes": "None assigned"}
    await accounted.poll(row(7, "CANCELLED", end=T + 300))
    accounted.sacct = [
        line(7, "CANCELLED by 0", **waiting),
        line(7, "CANCELLED by 0", submit=T + 400, End=T + 500, **waiting),
    ]
    accounted.restart()
    await accounted.poll()
    assert [job.submission_time for job in accounted.daemon.cluster.jobs.with_id("7")] == [
        T,
        T + 400,
    ]


def cancelled(records):
    return [each.task_ids for each in records if isinstance(each, TasksCancelled)]


def tasks(ids, state="PENDING", job_id=7):
    return row(job_id, state, array_job_id=7, array_tasks=ids)


async def test_tasks_that_leave_between_two_close_polls_were_cancelled(accounted):
    await accounted.poll(tasks("1-9%2"))
    assert accounted.snapshot.jobs["7"].waiting_task_ids == "1-9"
    done = ran(8, "COMPLETED", array_job_id=7, array_tasks=1)
    assert cancelled(await accounted.poll(tasks("2,6-8%2"), done, tasks(9, job_id=9))) == ["3-5"]
    assert accounted.snapshot.jobs["7"].waiting_task_ids == "2,6-9"
    assert cancelled(await accounted.poll(tasks("2,6-8", "CANCELLED"), done)) == ["2,6-9"]
    accounted.restart()
    assert cancelled(await accounted.poll(tasks("2,6-8", "CANCELLED"))) == []


async def test_after_a_gap_only_a_database_that_has_caught_up_can_tell(accounted):
    await accounted.poll(tasks("1-9"))
    accounted.backlog = 3
    accounted.restart()
    assert cancelled(await accounted.poll(tasks("6-9"))) == []
    accounted.backlog = 0
    accounted.sacct = [line(10 + n, "COMPLETED", spelled=f"7_{n}") for n in (1, 3)]
    accounted.restart()
    assert cancelled(await accounted.poll(tasks("6-9"))) == ["2,4-5"]


async def test_the_databases_list_of_waiting_tasks_may_be_stale(accounted):
    accounted.sacct = [
        *(line(10 + n, "COMPLETED", spelled=f"7_{n}") for n in range(1, 7)),
        line(7, "CANCELLED by 0", start="None", nodes="None assigned", spelled="7_[3-200%2]"),
    ]
    assert cancelled(await accounted.poll()) == ["7-200"]


async def test_tasks_cancelled_before_the_first_poll_are_in_the_submit_line(accounted):
    now = int(time.time())
    waiting = {"start": "Unknown", "End": "Unknown", "SubmitLine": "sbatch -a 1-6%1 job.sh"}
    accounted.sacct = [line(7, "PENDING", submit=now, spelled="7_[1-4%1]", **waiting)]
    accounted.requests["KILL_JOB"] += 1
    rest = tasks("1-4%1")._replace(submit=str(now))
    assert cancelled(await accounted.poll(rest)) == ["5-6"]
    await accounted.poll(rest)
    assert accounted.snapshot.jobs["7"].array_task_ids == "1-6"


async def test_an_array_is_whole_if_nothing_was_cancelled_before_its_first_poll(accounted):
    await accounted.poll(tasks("2-4"), ran(8, array_job_id=7, array_tasks=1))
    assert {job.array_task_ids for job in accounted.snapshot.jobs.values()} == {"1-4"}
    emptied, *_ = await accounted.poll(tasks("N/A", "CANCELLED"))
    assert (emptied.job.waiting_task_ids, emptied.job.task_count) == ("2-4", 3)


async def test_states_of_a_newer_release_cost_no_figures(accounted):
    others = ran(1), ran(2), ran(3)
    await accounted.poll(*others, ran(4, "MIGRATING", end="NONE"))
    assert accounted.job(4).job_state == "RUNNING"
    figures = {"cpu": "00:02.000", "ExitCode": "3:0"}
    accounted.sacct = [line(4, "EVICTED", **figures), step("4.batch", "EVICTED", **figures)]
    await accounted.poll(*others)
    accounted.daemon.wait(100)
    job = accounted.job(4)
    assert (job.job_state, job.cpu_time, "cpuTime" in job.floors) == ("FAILED", 2, True)


async def test_an_array_that_takes_an_ended_ones_id_has_its_own_tasks(accounted):
    await accounted.poll(tasks("1-3"))
    await accounted.poll(
        *(ran(6 + n, "COMPLETED", array_job_id=7, array_tasks=n) for n in (1, 2, 3))
    )
    await accounted.poll(tasks("1-2")._replace(submit=str(T + 900)))
    assert accounted.snapshot.jobs["7"].array_task_ids == "1-2"


async def test_a_requeue_that_overwrites_the_submission_time_makes_no_new_array(accounted):
    await accounted.poll(tasks("1-5"))
    later = {"array_job_id": 7, "submit": T + 900}
    rest = row(7, array_tasks="2-5", **later)
    await accounted.poll(rest, ran(8, array_tasks=1, restarts=1, **later))
    assert cancelled(await accounted.poll(rest._replace(array_tasks="2-4"))) == ["5"]
    assert accounted.snapshot.jobs["7"].array_task_ids == "1-5"
