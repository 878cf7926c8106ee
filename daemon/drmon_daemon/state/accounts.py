"""Totals by owner and queue that outlive jobs: CPU time, waits, run times and ends."""

from drmon_daemon.state.cluster import Changes, Cluster
from drmon_daemon.state.figures.series import round_off
from drmon_daemon.state.jobs.arrays import dropped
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
        if job.imported:
            continue
        cluster.raise_cpu_floor(job)
        if job.series and job.ended_at is not None:
            round_off(job.series)
        if job.report:
            _charge(cluster, changes, job)
            _count(cluster, changes, job, job.report.task_count, now)
        cluster.jobs.mark_saved(job)


def _charge(cluster: Cluster, changes: Changes, job: Job) -> None:
    """Add the job's new CPU time to the totals."""
    if not (job.has_started or job.charged):
        return
    # A requeued job has no queue while it waits, and time shown under an account must stay there.
    account = job.account or job.owner_and_queue
    if job.current_attempt or job.agent is None:
        job.account = job.owner_and_queue
    if (used := job.cpu_floor or 0.0) != job.charged:
        cluster.cpu_totals[account] = cluster.cpu_totals.get(account, 0.0) + used - job.charged
        job.charged = used
        changes.cpu_totals.add(account)


def _count(cluster: Cluster, changes: Changes, job: Job, tasks: int, now: float) -> None:
    """Count the wait, run time and end of a job once each."""
    before = job.counted

    def once(part: Counted) -> Outcomes:
        job.counted |= part.value
        changes.outcomes.add(account := job.owner_and_queue)
        return cluster.outcomes.setdefault(account, Outcomes(*account))

    if not before & Counted.WAIT and (wait := wait_of(job)) is not None:
        _observe(once(Counted.WAIT).waits, wait)
    state = job.end.state if job.end else None
    if state in TERMINATED:
        if not before & Counted.END:
            totals = once(Counted.END)
            if state is JobState.DONE:
                totals.done += tasks
            else:
                totals.failed += tasks
        if not before & Counted.RUN and (seconds := _run_time(cluster, job, now)) is not None:
            _observe(once(Counted.RUN).runs, seconds)
    elif state is JobState.UNDETERMINED and not before & Counted.UNDETERMINED:
        # Not counted as an end: a late record may settle the job, and a counter cannot fall.
        once(Counted.UNDETERMINED).undetermined += tasks
    # An array counts as failed its cancelled tasks that have no job.
    if job.array and (more := dropped(job) - job.array.counted) > 0:
        job.array.counted += more
        once(Counted(0)).failed += more


def wait_of(job: Job) -> float | None:
    """The time from submission to first dispatch. A local job has no queue, so it has none."""
    if not (job.is_scheduled and job.attempts) or job.submission_time is None:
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
