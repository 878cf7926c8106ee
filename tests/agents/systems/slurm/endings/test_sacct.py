"""Ends and usage from the accounting database."""

import time

import pytest

from drmon_agents.systems.slurm.endings import sacct
from tests.harness.slurm.stand_in import T, line, outcome, ran, row, step, usage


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
    assert jobs[1].annotation == "it was cancelled by uid 1234"
    assert accounted.daemon.cluster.newest("2").end.cancelled_by == "uid 1234"
    assert jobs[3].array.never_started_count == 5


async def test_only_sacct_says_who_cancelled_a_listed_job(accounted):
    listed = ran(1, "CANCELLED", end=T + 300), row(2, state="CANCELLED", end=T + 300)
    await accounted.poll(*listed)
    jobs = [accounted.daemon.cluster.newest(job_id) for job_id in "12"]
    assert [(job.end.sub_state, job.end.cancelled_by) for job in jobs] == [("CANCELLED", None)] * 2
    events = accounted.daemon.events("2")
    accounted.sacct = [
        line(1, "CANCELLED by 0"),
        line(2, "CANCELLED by 0", start="None", nodes="None assigned"),
    ]
    accounted.restart()
    await accounted.poll(*listed)
    assert [job.end.cancelled_by for job in jobs] == ["root", "root"]
    assert accounted.daemon.events("2") == events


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
    jobs = accounted.daemon.cluster.jobs.with_id("7")
    assert [job.submission_time for job in jobs] == [T, T + 400]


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


async def test_billing_account_and_qos_come_from_polls_and_from_records(accounted):
    tres = "billing=12,cpu=1"
    accounted.sacct = [line(9, "COMPLETED", AllocTRES=tres, Account="physics", QOS="long")]
    accounted.restart()
    await accounted.poll(ran(1, tres="cpu=1,billing=7"), ran(2), row(4, tres="cpu=1,billing=1"))
    assert [accounted.job(n).billing for n in (1, 2, 4, 9)] == [7, None, None, 12]
    current = accounted.job(9).current
    assert (current.accounting_id, current.drms_specific) == ("physics", {"qos": "long"})
