"""A job's usage as a key to sort by.

A whole summary takes too long to make for every job, so the commonest kind is read directly.
"""

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.figures.totals import known_max, known_sum
from drmon_daemon.state.model import Job, Source, TaskRecord
from drmon_daemon.state.views.job import job_summary
from drmon_schemas.enums import Role


def _plain_runs(job: Job) -> list[TaskRecord]:
    """Its runs if each is a task of its own, in a first attempt that goes on; otherwise none."""
    if not job.holds_slots or len(job.attempts) != 1 or job.attempts[0].end:
        return []
    records = list(job.task_records.values())
    if len(records) > 1:
        tasks = {(record.usage.machine_name, record.usage.task_id) for record in records}
        if len(tasks) < len(records) or len({record.source for record in records}) > 1:
            return []
    return records if records and records[0].source is not Source.ACCOUNTING else []


def cpu_time(cluster: Cluster, job: Job, now: float) -> float | None:
    cluster.catch_up(job)
    total = known_sum(record.usage.cpu_time for record in _plain_runs(job))
    if total is not None:
        return known_max(total, job.cpu_floor)
    return cluster.totals(job).cpu_time if job.task_records or job.attempts else None


def memory(cluster: Cluster, job: Job, now: float) -> int | None:
    cluster.catch_up(job)
    live = [record.usage for record in _plain_runs(job) if record.usage.finish_time is None]
    if held := [usage.memory for usage in live if usage.cpu_time is not None]:
        return None if None in held else known_sum(held)
    measured = job.holds_slots and (job.task_records or job.idle_machines)
    return job_summary(cluster, job, now).memory if measured else None


def wallclock_time(cluster: Cluster, job: Job, now: float) -> float | None:
    if records := _plain_runs(job):
        attempt = job.attempts[0]
        master = next((record for record in records if record.usage.role is Role.MASTER), None)
        start = attempt.started
        if start is None and master and master.source is Source.HOST and master.usage.start_time:
            start = master.usage.start_time + master.offset
        start = attempt.dispatch_time if start is None else start
        if start is not None and not (attempt.left or (master and master.usage.finish_time)):
            return max(0.0, now - start)
    return job_summary(cluster, job, now).wallclock_time if job.attempts else None
