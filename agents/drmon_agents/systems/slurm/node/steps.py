"""Turns one step into tasks, from whatever it has here: cgroups, a slurmstepd, or both."""

import os
import pwd
import time

from msgspec.structs import replace

from drmon_agents.host.kernel.cgroupfs import UNIFIED, Cgroup, Folder, read_pids
from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND
from drmon_agents.host.node import Selector, Task
from drmon_agents.host.processes.membership import parents_first
from drmon_agents.host.processes.table import Process, ProcessTable
from drmon_agents.systems.slurm.node.cgroups import SPECIAL, StepFolders
from drmon_agents.systems.slurm.node.daemons import STEPD
from drmon_agents.systems.slurm.node.ranks import Ranks
from drmon_schemas.enums import Role

EXTERN = "extern"
_SINGLE = ("batch", "interactive", EXTERN)
#: In ticks: how soon slurmstepd forks the next rank, and how long one may take to exec.
_FORKING, _EXECUTING = TICKS_PER_SECOND // 10, 10 * TICKS_PER_SECOND
#: Seconds after which a step is taken to have all the cgroups that it will get.
_LAUNCHING = 2.0


class Step:
    def __init__(
        self,
        job_id: str,
        name: str,
        stepd: Process | None,
        folders: StepFolders | None,
        uid: int | None,
        pool: str,
        step_id: str,
    ) -> None:
        """`name` is as in its title and its folder, and `step_id` as in the tasks' ids."""
        self.step_id = step_id
        self.stepd, self.folders = stepd, folders
        self._job_id, self._name, self._uid, self.pool = job_id, name, uid, pool
        self._tasks: list[Task] = []
        #: With no cgroups: the edition of the census, and the tasks as it showed them.
        self._latest: tuple[int, list[Task]] | None = None
        self.launched = False
        self._launcher: tuple[int, int] | None = None

    def dwindles_to(self, left: StepFolders | None, stepd: Process | None) -> bool:
        """Whether Slurm is removing this step's cgroups. What is left of them is no new task."""
        own = self.folders
        if not (own and self._launcher) or (stepd and (stepd.pid, stepd.start) != self._launcher):
            return False
        if not left:
            return True
        made_anew = next(iter(own.folders)) in left.folders and left.inode != own.inode
        within = all(c in own.tasks and {*left.tasks[c]} <= {*own.tasks[c]} for c in left.tasks)
        return within and left != own and not made_anew

    def dwindle(self, left: StepFolders | None) -> None:
        def is_there(task: Task) -> bool:
            return not task.marks.cgroup or task.marks.cgroup.processes.has("cgroup.procs")

        self._tasks = list(filter(is_there, self._tasks)) if left else []

    def tasks(self, table: ProcessTable, ranks: Ranks) -> list[Task]:
        """None until they have been launched. From then on, the same ones."""
        if self._latest and self._latest[0] == table.edition:
            return self._latest[1]
        if not self.launched:
            self._tasks = self._find(table, ranks)
            self.launched = bool(self._tasks)
            if self.launched and self.stepd:
                self._launcher = self.stepd.pid, self.stepd.start
        if not self._tasks:
            return []
        first, *others = self._tasks
        if first.standby:
            marks = replace(first.marks, bystanders=self._placeholders(first.marks, table))
        elif first.marks.leader:
            first, *others = sorted(self._tasks, key=lambda task: _is_gone(task, table))
            marks = replace(first.marks, strays=self._strays(table))
        else:
            return self._tasks
        tasks = [replace(first, marks=marks), *others]
        self._latest = None if self.folders else (table.edition, tasks)
        return tasks

    def _find(self, table: ProcessTable, ranks: Ranks) -> list[Task]:
        pids = self._pids()
        inside = parents_first([table.processes[pid] for pid in pids & table.processes.keys()])
        if self.stepd:
            children = table.children.get(self.stepd.pid, [])
            leaders = sorted(children, key=lambda process: (process.start, process.pid))
        else:
            leaders = [p for p in inside if p.parent not in pids]
        # slurmstepd forks all the tasks and puts them in their cgroups before any may exec.
        launching = any(p.name == STEPD for p in leaders)
        unsettled = any(
            table.now - p.start < (_EXECUTING if p.name == STEPD else _FORKING) for p in leaders
        )
        leaders = [p for p in leaders if p.name != STEPD]
        if (launching and not leaders) or (self._name == EXTERN and self._awaits_cgroups(table)):
            return []
        # It has no task yet, or Slurm has failed to remove its cgroups.
        if not (leaders or self._holds_a_task(pids, inside, table) or self._is_bare_extern(table)):
            return []
        marks = self._marks(leaders, table, ranks, unsettled=unsettled)
        if not marks:
            return []
        start, owner = self._start_time(inside, table), self._owner([*leaders, *inside])
        name = self._name if self._name in _SINGLE else _command_name(leaders, table)
        return [
            Task(
                job_id=self._job_id,
                task_id=f"{self.step_id}.{rank}",
                role=Role.MASTER if self._name == "batch" else Role.SLAVE,
                owner=owner,
                start_time=start,
                marks=self._within_step(mark, shared=len(marks) > 1),
                run=f"{self._name}/{run}",
                pool=self.pool,
                standby=self._name == EXTERN,
                has_peers=True,
                step_id=self.step_id,
                step_name=name,
            )
            for rank, run, mark in sorted(marks, key=lambda found: found[0])
        ]

    def _holds_a_task(self, pids: set[int], inside: list[Process], table: ProcessTable) -> bool:
        """A pid that the census lacks may be a fork since then, whose cgroups are yet to come."""
        if not pids or not table.proc.hides_processes():
            return any(process.name != STEPD for process in inside)
        return not self._awaits_cgroups(table)

    def _awaits_cgroups(self, table: ProcessTable) -> bool:
        """For where no exec tells: under hidepid, or a `sleep` that starts before they are made.

        On v1, the task's folder in cpuacct comes last, if the site has that at all.
        """
        tasks = self.folders.tasks if self.folders else {}
        if tasks.get("cpuacct") or UNIFIED in tasks or not (stat := self._stat()):
            return False
        if self.stepd:
            return table.now - self.stepd.start < _LAUNCHING * TICKS_PER_SECOND
        return 0 <= time.time() - stat.st_mtime < _LAUNCHING

    def _is_bare_extern(self, table: ProcessTable) -> bool:
        """From 25.05 the extern step has no `sleep`. Before, it has one within moments."""
        if self._name != EXTERN or not self.folders:
            return False
        if self.stepd:
            return table.now - self.stepd.start >= TICKS_PER_SECOND
        # Under hidepid, its slurmstepd shows only in the step's cgroup.
        return any(map(read_pids, self.folders.folders.values()))

    def _within_step(self, marks: Selector, *, shared: bool) -> Selector:
        parents = self.folders.of_users() if self.folders else {}
        own = marks.cgroup and marks.cgroup.memory
        return replace(
            marks,
            reaper_pid=self.stepd.pid if self.stepd else None,
            shares_reaper=shared,
            relayed=self._name != "batch",
            launcher="srun",
            step_memory=Cgroup.of(parents).memory if parents and not own else None,
        )

    def _marks(
        self, leaders: list[Process], table: ProcessTable, ranks: Ranks, *, unsettled: bool
    ) -> list[tuple[int, str, Selector]]:
        """For each task: its rank, what names its run, and its marks."""
        step, single = self.folders, self._name in _SINGLE
        if step and single:
            marks = Selector(cgroup=self._whole(step), bystanders=self._keepers())
            return [(0, str(step.inode), marks)]
        if step and (own := self._rank_cgroups(step, table, ranks)):
            return own
        # A rank that is left out now would be taken for a part of another for good.
        if self._name == EXTERN or not leaders or (unsettled and not single):
            return []
        if single:
            leaders, known = leaders[:1], {}
        else:
            known = ranks.of([leader.pid for leader in leaders])
        numbers = known or {leader.pid: index for index, leader in enumerate(leaders)}
        alone = self._whole(step) if step and len(leaders) == 1 else None
        return [
            (
                numbers[p.pid],
                f"{p.pid}.{p.start}",
                Selector(cgroup=alone, bystanders=self._keepers())
                if alone
                else Selector(leader=(p.pid, p.start)),
            )
            for p in leaders
            if p.pid in numbers
        ]

    def _whole(self, step: StepFolders) -> Cgroup:
        """The cgroup of a step that is one task."""
        folders = step.of_users()
        for controller, folder in folders.items():
            names = step.tasks[controller]
            names = [name for name in names if name != SPECIAL] or names
            # A session may be adopted into any folder of the extern step.
            whole = self._name == EXTERN and folder.has("cgroup.procs")
            if len(names) == 1 and not whole:
                folders[controller] = folder / names[0]
        return Cgroup.of(folders)

    def _rank_cgroups(
        self, step: StepFolders, table: ProcessTable, ranks: Ranks
    ) -> list[tuple[int, str, Selector]]:
        parents = step.of_users()
        numbers = {
            controller: sorted(int(name[5:]) for name in names if name != SPECIAL)
            for controller, names in step.tasks.items()
        }
        guide = next((c for c in ("cpuacct", UNIFIED, "memory") if numbers.get(c)), None)
        if guide is None:
            return []
        cgroups = {}
        for index, number in enumerate(numbers[guide]):
            folders = {guide: parents[guide] / f"task_{number}"}
            if guide == "cpuacct" and (in_memory := numbers.get("memory")):
                # Until 23.11, memory has the ranks by their node-local numbers, beside empty
                # folders with their global ones.
                local = not set(in_memory) <= set(numbers[guide])
                folders["memory"] = parents["memory"] / f"task_{index if local else number}"
            if number in numbers.get("cpu", ()):
                folders["cpu"] = parents["cpu"] / f"task_{number}"
            cgroups[number] = Cgroup.of(folders)
        named = {number: number for number in cgroups}
        if guide != "cpuacct" and 0 in cgroups:
            named = _global_ranks(cgroups, table, ranks) or named
        return [
            (rank, f"{step.inode}.{number}", Selector(cgroup=cgroups[number]))
            for number, rank in named.items()
        ]

    def _pids(self) -> set[int]:
        """The processes in its cgroups."""
        folders = self.folders.of_users().values() if self.folders else ()
        pids = {pid for folder in folders for pid in read_pids(folder) or ()}
        return pids.difference(self._keepers())

    def _keepers(self) -> tuple[int, ...]:
        return (self.stepd.pid,) if self.stepd else ()

    def _placeholders(self, marks: Selector, table: ProcessTable) -> tuple[int, ...]:
        """The extern step's slurmstepd and the `sleep` that keeps the step alive."""
        if self.stepd:
            return (self.stepd.pid, *(p.pid for p in table.children.get(self.stepd.pid, ())))
        folder = marks.cgroup.processes if marks.cgroup else None
        pids = sorted((folder and read_pids(folder)) or ())
        if table.proc.hides_processes() and marks.cgroup:
            # They came first. Only v1's memory cgroup holds slurmstepd too.
            both = folder == marks.cgroup.memory and folder is not None and not folder.unified
            return tuple(pids[: 1 + both])
        return tuple(pid for pid in pids if _is_placeholder(pid, table))

    def _strays(self, table: ProcessTable) -> tuple[int, ...]:
        """Processes of the step whose parent is not. A session cannot be joined from outside."""
        if self.folders:
            pids = self._pids()
        elif self.stepd and self._has_own_session(self.stepd, table):
            pids = {p.pid for p in table.sessions[self.stepd.session] if p is not self.stepd}
        else:
            return ()
        leaders = {task.marks.leader[0] for task in self._tasks if task.marks.leader}
        found = (table.processes.get(pid) for pid in pids - leaders)
        return tuple(p.pid for p in found if p and p.parent not in pids and p.name != STEPD)

    @staticmethod
    def _has_own_session(stepd: Process, table: ProcessTable) -> bool:
        mates = table.sessions[stepd.session]
        others = (p for p in mates if p is not stepd and p.parent != stepd.pid)
        return not any(p.start < stepd.start or p.name == STEPD for p in others)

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
            sure = processes and self._name != EXTERN
            uid = next(filter(None, uids), 0 if sure else None)
        return None if uid is None else _user_name(uid)

    def _stat(self) -> os.stat_result | None:
        folders: list[Folder] = list(self.folders.folders.values()) if self.folders else []
        try:
            return os.stat(folders[0].path) if folders else None
        except OSError:
            return None


def _global_ranks(cgroups: dict[int, Cgroup], table: ProcessTable, ranks: Ranks) -> dict[int, int]:
    """By folder number, if those turn out to be node-local. Empty folders are then left out."""
    leaders = {}
    for number, cgroup in cgroups.items():
        pids = (read_pids(cgroup.processes) or set()) & table.processes.keys()
        if pids:
            leaders[parents_first([table.processes[pid] for pid in pids])[0].pid] = number
    found = {leaders[pid]: rank for pid, rank in ranks.of(list(leaders)).items()}
    differs = any(number != rank for number, rank in found.items())
    return found if differs else {}


def _command_name(leaders: list[Process], table: ProcessTable) -> str | None:
    """The kernel keeps 15 bytes of it. A script's whole name comes after its interpreter's."""
    if not leaders:
        return None
    name = leaders[0].name.decode(errors="replace")
    if len(leaders[0].name) < 15:
        return name or None
    whole = map(os.path.basename, table.proc.arguments(leaders[0].pid)[:3])
    return next((found[:255] for found in whole if found.startswith(name)), name)


def _is_gone(task: Task, table: ProcessTable) -> bool:
    return not (task.marks.leader and table.find(*task.marks.leader))


def _is_placeholder(pid: int, table: ProcessTable) -> bool:
    process = table.processes.get(pid)
    if process and process.name == STEPD and process.credentials.uid == 0:
        return True
    arguments = table.proc.arguments(pid)
    return (os.path.basename(arguments[0]), arguments[1:]) == ("sleep", ["100000000"])


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
