"""A job's usage as a key to sort by.

A whole summary takes too long to make for every job, so the commonest kind is read directly.
"""

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.job_view import job_summary
from drmon_daemon.state.model import Job, Run, Witness
from drmon_daemon.state.tally import known_max, known_sum
from drmon_schemas.enums import Role


def _plain_runs(job: Job) -> list[Run]:
    """Its runs if each is a task of its own, in a first attempt that goes on; otherwise none."""
    if not job.holds_slots or len(job.attempts) != 1 or job.attempts[0].end:
        return []
    runs = list(job.runs.values())
    if len(runs) > 1:
        tasks = {(run.usage.machine_name, run.usage.task_id) for run in runs}
        if len(tasks) < len(runs) or len({run.witness for run in runs}) > 1:
            return []
    return runs if runs and runs[0].witness is not Witness.ACCOUNTING else []


def cpu_time(cluster: Cluster, job: Job, now: float) -> float | None:
    cluster.catch_up(job)
    total = known_sum(run.usage.cpu_time for run in _plain_runs(job))
    if total is not None:
        return known_max(total, job.cpu_floor)
    return cluster.tally(job).cpu_time if job.runs or job.attempts else None


def memory(cluster: Cluster, job: Job, now: float) -> int | None:
    cluster.catch_up(job)
    live = [run.usage for run in _plain_runs(job) if run.usage.finish_time is None]
    if held := [usage.memory for usage in live if usage.cpu_time is not None]:
        return None if None in held else known_sum(held)
    measured = job.holds_slots and (job.runs or job.idle_machines)
    return job_summary(cluster, job, now).memory if measured else None


def wallclock_time(cluster: Cluster, job: Job, now: float) -> float | None:
    if runs := _plain_runs(job):
        attempt = job.attempts[0]
        master = next((run for run in runs if run.usage.role is Role.MASTER), None)
        start = attempt.started
        if start is None and master and master.witness is Witness.HOST and master.usage.start_time:
            start = master.usage.start_time + master.offset
        start = attempt.dispatch_time if start is None else start
        if start is not None and not (attempt.left or (master and master.usage.finish_time)):
            return max(0.0, now - start)
    return job_summary(cluster, job, now).wallclock_time if job.attempts else None
