"""Turns one step into tasks, from whatever it has here: cgroups, a slurmstepd, or both.

slurmstepd launches a step by forking every rank, putting each in its cgroups, and only then
letting them exec. So one rank that has exec'd shows that all the cgroups are there. A step's
tasks are found once, at that point (`_has_started`), and stay the same from then on.
"""

import os
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from drmon_agents.host.kernel.cgroupfs import UNIFIED, Cgroup, read_pids
from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND
from drmon_agents.host.node import Selector, Task, user_name
from drmon_agents.host.processes.launchers import LAUNCHERS
from drmon_agents.host.processes.membership import parents_first
from drmon_agents.host.processes.table import Process, ProcessTable
from drmon_agents.systems.slurm.node.cgroups import SPECIAL, StepFolders
from drmon_agents.systems.slurm.node.daemons import STEPD
from drmon_agents.systems.slurm.node.ranks import Ranks
from drmon_schemas.enums import Role

EXTERN = "extern"
#: The steps that are always one task.
_SINGLE = ("batch", "interactive", EXTERN)
#: Ticks: how soon slurmstepd forks the next rank, and how long a rank may take to exec.
#: A rank that is still in its TaskProlog after that is counted with another rank.
_FORK_TIME, _EXEC_TIME = TICKS_PER_SECOND // 10, 10 * TICKS_PER_SECOND
#: Seconds after which a step is taken to have all the cgroups that it will get.
_CGROUP_TIME = 2.0


class _Rank(NamedTuple):
    number: int
    run: str
    selector: Selector
    #: The number is the task's rank in the whole step, and not just its place on this host.
    is_global: bool


@dataclass(eq=False)
class Step:
    _job_id: str
    _name: str
    #: The name, with its component if the step is heterogeneous.
    _step_id: str
    stepd: Process | None
    folders: StepFolders | None
    _uid: int | None
    job_cgroup_key: str
    #: The step's tasks have been found.
    found: bool = False
    _tasks: list[Task] = field(default_factory=list)
    #: The pid and start of the slurmstepd that launched them.
    _launched_by: tuple[int, int] | None = None

    def tasks(self, table: ProcessTable, ranks: Ranks) -> list[Task]:
        """Empty until the step has started."""
        if not self.found:
            self._tasks = self._find_tasks(table, ranks)
            self.found = bool(self._tasks)
            if self.found and self.stepd:
                self._launched_by = self.stepd.pid, self.stepd.start
        if not self._tasks:
            return []
        first, *others = self._tasks
        if first.standby:
            placeholders = self._placeholders(first.selector.cgroup, table)
            selector = replace(first.selector, excluded_pids=placeholders)
        elif first.selector.leader:
            # The step's orphans count with its first live rank.
            first, *others = sorted(self._tasks, key=lambda task: _is_gone(task, table))
            selector = replace(first.selector, orphans=self._orphans(table))
        else:
            return self._tasks
        return [replace(first, selector=selector), *others]

    def is_being_removed(self, left: StepFolders | None, stepd: Process | None) -> bool:
        """Whether `left` is a part of this step's cgroups, and so must not pass for a new step."""
        own, same_stepd = self.folders, not stepd or (stepd.pid, stepd.start) == self._launched_by
        if not (own and self._launched_by and same_stepd):
            return False
        if not left:
            return True
        made_anew = next(iter(own.folders)) in left.folders and left.inode != own.inode
        within = all(c in own.tasks and {*left.tasks[c]} <= {*own.tasks[c]} for c in left.tasks)
        return within and left != own and not made_anew

    def drop_removed_tasks(self, left: StepFolders | None) -> None:
        def is_there(task: Task) -> bool:
            return not task.selector.cgroup or task.selector.cgroup.processes.has("cgroup.procs")

        self._tasks = list(filter(is_there, self._tasks)) if left else []

    def _find_tasks(self, table: ProcessTable, ranks: Ranks) -> list[Task]:
        pids = self._pids()
        inside = parents_first([table.processes[pid] for pid in pids & table.processes.keys()])
        if self.stepd:
            forks = sorted(table.children(self.stepd.pid), key=lambda p: (p.start, p.pid))
        else:
            forks = [p for p in inside if p.parent not in pids]
        if not self._has_started(forks, pids, inside, table):
            return []
        leaders = [p for p in forks if p.name != STEPD]
        found = self._ranks_by_cgroup(table, ranks) or self._ranks_by_process(forks, table, ranks)
        if not found:
            return []
        start, owner = self._start_time(inside, table), self._owner([*leaders, *inside])
        name = self._name if self._name in _SINGLE else _command_name(leaders, table)
        parents = self.folders.task_parents() if self.folders else {}
        memory = Cgroup.of(parents).memory if parents else None
        return [
            Task(
                job_id=self._job_id,
                task_id=f"{self._step_id}.{number}",
                role=Role.MASTER if self._name == "batch" else Role.SLAVE,
                owner=owner,
                start_time=start,
                selector=replace(
                    selector,
                    reaper_pid=self.stepd.pid if self.stepd else None,
                    shares_reaper=len(found) > 1,
                    relayed=self._name != "batch",
                    launcher="srun",
                    step_memory=None if selector.cgroup and selector.cgroup.memory else memory,
                ),
                run=f"{self._name}/{run}",
                job_cgroup_key=self.job_cgroup_key,
                standby=self._name == EXTERN,
                has_peers=True,
                step_id=self._step_id,
                step_name=name,
                rank=number if is_global and name not in LAUNCHERS else None,
            )
            for number, run, selector, is_global in sorted(found, key=lambda each: each.number)
        ]

    def _has_started(
        self, forks: list[Process], pids: set[int], inside: list[Process], table: ProcessTable
    ) -> bool:
        """`forks` are the ranks' first processes, and `inside` the visible ones among `pids`."""
        # The extern step's `sleep` starts before its cgroups are made, so its exec shows nothing.
        if self._name == EXTERN and not self._has_all_cgroups(table):
            return False
        if forks:
            return any(process.name != STEPD for process in forks)
        # Under hidepid no exec can be seen. Otherwise, a pid that the table lacks is a new fork.
        if pids and table.proc.hides_processes():
            return self._has_all_cgroups(table)
        # A step with no process is yet to start, or Slurm has failed to remove its cgroups.
        return any(process.name != STEPD for process in inside) or self._is_bare_extern(table)

    def _has_all_cgroups(self, table: ProcessTable) -> bool:
        """On v1 the task's folder in cpuacct comes last. At a site without that, time must tell."""
        tasks = self.folders.tasks if self.folders else {}
        if tasks.get("cpuacct") or UNIFIED in tasks or not (stat := self._stat()):
            return True
        if self.stepd:
            return table.now - self.stepd.start >= _CGROUP_TIME * TICKS_PER_SECOND
        return not 0 <= time.time() - stat.st_mtime < _CGROUP_TIME

    def _is_bare_extern(self, table: ProcessTable) -> bool:
        """From 25.05 the extern step has no `sleep`. Before that, it has one within moments."""
        if self._name != EXTERN or not self.folders:
            return False
        if self.stepd:
            return table.now - self.stepd.start >= TICKS_PER_SECOND
        # Under hidepid, its slurmstepd shows only in the step's cgroup.
        return any(map(read_pids, self.folders.folders.values()))

    def _ranks_by_cgroup(self, table: ProcessTable, ranks: Ranks) -> list[_Rank]:
        """Empty unless each of the step's tasks has a cgroup of its own."""
        if not (step := self.folders):
            return []
        if self._name in _SINGLE:
            return [_Rank(0, str(step.inode), self._whole_step(step), is_global=False)]
        parents = step.task_parents()
        numbers = {
            controller: sorted(int(name.removeprefix("task_")) for name in names if name != SPECIAL)
            for controller, names in step.tasks.items()
        }
        main = next((c for c in ("cpuacct", UNIFIED, "memory") if numbers.get(c)), None)
        if main is None:
            return []
        cgroups = {}
        for index, number in enumerate(numbers[main]):
            folders = {main: parents[main] / f"task_{number}"}
            if main == "cpuacct" and (in_memory := numbers.get("memory")):
                # Until 23.11, memory has the ranks by their node-local numbers, beside empty
                # folders with their global ones.
                local = not set(in_memory) <= set(numbers[main])
                folders["memory"] = parents["memory"] / f"task_{index if local else number}"
            if number in numbers.get("cpu", ()):
                folders["cpu"] = parents["cpu"] / f"task_{number}"
            cgroups[number] = Cgroup.of(folders)
        rank_of, is_global = {number: number for number in cgroups}, True
        if main != "cpuacct" and 0 in cgroups:
            found = _global_ranks(cgroups, table, ranks)
            is_global = bool(found)
            if any(number != rank for number, rank in found.items()):
                rank_of = found
        return [
            _Rank(rank, f"{step.inode}.{number}", Selector(cgroup=cgroups[number]), is_global)
            for number, rank in rank_of.items()
        ]

    def _ranks_by_process(
        self, forks: list[Process], table: ProcessTable, ranks: Ranks
    ) -> list[_Rank]:
        """Empty until every rank has exec'd. One that came later would count with another."""
        leaders = [p for p in forks if p.name != STEPD]
        if self._name == EXTERN or not leaders:
            return []
        if self._name in _SINGLE:
            leaders, known = leaders[:1], {}
        elif any(
            table.now - p.start < (_EXEC_TIME if p.name == STEPD else _FORK_TIME) for p in forks
        ):
            return []
        else:
            known = ranks.of([leader.pid for leader in leaders])
        rank_of = known or {leader.pid: index for index, leader in enumerate(leaders)}
        alone = self._whole_step(self.folders) if self.folders and len(leaders) == 1 else None
        return [
            _Rank(
                rank_of[p.pid],
                f"{p.pid}.{p.start}",
                alone or Selector(leader=(p.pid, p.start)),
                is_global=bool(known),
            )
            for p in leaders
            if p.pid in rank_of
        ]

    def _whole_step(self, step: StepFolders) -> Selector:
        """For a step that is one task."""
        folders = step.task_parents()
        for controller, folder in folders.items():
            names = step.tasks[controller]
            names = [name for name in names if name != SPECIAL] or names
            # A session may be adopted into any folder of the extern step.
            whole = self._name == EXTERN and folder.has("cgroup.procs")
            if len(names) == 1 and not whole:
                folders[controller] = folder / names[0]
        return Selector(cgroup=Cgroup.of(folders), excluded_pids=self._stepd_pids())

    def _pids(self) -> set[int]:
        """The processes in the step's cgroups, but for its slurmstepd."""
        folders = self.folders.task_parents().values() if self.folders else ()
        pids = {pid for folder in folders for pid in read_pids(folder) or ()}
        return pids.difference(self._stepd_pids())

    def _stepd_pids(self) -> tuple[int, ...]:
        return (self.stepd.pid,) if self.stepd else ()

    def _placeholders(self, cgroup: Cgroup | None, table: ProcessTable) -> tuple[int, ...]:
        """The extern step's slurmstepd, and the `sleep` that keeps the step alive."""
        if self.stepd:
            return (self.stepd.pid, *(p.pid for p in table.children(self.stepd.pid)))
        pids = sorted((cgroup and read_pids(cgroup.processes)) or ())
        if cgroup and table.proc.hides_processes():
            # They have the lowest pids. Only v1's memory cgroup holds slurmstepd too.
            both = cgroup.processes == cgroup.memory and not cgroup.processes.unified
            return tuple(pids[: 1 + both])
        return tuple(pid for pid in pids if _is_placeholder(pid, table))

    def _orphans(self, table: ProcessTable) -> tuple[int, ...]:
        """The step's processes whose parents are outside it."""
        if self.folders:
            pids = self._pids()
        elif self.stepd:
            pids = _session_of(self.stepd, table)
        else:
            return ()
        leaders = {task.selector.leader[0] for task in self._tasks if task.selector.leader}
        found = (table.processes.get(pid) for pid in pids - leaders)
        return tuple(p.pid for p in found if p and p.parent not in pids and p.name != STEPD)

    def _start_time(self, inside: list[Process], table: ProcessTable) -> float:
        if first := self.stepd or next(iter(inside), None):
            return table.proc.boot_time() + first.start / TICKS_PER_SECOND
        stat = self._stat()
        return round(stat.st_mtime, 2) if stat else 0.0

    def _owner(self, processes: list[Process]) -> str | None:
        uid = self._uid
        if uid is None:
            stat = self._stat()
            uids = [stat.st_uid if stat else 0, *(p.credentials.uid for p in processes)]
            # The extern step's `sleep` is root's, whoever owns the job.
            may_be_roots = processes and self._name != EXTERN
            uid = next(filter(None, uids), 0 if may_be_roots else None)
        return None if uid is None else user_name(uid)

    def _stat(self) -> os.stat_result | None:
        """Of the step's folder in its first hierarchy."""
        try:
            return os.stat(next(iter(self.folders.folders.values())).path) if self.folders else None
        except OSError:
            return None


def _session_of(stepd: Process, table: ProcessTable) -> set[int]:
    """The other processes in a slurmstepd's session, if that session is its step's alone.

    A session cannot be joined from outside.
    """
    others = [p for p in table.snapshot().by_session[stepd.session] if p is not stepd]
    shared = any(
        p.parent != stepd.pid and (p.start < stepd.start or p.name == STEPD) for p in others
    )
    return set() if shared else {p.pid for p in others}


def _global_ranks(cgroups: dict[int, Cgroup], table: ProcessTable, ranks: Ranks) -> dict[int, int]:
    """By folder number, since those numbers may be node-local. Empty folders are left out."""
    leaders = {}
    for number, cgroup in cgroups.items():
        pids = (read_pids(cgroup.processes) or set()) & table.processes.keys()
        if pids:
            leaders[parents_first([table.processes[pid] for pid in pids])[0].pid] = number
    return {leaders[pid]: rank for pid, rank in ranks.of(list(leaders)).items()}


def _command_name(leaders: list[Process], table: ProcessTable) -> str | None:
    """The kernel keeps 15 bytes of a name. A script's whole name follows its interpreter's."""
    if not leaders:
        return None
    name = leaders[0].name.decode(errors="replace")
    if len(leaders[0].name) < 15:
        return name or None
    whole = map(os.path.basename, table.proc.arguments(leaders[0].pid)[:3])
    return next((found[:255] for found in whole if found.startswith(name)), name)


def _is_gone(task: Task, table: ProcessTable) -> bool:
    return not (task.selector.leader and table.find(*task.selector.leader))


def _is_placeholder(pid: int, table: ProcessTable) -> bool:
    process = table.processes.get(pid)
    if process and process.name == STEPD and process.credentials.uid == 0:
        return True
    arguments = table.proc.arguments(pid)
    return (os.path.basename(arguments[0]), arguments[1:]) == ("sleep", ["100000000"])
