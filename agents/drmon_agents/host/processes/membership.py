"""Decides which processes are a task's. Once in, a process stays in."""

from collections.abc import Iterable

from msgspec import Struct

from drmon_agents.host.kernel.procfs import ProcFs
from drmon_agents.host.processes.table import Process, ProcessTable


class Membership(Struct, kw_only=True):
    gid: int | None
    #: No process of the task started before this tick.
    since: int
    #: Pid and start.
    keeper: tuple[int, int] | None
    #: Pid and start of the task's first process, where the keeper has other tasks too.
    leader: tuple[int, int] | None = None
    #: A child of the keeper that is no part of the task, by the pid that the keeper knows.
    helper_pid: int | None = None
    #: Carriers of the gid that are not this task's: an earlier job's daemons and their offspring.
    strangers: set[tuple[int, int]] = set()

    def find_keeper(self, table: ProcessTable) -> Process | None:
        return table.find(*self.keeper) if self.keeper else None

    def members(
        self, table: ProcessTable, known: Iterable[tuple[int, int]], strays: Iterable[Process] = ()
    ) -> list[Process]:
        """Those of `known` that are still there and all newcomers, parents before children."""
        keeper = self.find_keeper(table)
        found = {pid: process for pid, start in known if (process := table.find(pid, start))}
        if keeper:
            found.pop(keeper.pid, None)
        before = len(found)
        _add_families(found, [*found.values(), *strays], table)
        if self.leader and (leader := table.find(*self.leader)):
            _add_families(found, [leader], table)
        if keeper:
            _add_families(found, filter(self._started_by_keeper, _children(keeper, table)), table)
        # Group 0 is root's. A batch system that names it has added no group.
        if self.gid:
            self._add_orphans(found, table.carriers.get(self.gid, []), table)
        members = list(found.values())
        if len(found) > before:
            members = parents_first(members)
        if keeper and self.helper_pid:
            helper = (keeper.pid, self.helper_pid)
            return [p for p in members if (p.parent, p.credentials.inner_pid) != helper]
        return members

    def _started_by_keeper(self, child: Process) -> bool:
        # A prolog or an epilog is the keeper's child too, but carries no gid.
        marked = self.gid is None or (self.gid != 0 and self.gid in child.credentials.groups)
        return marked and child.start >= self.since

    def _add_orphans(
        self, found: dict[int, Process], carriers: list[Process], table: ProcessTable
    ) -> None:
        """Take in the carriers that daemonised, unless an earlier job could have left them."""
        outside = sorted((p for p in carriers if p.pid not in found), key=lambda p: p.start)
        strangers = [
            p for p in outside if p.start < self.since or (p.pid, p.start) in self.strangers
        ]
        suspects = {p.credentials.uid for p in strangers}
        for process in outside:
            if process.pid in found or process in strangers:
                continue
            uid, users = process.credentials.uid, {p.credentials.uid for p in found.values()}
            related = any(p.session == process.session for p in found.values())
            if related or (uid not in suspects and (uid in users or not users)):
                _add_families(found, [process], table)
            else:
                strangers.append(process)
        self.strangers = {(p.pid, p.start) for p in strangers}


def parents_first(processes: list[Process]) -> list[Process]:
    by_pid = {process.pid: process for process in processes}
    return sorted(processes, key=lambda process: (process.start, _twin_depth(process, by_pid)))


def has_true_parents(members: list[Process], proc: ProcFs) -> bool:
    """A census shows an orphan's new parent only once the old one has been reaped."""
    pids = {process.pid for process in members}
    heads = (process for process in members if process.parent not in pids)
    return all((stat := proc.stat(head.pid)) and stat.parent == head.parent for head in heads)


def _children(parent: Process, table: ProcessTable) -> list[Process]:
    return [child for child in table.children.get(parent.pid, ()) if child.start >= parent.start]


def _add_families(found: dict[int, Process], heads: Iterable[Process], table: ProcessTable) -> None:
    waiting = list(heads)
    while waiting:
        process = waiting.pop()
        found[process.pid] = process
        if process.pid in table.children:
            waiting += (child for child in _children(process, table) if child.pid not in found)


def _twin_depth(process: Process, found: dict[int, Process]) -> int:
    """How many ancestors started in the same tick. Pids wrap, so they cannot break that tie."""
    depth = 0
    while (parent := found.get(process.parent)) and parent.start == process.start:
        process, depth = parent, depth + 1
        if depth > len(found):
            break
    return depth
