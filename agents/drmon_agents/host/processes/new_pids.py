"""Tells which processes have started without listing all: the kernel hands out pids in order."""

import os
from functools import cached_property

from drmon_agents.host.kernel.cgroupfs import Folder
from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, PidState, ProcFs

#: With more new pids than the first, or more of them alive than the second, listing costs less.
MAX_NEW_PIDS, MAX_ALIVE = 256, 64
#: Ticks. Pids can wrap round to the very same state, so no listing is reused for longer.
MAX_LISTING_AGE = 300 * TICKS_PER_SECOND


class PidChanges:
    """What has happened between two pid states. Each answer assumes a change when in doubt."""

    def __init__(self, then: PidState | None, now: PidState | None, proc: ProcFs) -> None:
        self._proc = proc
        #: The processes and threads that have started and are still there. None if unknown.
        self.started: set[int] | None = None
        #: The host has exactly the processes that it had.
        self.same_processes = False
        if then and now and 0 <= now.last_pid - then.last_pid <= MAX_NEW_PIDS:
            self.started = set(filter(proc.has, range(then.last_pid + 1, now.last_pid + 1)))
            # A new process that was counted in `now.links` but has gone since would hide the
            # loss of an old one. Reading the state again shows that.
            self.same_processes = then == now or (
                not self.started and then.links == now.links and proc.pid_state() == now
            )

    @property
    def none_started(self) -> bool:
        return self.started == set()

    def may_affect(self, folder: Folder, members: set[int]) -> bool:
        """Whether a process may have started in that cgroup, or a member may have been reaped."""
        if self.same_processes:
            return False
        if self.started is None or len(self.started) > MAX_ALIVE or self.started & members:
            return True
        # A path that leaves the agent's cgroup namespace cannot be compared with the mount's.
        if "/.." in self._cgroups or folder.path.removeprefix(folder.mount) in self._cgroups:
            return True
        return not all(map(self._proc.has, members))

    @cached_property
    def _cgroups(self) -> str:
        """The `/proc/PID/cgroup` of every new process, end to end."""
        return os.fsdecode(b"".join(map(self._proc.cgroups, self.started or ())))
