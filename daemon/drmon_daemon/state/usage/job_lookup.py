"""Finds the job that a task belongs to. Ids are reused, and usage can precede the first poll."""

from collections.abc import Iterable

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.jobs.events import changing
from drmon_daemon.state.model import MAX_MISSES, TIME_TOLERANCE, Job, MissedTask, Source
from drmon_schemas.jobs import TaskUsage
from drmon_schemas.reports import TasksMissed
from drmon_schemas.topics import Kind, Sender

#: A scheduler agent normally names a job within this time of its start.
NAMING_TIME = 60.0
#: Beyond this many unnamed jobs, the oldest is forgotten.
MAX_UNNAMED = 200_000


def record_key(source: Source, task: TaskUsage) -> str:
    """The task's key in `Job.task_records`. It is part of the stored format."""
    return f"{source} {task.start_time} {task.machine_name} {task.task_id}"


def start_of(task: TaskUsage, offset: float, now: float) -> float:
    """The task's start by the daemon's clock, or the nearest known time to it."""
    time = task.finish_time if task.start_time is None else task.start_time
    return now if time is None else time + offset


def group_by_job(
    cluster: Cluster, source: Source, tasks: list[TaskUsage], offset: float, now: float
) -> Iterable[tuple[Job, list[TaskUsage]]]:
    """Each job with its tasks. A task that fits no known job gets an unnamed one."""
    by_id: dict[str, list[TaskUsage]] = {}
    for task in tasks:
        if not task.unverified or _is_owners(cluster, task):
            by_id.setdefault(task.job_id, []).append(task)
    groups: dict[int, tuple[Job, list[TaskUsage]]] = {}
    for job_id, own in by_id.items():
        jobs = cluster.jobs.with_id(job_id)
        if len(jobs) == 1 and jobs[0].ended_at is None:
            groups[jobs[0].number] = jobs[0], own
            continue
        for task in own:
            job = job_using(cluster, source, task, offset, now)
            groups.setdefault(job.number, (job, []))[1].append(task)
    return groups.values()


def job_using(cluster: Cluster, source: Source, task: TaskUsage, offset: float, now: float) -> Job:
    # An array's last task may take the id of its emptied remainder.
    jobs = [job for job in cluster.jobs.with_id(task.job_id) if not job.emptied]
    key, began = record_key(source, task), start_of(task, offset, now)
    for job in jobs:
        if key in job.task_records or key in job.unplaced:
            return job
    for job, successor in zip(jobs, [*jobs[1:], None], strict=False):
        if job.ended_at is None:
            return job
        superseded = successor and successor.submission_time and began >= successor.submission_time
        # A scheduler never reports usage for a job before it has named the job.
        timeless = source is not Source.HOST and successor is None and task.start_time is None
        if timeless or (began <= _end_of(job) + TIME_TOLERANCE and not superseded):
            return job
    return unnamed_job(cluster, task.job_id, now)


def _is_owners(cluster: Cluster, task: TaskUsage) -> bool:
    job = cluster.newest(task.job_id)
    return bool(job and job.agent and job.owner and job.owner == task.job_owner)


def unnamed_job(cluster: Cluster, job_id: str, now: float) -> Job:
    if len(unnamed := cluster.jobs.unnamed()) >= MAX_UNNAMED:
        forget(cluster, cluster.jobs[next(iter(unnamed))])
    return cluster.jobs.create(job_id, now)


def forget(cluster: Cluster, job: Job) -> None:
    """Drop an unnamed job, and its usage."""
    cluster.jobs.remove(job)
    cluster.changes.jobs.pop(job.number, None)
    cluster.changes.forgotten_jobs.append(job.number)
    cluster.losses["unnamed"] += 1


def _end_of(job: Job) -> float:
    """When an ended job stopped. The daemon may hear late, and a node's clock may be behind."""
    assert job.ended_at is not None
    finished = job.end and job.end.finish_time
    plausible = finished and finished >= (job.latest_submission or 0)
    return min(finished, job.ended_at) if finished and plausible else job.ended_at


def note_missed(cluster: Cluster, machine: str, record: TasksMissed, now: float) -> None:
    time = record.time + cluster.clock_offset(machine)
    lag = NAMING_TIME + cluster.host(machine).interval
    job = _job_at(cluster, record.job_id, time, lag) or unnamed_job(cluster, record.job_id, now)
    room = max(0, MAX_MISSES - len(job.misses))
    new = [MissedTask(time, machine, step_id, record.covered) for step_id in record.step_ids[:room]]
    # An outbox that was rolled back reports some misses again.
    new = [miss for miss in new if miss not in job.misses]
    since = (job.attempts[-1].dispatch_time if job.attempts[1:] else None) or 0
    if not (record.covered or any(not m.covered and m.time >= since for m in job.misses + new)):
        new.append(MissedTask(time, machine, None, covered=False))
    if new:
        with changing(cluster, job, now):
            job.misses = job.misses + new


def _job_at(cluster: Cluster, job_id: str, time: float, lag: float) -> Job | None:
    """The job that had this id at that time. A host may notice up to `lag` after the job's end."""
    for job in reversed(cluster.jobs.with_id(job_id)):
        if not job.emptied and (job.submission_time or 0) <= time + TIME_TOLERANCE:
            return job if time <= (job.ended_at or time) + lag else None
    return None


def note_usage_sender(job: Job, sender: Sender) -> None:
    if job.agent is None and sender.kind is Kind.SCHEDULER:
        job.usage_senders.add(sender.name)
