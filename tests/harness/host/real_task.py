"""A task of real processes, which is measured through `/proc` or through real cgroups."""

import contextlib
import itertools
import os
import secrets
import signal
import time
from pathlib import Path

import psutil

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.host.kernel.cgroupfs import UNIFIED, Cgroup, Mounts
from drmon_agents.host.kernel.procfs import ProcFs
from drmon_agents.host.node import Selector, Survey, Task
from drmon_agents.host.processes.exits import ExitWatcher
from drmon_agents.host.processes.table import ProcessTable
from drmon_agents.host.tracking.tracker import TaskTracker
from drmon_schemas.enums import Role
from tests.harness.host.actors import Actor
from tests.harness.waiting import unavailable, wait_for

_GIDS = itertools.count(4_000_000 + os.getpid() * 100)


def own_cgroups():
    return Mounts(Path("/")).folders_of(Path("/proc/self/cgroup").read_bytes())


def accounting_controllers():
    """v1's if this machine has them."""
    return ("cpuacct", "memory") if "cpuacct" in own_cgroups() else (UNIFIED,)


@contextlib.contextmanager
def new_cgroups(controllers):
    """Folders beneath the caller's own cgroups, by controller."""
    own, name, made = own_cgroups(), f"drmon-test.{secrets.token_hex(4)}", {}
    with contextlib.ExitStack() as stack:
        for controller in controllers:
            if controller not in own or not os.access(own[controller].path, os.W_OK):
                unavailable(f"needs a writable {controller or 'v2'} cgroup")
            made[controller] = folder = own[controller] / name
            if not os.path.isdir(folder.path):
                os.mkdir(folder.path)
                stack.callback(wait_for, lambda path=folder.path: _removed(path), "an empty cgroup")
        yield made


def _removed(path):
    with contextlib.suppress(OSError):
        os.rmdir(path)
    return not os.path.exists(path)


class RealTask:
    def __init__(self, actor, selector, folders, exits):
        self.actor, self.folders, self._exits, self._state = actor, folders, exits, {}
        start = psutil.Process(actor.pid).create_time()
        task = Task(
            job_id="1",
            task_id="m",
            role=Role.MASTER,
            owner="a",
            start_time=start,
            selector=selector,
        )
        self._survey = Survey([task], [("1",)], True)
        self.restart()

    def restart(self):
        """Goes on from the saved state alone, as a new agent does."""
        self._saved, self._table = SavedState(self._state), ProcessTable(ProcFs(Path("/")))
        self.tracker = TaskTracker("node", self._saved, exits=self._exits)

    def sample(self):
        """The task's usage, which is its last if it has ended."""
        self._table.refresh()
        ended = self.tracker.update(self._survey, self._table, time.time())
        self.tracker.save(everything=True)
        state = self._state | self._saved.take_changes()
        self._state = {key: each for key, each in state.items() if each}
        return ended[0].task if ended else self.tracker.usage()[0]

    def until(self, condition):
        """Takes samples until one meets the condition, and returns that."""

        def met():
            usage = self.sample()
            assert condition(usage), usage
            return usage

        return wait_for(met, "a sample")

    def file(self, controller, name):
        return Path(self.folders[controller].path, name)


@contextlib.contextmanager
def real_task(controllers=()):
    """The task is an `Actor` and what that starts, all on one CPU."""
    if os.geteuid() != 0:
        unavailable("giving a process a supplementary group or a cgroup needs root")
    gid, exits = next(_GIDS), ExitWatcher(ProcFs(Path("/")), lambda job_id: None)
    with (
        new_cgroups(controllers) as folders,
        exits.running(),
        Actor(extra_groups=[gid], start_new_session=True) as actor,
    ):
        os.sched_setaffinity(actor.pid, [max(os.sched_getaffinity(0))])
        for folder in folders.values():
            Path(folder.path, "cgroup.procs").write_text(str(actor.pid))
        selector = Selector(cgroup=Cgroup.of(folders)) if folders else Selector(gid=gid)
        try:
            yield RealTask(actor, selector, folders, exits)
        finally:
            # The actor has not been reaped, so the group is still its own.
            os.killpg(actor.pid, signal.SIGKILL)
