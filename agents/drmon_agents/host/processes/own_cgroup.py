"""Finds out whether a task that was found by its processes has a cgroup to itself."""

import re
from collections.abc import Collection

from drmon_agents.host.kernel.cgroupfs import UNIFIED, Cgroup, Folder, read_pids
from drmon_agents.host.processes.membership import Membership
from drmon_agents.host.processes.table import ProcessTable


def find_own_cgroup(
    job_id: str, membership: Membership, members: Collection[int], table: ProcessTable
) -> Cgroup | None:
    """Made of the hierarchies in which one cgroup holds all the members and nothing foreign."""
    if not members:
        return None
    mounts, keeper = table.mounts, membership.find_keeper(table)
    keepers = mounts.folders_of(table.proc.cgroups(keeper.pid)) if keeper else {}
    own = {}
    for name, folder in mounts.folders_of(table.proc.cgroups(next(iter(members)))).items():
        if name not in (UNIFIED, "cpuacct", "cpu", "memory") or folder.path == folder.mount:
            continue
        # The keeper's cgroup is usually the batch daemon's, even while that daemon is down.
        apart = name in keepers and not f"{keepers[name].path}/".startswith(f"{folder.path}/")
        if not apart and not is_named_for(job_id, folder):
            continue
        pids = read_pids(folder) or set()
        missing = any(table.proc.stat(pid) for pid in members if pid not in pids)
        if not missing and not has_foreign(pids, membership, members, table):
            own[name] = folder
    cgroup = Cgroup.of(own) if own else None
    return cgroup if cgroup and (cgroup.cpu or cgroup.memory) else None


def is_named_for(job_id: str, folder: Folder) -> bool:
    """For job 12, true of `UGE/12.1` and false of `slot1_12`."""
    name = folder.path.rpartition("/")[2]
    return bool(re.fullmatch(rf"([a-z.-]*[_.-])?{re.escape(job_id)}(\.1)?(\.scope)?", name))


def has_foreign(
    pids: set[int], membership: Membership, members: Collection[int], table: ProcessTable
) -> bool:
    """Whether one of `pids` was left by an earlier job, or started by another keeper or daemon."""
    keeper = membership.keeper[0] if membership.keeper else None
    for pid in pids:
        if pid in members or pid == keeper or not (process := table.processes.get(pid)):
            continue
        if process.start < membership.since:
            return True
        if process.parent in pids or process.parent == keeper:
            continue
        # An orphan is the task's, unless it is root's and so a daemon that has been restarted.
        if process.parent != 1 or process.credentials.uid == 0:
            return True
    return False
