"""Finds out whether a task that is known by its processes has a cgroup to itself."""

import re
from collections.abc import Collection

from drmon_agents.host.kernel.cgroupfs import UNIFIED, Cgroup, Folder, read_pids
from drmon_agents.host.processes.membership import Membership
from drmon_agents.host.processes.table import ProcessTable


def find_own_cgroup(
    job_id: str, membership: Membership, members: Collection[int], table: ProcessTable
) -> Cgroup | None:
    """One that holds all of `members` and no stranger, in each hierarchy that has such."""
    if not members:
        return None
    mounts, keeper = table.mounts, membership.find_keeper(table)
    kept = mounts.folders_of(table.proc.cgroups(keeper.pid)) if keeper else {}
    own = {}
    for name, folder in mounts.folders_of(table.proc.cgroups(next(iter(members)))).items():
        if name not in (UNIFIED, "cpuacct", "cpu", "memory") or folder.path == folder.mount:
            continue
        # The keeper's is usually the batch daemon's, even while that daemon is down.
        apart = name in kept and not f"{kept[name].path}/".startswith(f"{folder.path}/")
        if not apart and not is_named_for(job_id, folder):
            continue
        pids = read_pids(folder) or set()
        missing = any(table.proc.stat(pid) for pid in members if pid not in pids)
        if not missing and not has_strangers(pids, membership, members, table):
            own[name] = folder
    cgroup = Cgroup.of(own) if own else None
    return cgroup if cgroup and cgroup.measures else None


def is_named_for(job_id: str, folder: Folder) -> bool:
    """As in `UGE/12.1`, and not as in `slot1_12`."""
    name = folder.path.rpartition("/")[2]
    return bool(re.fullmatch(rf"([a-z.-]*[_.-])?{re.escape(job_id)}(\.1)?(\.scope)?", name))


def has_strangers(
    pids: set[int], membership: Membership, members: Collection[int], table: ProcessTable
) -> bool:
    """A process that was left by an earlier job, or started by another keeper or a daemon."""
    keeper = membership.keeper[0] if membership.keeper else None
    for pid in pids:
        if pid in members or pid == keeper or not (process := table.processes.get(pid)):
            continue
        if process.start < membership.since:
            return True
        if process.parent in pids or process.parent == keeper:
            continue
        # An orphan is the task's, unless it is root's: a daemon that was started again.
        if process.parent != 1 or process.credentials.uid == 0:
            return True
    return False
