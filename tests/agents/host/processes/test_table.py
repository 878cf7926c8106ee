"""When the process table lists and reads processes again."""

import subprocess
from pathlib import Path

import pytest

from drmon_agents.host.kernel.procfs import ProcFs
from drmon_agents.host.processes.table import MAX_LISTING_AGE, ProcessTable
from tests.harness.host.slurm_tree import (
    LATER,
    QuietHost,
)
from tests.harness.host.trees import FakeProc, write


@pytest.fixture
def host(tmp_path, monkeypatch):
    made = QuietHost(tmp_path)
    monkeypatch.setattr(ProcFs, "pid_state", lambda proc: made.pid_state)
    return made


def test_the_real_pid_state_shows_a_process_that_came_and_went():
    proc = ProcFs(Path("/"))
    if not (before := proc.pid_state()):
        pytest.skip("this kernel does not tell its last pid")
    subprocess.run(["true"], check=True)
    assert proc.pid_state().last_pid != before.last_pid


def test_a_tree_that_stands_in_for_the_root_has_no_pid_state(tmp_path):
    write(FakeProc(tmp_path).root, {"proc/sys/kernel/ns_last_pid": 7})
    assert ProcFs(tmp_path).pid_state() is None


def test_processes_are_listed_after_new_pids_and_after_five_minutes(host):
    table = ProcessTable(ProcFs(host.root))

    def after_adding(pid):
        host.add(pid, parent=1, start=5)
        table.refresh()
        return set(table.processes)

    assert after_adding(2) == after_adding(3) == {1, 2}
    host.start_many()
    assert after_adding(4) == {1, 2, 3, 4}
    host.set_clock(LATER + MAX_LISTING_AGE)
    assert after_adding(5) == {1, 2, 3, 4, 5}


def test_a_new_name_needs_no_new_pid(host):
    table = ProcessTable(ProcFs(host.root))
    host.add(2, parent=1, start=LATER - 10, name="slurmstepd", uid=0)
    table.refresh()
    snapshot = table.snapshot()
    host.set_clock(LATER + 10)
    table.refresh()
    assert table.snapshot() is snapshot
    host.add(2, parent=1, start=LATER - 10, name="job", uid=7)
    host.set_clock(LATER + 30)
    table.refresh()
    assert (table.processes[2].name, table.processes[2].credentials.uid) == (b"job", 7)
    assert table.snapshot() is not snapshot


def test_a_reused_pid_and_an_orphan_are_read_again(host):
    table = ProcessTable(ProcFs(host.root))
    for pid, parent in (2, 1), (3, 2), (4, 1):
        host.add(pid, parent=parent, start=5)
    table.refresh()
    assert table.processes[3].parent == 2
    for pid in (2, 4):
        host.remove(pid)
    host.add(3, parent=1, start=5)
    host.add(4, parent=3, start=9)
    host.start_many()
    table.refresh()
    found = {pid: (p.parent, p.start) for pid, p in table.processes.items()}
    assert found == {1: (0, 1), 3: (1, 5), 4: (3, 9)}
