"""What a job shows in a scrape. Most of that lasts, so the next scrape starts from it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from drmon_daemon.state.cluster import Cluster, slots_by_machine
from drmon_daemon.state.crew import Crew
from drmon_daemon.state.figures.attempt_use import least_declared, memory_asked
from drmon_daemon.state.figures.coverage import SampleCoverage
from drmon_daemon.state.figures.series import busy_cpus
from drmon_daemon.state.figures.totals import UsageTotals, known_max, known_sum
from drmon_daemon.state.model import Job
from drmon_daemon.state.steady_view import SteadyView
from drmon_daemon.state.views.job import job_summary
from drmon_schemas.enums import JobState, Role, Total
from drmon_schemas.jobs import JobSummary, TaskUsage

Key = tuple[str, ...]


class Parts(NamedTuple):
    #: CPU time, memory and run-queue wait, each for all of the job's tasks that have series.
    tasks: Sequence[Sequence[float | None]]
    #: A machine may come more than once.
    memory: list[tuple[str, int | None]]


_NONE = Parts((), [])


class JobMetrics:
    """Two scrapes at once may share it, so what moves is replaced and never changed."""

    def __init__(self, cluster: Cluster, job: Job, now: float) -> None:
        usage = cluster.totals(job)
        self.settled, self.fresh = not usage.unconfirmed, not usage.stale
        self.summary = summary = job_summary(cluster, job, now, usage)
        self.key: Key = (job.job_id,)
        self.account = job.owner or "", job.queue_name or ""
        self.slots = held_slots(job)
        self.suspended = job.state is JobState.SUSPENDED
        self.memory_asked = memory_asked(summary.planned_memory, summary.enforced)
        self.origin = least_declared(summary.origins)
        #: By family: samples that depend only on the job's record and its allocation.
        self.lasting: dict[str, Sequence[tuple[Key, float | None]]] = {}
        self.task_keys, figures = _tasks(summary, usage)
        self._job, self._steady, self._view = job, cluster.steady_of(job), None
        if self._steady and self._steady.runs:
            self._view = SteadyView(job, self._steady, summary)
            crews = self._steady.crews
            self._stretches = _stretches(crews)
            #: Its series are not simply those of its crews' tasks.
            self._merged = bool(self.task_keys) and not (
                len(self.task_keys) == len(self._steady.runs) == len(usage.tasks)
            )
            if self.task_keys and not self._merged:
                live = [record.usage for crew in crews.values() for record in crew.runs]
                self.task_keys, figures = _keys(job.job_id, live), _figures(live)
        #: As they were when it was made, until it is first renewed.
        self.parts = Parts(figures, memory_by_machine(usage))

    def renew(self, cluster: Cluster, job: Job, now: float) -> Parts | None:
        """Null if it must be made again."""
        if job is not self._job:
            return None
        if self._view is None:
            ended = job.ended_at is not None
            stands = ended and self._steady and self._steady is cluster.steady_of(job)
            return self.parts if stands else None
        if (renewal := self._view.renewed(cluster, now, with_tasks=self._merged)) is None:
            return None
        self.summary, usage, cpu_times, memory, waits = renewal
        self.parts, tasks = _NONE, _NONE.tasks
        if self.task_keys:
            tasks = _tasks(self.summary, usage)[1] if self._merged else (cpu_times, memory, waits)
        if self.summary.memory is None:
            return Parts(tasks, [(name, known_sum(memory[at])) for name, at in self._stretches])
        return Parts(tasks, [(name, sum(filter(None, memory[at]))) for name, at in self._stretches])

    def busy_cpus(self) -> float | None:
        """Lately, and not over its life: a mean of means would weigh a job's start too much."""
        job, summary = self._job, self.summary
        if (
            summary.stale
            or summary.partial
            or Total.CPU_TIME in summary.floors
            or _just_resumed(job)
        ):
            return None
        if summary.idle_machines and len(summary.idle_machines) == len(slots_by_machine(job)):
            return 0.0
        return busy_cpus(job, self._view.watch if self._view else SampleCoverage(job))


def _just_resumed(job: Job) -> bool:
    """The last whole step of its series may hold some of a suspension."""
    if not (job.series and job.state_changes[1:]):
        return False
    before, last = job.state_changes[-2:]
    lately = job.update_time - last.time < 3 * job.series.step
    return lately and before.job_state is JobState.SUSPENDED


def held_slots(job: Job) -> int | None:
    """Those that are known."""
    return known_sum(slots_by_machine(job).values())


def memory_by_machine(usage: UsageTotals) -> list[tuple[str, int | None]]:
    return [(task.machine_name, None if task.stale else task.memory) for task in usage.live]


def _stretches(crews: Mapping[str, Crew]) -> list[tuple[str, slice]]:
    """Where a column of a renewal has each machine's tasks."""
    stretches, start = [], 0
    for name, crew in crews.items():
        stretches.append((name, slice(start, start := start + len(crew.runs))))
    return stretches


def _tasks(
    job: JobSummary, usage: UsageTotals
) -> tuple[list[Key], Sequence[Sequence[float | None]]]:
    """Only a parallel job's tasks have series."""
    # Labels do not tell attempts apart, so only the last one's tasks have series.
    attempt = job.attempt or 1
    tasks = [
        _believed(task, usage) if task.stale else task
        for task in usage.tasks
        if task.attempt == attempt
    ]
    if len(tasks) < 2 and (job.slots or 1) < 2:
        return [], ()
    keys = _keys(job.job_id, tasks)
    # Nor do they tell roles apart, and Prometheus refuses a series that is repeated.
    if tasks[1:] and (tasks[1].role is Role.MASTER or keys.count(keys[0]) > 1):
        merged: dict[Key, TaskUsage] = {}
        for key, task in zip(keys, tasks, strict=True):
            merged[key] = _together(merged[key], task) if key in merged else task
        keys, tasks = list(merged), list(merged.values())
    return keys, _figures(tasks)


def _keys(job_id: str, tasks: list[TaskUsage]) -> list[Key]:
    return [(job_id, task.machine_name, task.task_id) for task in tasks]


def _figures(tasks: list[TaskUsage]) -> Sequence[Sequence[float | None]]:
    return (
        [task.cpu_time for task in tasks],
        [task.memory for task in tasks],
        [task.run_queue_wait for task in tasks],
    )


def _believed(task: TaskUsage, usage: UsageTotals) -> TaskUsage:
    """What can be shown of a stale task."""
    cpu_time = None if usage.unconfirmed else task.cpu_time
    return replace(task, cpu_time=cpu_time, memory=None, run_queue_wait=None)


def _together(one: TaskUsage, other: TaskUsage) -> TaskUsage:
    return replace(
        one,
        cpu_time=known_sum((one.cpu_time, other.cpu_time)),
        memory=known_sum((one.memory, other.memory)),
        run_queue_wait=known_max(one.run_queue_wait, other.run_queue_wait),
    )
