"""Totals by owner and queue that outlive jobs: CPU time, waits, run times and ends."""

from drmon_daemon.state.cluster import Changes, Cluster
from drmon_daemon.state.jobs.arrays import count_dropped
from drmon_daemon.state.model import TIME_TOLERANCE, Counted, Durations, Job, Outcomes
from drmon_daemon.state.views.job import attempt_infos, wallclock_time
from drmon_schemas.enums import TERMINATED, JobState, SubState

MINUTE, HOUR, DAY = 60, 3600, 86400
#: The histogram buckets' upper bounds, in seconds.
BOUNDS = (
    *(10, 30, MINUTE, 2 * MINUTE, 5 * MINUTE, 15 * MINUTE, 30 * MINUTE),
    *(HOUR, 2 * HOUR, 4 * HOUR, 8 * HOUR, 12 * HOUR, DAY, 2 * DAY, 4 * DAY, 7 * DAY, 14 * DAY),
)


def settle(cluster: Cluster, changes: Changes, now: float) -> None:
    """Charge and count the jobs that are about to be saved.

    A job remembers what it has added to the totals, so both must be saved in the same commit.
    """
    for job in changes.jobs.values():
        cluster.raise_cpu_floor(job)
        if account := _charge(cluster, job):
            changes.cpu_totals.add(account)
        for account in (_count(cluster, job, now), count_dropped(cluster, job)):
            if account:
                changes.outcomes.add(account)
        cluster.jobs.mark_saved(job)


def _charge(cluster: Cluster, job: Job) -> tuple[str, str] | None:
    """Add the job's new CPU time to the totals, and return the account that changed."""
    if job.report is None or not (job.has_started or job.charged):
        return None
    used = job.cpu_floor or 0.0
    present = (job.owner or "", job.queue_name or "")
    # A requeued job has no queue while it waits, and time shown under an account must stay there.
    account = job.account or present
    if job.current_attempt or job.agent is None:
        job.account = present
    if used == job.charged:
        return None
    cluster.cpu_totals[account] = cluster.cpu_totals.get(account, 0.0) + used - job.charged
    job.charged = used
    return account


def _count(cluster: Cluster, job: Job, now: float) -> tuple[str, str] | None:
    """Count the wait, run time and end of a job once each. Return the account that changed."""
    if job.report is None:
        return None
    account, before = (job.owner or "", job.queue_name or ""), job.counted

    def once(part: Counted) -> Outcomes:
        job.counted |= part.value
        return cluster.outcomes.setdefault(account, Outcomes(*account))

    if not before & Counted.WAIT and (wait := _wait(job)) is not None:
        _observe(once(Counted.WAIT).waits, wait)
    state = job.end.state if job.end else None
    if state in TERMINATED:
        if not before & Counted.END:
            totals = once(Counted.END)
            if state is JobState.DONE:
                totals.done += job.report.task_count
            else:
                totals.failed += job.report.task_count
        if not before & Counted.RUN and (seconds := _run_time(cluster, job, now)) is not None:
            _observe(once(Counted.RUN).runs, seconds)
    elif state is JobState.UNDETERMINED and not before & Counted.UNDETERMINED:
        # Not counted as an end: a late record may settle the job, and a counter cannot fall.
        once(Counted.UNDETERMINED).undetermined += job.report.task_count
    return account if job.counted != before else None


def _wait(job: Job) -> float | None:
    """The time from submission to first dispatch. A local job has no queue, so it has none."""
    scheduled = job.is_scheduled
    if not (scheduled and job.attempts) or job.submission_time is None:
        return None
    first = job.attempts[0]
    # For a job that ran between two polls, some schedulers record only the start.
    placed = first.dispatched or first.started
    if placed is None or placed < job.submission_time - TIME_TOLERANCE:
        return None
    return max(0.0, placed - job.submission_time)


def _run_time(cluster: Cluster, job: Job, now: float) -> float | None:
    attempts = attempt_infos(job, cluster.totals(job))
    ran = any(attempt.cause != SubState.START_FAILED for attempt in attempts)
    return wallclock_time(job, attempts, now) if ran else None


def _observe(durations: Durations, seconds: float) -> None:
    durations.count += 1
    durations.seconds += seconds
    if bound := next((bound for bound in BOUNDS if seconds <= bound), None):
        durations.buckets[bound] = durations.buckets.get(bound, 0) + 1
