"""Finds the processes of a task that has no cgroup. A process that was a member stays one."""

from collections.abc import Iterable, Mapping

from msgspec import Struct, field

from drmon_agents.host.node import Selector
from drmon_agents.host.processes.counters import Reading
from drmon_agents.host.processes.table import Process, ProcessTable


class Membership(Struct, kw_only=True, dict=True):
    """Saved with its meter, so the encoded field names must not change."""

    gid: int | None
    #: No process of the task started before this tick.
    since: int
    #: The keeper's pid and start.
    keeper: tuple[int, int] | None
    #: The pid and start of the task's first process, where the keeper has other tasks too.
    leader: tuple[int, int] | None = None
    #: A child of the keeper that is no part of the task, by the pid that the keeper knows.
    helper_pid: int | None = None
    #: Processes that carry the gid but belong to an earlier job: its daemons and their children.
    foreign: set[tuple[int, int]] = field(default_factory=set, name="strangers")

    def __post_init__(self) -> None:
        #: The last result of `members`, and the inputs that it was worked out from.
        self._members: list[Process] = []
        self._cache_key: object = None
        #: For a part of a task: the task's processes that are this part's, parents first.
        self.given: list[Process] | None = None

    def find_keeper(self, table: ProcessTable) -> Process | None:
        return table.find(*self.keeper) if self.keeper else None

    def members(
        self, table: ProcessTable, known: Mapping[int, Reading], selector: Selector
    ) -> list[Process]:
        """The `known` members that are still there, and all new ones, parents first."""
        if self.given is not None:
            return self.given
        key = table.snapshot(), tuple(known), selector.orphans, self.helper_pid
        if key != self._cache_key:
            found = self._find(table, known, selector.orphans)
            launchers = {p.pid for p in found if p.name == selector.launcher.encode()}
            self._members = [p for p in found if not (p.pid in launchers and p.parent in launchers)]
            self._cache_key = key
        return self._members

    def _find(
        self, table: ProcessTable, known: Mapping[int, Reading], orphans: Iterable[int]
    ) -> list[Process]:
        keeper = self.find_keeper(table)
        found = {pid: p for pid, last in known.items() if (p := table.find(pid, last.start))}
        if keeper:
            found.pop(keeper.pid, None)
        before = len(found)
        heads = [*found.values(), *filter(None, map(table.processes.get, orphans))]
        _add_with_descendants(found, heads, table)
        if self.leader and (leader := table.find(*self.leader)):
            _add_with_descendants(found, [leader], table)
        if keeper:
            _add_with_descendants(found, filter(self._selects, _children(keeper, table)), table)
        # Group 0 is root's. A batch system that names it has added no group.
        if self.gid:
            self._add_daemons(found, table.snapshot().by_gid.get(self.gid, []), table)
        members = list(found.values())
        if len(found) > before:
            members = parents_first(members)
        if keeper and self.helper_pid:
            helper = (keeper.pid, self.helper_pid)
            return [p for p in members if (p.parent, p.credentials.inner_pid) != helper]
        return members

    def _selects(self, child: Process) -> bool:
        """A prolog or an epilog is the keeper's child too, but does not carry the gid."""
        marked = self.gid is None or (self.gid != 0 and self.gid in child.credentials.groups)
        return marked and child.start >= self.since

    def _add_daemons(
        self, found: dict[int, Process], with_gid: list[Process], table: ProcessTable
    ) -> None:
        """Adds daemonised processes with the gid, unless an earlier job could have left them."""
        outside = sorted((p for p in with_gid if p.pid not in found), key=lambda p: p.start)
        foreign = [p for p in outside if p.start < self.since or (p.pid, p.start) in self.foreign]
        foreign_uids = {p.credentials.uid for p in foreign}
        for process in outside:
            if process.pid in found or process in foreign:
                continue
            uid, own_uids = process.credentials.uid, {p.credentials.uid for p in found.values()}
            same_session = any(p.session == process.session for p in found.values())
            if same_session or (uid not in foreign_uids and (uid in own_uids or not own_uids)):
                _add_with_descendants(found, [process], table)
            else:
                foreign.append(process)
        self.foreign = {(p.pid, p.start) for p in foreign}


def parents_first(processes: list[Process]) -> list[Process]:
    by_pid = {process.pid: process for process in processes}
    return sorted(processes, key=lambda p: (p.start, _ancestors_in_same_tick(p, by_pid)))


def _children(parent: Process, table: ProcessTable) -> list[Process]:
    return [child for child in table.children(parent.pid) if child.start >= parent.start]


def _add_with_descendants(
    found: dict[int, Process], heads: Iterable[Process], table: ProcessTable
) -> None:
    waiting, parents = list(heads), table.snapshot().by_parent
    while waiting:
        process = waiting.pop()
        found[process.pid] = process
        if process.pid in parents:
            waiting += (child for child in _children(process, table) if child.pid not in found)


def _ancestors_in_same_tick(process: Process, by_pid: dict[int, Process]) -> int:
    """Orders processes that started in one tick. Pids wrap round, so they cannot break the tie."""
    depth = 0
    while (parent := by_pid.get(process.parent)) and parent.start == process.start:
        process, depth = parent, depth + 1
        if depth > len(by_pid):
            break
    return depth
