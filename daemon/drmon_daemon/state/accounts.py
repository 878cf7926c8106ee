"""Totals that outlive jobs, by owner and queue and by account: use, waits, run times and ends."""

from collections.abc import Iterable

from drmon_daemon.state.cluster import Changes, Cluster
from drmon_daemon.state.figures.attempt_use import AttemptUse, attempt_uses
from drmon_daemon.state.figures.series import round_off
from drmon_daemon.state.figures.stretches import charged
from drmon_daemon.state.jobs.arrays import dropped
from drmon_daemon.state.model import (
    TIME_TOLERANCE,
    AccountTotals,
    Counted,
    Durations,
    Job,
    Outcomes,
)
from drmon_daemon.state.views.job import attempt_infos, wallclock_time
from drmon_schemas.enums import TERMINATED, JobState, SubState
from drmon_schemas.reports import WAIT_TIME

MINUTE, HOUR, DAY = 60, 3600, 86400
#: The histogram buckets' upper bounds, in seconds.
BOUNDS = (
    *(10, 30, MINUTE, 2 * MINUTE, 5 * MINUTE, 15 * MINUTE, 30 * MINUTE),
    *(HOUR, 2 * HOUR, 4 * HOUR, 8 * HOUR, 12 * HOUR, DAY, 2 * DAY, 4 * DAY, 7 * DAY, 14 * DAY),
)
#: Users may make accounts up, so those past this many share one name.
MAX_ACCOUNTS, OTHER_ACCOUNTS = 5000, ("(other)", "")


def account_key(cluster: Cluster, key: tuple[str, str]) -> tuple[str, str]:
    return (
        key if key in cluster.accounts or len(cluster.accounts) < MAX_ACCOUNTS else OTHER_ACCOUNTS
    )


def _account_of(cluster: Cluster, changes: Changes, job: Job) -> AccountTotals:
    """The job's account's totals, which the caller is about to change."""
    changes.accounts.add(key := account_key(cluster, job.account_and_project))
    return cluster.accounts.setdefault(key, AccountTotals(*key))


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
        if job.signs and job.state is JobState.DONE:
            job.signs.climbs.clear()
        if job.report:
            if account_key(cluster, job.account_and_project) not in cluster.accounts:
                _account_of(cluster, changes, job)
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
        totals = _account_of(cluster, changes, job)
        totals.cpu_seconds = (totals.cpu_seconds or 0.0) + max(0.0, used - job.charged)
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
            for totals in once(Counted.END), _account_of(cluster, changes, job):
                totals.done += tasks if state is JobState.DONE else 0
                totals.failed += tasks if state is JobState.FAILED else 0
        if not before & Counted.RUN and job.attempts:
            usage = cluster.totals(job)
            attempts = attempt_infos(job, usage)
            ran = any(attempt.cause != SubState.START_FAILED for attempt in attempts)
            if ran and (seconds := wallclock_time(job, attempts, now)) is not None:
                _observe(once(Counted.RUN).runs, seconds)
                uses = attempt_uses(job, usage, attempts, now)
                _charge_allocation(_account_of(cluster, changes, job), uses)
    elif state is JobState.UNDETERMINED and not before & Counted.UNDETERMINED:
        # Not counted as an end: a late record may settle the job, and a counter cannot fall.
        once(Counted.UNDETERMINED).undetermined += tasks
    # An array counts as failed its cancelled tasks that have no job.
    if job.array and (more := dropped(job) - job.array.counted) > 0:
        job.array.counted += more
        once(Counted(0)).failed += more
        _account_of(cluster, changes, job).failed += more


def wait_of(job: Job) -> float | None:
    """The time from submission to first dispatch. A local job has no queue, so it has none."""
    if not (job.is_scheduled and job.attempts) or job.submission_time is None:
        return None
    first = job.attempts[0]
    if first.end and WAIT_TIME in first.end.floors:
        return None
    # For a job that ran between two polls, some schedulers record only the start.
    placed = first.dispatched or first.started
    if placed is None or placed < job.submission_time - TIME_TOLERANCE:
        return None
    return max(0.0, placed - job.submission_time)


def _charge_allocation(totals: AccountTotals, uses: Iterable[AttemptUse]) -> None:
    for use in uses:
        slot_time, attempt = charged(use.rates, "slots", use.measured) or 0.0, use.attempt
        totals.slot_seconds += slot_time
        if gpu_time := charged(use.rates, "gpus", use.measured):
            totals.gpu_seconds = (totals.gpu_seconds or 0.0) + gpu_time
        if attempt.billing is not None and attempt.slots and not attempt.earlier_sizes:
            billed = attempt.billing * slot_time / attempt.slots
            totals.billing_seconds = (totals.billing_seconds or 0.0) + billed


def _observe(durations: Durations, seconds: float) -> None:
    durations.count += 1
    durations.seconds += seconds
    if bound := next((bound for bound in BOUNDS if seconds <= bound), None):
        durations.buckets[bound] = durations.buckets.get(bound, 0) + 1
