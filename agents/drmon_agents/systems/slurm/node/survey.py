"""Slurm on a compute node: its tasks are found from its cgroups and its slurmstepds."""

import os
from pathlib import Path

from drmon_agents.host.hardware.machine import hostname
from drmon_agents.host.kernel.cgroupfs import read_pids
from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, PidState, ProcFs
from drmon_agents.host.node import JobCgroup, Node, Survey, Task, WatchedFolder
from drmon_agents.host.processes.table import MAX_LISTING_AGE, ProcessTable, Snapshot
from drmon_agents.systems.slurm.node import config
from drmon_agents.systems.slurm.node.cgroups import CgroupTree, JobFolders, StepFolders
from drmon_agents.systems.slurm.node.daemons import STEPD, Daemons, StepKey
from drmon_agents.systems.slurm.node.ranks import Ranks
from drmon_agents.systems.slurm.node.steps import EXTERN, Step
from drmon_bus.config.settings import HostSettings

#: How often one survey lists the cgroups, while steps keep being launched.
MAX_LISTINGS = 4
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
        usual = config.find_config(root)
        self._daemons = Daemons(self._table, config.slurmd_uid(usual, root) if usual else 0)
        self._daemons.refresh()
        self._config = config.find_config(root, self._slurmd_option("f"))
        self._ranks = Ranks(self._table.proc, self._config)
        self._cache = _SurveyCache(self._table, self._daemons, self._tree)
        self._slurmd_seen = False
        #: The node's name and slurmd's spool, once a survey has needed them.
        self._spool: tuple[str, Path] | None = None
        #: As at the last survey. The jobs are those with cgroups, by their folders' names.
        self._steps: dict[StepKey, Step] = {}
        self._jobs: dict[str, tuple[JobFolders, JobCgroup]] = {}

    def is_installed(self) -> bool:
        daemons = self._daemons
        return bool(self._config or daemons.slurmds or daemons.stepds or self._tree.bases())

    def runs_here(self) -> bool:
        self._cache.clear()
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
            (future and config.future_name(self._config, self._root, host))
            or self._slurmd_option("N")
            or (self._config and config.node_name(self._config, self._root, host))
            or (in_cgroups.pop() if len(in_cgroups) == 1 else None)
            or host.partition(".")[0]
        )

    def survey(self) -> Survey:
        if cached := self._cache.get():
            return cached
        # A step's cgroups are whole only if they were listed after its tasks had started. From a
        # part of them, its tasks would get other keys than at the next survey. So the listing is
        # repeated until it brings no further step to light.
        self._daemons.refresh()
        started = {
            key
            for key, stepd in self._daemons.stepds.items()
            if any(child.name != STEPD for child in self._table.children(stepd.pid))
        }
        for left in reversed(range(MAX_LISTINGS)):
            whole = self._found_in_cgroups() | started
            survey = self._survey(None if left else whole)
            if self._found_in_cgroups() <= whole:
                break
        self._cache.put(survey, self._steps, has_cgroups=bool(self._jobs))
        return survey

    def _found_in_cgroups(self) -> set[StepKey]:
        return {key for key, step in self._steps.items() if step.found and step.folders}

    def _is_found(self, key: StepKey) -> bool:
        return key in self._steps and self._steps[key].found

    def _survey(self, only: set[StepKey] | None) -> Survey:
        """With `only`, other steps that have cgroups are left for the next survey."""
        daemons = self._daemons
        daemons.refresh()
        self._ranks.forget()
        # First to learn where the jobs are, and again for the slurmstepds that came meanwhile.
        self._new_steps_in_cgroups()
        self._jobs, complete = self._find_jobs()
        in_cgroups = self._new_steps_in_cgroups()
        steps, job_cgroups = {}, []
        for job_folders, job in self._jobs.values():
            job_cgroups.append(job)
            for name, folders in job_folders.steps.items():
                key = job.job_id, name
                steps[key] = self._step(key, folders, job_folders.uid, job)
        for key, stepd in daemons.stepds.items():
            # A slurmstepd in a cgroup that was not found above is another slurmd's.
            if key not in steps and key not in in_cgroups:
                job_id, reaper = key[0], (stepd.pid, stepd.start)
                job_key = f"{job_id}/{stepd.pid}.{stepd.start}"
                job_cgroups.append(JobCgroup(job_id=job_id, key=job_key, reaper=reaper))
                steps[key] = self._step(key, None, None, job_cgroups[-1])
        self._steps = steps
        tasks: list[Task] = []
        for key, step in steps.items():
            if only is None or key in only or not step.folders:
                tasks += step.tasks(self._table, self._ranks)
        # Only a slurmd that was seen can have died: under hidepid none is ever seen.
        self._slurmd_seen |= bool(daemons.slurmds)
        awaited = (key[1] for key in daemons.stepds if not self._is_found(key))
        return Survey(
            tasks,
            [(job_id,) for job_id in {job.job_id for job in job_cgroups}],
            complete,
            daemon_died=self._slurmd_seen and not daemons.slurmds,
            job_cgroups=job_cgroups,
            exhaustive=complete and bool(daemons.slurmds),
            watched=self._watched(),
            starting=daemons.untitled or any(name != EXTERN for name in awaited),
            daemons=(b"slurmd", STEPD) if daemons.slurmds or daemons.stepds else (),
        )

    def _new_steps_in_cgroups(self) -> set[StepKey]:
        """The new steps whose slurmstepds are in a job's cgroup. The tree learns where that is."""
        return {
            key
            for key, stepd in self._daemons.stepds.items()
            if not self._is_found(key) and self._tree.learn(self._table.proc.cgroups(stepd.pid))
        }

    def _find_jobs(self) -> tuple[dict[str, tuple[JobFolders, JobCgroup]], bool]:
        """The jobs that have cgroups, and whether the survey can be complete."""
        jobs, listed = {}, self._tree.jobs(self._chosen_name)
        if sum(len(folders.steps) for folders in listed) > len(self._daemons.stepds):
            # A step may have started since the processes were listed.
            self._daemons.refresh()
        for folders in listed:
            before, job = self._jobs.get(folders.name, (None, None))
            if job and before == folders:
                jobs[folders.name] = folders, job
            elif job_id := (job.job_id if job else self._job_id(folders)):
                jobs[folders.name] = folders, folders.as_job_cgroup(job_id)
        blind = self._table.proc.hides_processes()
        if blind and not jobs:
            self._table.warn_once(
                "/proc is mounted with hidepid, so a Slurm job shows only if a cgroup bears its "
                "id; the agent needs CAP_SYS_PTRACE, or the group in the mount's gid= option"
            )
        return jobs, bool(jobs) or not blind or bool(self._tree.bases())

    def _job_id(self, job: JobFolders) -> str | None:
        """A folder that is named by a SLUID takes the id in the title of a slurmstepd inside."""
        if job.name.startswith("job_"):
            return job.name.removeprefix("job_")
        pids = {pid for folder in job.folders.values() for pid in read_pids(folder) or ()}
        inside = (key for key, stepd in self._daemons.stepds.items() if stepd.pid in pids)
        return next((job_id for job_id, _ in inside), None)

    def _step(
        self, key: StepKey, folders: StepFolders | None, uid: int | None, job: JobCgroup
    ) -> Step:
        """The step of the last survey, if it is still the same one."""
        step, stepd = self._steps.get(key), self._daemons.stepds.get(key)
        if step and step.is_being_removed(folders, stepd):
            step.drop_removed_tasks(folders)
        elif not step or step.folders != folders or step.job_cgroup_key != job.key:
            return Step(*key, self._step_id(*key), stepd, folders, uid, job.key)
        step.stepd = stepd
        return step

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

    def _watched(self) -> list[WatchedFolder]:
        """The spool shows every step, whichever plugins track them. The cgroups are second best."""
        spool = self._find_spool()[1]
        # Under hidepid, slurmd's options are hidden, and this spool may not be the one in use.
        seen = self._daemons.slurmds or self._daemons.stepds or not self._tree.bases()
        if seen and os.access(spool, os.R_OK):
            return [WatchedFolder(str(spool), pattern=f".+{_SOCKET}", exclusive=True)]
        watched = [WatchedFolder(folder.path) for folder in self._tree.job_parents()]
        for job_folders, job in self._jobs.values():
            folder = next(iter(job_folders.folders.values()))
            watched.append(WatchedFolder(folder.path, job.job_id, r"step_(?P<step>[0-9]+).*"))
        return watched

    def _find_spool(self) -> tuple[str, Path]:
        if not self._spool:
            name = self._chosen_name or self.machine_name() or ""
            folder = config.spool_folder(self._config, self._root, name, hostname(self._root))
            self._spool = name, folder
        return self._spool

    def _slurmd_option(self, letter: str) -> str | None:
        if len(slurmds := self._daemons.slurmds) != 1:
            return None
        return config.slurmd_options(self._table.proc.arguments(slurmds[0].pid)).get(letter)


class _SurveyCache:
    """Reuses the last survey while no step has changed. A new one costs as much as a sample.

    A step that is hidden by pids wrapping round within one interval shows up to five minutes late.
    """

    def __init__(self, table: ProcessTable, daemons: Daemons, tree: CgroupTree) -> None:
        self._table, self._daemons, self._tree = table, daemons, tree
        self.clear()

    def clear(self) -> None:
        self._survey: Survey | None = None
        self._steps: dict[StepKey, Step] = {}
        self._has_cgroups = False
        #: Where any change to the survey would show: in the cgroups of these mounts or, on a node
        #: with no cgroups, in the processes. With neither, the survey may change at any time.
        self._mounts: set[str] = set()
        self._snapshot: Snapshot | None = None
        #: The pid state at which the steps were last known to be the same.
        self._pid_state: PidState | None = None
        self._expires = 0

    def put(self, survey: Survey, steps: dict[StepKey, Step], *, has_cgroups: bool) -> None:
        self.clear()
        self._survey, self._steps, self._has_cgroups = survey, steps, has_cgroups
        all_found = self._daemons.stepds.keys() <= steps.keys() and all(
            step.found for step in steps.values()
        )
        if not steps or not all_found or survey.daemon_died or self._daemons.untitled:
            return
        cgroups = [task.selector.cgroup for task in survey.tasks]
        if not has_cgroups:
            self._snapshot = self._table.snapshot()
        elif all(cgroups):
            self._mounts = {cgroup.processes.mount for cgroup in cgroups if cgroup}

    def get(self) -> Survey | None:
        if not self._survey or not all(map(self._table.is_running, self._daemons.slurmds)):
            return None
        self._table.refresh_processes()
        if self._has_same_cgroups() if self._mounts else self._table.snapshot() is self._snapshot:
            return self._survey
        self._mounts, self._snapshot = set(), None
        if self._has_cgroups and self._only_awaits_tasks():
            return self._survey._replace(starting=True, exhaustive=False)
        return None

    def _has_same_cgroups(self) -> bool:
        table, daemons = self._table, self._daemons
        since, self._pid_state = self._pid_state, table.pid_state
        if table.now < self._expires and self._has_same_stepds(since):
            return True
        self._expires = table.now + MAX_LISTING_AGE
        # The cgroups alone will not do: in v1's cpuacct, a step gets its folders only after its
        # last fork, and no new pid would then call for this check.
        known = daemons.stepds.keys(), len(daemons.slurmds)
        daemons.refresh()
        same = (daemons.stepds.keys(), len(daemons.slurmds)) == known and not daemons.untitled
        return same and self._tree.is_unchanged(self._mounts)

    def _has_same_stepds(self, since: PidState | None) -> bool:
        changes, has = self._table.pid_changes(since), self._table.proc.has
        stepds = (step.stepd for step in self._steps.values())
        return changes.same_processes or (
            changes.none_started and all(stepd and has(stepd.pid) for stepd in stepds)
        )

    def _only_awaits_tasks(self) -> bool:
        """Whether the only news is of young slurmstepds that have started no task yet.

        The agent surveys several times while a step starts, and a listing would show nothing.
        """
        self._daemons.refresh()
        table, stepds = self._table, self._daemons.stepds
        found = {key: step for key, step in self._steps.items() if step.found}
        for key, step in found.items():
            if not step.stepd or key not in stepds or stepds[key].pid != step.stepd.pid:
                return False
        new = [stepd for key, stepd in stepds.items() if key not in found]
        return bool(new) and all(
            table.now - stepd.start < TICKS_PER_SECOND
            and all(child.name == STEPD for child in table.children(stepd.pid))
            for stepd in new
        )
