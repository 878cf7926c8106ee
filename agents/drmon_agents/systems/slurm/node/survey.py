"""Slurm on a compute node: its tasks are found from its cgroups and its slurmstepds."""

import os
from pathlib import Path

from drmon_agents.host.hardware.machine import hostname
from drmon_agents.host.kernel.cgroupfs import UNIFIED, Cgroup, read_pids
from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, PidState, ProcFs
from drmon_agents.host.node import JobCgroup, Node, Survey, Task, WatchedFolder
from drmon_agents.host.processes.new_pids import has_same_processes, none_arrived
from drmon_agents.host.processes.table import MAX_LISTING_AGE, ProcessTable
from drmon_agents.systems.slurm.node.cgroups import CgroupTree, JobFolders, StepFolders
from drmon_agents.systems.slurm.node.config import (
    find_config,
    future_name,
    node_name,
    slurmd_options,
    slurmd_uid,
    spool_folder,
)
from drmon_agents.systems.slurm.node.daemons import STEPD, Daemons, Stepd
from drmon_agents.systems.slurm.node.ranks import Ranks
from drmon_agents.systems.slurm.node.steps import EXTERN, Step
from drmon_bus.config.settings import HostSettings

MOST_SURVEYS = 4
#: In slurmd's spool, each slurmstepd listens on NODE_JOB.STEP, with .COMPONENT if it has one.
#: The steps that have names have numbers of ten digits.
_SOCKET = r"_(?P<job>[0-9]+)\.(?:(?P<step>[0-9]{1,9})(?:\.[0-9]+)?|4294967291|4294967290)"


def find_node(settings: HostSettings, root: Path) -> Node | None:
    node = SlurmNode(settings, root)
    return node if node.is_installed() else None


class SlurmNode:
    def __init__(self, settings: HostSettings, root: Path) -> None:
        self._root, self._chosen_name = root, settings.name or None
        self._table, self._tree = ProcessTable(ProcFs(root)), CgroupTree(root)
        config = find_config(root)
        self._daemons = Daemons(self._table, slurmd_uid(config, root) if config else 0)
        self._daemons.refresh()
        self._config = find_config(root, self._slurmd_option("f"))
        self._ranks = Ranks(self._table.proc, self._config)
        self._slurmd_seen = False
        #: The node's name and slurmd's spool, once a survey has needed them.
        self._spool: tuple[str, Path] | None = None
        #: The last survey, if a change to it would show in those hierarchies or, with none, in
        #: the census.
        self._steady: tuple[Survey, set[str]] | None = None
        #: The turnover at which the cgroups were last as surveyed, and the tick of the last look.
        self._checked: tuple[PidState | None, int] = None, 0
        self._last: Survey | None = None
        self._steps: dict[tuple[str, str], Step] = {}
        #: By folder name: the job as last seen, its id and its pool.
        self._jobs: dict[str, tuple[JobFolders, str, JobCgroup]] = {}

    def is_installed(self) -> bool:
        daemons = self._daemons
        return bool(self._config or daemons.slurmds or daemons.stepds or self._tree.bases())

    def runs_here(self) -> bool:
        self._steady = None
        self._daemons.refresh()
        if self._daemons.slurmds or self._daemons.stepds:
            return True
        # Under hidepid only the cgroups show.
        jobs = self._tree.jobs(self._chosen_name)
        return any(read_pids(folder) for job in jobs for folder in job.folders.values())

    def machine_name(self) -> str | None:
        host, in_cgroups = hostname(self._root), self._tree.node_names()
        # Only the controller knows which of its future nodes it has made of this host.
        future = self._slurmd_option("F") is not None
        return (
            (future and future_name(self._config, self._root, host))
            or self._slurmd_option("N")
            or (self._config and node_name(self._config, self._root, host))
            or (in_cgroups.pop() if len(in_cgroups) == 1 else None)
            or host.partition(".")[0]
        )

    def survey(self) -> Survey:
        if self._steady:
            survey, mounts = self._steady
            if self._daemons.slurmds_run_on() and (
                self._has_same_cgroups(mounts) if mounts else self._has_same_processes()
            ):
                return survey._replace(roll=self._table.roll)
        self._steady, self._checked = None, (None, 0)
        self._daemons.refresh()
        ready = {title for title, stepd in self._daemons.stepds.items() if self._has_task(stepd)}
        if self._last and self._jobs and self._only_awaits_tasks(ready):
            return self._last._replace(starting=True, exhaustive=False, roll=self._table.roll)
        # A step's cgroups are whole only if they were listed after it was seen to be launched.
        # From a part of them, its tasks would get other keys than at the next survey.
        for left in reversed(range(MOST_SURVEYS)):
            known = self._launched_in_cgroups() | ready
            survey = self._survey_afresh(None if left else known)
            if self._launched_in_cgroups() <= known:
                break
        if (telling := self._telling_mounts(survey)) is not None:
            self._steady = survey, telling
        self._last = survey
        return survey._replace(roll=self._table.roll)

    def _has_task(self, stepd: Stepd) -> bool:
        return any(p.name != STEPD for p in self._table.children.get(stepd.process.pid, ()))

    def _only_awaits_tasks(self, ready: set[tuple[str, str]]) -> bool:
        """Whether nothing is new but young slurmstepds, which have started no task yet.

        A step is asked after several times while it starts, and a listing would show nothing.
        """
        stepds, young = self._daemons.stepds, self._table.now - TICKS_PER_SECOND
        launched = {title: step for title, step in self._steps.items() if step.launched}
        for title, step in launched.items():
            if not step.stepd or title not in stepds or stepds[title].process.pid != step.stepd.pid:
                return False
        new = stepds.keys() - launched.keys()
        waiting = all(stepds[title].process.start > young for title in new)
        return bool(new) and waiting and new.isdisjoint(ready) and self._daemons.slurmds_run_on()

    def _launched_in_cgroups(self) -> set[tuple[str, str]]:
        return {title for title, step in self._steps.items() if step.launched and step.folders}

    def _has_same_cgroups(self, mounts: set[str]) -> bool:
        proc, (before, checked) = self._table.proc, self._checked
        pid_state, now = proc.pid_state(), proc.uptime()
        if now - checked < MAX_LISTING_AGE and self._has_same_steps(before, pid_state):
            self._checked = pid_state, checked
            return True
        self._checked = pid_state, now
        # In v1's cpuacct, a step gets its folders only after its last fork.
        daemons = self._daemons
        known = daemons.stepds.keys(), len(daemons.slurmds), False
        daemons.refresh()
        same = (daemons.stepds.keys(), len(daemons.slurmds), daemons.starting) == known
        return same and self._tree.is_unchanged(mounts)

    def _has_same_steps(self, then: PidState | None, now: PidState | None) -> bool:
        """Whether no slurmstepd can have come or gone."""
        proc = self._table.proc
        if has_same_processes(then, now, proc):
            return True
        stepds = (step.stepd for step in self._steps.values())
        return none_arrived(then, now, proc) and all(s and proc.has(s.pid) for s in stepds)

    def _has_same_processes(self) -> bool:
        edition = self._table.edition
        self._table.look()
        return self._table.edition == edition

    def _telling_mounts(self, survey: Survey) -> set[str] | None:
        """The hierarchies in which any change to this survey would show, if there are such.

        Where Slurm makes no cgroups, it takes none.
        """
        steps = [self._steps.get(title) for title in {*self._daemons.stepds, *self._steps}]
        if not steps or survey.daemon_died or not all(step and step.launched for step in steps):
            return None
        if self._daemons.starting or not self._jobs:
            return None if self._daemons.starting else set()
        cgroups = [task.marks.cgroup for task in survey.tasks]
        return {cgroup.processes.mount for cgroup in cgroups if cgroup} if all(cgroups) else None

    def _survey_afresh(self, only: set[tuple[str, str]] | None) -> Survey:
        """With `only`, other steps that have cgroups are left for the next survey."""
        self._daemons.refresh()
        self._ranks.forget()
        self._confined()
        jobs, complete = self._find_jobs()
        # The listing may have brought further slurmstepds to light.
        confined = self._confined()
        stepds = self._daemons.stepds
        steps, pools = {}, [pool for _, _, pool in jobs.values()]
        for job, job_id, pool in jobs.values():
            for name, folders in job.steps.items():
                stepd = stepds.get((job_id, name))
                steps[job_id, name] = self._step(job_id, name, stepd, folders, job.uid, pool.key)
        for (job_id, name), stepd in stepds.items():
            # One in a cgroup that was not found above is another slurmd's.
            if (job_id, name) in steps or (job_id, name) in confined:
                continue
            reaper = stepd.process.pid, stepd.process.start
            pools.append(JobCgroup(key=f"{job_id}/{reaper[0]}.{reaper[1]}", reaper=reaper))
            steps[job_id, name] = self._step(job_id, name, stepd, None, None, pools[-1].key)
        self._jobs, self._steps = jobs, steps
        tasks: list[Task] = []
        for title, step in steps.items():
            if only is None or title in only or not step.folders:
                tasks += step.tasks(self._table, self._ranks)
        ids = {job_id for _, job_id, _ in jobs.values()} | {job_id for job_id, _ in steps}
        # Only one that was seen can have died: under hidepid none is ever seen.
        self._slurmd_seen |= bool(self._daemons.slurmds)
        died = self._slurmd_seen and not self._daemons.slurmds
        exhaustive = complete and bool(self._daemons.slurmds)
        waiting = (title[1] for title in stepds if not (title in steps and steps[title].launched))
        return Survey(
            tasks,
            [(job_id,) for job_id in ids],
            complete,
            died,
            pools,
            exhaustive,
            watched=self._watched(),
            starting=self._daemons.starting or any(name != EXTERN for name in waiting),
        )

    def _confined(self) -> set[tuple[str, str]]:
        """The new steps whose slurmstepds are in a job's cgroup. The tree learns where that is."""
        return {
            title
            for title, stepd in self._daemons.stepds.items()
            if not (title in self._steps and self._steps[title].launched)
            and self._tree.learn(self._table.proc.cgroups(stepd.process.pid))
        }

    def _find_spool(self) -> tuple[str, Path]:
        if not self._spool:
            name = self._chosen_name or self.machine_name() or ""
            self._spool = name, spool_folder(self._config, self._root, name, hostname(self._root))
        return self._spool

    def _watched(self) -> list[WatchedFolder]:
        """The spool has every step, whichever plugins track them. Else the cgroups must do."""
        spool = self._find_spool()[1]
        # Under hidepid, slurmd's options are hidden, and the folder may not be the one in use.
        seen = self._daemons.slurmds or self._daemons.stepds or not self._tree.bases()
        if seen and os.access(spool, os.R_OK):
            return [WatchedFolder(str(spool), pattern=f".+{_SOCKET}", exclusive=True)]
        watched = [WatchedFolder(folder.path) for folder in self._tree.job_parents()]
        for job, job_id, _ in self._jobs.values():
            folder = next(iter(job.folders.values()))
            watched.append(WatchedFolder(folder.path, job_id, r"step_(?P<step>[0-9]+).*"))
        return watched

    def _step_id(self, job_id: str, name: str) -> str:
        """From 26.05, only its socket shows that a step is a component of a heterogeneous one."""
        if not name.isdecimal():
            return name
        node, spool = self._find_spool()
        try:
            entries = os.listdir(spool)
        except OSError:
            return name
        start = f"{node}_{job_id}.{name}."
        found = (entry.removeprefix(start) for entry in entries if entry.startswith(start))
        return next((f"{name}+{number}" for number in found if number.isdecimal()), name)

    def _find_jobs(self) -> tuple[dict[str, tuple[JobFolders, str, JobCgroup]], bool]:
        """The jobs that have cgroups, and whether nothing hides any job."""
        jobs, found = {}, self._tree.jobs(self._chosen_name)
        if sum(len(job.steps) for job in found) > len(self._daemons.stepds):
            # A step may have started since the processes were listed.
            self._daemons.refresh()
        for job in found:
            known = self._jobs.get(job.name)
            if known and known[0] == job:
                jobs[job.name] = known
            elif job_id := (known[1] if known else self._job_id(job)):
                jobs[job.name] = job, job_id, _pool(job_id, job)
        blind = self._table.proc.hides_processes()
        if blind and not jobs:
            self._table.warn_once(
                "/proc is mounted with hidepid, so a Slurm job shows only if a cgroup bears its "
                "id; the agent needs CAP_SYS_PTRACE, or the group in the mount's gid= option"
            )
        return jobs, bool(jobs) or not blind or bool(self._tree.bases())

    def _job_id(self, job: JobFolders) -> str | None:
        if job.name.startswith("job_"):
            return job.name[4:]
        pids = {pid for folder in job.folders.values() for pid in read_pids(folder) or ()}
        inside = (stepd for stepd in self._daemons.stepds.values() if stepd.process.pid in pids)
        return next((stepd.job_id for stepd in inside), None)

    def _step(
        self,
        job_id: str,
        name: str,
        stepd: Stepd | None,
        folders: StepFolders | None,
        uid: int | None,
        pool: str,
    ) -> Step:
        step, process = self._steps.get((job_id, name)), stepd.process if stepd else None
        if step and step.dwindles_to(folders, process):
            step.dwindle(folders)
        elif not step or step.folders != folders or step.pool != pool:
            return Step(job_id, name, process, folders, uid, pool, self._step_id(job_id, name))
        step.stepd = process
        return step

    def _slurmd_option(self, letter: str) -> str | None:
        if len(self._daemons.slurmds) != 1:
            return None
        return slurmd_options(self._table.proc.arguments(self._daemons.slurmds[0].pid)).get(letter)


def _pool(job_id: str, job: JobFolders) -> JobCgroup:
    whole, overheads = Cgroup.of(job.folders), []
    parts = [whole]
    for step in job.steps.values():
        parts.append(Cgroup.of(step.folders))
        parents = step.of_users()
        if UNIFIED in step.folders:
            overheads.append(step.folders[UNIFIED] / "slurm")
            parts.append(Cgroup.of(parents))
        for controller in step.tasks.keys() & {"memory", "cpu", "cpuacct", UNIFIED}:
            folders = (parents[controller] / name for name in step.tasks[controller])
            parts += (Cgroup.of({controller: folder}) for folder in folders)
    return JobCgroup(
        key=f"{job_id}/{job.inode}", cgroup=whole, parts=tuple(parts), overheads=tuple(overheads)
    )
