"""A job against its requests, and against its earlier runs."""

from unittest import mock

import pytest

from drmon_daemon.findings.earlier_runs import RunIndex
from drmon_schemas.enums import JobState, Origin, Scope
from drmon_schemas.jobs import Origins
from drmon_schemas.reports import JobGone, MachineChanged
from drmon_schemas.resources import Limits, MachineInfo
from tests.harness.daemon.bench import host
from tests.harness.daemon.past import past, past_end
from tests.harness.daemon.runner import MIB, Runner
from tests.harness.reports import T0, ended, running, task_ended

GIB = 2**30


def test_requests_far_above_the_need_get_lines_that_leave_a_margin(judged):
    origins = Origins(planned_memory=Origin.DECLARED, planned_duration=Origin.INHERITED)
    job = Runner(judged, planned_memory=8 * GIB, planned_duration=86400, origins=origins).work(120)
    assert judged.kinds() == []
    job.end()
    memory, time = judged.findings()
    assert memory.summary == "It used at most 100MiB of the 8.0GiB of memory that it asked for."
    assert time.summary == "It ran for 2m00s of the 1d that it got by default."
    assert "`#M 256`" in memory.advice and "`#T 10`" in time.advice


@pytest.mark.parametrize(
    ("cpus", "read", "advised"),
    [(0.001, MIB, False), (0.001, None, False), (0.001, GIB, True), (0.05, 0, True)],
)
def test_a_run_that_did_nothing_says_nothing_of_its_needs(judged, cpus, read, advised):
    job = Runner(judged, planned_memory=8 * GIB, planned_duration=86400)
    job.bounds["read_bytes"] = read
    job.work(120, cpus).end()
    assert judged.kinds() == ["UNUSED_MEMORY", "UNUSED_TIME"] * advised


def test_a_cut_leaves_each_slot_some_memory(judged):
    Runner(judged, slots=8, planned_memory=8 * GIB).work(120, 8).end()
    assert "`#each 64` on the same 8 slots" in judged.only("UNUSED_MEMORY").advice


@pytest.mark.parametrize(
    "case", ["no ceiling", "high ceiling", "small", "virtual", "whole host", "short", "failed"]
)
def test_memory_is_called_unused_only_when_that_is_sure_and_matters(judged, case):
    asked = GIB if case == "small" else 8 * GIB
    enforced = Limits(virtual_memory_limit=asked if case == "virtual" else None)
    judged.send(MachineChanged(MachineInfo(name="node1", slots=1 if case == "whole host" else 8)))
    job = Runner(judged, planned_memory=asked, enforced=enforced)
    ceilings = {"no ceiling": None, "high ceiling": 3 * GIB}
    job.bounds["job_peak_ceiling"] = ceilings.get(case, 100 * MIB)
    job.work(30 if case == "short" else 60).end(status=int(case == "failed"))
    assert "UNUSED_MEMORY" not in judged.kinds()


@pytest.mark.parametrize(
    ("fullest", "line"), [(3000, None), (1000, "`#each 1536` on the same 2 slots")]
)
def test_the_fullest_of_several_hosts_sets_the_need(judged, fullest, line):
    start, peaks = judged.now, {"node1": 10, "node2": fullest}
    judged.send(running(at=start, on=dict.fromkeys(peaks, 1), planned_memory=16 * GIB))
    judged.wait(60)
    for name, (on, mib) in zip(("master", "0.0"), peaks.items(), strict=True):
        bounds = {"job_peak_memory": mib * MIB, "job_peak_ceiling": mib * MIB, "floors": ()}
        last = task_ended("1", name, on, start, cpu=60.0, finish=judged.now, **bounds)
        judged.send(last, sender=host(on))
    end = ended(scope=Scope.ATTEMPT, start=start, finish=judged.now, cpu=120.0)
    judged.send(end, JobGone(job_id="1"))
    assert [line in each.advice for each in judged.findings()] == [True] * bool(line)


def earlier(judged, lengths, cpu=50.0, **job):
    starts = (T0 - 10**6 + 10**4 * number for number in range(len(lengths)))
    judged.add_past(
        *(
            past(past_end(f"p{at:.0f}", at, at + length, submitted=at, cpu=cpu, job=job))
            for at, length in zip(starts, lengths, strict=True)
        )
    )


@pytest.mark.parametrize(
    ("usual", "cpus", "says"),
    [
        (50, 1.0, "used more CPU"),
        (50, 0.25, "little or no"),
        (4, 0.04, "used more CPU"),
        (0.6, 0.1, "(22s against 0.6s)"),
    ],
)
def test_a_slow_run_is_found_while_it_runs_and_after(judged, usual, cpus, says):
    earlier(judged, [95, 100, 100, 105, 110, 300], float(usual))
    job = Runner(judged).work(190, cpus)
    assert judged.kinds() == []
    found = job.work(30, cpus) and judged.only("SLOWER_THAN_USUAL")
    assert found.summary.startswith("It has run for 3m40s, 2.2 times the usual 1m40s of 5 earlier")
    job.end()
    assert says in judged.only("SLOWER_THAN_USUAL").summary


@pytest.mark.parametrize(
    ("lengths", "theirs", "its"),
    [
        ([100] * 4, {}, {}),
        ([100, 100, 300, 100, 100, 100], {}, {}),
        ([100] * 5, {"job_owner": "bob"}, {}),
        ([100] * 5, {"job_name": "other"}, {}),
        ([100] * 5, {"slots": 2}, {}),
        ([100] * 5, {"job_name": "wrap"}, {"job_name": "wrap"}),
        ([100] * 5, {}, {"state": JobState.SUSPENDED}),
    ],
)
def test_runs_that_say_nothing_of_this_one(judged, lengths, theirs, its):
    earlier(judged, lengths, **theirs)
    Runner(judged, **its).work(220)
    assert "SLOWER_THAN_USUAL" not in judged.kinds()


def test_an_arrays_task_is_not_compared_with_its_siblings(judged):
    own = [{"array_job_id": "7", "array_task_id": number} for number in range(7)]
    for fields in own[1:]:
        Runner(judged, f"7.{fields['array_task_id']}", **fields).work(20).end(job=fields)
    Runner(judged, "7.0", **own[0]).work(100)
    assert judged.kinds("7.0") == []


def test_the_store_is_asked_only_after_a_run_has_ended_and_later_runs_do_not_count(judged):
    with mock.patch.object(
        RunIndex, "renewed", autospec=True, side_effect=RunIndex.renewed
    ) as query:
        first = Runner(judged, "first").work(100)
        assert judged.kinds("first") == judged.kinds("first") == [] and query.call_count == 1
        for number in range(5):
            Runner(judged, str(number)).work(20).end()
        first.work(10).end()
        job = Runner(judged, "last").work(100)
        assert judged.kinds("last") == ["SLOWER_THAN_USUAL"] and judged.kinds("first") == []
        job.work(60)
        assert judged.kinds("last") and query.call_count == 2
