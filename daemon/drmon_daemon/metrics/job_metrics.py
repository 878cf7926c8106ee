"""One job's figures in a scrape."""

from msgspec.structs import replace

from drmon_daemon.state.bounds import known_max, known_sum
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.figures.series import busy_cpus
from drmon_daemon.state.figures.totals import UsageTotals
from drmon_daemon.state.job_index import slots_by_machine
from drmon_daemon.state.model import Job
from drmon_daemon.state.views.job import job_summary, with_new_usage
from drmon_schemas.enums import JobState, Role, Total
from drmon_schemas.jobs import JobSummary, TaskUsage

#: A sample's label values.
Key = tuple[str, ...]


class JobMetrics:
    """With `previous`, only the figures that samples and the clock change are worked out again."""

    def __init__(
        self,
        cluster: Cluster,
        job: Job,
        usage: UsageTotals,
        now: float,
        previous: "JobMetrics | None" = None,
    ) -> None:
        self.job: JobSummary = (
            with_new_usage(previous.job, cluster, job, usage, now)
            if previous
            else job_summary(cluster, job, now, usage)
        )
        self.key: Key = previous.key if previous else (job.job_id,)
        self.slots: int | None = previous.slots if previous else held_slots(job)
        #: By family: the samples that have labels besides `job_id`, and that usage cannot change.
        self.labelled: dict[str, list[tuple[Key, int | None]]] = (
            previous.labelled if previous else {}
        )
        #: False while the totals may be below those exported before the daemon restarted.
        self.settled = not usage.unconfirmed
        #: False if one of the job's hosts is silent, so that its gauges are unknown.
        self.fresh = not usage.stale
        self.busy_cpus = _busy_cpus(job, self.job, usage) if self.slots else None
        keys, tasks = _tasks(self.job, usage, previous.task_keys if previous else [])
        self.task_keys: list[Key] = keys
        self.task_cpu_times = [task.cpu_time for task in tasks]
        self.task_memories = [task.memory for task in tasks]
        self.task_waits = [task.run_queue_wait for task in tasks]


def held_slots(job: Job) -> int | None:
    """The sum of the job's known slot counts."""
    return known_sum(slots_by_machine(job).values())


def _busy_cpus(job: Job, summary: JobSummary, usage: UsageTotals) -> float | None:
    """The CPUs that the job has lately kept busy. A lifetime mean would overweight its start."""
    if summary.stale or summary.partial or Total.CPU_TIME in summary.floors or _just_resumed(job):
        return None
    if summary.idle_machines and len(summary.idle_machines) == len(slots_by_machine(job)):
        return 0.0
    return busy_cpus(job, usage.coverage, usage.sampled_through)


def _tasks(
    job: JobSummary, usage: UsageTotals, known_keys: list[Key]
) -> tuple[list[Key], list[TaskUsage]]:
    """The tasks that have series: those of a parallel job's last attempt, as no label names one."""
    index = (job.attempt or 1) - 1
    tasks = usage.attempts[index].tasks if index < len(usage.attempts) else []
    if len(tasks) < 2 and (job.slots or 1) < 2:
        return [], []
    if usage.stale or len(usage.live) < len(usage.tasks):
        tasks = [_without_stale_figures(task, usage) if task.stale else task for task in tasks]
    if len(known_keys) == len(tasks):
        return known_keys, tasks
    keys: list[Key] = [(job.job_id, task.machine_name, task.task_id) for task in tasks]
    # No label gives the role either, and Prometheus refuses a repeated series.
    if len(tasks) > 1 and (tasks[1].role is Role.MASTER or keys.count(keys[0]) > 1):
        merged: dict[Key, TaskUsage] = {}
        for key, task in zip(keys, tasks, strict=True):
            merged[key] = _together(merged[key], task) if key in merged else task
        return list(merged), list(merged.values())
    return keys, tasks


def _just_resumed(job: Job) -> bool:
    """Whether the last complete step of the job's series may include some of a suspension."""
    if not (job.series and job.state_changes[1:]):
        return False
    before, last = job.state_changes[-2:]
    lately = job.update_time - last.time < 3 * job.series.step
    return lately and before.job_state is JobState.SUSPENDED


def _without_stale_figures(task: TaskUsage, usage: UsageTotals) -> TaskUsage:
    cpu_time = None if usage.unconfirmed else task.cpu_time
    return replace(task, cpu_time=cpu_time, memory=None, run_queue_wait=None)


def _together(one: TaskUsage, other: TaskUsage) -> TaskUsage:
    return replace(
        one,
        cpu_time=known_sum((one.cpu_time, other.cpu_time)),
        memory=known_sum((one.memory, other.memory)),
        run_queue_wait=known_max(one.run_queue_wait, other.run_queue_wait),
    )
