"""Which processes are a task's, and when the task is over."""

import logging

import msgspec
import pytest
from msgspec.structs import replace

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.host.kernel.procfs import PAGE, TICKS_PER_SECOND, ProcFs
from drmon_agents.host.meters.proc_memory import FEW_FAULTS
from drmon_agents.host.node import Selector, Survey, Task
from drmon_agents.host.processes.table import ProcessTable
from drmon_agents.host.tracking.starts import Starts
from drmon_agents.host.tracking.tracker import TaskTracker
from drmon_schemas.activity import CommandUsage
from drmon_schemas.enums import Role
from tests.harness.host.trees import FakeProc, write

GID, SHEPHERD = 20000, 50
TASK = Task(
    job_id="7",
    task_id="master",
    role=Role.MASTER,
    owner="alice",
    start_time=100.0,
    selector=Selector(keeper_pid=SHEPHERD, keeper_name="sge_shepherd", gid=GID),
)


class Host(FakeProc):
    def __init__(self, root):
        super().__init__(root)
        self.add(SHEPHERD, parent=1, start=900, uid=0, name="sge_shepherd", cpu=999)
        self.table, self.tasks = ProcessTable(ProcFs(root)), TaskTracker("node", SavedState())

    def job(self, pid, parent=SHEPHERD, start=910, **rest):
        self.add(pid, parent=parent, start=start, **{"groups": [GID], **rest})

    def sample(self, tasks=(TASK,), now=200.0, complete=True, **watched):
        self.table.refresh()
        survey = Survey(list(tasks), [(t.job_id,) for t in tasks], complete)
        return [
            record.task for record in self.tasks.update(survey, self.table, now, Starts(**watched))
        ]

    def ticks_and_processes(self):
        assert self.sample() == []
        (usage,) = self.tasks.usage()
        return usage.cpu_time and round(usage.cpu_time * TICKS_PER_SECOND), usage.processes


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def test_the_shepherd_and_its_epilog_are_no_part_of_the_task(host):
    host.job(61, groups=[], cpu=500)
    assert host.ticks_and_processes() == (None, 0)
    assert [(usage.memory, usage.peak_memory) for usage in host.tasks.usage()] == [(None, None)]


def test_a_task_is_found_though_its_processes_were_first_seen_before_their_set_up(host):
    host.add(51, parent=1, start=900, uid=0, name="sge_execd")
    host.job(60, parent=51, groups=[], uid=0)
    host.sample(tasks=[])
    assert host.table.processes[51].name == b"sge_execd"
    host.add(51, parent=1, start=900, uid=0, name="sge_shepherd")
    host.job(60, parent=51, cpu=30)
    task = replace(TASK, selector=replace(TASK.selector, keeper_pid=51))
    assert host.sample([task]) == [] and host.table.processes[51].name == b"sge_execd"
    host.set_clock(1200)
    assert host.sample([task]) == []
    assert [usage.cpu_time for usage in host.tasks.usage()] == [30 / TICKS_PER_SECOND]


def test_memory_is_read_again_when_its_sum_moves_or_faults_add_up(host):
    def memory(kilobytes, **counts):
        host.job(60, **counts)
        with (host.root / "proc/60/status").open("a") as status:
            status.write(f"RssAnon:\t{kilobytes} kB\n")
        host.sample()
        return host.tasks.usage()[0].memory // 1024

    assert memory(400, pages=200) == 400
    assert memory(404, pages=200, faults=FEW_FAULTS - 1) == 400
    assert memory(408, pages=200, faults=FEW_FAULTS) == 408
    assert memory(412, pages=201, faults=FEW_FAULTS) == 412


def test_a_reused_pid_is_another_process(host):
    host.job(60, cpu=1)
    host.job(61, parent=1, start=920, cpu=30)
    assert host.ticks_and_processes() == (31, 2)
    host.remove(61)
    host.job(61, parent=1, start=990, groups=[], cpu=500)
    assert host.ticks_and_processes() == (31, 1)
    host.remove(61)
    host.job(61, parent=60, start=995, cpu=4)
    assert host.ticks_and_processes() == (35, 2)


def test_an_old_process_that_gives_way_to_a_member_with_its_pid(host):
    host.job(60)
    host.job(61, parent=1, start=5, groups=[])
    host.sample()
    host.remove(61)
    host.job(61, parent=60, start=995, cpu=4)
    assert host.ticks_and_processes() == (4, 2)


def test_an_earlier_jobs_daemon_and_its_offspring_are_kept_out(host):
    host.job(30, parent=1, start=500, cpu=1000)
    host.job(60, cpu=1)
    host.job(70, parent=30, start=950, session=30, cpu=100)
    host.job(71, parent=1, start=950, cpu=100)
    host.job(72, parent=1, start=950, session=60, cpu=2)
    assert host.ticks_and_processes() == (3, 2)
    host.remove(30)
    host.job(70, parent=1, start=950, session=30, cpu=100)
    assert host.ticks_and_processes() == (3, 2)


def test_another_users_leftover_does_not_cost_the_job_its_own_daemons(host):
    host.job(30, parent=1, start=500, uid=2000, cpu=1000)
    host.job(60, cpu=1)
    host.job(70, parent=1, start=950, uid=2000, cpu=100)
    host.job(71, parent=1, start=950, cpu=2)
    assert host.ticks_and_processes() == (3, 2)


def test_a_process_first_seen_before_its_setgroups(host):
    host.job(60, start=999, groups=[], uid=0)
    assert host.ticks_and_processes() == (None, 0)
    host.job(60, start=999, cpu=5)
    host.set_clock(1010)
    assert host.ticks_and_processes() == (5, 1)


def test_a_task_ends_once_with_its_last_totals(host):
    host.job(60, cpu=TICKS_PER_SECOND, read=7)
    host.sample()
    (last,) = host.sample([], now=210.0)
    assert (last.cpu_time, last.read_bytes, last.processes, last.memory) == (1, 7, 0, None)
    assert (last.start_time, last.finish_time) == (100, 210)
    assert host.sample([]) == host.tasks.usage() == []


def test_a_failed_survey_ends_nothing_but_a_dead_task_does_not_need_one(host):
    host.job(60)
    host.sample()
    assert host.sample([], complete=False) == [] and host.tasks.usage()
    host.remove(60)
    host.remove(SHEPHERD)
    assert len(host.sample([], complete=False)) == 1
    assert host.sample() == host.tasks.usage() == []


def test_a_new_run_in_the_same_folder_is_a_new_task(host):
    host.job(60, cpu=50)
    host.sample()
    for pid in (60, SHEPHERD):
        host.remove(pid)
    host.add(SHEPHERD, parent=1, start=980, name="sge_shepherd")
    host.job(60, start=990, cpu=TICKS_PER_SECOND)
    (first,) = host.sample([msgspec.structs.replace(TASK, start_time=150.0)])
    (second,) = host.tasks.usage()
    assert (first.start_time, second.start_time, second.cpu_time) == (100, 150, 1)


def test_hidepid_gives_nulls_and_one_line(host, caplog):
    for pid in (1, SHEPHERD):
        host.remove(pid)
    write(host.root, {"proc/self/mountinfo": "1 1 0:1 / /proc rw - proc proc rw,hidepid=2"})
    host.sample()
    assert host.ticks_and_processes() == (None, None)
    assert host.tasks.idle_job_ids == []
    (line,) = [r.message for r in caplog.records if r.levelno == logging.WARNING]
    assert "CAP_SYS_PTRACE" in line


class Disk:
    """Gives the host a tracker whose state is kept here."""

    def __init__(self, host, state=()):
        self.host, self.state, self.writes = host, dict(state), 0
        self.restart()

    def restart(self, rebooted=False):
        self.saved = SavedState(self.state)
        self.host.tasks = TaskTracker("node", self.saved, rebooted=rebooted)

    def commit(self):
        self.writes += self.saved.changed
        state = self.state | self.saved.take_changes()
        self.state = {key: each for key, each in state.items() if each}


@pytest.mark.parametrize("rebooted", [False, True])
def test_the_saved_state_keeps_what_cannot_be_read_again_and_no_more(host, rebooted):
    disk = Disk(host)
    host.job(61, parent=1, start=920, cpu=500, pages=1000)
    for cpu in range(1, 9):
        if cpu == 5:
            host.remove(61)
        host.job(60, cpu=cpu)
        host.sample()
        disk.commit()
    assert disk.writes == 2
    (before,) = host.tasks.usage()
    disk.restart(rebooted)
    ended = host.sample(now=900.0)
    if rebooted:
        assert [(task.finish_time, task.peak_memory) for task in ended] == [
            (200, before.peak_memory)
        ]
    else:
        # Commands are not brought up to date at every sample, but at the first.
        (after,) = host.tasks.usage()
        assert (ended, after) == ([], replace(before, commands=after.commands))
        assert after.commands == (CommandUsage("job", after.cpu_time),)


def test_a_damaged_entry_is_dropped(host, caplog):
    disk = Disk(host, {"task/1": b"{", "pool/1": b"{", "other": b"kept"})
    disk.commit()
    assert disk.state == {"other": b"kept"}
    assert "dropped the saved totals of 1: " in caplog.text


def test_group_0_selects_no_process_and_the_job_is_not_idle(host):
    host.job(60, groups=[0], cpu=5)
    host.job(61, parent=1, uid=0, groups=[0], cpu=500)
    selector = msgspec.structs.replace(TASK.selector, gid=0)
    host.sample([msgspec.structs.replace(TASK, selector=selector)])
    (usage,) = host.tasks.usage()
    assert (usage.cpu_time, usage.memory, usage.processes, usage.job_peak_ceiling) == (None,) * 4
    assert host.tasks.idle_job_ids == []


def test_a_peak_that_has_risen_a_little_is_saved_at_once(host):
    disk = Disk(host)
    for pages in (1000, 1050, 10):
        host.job(60, pages=pages)
        host.sample()
        disk.commit()
    disk.restart()
    host.sample()
    (usage,) = host.tasks.usage()
    assert usage.peak_memory == usage.job_peak_memory == 1050 * PAGE


def test_without_pidfds_an_end_gives_floors(host):
    host.job(60, cpu=TICKS_PER_SECOND)
    host.sample()
    (running,) = host.tasks.usage()
    assert running.floors == () and running.job_peak_ceiling
    host.remove(60)
    host.set_clock(2000)
    (last,) = host.sample([])
    assert set(last.floors) == {"cpuTime", "peakMemory", "readBytes", "writtenBytes"}
    assert (last.cpu_time, last.job_peak_ceiling) == (1, None)


@pytest.mark.parametrize("case", ["new", "older than the agent", "missed"])
def test_a_parallel_job_has_floors_only_if_a_task_may_have_been_missed(host, case):
    task = msgspec.structs.replace(TASK, has_peers=True)
    if case != "older than the agent":
        host.set_clock(800)
        host.sample([])
        host.set_clock(1000)
    host.job(60, cpu=5)
    host.sample([task])
    host.sample([task], watched={"7"}, missed={"7": ["1.node"]} if case == "missed" else {})
    (usage,) = host.tasks.usage()
    assert ("cpuTime" in usage.floors, usage.job_peak_ceiling is None) == (case != "new",) * 2


@pytest.mark.parametrize("mark", [None, 2000], ids=["exiting", "after an exec"])
def test_faults_that_a_new_processes_mark_does_not_explain_raise_the_ceiling(host, mark):
    host.job(60)
    host.sample()
    host.job(61, parent=60, start=990, faults=50_000, pages=0)
    if mark:
        with (host.root / "proc/61/status").open("a") as status:
            status.write(f"VmHWM:\t{mark} kB\n")
    host.sample()
    (usage,) = host.tasks.usage()
    assert usage.job_peak_ceiling >= 50_000 * PAGE and "peakMemory" in usage.floors
