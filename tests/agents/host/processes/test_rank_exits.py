"""Real ranks, under a launcher that leaves no zombie to be read."""

import time
from pathlib import Path

import psutil
import pytest

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.host.kernel.procfs import ProcFs
from drmon_agents.host.node import Selector, Survey, Task
from drmon_agents.host.processes.rank_exits import RankExitWatcher
from drmon_agents.host.processes.table import ProcessTable
from drmon_agents.host.tracking.tracker import TaskTracker
from drmon_schemas.enums import Role
from tests.harness.host.actors import Actor
from tests.harness.waiting import wait_for


def test_a_rank_is_read_when_its_peer_exits():
    proc = ProcFs(Path("/"))
    table = ProcessTable(proc)
    with RankExitWatcher(proc).running() as exits, Actor() as launcher:
        launcher.do("open('/proc/self/comm', 'wb', 0).write(b'mpirun')")
        launcher.do("bool(signal.signal(signal.SIGCHLD, signal.SIG_IGN))")
        # Each waits for a signal, then spins, and ends by itself if the test does not end it.
        shell = ["/bin/sh", "-c", "ulimit -t 20; kill -STOP $$; while :; do :; done"]
        first, second = (
            psutil.Process(launcher.do(f"os.posix_spawn('/bin/sh', {shell}, {environment})"))
            for environment in ({"OMPI_COMM_WORLD_RANK": rank} for rank in "01")
        )
        try:
            wait_for(lambda: {first.status(), second.status()} == {psutil.STATUS_STOPPED})
            selector = Selector(leader=(launcher.pid, proc.stat(launcher.pid).start))
            start = psutil.Process(launcher.pid).create_time()
            task = Task(
                job_id="1",
                task_id="m",
                role=Role.MASTER,
                owner="a",
                start_time=start,
                selector=selector,
            )
            tracker = TaskTracker("here", SavedState(), rank_exits=exits)

            def sample():
                table.refresh()
                return tracker.update(Survey([task], [("1",)], True), table, time.time())

            sample()
            second.resume()
            wait_for(lambda: sum(second.cpu_times()[:2]) >= 0.2)
            second.suspend()
            wait_for(lambda: second.status() == psutil.STATUS_STOPPED)
            spent = sum(second.cpu_times()[:2])
            first.kill()
            wait_for(lambda: len(exits._watches) == 1, "the first exit")
        finally:
            for rank in (first, second):
                if rank.is_running():
                    rank.kill()
        wait_for(lambda: not second.is_running())
        ends = {record.task.rank: record.task for record in sample()}
    assert ends[1].cpu_time == pytest.approx(spent, abs=0.03)
    assert ends[1].terminating_signal in ("SIGKILL", None)
