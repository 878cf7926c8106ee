"""Follows the batch system's tasks from one survey to the next, with a meter for each."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from drmon_agents.delivery.saved_state import SavedState
from drmon_agents.host.kernel.cgroupfs import CgroupReading
from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, PidState
from drmon_agents.host.meters.job_bounds import JobBounds
from drmon_agents.host.meters.measure import close, measure, watch_exit
from drmon_agents.host.meters.meter import Meter
from drmon_agents.host.meters.ranks import RankTracker
from drmon_agents.host.meters.remainder import Remainder
from drmon_agents.host.meters.saved_meters import SavedMeters, SavedRemainders
from drmon_agents.host.meters.usage import last_usage_of, usage_of
from drmon_agents.host.node import JobCgroup, Survey, Task
from drmon_agents.host.processes.exits import ExitWatcher
from drmon_agents.host.processes.table import ProcessTable
from drmon_agents.host.tracking.starts import Starts
from drmon_schemas.enums import Role
from drmon_schemas.jobs import PROC_SOURCE, TaskUsage
from drmon_schemas.reports import PartEnded, TaskEnded, TasksMissed

#: The most steps that one `TasksMissed` record names.
MAX_MISSED_STEPS = 200
#: Ticks. A job that is first seen this young is taken to have had no other task yet. A start time
#: can be out by a second, and an execd clears a task away only once a second.
NEW_JOB_AGE = 5 * TICKS_PER_SECOND // 2
#: How many jobs that have left the host with no ceiling are remembered, in case they return.
MAX_UNBOUNDED = 1000
_NO_STARTS = Starts()


class _Measured(Struct):
    live: list[Meter] = []
    ended: list[Meter] = []
    #: Tasks that a survey showed, but that were gone before anything could be read.
    unread: list[Task] = []
    #: The ids of the jobs that have had a task which was not measured.
    missed: set[str] = set()


class TaskTracker:
    def __init__(
        self,
        machine_name: str,
        saved: SavedState,
        *,
        rebooted: bool = False,
        state_lost: bool = False,
        exits: ExitWatcher | None = None,
        rank_exits: ExitWatcher | None = None,
    ) -> None:
        """`state_lost`: an earlier agent, whose state is gone, may have reported these jobs."""
        self._saved_meters = SavedMeters(saved, "task/", Meter, lambda meter: meter)
        self._saved_remainders = SavedRemainders(saved)
        self.meters, self.remainders = self._saved_meters.entries, self._saved_remainders.entries
        self._ranks = RankTracker(
            machine_name, saved, "task", self.meters.values(), rank_exits, rebooted=rebooted
        )
        if rebooted:
            self.remainders.clear()
            for meter in self.meters.values():
                meter.forget_processes()
        self.idle_job_ids: list[str] = []
        #: The tasks that the last update found to have been missed.
        self.missed: list[TasksMissed] = []
        self._name, self._state_lost, self._exits = machine_name, state_lost, exits
        self._first_update = True
        self._job_cgroups: dict[str, JobCgroup] = {}
        self._bounds: dict[str, JobBounds] = {}
        #: The ids of the jobs that left with no ceiling, oldest first.
        self._unbounded: dict[str, None] = {}
        #: At the last update of all jobs.
        self._pid_state: PidState | None = None
        #: The last survey's tasks, by key.
        self._listed: dict[str, Task] = {}
        #: Ended tasks that are still listed: a folder outlives its task while its daemon is down.
        self._ended_keys = {key for each in self.remainders.values() for key in each.ended_keys}
        #: Tasks whose cgroups were empty and unused: either yet to start, or over very quickly.
        self._empty: dict[str, Task] = {}

    def update(
        self,
        survey: Survey,
        table: ProcessTable,
        now: float,
        starts: Starts = _NO_STARTS,
        only: Iterable[str] | None = None,
    ) -> list[TaskEnded | PartEnded]:
        """Measures every job or, with `only`, those jobs and any whose tasks have changed."""
        before = self._listed
        if survey.tasks != list(before.values()):
            self._listed = {task.key: task for task in survey.tasks}
        vanished = []  # The tasks that have gone after being seen only empty.
        if survey.complete:
            self._ended_keys &= self._listed.keys()
            vanished = [self._empty.pop(key) for key in self._empty.keys() - self._listed.keys()]
        missed = {*starts.missed, *(task.job_id for task in vanished)}
        chosen = None if only is None else {*only, *missed, *self._changed_jobs()}
        tasks = [*survey.tasks, *(meter.task for meter in self.meters.values())]
        no_process_started = table.pid_state is not None and table.pid_state == self._pid_state
        steady: Container[str] = ()
        if chosen is None:
            self._pid_state = table.pid_state
            if before.keys() == self._listed.keys():
                steady = self._steady_jobs(starts.watched) - missed

        # A job's cgroup is read before its tasks'. One that has just gone is settled once more.
        listed_cgroups = {job.key: job for job in survey.job_cgroups}
        self._job_cgroups |= listed_cgroups
        for key in self._job_cgroups.keys() - self.remainders.keys():
            self.remainders[key] = Remainder()
        with_tasks = {t.job_cgroup_key for t in tasks if chosen is None or t.job_id in chosen}
        restless = {m.task.job_cgroup_key for m in self.meters.values() if m.pace.restless}
        for key in restless & self._job_cgroups.keys():
            self.remainders[key].check_quota(self._job_cgroups[key])
        totals = {}
        for key, job in self._job_cgroups.items():
            if key in with_tasks:
                is_steady = no_process_started or job.job_id in steady
                if read := self.remainders[key].read(job, table, steady=is_steady):
                    totals[key] = read

        measured = self._measure(survey, table, now, chosen, steady)
        measured.missed = missed.union(task.job_id for task in measured.unread)
        self.missed = _missed_records(starts.missed, measured.unread + vanished, measured, now)
        unexplained = self._settle(totals, measured, table, starts.watched)
        watched = None if no_process_started else starts.watched
        self._update_bounds(measured, table, watched, unexplained)

        if survey.complete:
            self._job_cgroups = listed_cgroups
            for key in self.remainders.keys() - listed_cgroups.keys():
                del self.remainders[key]
        if chosen is None:
            busy = {meter.task.job_id for meter in measured.live if not meter.idle}
            self.idle_job_ids = sorted(
                i for ids in survey.jobs if busy.isdisjoint(ids) for i in ids
            )
            self._forget_bounds({task.job_id for task in tasks}.union(*survey.jobs))
        records = list(self._ends(measured, table, now))
        self._first_update = False
        self.save()
        return records

    def save(self, *, everything: bool = False) -> None:
        """The changes must be committed together with the ends that `update` has returned."""
        self._saved_meters.save(everything=everything)
        self._saved_remainders.save()
        self._ranks.save(everything=everything)

    def usage(self) -> list[TaskUsage]:
        """Each running task, and then the parts of those that hold ranks."""
        meters = [meter for meter in self.meters.values() if meter.is_reported()]
        usages = _count_shared_once(meters, [usage_of(meter, self._name) for meter in meters])
        return usages + self._ranks.usage(zip(meters, usages, strict=True))

    def job_of_pid(self) -> dict[int, str]:
        verified = (meter for meter in self.meters.values() if not meter.task.unverified)
        return {pid: meter.task.job_id for meter in verified for pid in meter.pids()}

    def _changed_jobs(self) -> set[str]:
        new = self._listed.keys() - self.meters.keys() - self._ended_keys
        gone = self.meters.keys() - self._listed.keys()
        return {self._listed[k].job_id for k in new} | {self.meters[k].task.job_id for k in gone}

    def _steady_jobs(self, watched: Container[str]) -> set[str]:
        """The jobs in which no task can start or end unnoticed. No survey shows a rank's end."""
        tasks = self._listed.values()
        with_ranks = {t.job_id for t in tasks if t.role is not Role.MASTER and not t.standby}
        return {task.job_id for task in tasks if task.job_id in watched} - with_ranks

    def _measure(
        self,
        survey: Survey,
        table: ProcessTable,
        now: float,
        chosen: set[str] | None,
        steady: Container[str],
    ) -> _Measured:
        measured, listed = _Measured(), self._listed
        new = {
            key: Meter.of(task, table)
            for key, task in listed.items()
            if key not in self.meters and key not in self._ended_keys
        }
        claimed = self.job_of_pid() if any(task.selector.orphans for task in survey.tasks) else {}
        # New tasks go first, since they may be short.
        for key, meter in [*new.items(), *self.meters.items()]:
            if chosen is not None and meter.task.job_id not in chosen:
                continue
            if task := listed.get(key):
                meter.update_selector(task, claimed)
            # An unlisted task is not read again: another job may have been given its gid.
            if (task or not survey.complete) and self._measure_one(meter, table, steady):
                self.meters[key], meter.last_seen = meter, now
                measured.live.append(meter)
                continue
            close(meter, table)
            if self.meters.pop(key, None):
                measured.ended.append(meter)
            elif meter.peak_memory or (meter.read_to_the_end and meter.has_run()):
                meter.last_seen = now
                measured.ended.append(meter)
            elif not meter.read_to_the_end:
                measured.unread.append(meter.task)
            else:
                if meter.task.has_peers:
                    self._empty[key] = meter.task
                continue
            self._ended_keys.add(key)
        if self._empty:
            # A step that has been reported may have spare folders, which no rank ever uses.
            known = self.meters.keys() | self._ended_keys
            shown = {_step_of(task) for key, task in listed.items() if key in known}
            self._empty = {
                k: task for k, task in self._empty.items() if _step_of(task) not in shown
            }
        return measured

    def _measure_one(self, meter: Meter, table: ProcessTable, steady: Container[str]) -> bool:
        """False if the task has ended."""
        if not measure(meter, table, alone=meter.task.job_id in steady and not meter.task.standby):
            return False
        job = self._job_cgroups.get(meter.task.job_cgroup_key)
        if not self._exits or watch_exit(meter, self._exits, job.cgroup if job else None, table):
            return True
        return measure(meter, table)

    def _settle(
        self,
        totals: dict[str, CgroupReading],
        measured: _Measured,
        table: ProcessTable,
        watched: Container[str],
    ) -> set[str]:
        """Settles the job cgroups that were read, or that have lost or missed a task.

        Returns the keys of those that show processes of no known task.
        """
        changed = measured.missed.union(meter.task.job_id for meter in measured.ended)
        keys = [k for k, job in self._job_cgroups.items() if k in totals or job.job_id in changed]
        if not keys:
            return set()
        live, ended = (_grouped(each, "job_cgroup_key") for each in (measured.live, measured.ended))
        ended_keys = defaultdict(set)
        for key in self._ended_keys & self._listed.keys():
            ended_keys[self._listed[key].job_cgroup_key].add(key)
        unexplained, write_off = set(), self._state_lost and self._first_update
        for key in keys:
            job, remainder = self._job_cgroups[key], self.remainders[key]
            remainder.ended_keys = ended_keys[key]
            if remainder.settle(
                job,
                totals.get(key),
                live[key],
                ended[key],
                table.host_kills,
                write_off=write_off,
                none_missed=job.job_id in watched and job.job_id not in measured.missed,
            ):
                unexplained.add(key)
        return unexplained

    def _update_bounds(
        self,
        measured: _Measured,
        table: ProcessTable,
        watched: Container[str] | None,
        unexplained: set[str],
    ) -> None:
        """`watched` is None if no process has started on the host, and so no task either."""
        live_by_job, ended_by_job = (_grouped(m, "job_id") for m in (measured.live, measured.ended))
        for job_id in live_by_job | ended_by_job:
            live, ended = live_by_job[job_id], ended_by_job.get(job_id, [])
            task = (live or ended)[0].task
            has_missed = job_id in measured.missed or task.job_cgroup_key in unexplained
            unwatched = task.has_peers and watched is not None and job_id not in watched
            if not (bounds := self._bounds.get(job_id)):
                unbounded = job_id in self._unbounded
                self._unbounded.pop(job_id, None)
                bounds = self._bounds[job_id] = JobBounds(live + ended, table, unbounded=unbounded)
                earliest = max(table.now - NEW_JOB_AGE, table.began)
                if not has_missed and all(meter.started_at >= earliest for meter in live + ended):
                    unwatched = False
            job = self._job_cgroups.get(task.job_cgroup_key)
            bounds.update(
                live,
                ended,
                job.cgroup if job else None,
                table,
                may_have_missed=unwatched or job_id in measured.missed,
                has_missed=has_missed,
            )
            if not live and any(meter.task.role is Role.MASTER for meter in ended):
                # The next task under this id belongs to another attempt.
                del self._bounds[job_id]

    def _forget_bounds(self, present: set[str]) -> None:
        for job_id in self._bounds.keys() - present:
            if self._bounds.pop(job_id).ceiling is None:
                self._unbounded[job_id] = None
        while len(self._unbounded) > MAX_UNBOUNDED:
            del self._unbounded[next(iter(self._unbounded))]

    def _ends(
        self, measured: _Measured, table: ProcessTable, now: float
    ) -> Iterator[TaskEnded | PartEnded]:
        """Ranks are measured last, so that they hold up no reading of a whole task."""
        for meter in measured.live:
            yield from self._ranks.update(meter, table, now)
        for meter in measured.ended:
            if meter.is_reported():
                last = self._last_usage(meter, now)
                yield from self._ranks.end(meter, last, table)
                yield TaskEnded(last)

    def _last_usage(self, meter: Meter, now: float) -> TaskUsage:
        """A task that is gone at the first update ended at some time while the agent was down."""
        usage = last_usage_of(meter, self._name, meter.last_seen if self._first_update else now)
        return replace(usage, stale=self._first_update and not meter.exited)


def _step_of(task: Task) -> tuple[str, str]:
    return task.job_id, task.step_id or task.task_id


def _missed_records(
    unseen: Mapping[str, list[str]], unread: list[Task], measured: _Measured, now: float
) -> list[TasksMissed]:
    steps = {job_id: set(step_ids) for job_id, step_ids in unseen.items()}
    for task in unread:
        if task.has_peers and not task.standby:
            steps.setdefault(task.job_id, set()).add((task.step_id or "").partition("+")[0])
    if not steps:
        return []
    # With no script and no standby task here, a job's cgroup goes with each step, and takes the
    # missed steps' use with it.
    tasks = (meter.task for meter in measured.live + measured.ended)
    covered = {task.job_id for task in tasks if task.role is Role.MASTER or task.standby}
    return [
        TasksMissed(
            job_id=job_id,
            time=now,
            step_ids=sorted(filter(str.isdecimal, step_ids), key=int)[:MAX_MISSED_STEPS],
            covered=job_id in covered,
        )
        for job_id, step_ids in steps.items()
    ]


def _grouped(meters: list[Meter], field: str) -> defaultdict[str, list[Meter]]:
    groups, key = defaultdict(list), attrgetter(f"task.{field}")
    for meter in meters:
        groups[key(meter)].append(meter)
    return groups


def _count_shared_once(meters: list[Meter], usages: list[TaskUsage]) -> list[TaskUsage]:
    """Without Pss, `/proc` shows the memory that ranks share in each. Only the largest keeps it."""
    sharers, without_pss = defaultdict(list), set()
    for meter, usage in zip(meters, usages, strict=True):
        if usage.shared_memory and usage.source == PROC_SOURCE and meter.gauges:
            sharers[meter.task.job_id].append(usage)
            if not meter.gauges.apportioned:
                without_pss.add(meter.task.job_id)
    for job_id in without_pss:
        for usage in sorted(sharers[job_id], key=lambda usage: -(usage.shared_memory or 0))[1:]:
            usage.memory, usage.shared_memory = (usage.memory or 0) - (usage.shared_memory or 0), 0
    return usages
