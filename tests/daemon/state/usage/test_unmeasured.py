"""Running jobs that a host's agent cannot measure."""

import pytest

from drmon_schemas.delivery import Ping
from drmon_schemas.enums import JobState
from drmon_schemas.reports import JobGone, MachineChanged
from drmon_schemas.resources import MachineInfo
from tests.harness.daemon.bench import SCHEDULER, host
from tests.harness.reports import running, task


@pytest.fixture
def cell(bench):
    bench.send(*(MachineChanged(MachineInfo(name=name)) for name in ("node1", "node2")))
    return bench


def run(cell, seconds, *tasks, idle=()):
    """Return the machines that the scheduler is then asked about."""
    for _ in range(seconds // 10):
        cell.sample(*tasks, on="node1", idle=idle)
        cell.sample(on="node2", idle=["1"])
        cell.wait(10)
    return cell.polled().unwatched_machines


@pytest.mark.parametrize("shown", [[], [task(cpu=None)]], ids=["no task", "no figures"])
def test_the_scheduler_stands_in_for_only_the_job_that_the_agent_misses(cell, shown):
    cell.send(running("1"), running("2"))
    tasks = [*shown, task("2", cpu=5, memory=100)]
    assert run(cell, 50, *tasks) == []
    assert run(cell, 30, *tasks) == ["node1"]
    cell.sample(task("1", cpu=70), task("2", cpu=9, peak_memory=900), sender=SCHEDULER)
    assert cell.job("1").cpu_time == 70
    assert (cell.job("2").cpu_time, cell.job("2").peak_memory) == (5, 100)
    assert cell.machine("node1").unmeasured_jobs == 1
    told = [cell.fold.ping(s, Ping("p"), 0).unmeasured_jobs for s in (SCHEDULER, host("node2"))]
    assert told == [{"node1": 1}, {}]

    cell.send(JobGone(job_id="1"))
    assert run(cell, 10, *tasks) == [] and cell.machine("node1").unmeasured_jobs == 0
    cell.sample(task("2", cpu=9), sender=SCHEDULER)
    assert cell.job("2").cpu_time == 5


def test_a_job_that_looks_idle_is_not_once_the_scheduler_sees_it_work(cell):
    cell.send(running())
    assert run(cell, 80, idle=["1"]) == ["node1"]
    assert (cell.job().idle_machines, cell.cluster.unmeasured) == (["node1"], {})
    cell.sample(task(cpu=70), sender=SCHEDULER)
    run(cell, 20, idle=["1"])
    assert (cell.job().cpu_time, cell.job().idle_machines) == (70, [])
    assert cell.cluster.unmeasured == {"node1": 1}


@pytest.mark.parametrize(
    "fields", [{"state": JobState.SUSPENDED}, {"job_sub_state": "STARTING"}], ids=str
)
def test_a_job_that_is_not_at_work_need_not_be_seen(cell, fields):
    cell.send(running(**fields))
    assert run(cell, 100) == []


def test_a_sleeping_job_and_its_unused_host_are_measured(cell):
    cell.send(running(on={"node1": 1, "node2": 1}))
    assert run(cell, 100, task(cpu=0, processes=1)) == []
