"""Real tasks that are sampled once, so that their last figures must come from their exits."""

import os
import signal
import threading
import time
from pathlib import Path

import psutil
import pytest

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.host.kernel.procfs import ProcFs
from drmon_agents.host.node import Selector, Survey, Task
from drmon_agents.host.processes.exits import ExitWatcher
from drmon_agents.host.processes.table import ProcessTable
from drmon_agents.host.tracking.tracker import TaskTracker
from drmon_schemas.enums import Role
from tests.harness.host.actors import Actor
from tests.harness.waiting import wait_for

MB = 2**20
#: Waits to be let go, has a child spike and write, uses CPU time, and says how much.
JOB = """
import os, sys, time
print(flush=True)
os.read(int(sys.argv[1]), 1)
if not os.fork():
    os.write(os.open(os.devnull, os.O_WRONLY), b"x" * (60 << 20))
    os._exit(0)
os.wait()
while time.process_time() < 0.3:
    pass
print(sum(os.times()[:4]), flush=True)
os.kill(os.getpid(), 15) if sys.argv[2] == "signal" else os._exit(3)
"""


class Job:
    """A task whose keeper is an actor."""

    def __init__(self, keeper, exits, selector, ending):
        self.keeper, self.table = keeper, ProcessTable(ProcFs(Path("/")))
        self.tasks = TaskTracker("here", SavedState(), exits=exits)
        self.table.refresh()
        wait_for(lambda: self.table.proc.uptime() > self.table.now)
        keeper.do("globals().update(go=os.pipe())")
        command = f"[sys.executable, '-S', '-c', {JOB!r}, str(go[0]), {ending!r}]"
        keeper.do(f"globals().update(p=subprocess.Popen({command}, stdout=-1, pass_fds=go))")
        pid = keeper.do("p.stdout.readline() and p.pid")
        start = self.table.proc.stat(pid).start
        task = Task(
            job_id="1",
            task_id="m",
            role=Role.MASTER,
            owner=None,
            start_time=psutil.Process(pid).create_time(),
            selector=selector((pid, start)),
        )
        assert self.update([task]) == []

    def update(self, tasks):
        self.table.refresh()
        records = self.tasks.update(Survey(tasks, [], True), self.table, time.time() + 100)
        return [record.task for record in records]


@pytest.fixture
def keeper():
    with Actor() as actor:
        yield actor


@pytest.mark.parametrize("ending", ["status", "signal"])
@pytest.mark.parametrize("how", ["zombie", "reaped", "kept"])
def test_the_last_moments_count(keeper, how, ending):
    def selector(leader):
        if how == "kept":
            return Selector(keeper_pid=keeper.pid)
        return Selector(leader=leader, reaper_pid=keeper.pid)

    woken = threading.Event()
    exits = ExitWatcher(ProcFs(Path("/")), lambda job_id: woken.set())
    with exits.running():
        job = Job(keeper, exits, selector, ending)
        if how == "reaped":
            # The keeper wins the race, as slurmstepd usually does.
            with exits._lock:
                spent = float(keeper.do("os.write(go[1], b'x'), p.stdout.read(), p.wait()")[1])
        else:
            spent = float(keeper.do("os.write(go[1], b'x'), p.stdout.readline()")[1])
        assert woken.wait(60)
        seen = time.time()
        keeper.do("p.wait()")
        (last,) = job.update([])
    assert last.cpu_time == pytest.approx(spent, abs=0.05)
    assert last.written_bytes == pytest.approx(60 * MB, rel=0.01)
    assert last.floors == ("peakMemory",)
    assert last.job_peak_memory < 20 * MB and last.job_peak_ceiling > 60 * MB
    assert seen - 30 < last.finish_time <= seen
    told = (3, None) if ending == "status" else (None, signal.SIGTERM.name)
    kernel = tuple(map(int, os.uname().release.split(".")[:2]))
    if how == "zombie" or (how == "reaped" and kernel >= (6, 15)):
        assert (last.exit_status, last.terminating_signal) == told


def test_a_kernel_without_pidfds_gives_floors(keeper, monkeypatch, caplog):
    def missing(pid):
        raise OSError(38, "Function not implemented")

    monkeypatch.setattr(os, "pidfd_open", missing)
    exits = ExitWatcher(ProcFs(Path("/")), print)
    with exits.running():
        job = Job(keeper, exits, lambda leader: Selector(leader=leader), "status")
        keeper.do("os.write(go[1], b'x'), p.stdout.read(), p.wait()")
        (last,) = job.update([])
    assert "cpuTime" in last.floors and last.job_peak_ceiling is None
    assert "pidfd_open" in caplog.text
