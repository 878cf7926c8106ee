"""Reuses the last survey while no step has changed. A new one costs as much as a whole sample."""

from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, PidState
from drmon_agents.host.node import Survey
from drmon_agents.host.processes.new_pids import MAX_LISTING_AGE
from drmon_agents.host.processes.table import ProcessTable, Snapshot
from drmon_agents.systems.slurm.node.cgroups import CgroupTree
from drmon_agents.systems.slurm.node.daemons import STEPD, Daemons, StepKey
from drmon_agents.systems.slurm.node.steps import Step


class SurveyCache:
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
