"""The processes in a task's cgroup, and whether a task has a cgroup to itself."""

import re
from collections.abc import Collection

from msgspec import Struct

from drmon_agents.host.kernel import cgroupfs
from drmon_agents.host.kernel.cgroupfs import UNIFIED, Cgroup, Folder
from drmon_agents.host.kernel.procfs import PidState
from drmon_agents.host.processes.membership import Membership, parents_first
from drmon_agents.host.processes.table import MAX_LISTING_AGE, Process, ProcessTable


class CgroupMembers(Struct):
    """A cache, since listing a cgroup's processes costs more than reading all its figures.

    A listing is reused until a process starts in the cgroup, or one of its members exits.
    New pids show a start and a reaping. A member that exits and is not reaped changes no pid, but
    frees memory, so the listing is also made again whenever the anonymous memory has moved.
    A process that is moved in or out by hand, or a zombie that freed too little for the kernel's
    counts, shows up to five minutes late.
    """

    #: The tick of the task's start. A young task's listing expires sooner.
    since: int
    #: The members that the process table shows, parents first.
    processes: list[Process] = []
    _pids: set[int] = set()
    #: `processes` has every member, each with its present parent.
    _resolved: bool = False
    #: The arguments of the last call, and the tick until which the listing may be reused.
    _key: object = None
    _expires: int = 0
    _pid_state: PidState | None = None

    def update(
        self, folder: Folder, excluded: tuple[int, ...], anonymous: int | None, table: ProcessTable
    ) -> set[int] | None:
        """The members' pids, or None if the cgroup has gone.

        `anonymous` is the cgroup's anonymous memory, as just read. None forces a listing.
        """
        key, since = (folder, excluded, anonymous), self._pid_state
        steady, self._key, self._pid_state = key == self._key, key, table.pid_state
        if (
            steady
            and table.now < self._expires
            and not table.pid_changes(since).may_affect(folder, self._pids)
        ):
            return self._pids
        self._expires = 0
        if (pids := cgroupfs.read_pids(folder)) is None:
            return None
        pids.difference_update(excluded)
        if pids != self._pids or not self._resolved:
            self.processes = parents_first([p for pid in pids if (p := table.processes.get(pid))])
            self._resolved = pids == self._pids and self._has_true_parents(table)
            self._pids = pids
        # An exiting process frees its memory a moment before it leaves the list, so a listing
        # that was made just after the memory moved may still have that process.
        if pids and steady and anonymous is not None and self._resolved:
            self._expires = table.now + min(table.now - self.since, MAX_LISTING_AGE)
        return pids

    def _has_true_parents(self, table: ProcessTable) -> bool:
        """The process table shows an orphan's new parent only once the old one has been reaped."""
        heads = (process for process in self.processes if process.parent not in self._pids)
        return len(self.processes) == len(self._pids) and all(
            (stat := table.proc.stat(head.pid)) and stat.parent == head.parent for head in heads
        )


def find_own_cgroup(
    job_id: str, membership: Membership, members: Collection[int], table: ProcessTable
) -> Cgroup | None:
    """Made of the hierarchies in which one cgroup holds all the members and nothing foreign.

    This choice has been tested only on fixture trees.
    """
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
        pids = cgroupfs.read_pids(folder) or set()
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
