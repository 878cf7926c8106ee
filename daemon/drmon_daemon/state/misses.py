"""Tasks that came and went on a host before its agent could read them."""

from drmon_daemon.state.announcing import changing
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.model import MOST_MISSES, SLACK, Job, Miss
from drmon_daemon.state.usage import NAMING_TIME, unnamed_job
from drmon_schemas.reports import TasksMissed


def note_missed(cluster: Cluster, machine: str, record: TasksMissed, now: float) -> None:
    time = record.time + cluster.clock_offset(machine)
    lag = NAMING_TIME + cluster.host(machine).interval
    job = _job_at(cluster, record.job_id, time, lag) or unnamed_job(cluster, record.job_id, now)
    room = max(0, MOST_MISSES - len(job.misses))
    new = [Miss(time, machine, step_id, record.covered) for step_id in record.step_ids[:room]]
    # An outbox that has gone back tells some again.
    new = [miss for miss in new if miss not in job.misses]
    since = (job.attempts[-1].dispatch_time if job.attempts[1:] else None) or 0
    if not (record.covered or any(not m.covered and m.time >= since for m in job.misses + new)):
        new.append(Miss(time, machine, None, covered=False))
    if new:
        with changing(cluster, job, now):
            cluster.unsettle(job)
            job.misses = job.misses + new


def _job_at(cluster: Cluster, job_id: str, time: float, lag: float) -> Job | None:
    """A host may notice only at its next sample, up to `lag` after the job's end."""
    for job in reversed(cluster.by_id.get(job_id, ())):
        if not job.emptied and (job.submission_time or 0) <= time + SLACK:
            return job if time <= (job.ended_at or time) + lag else None
    return None
