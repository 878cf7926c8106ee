"""Tells which processes have started without listing all: the kernel hands out pids in order."""

import os

from msgspec import Struct

from drmon_agents.host.kernel.cgroupfs import Folder
from drmon_agents.host.kernel.procfs import PidState, ProcFs

#: Past so many pids, or so many that are still in use, the listings that they spare cost less.
MAX_NEW_PIDS, MOST_ALIVE = 256, 64


class Arrivals(Struct):
    """The processes and threads that started between two turnovers, and are still there."""

    pids: set[int]
    #: Their `/proc/PID/cgroup`s, end to end.
    cgroups: str

    def may_concern(self, folder: Folder, members: set[int]) -> bool:
        """Whether one may be in that cgroup, or have the pid of a member that has gone."""
        return bool(self.pids) and (
            folder.path.removeprefix(folder.mount) in self.cgroups
            or not self.pids.isdisjoint(members)
        )


def find_arrivals(then: PidState | None, now: PidState | None, proc: ProcFs) -> Arrivals | None:
    """None if it takes a listing to tell."""
    if (given := _handed_out(then, now)) is None:
        return None
    pids = set(filter(proc.has, given))
    if len(pids) > MOST_ALIVE:
        return None
    cgroups = os.fsdecode(b"".join(map(proc.cgroups, pids)))
    # A path that leaves this process's cgroup namespace does not end as the mount's does.
    return None if "/.." in cgroups else Arrivals(pids, cgroups)


def none_arrived(then: PidState | None, now: PidState | None, proc: ProcFs) -> bool:
    """Whether all that started between the two have gone again."""
    given = _handed_out(then, now)
    return given is not None and not any(map(proc.has, reversed(given)))


def has_same_processes(then: PidState | None, now: PidState | None, proc: ProcFs) -> bool:
    if not then or not now or then.links != now.links:
        return False
    # One that went after it was counted would have stood in for an older one that is gone.
    return then == now or (none_arrived(then, now, proc) and proc.pid_state() == now)


def _handed_out(then: PidState | None, now: PidState | None) -> range | None:
    if not then or not now or not 0 <= now.last_pid - then.last_pid <= MAX_NEW_PIDS:
        return None
    return range(then.last_pid + 1, now.last_pid + 1)
