"""The processes in a task's cgroup, cached because listing them costs more than all its figures."""

from msgspec import Struct

from drmon_agents.host.kernel import cgroupfs
from drmon_agents.host.kernel.cgroupfs import Folder
from drmon_agents.host.kernel.procfs import PidState
from drmon_agents.host.processes.membership import parents_first
from drmon_agents.host.processes.new_pids import MAX_LISTING_AGE
from drmon_agents.host.processes.table import Process, ProcessTable


class CgroupMembers(Struct):
    """A listing is reused until a process starts in the cgroup, or one of its members exits.

    New pids show a start and a reaping. A member that exits and is not reaped changes no pid, but
    frees memory, so the listing is also made again whenever the anonymous memory has moved.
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
