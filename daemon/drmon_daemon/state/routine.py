"""The short way for nearly all samples: a steady job's known tasks, whose totals have not fallen.

It does for those what usage.py does for any, and leaves the job's steady tally standing.
"""

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.crew import Crew
from drmon_daemon.state.figures import series
from drmon_daemon.state.model import Host, Job
from drmon_schemas.base import MAX_COUNT
from drmon_schemas.jobs import TaskUsage


def note_routine(
    cluster: Cluster, host: Host, tasks: list[TaskUsage], now: float
) -> list[TaskUsage]:
    """Return the tasks that are not routine."""
    by_job: dict[str, list[TaskUsage]] = {}
    for task in tasks:
        if (own := by_job.get(task.job_id)) is None:
            by_job[task.job_id] = [task]
        else:
            own.append(task)
    rest = []
    for job_id, own in by_job.items():
        job = same_id[-1] if (same_id := cluster.by_id.get(job_id)) else None
        steady = cluster.steady.get(job.number) if job and host.name in job.memory_by_host else None
        crew = steady.crews.get(host.name) if steady else None
        if job and job.agent and crew and _apply(job, host, crew, own, now):
            cluster.unsaved[job.number] = job
        else:
            rest += own
    return rest


def _apply(job: Job, host: Host, crew: Crew, tasks: list[TaskUsage], now: float) -> bool:
    since = crew.seen
    watched = now - since if now - since <= series.GAP * host.interval else 0.0
    if not (taken := crew.take(tasks, now, watched)):
        return False
    used, memory = taken
    host.cpu_seconds += used
    job.memory_by_host[host.name], job.update_time = min(memory, MAX_COUNT), now
    total = min(sum(job.memory_by_host.values()), MAX_COUNT)
    job.peak_memory = max(job.peak_memory or 0, total)
    series.note_cpu(job, used, since, now, host.interval)
    series.note_memory(job, total, now)
    return True
