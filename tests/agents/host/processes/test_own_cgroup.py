"""Tasks that are known by their keeper, and the cgroups that they may or may not have."""

import pytest

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, ProcFs
from drmon_agents.host.node import Selector, Survey, Task
from drmon_agents.host.processes.table import ProcessTable
from drmon_agents.host.tracking.tracker import TaskTracker
from drmon_schemas.enums import Role
from tests.harness.host.trees import FakeProc, v2_cgroup, write

MB = 2**20
SELECTOR = Selector(keeper_pid=50, keeper_name="condor_starter")
TASK = Task(job_id="7", task_id="0", role=Role.MASTER, owner="a", start_time=9.0, selector=SELECTOR)


class Host(FakeProc):
    def __init__(self, root):
        super().__init__(root)
        self.table, self.tasks = ProcessTable(ProcFs(root)), TaskTracker("node", SavedState())
        self.add(50, parent=1, start=900, uid=0, name="condor_starter", cpu=999)
        self.add(60, parent=50, start=910, cpu=2 * TICKS_PER_SECOND, read=5)
        self.cgroup("daemon", [50])

    def cgroup(self, name, pids, **figures):
        v2_cgroup(self.root / "sys/fs/cgroup" / name, pids=pids, **figures)
        write(self.root, {f"proc/{pid}/cgroup": f"0::/{name}" for pid in pids})

    def sample(self):
        self.table.refresh()
        assert self.tasks.update(Survey([TASK], [("7",)], True), self.table, 99.0) == []
        (usage,) = self.tasks.usage()
        return usage


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def test_with_no_cgroup_the_task_is_what_descends_from_the_keeper_or_it_reaped(host):
    host.add(50, parent=1, start=900, uid=0, name="condor_starter", cpu=999, reaped=100)
    usage = host.sample()
    assert (usage.source, usage.processes) == ("proc", 1)
    assert usage.cpu_time == 2 + 100 / TICKS_PER_SECOND


def test_a_slots_cgroup_counts_without_what_earlier_jobs_left(host):
    host.cgroup("slot1_7", [60], cpu=5000, kills=3, anon=10 * MB, shmem=70 * MB, faults=10**9)
    write(host.root, {"sys/fs/cgroup/slot1_7/memory.peak": 900 * MB})
    first = host.sample()
    assert (first.source, first.cpu_time, first.oom_kills) == ("cgroup", 2, 0)
    assert first.memory == first.peak_memory == 10 * MB
    host.add(61, parent=1, start=950, read=2)
    host.cgroup("slot1_7", [60, 61], cpu=5004, kills=4, anon=10 * MB)
    later = host.sample()
    assert (later.cpu_time, later.oom_kills, later.processes, later.read_bytes) == (6, 1, 2, 7)


def test_a_cgroup_that_bears_the_jobs_id_counts_in_full(host):
    host.cgroup("UGE/7.1", [50, 60], cpu=8, kills=1)
    usage = host.sample()
    assert (usage.source, usage.cpu_time, usage.oom_kills, usage.processes) == ("cgroup", 8, 1, 1)


def test_the_keepers_cgroup_is_not_the_tasks(host):
    host.cgroup("daemon", [50, 60], cpu=5000)
    assert (host.sample().source, host.sample().cpu_time) == ("proc", 2)


def test_a_cgroup_with_an_earlier_jobs_leftover_is_not_the_tasks(host):
    host.add(30, parent=1, start=500)
    host.cgroup("slot1", [30, 60], cpu=5000)
    assert host.sample().source == "proc"


def test_a_cgroup_is_given_up_when_another_job_joins_it(host):
    host.cgroup("jobs", [60], cpu=2.05)
    assert host.sample().source == "cgroup"
    host.add(51, parent=1, start=980, uid=0, name="condor_starter")
    host.add(70, parent=51, start=990)
    host.cgroup("jobs", [60, 70], cpu=50)
    usage = host.sample()
    assert (usage.source, usage.cpu_time, usage.processes) == ("proc", 2.05, 1)
    assert usage.read_bytes == 5


def test_the_kernels_peak_counts_only_as_far_as_it_cannot_be_cache(host):
    host.cgroup("job_7", [60], anon=10 * MB, faults=10)
    host.sample()
    host.cgroup("job_7", [60], anon=10 * MB, faults=20, memory_peak=500 * MB)
    assert host.sample().peak_memory == 10 * MB
    host.cgroup("job_7", [60], anon=10 * MB, cache=300 * MB, faults=10**6, memory_peak=700 * MB)
    assert host.sample().peak_memory == 400 * MB
