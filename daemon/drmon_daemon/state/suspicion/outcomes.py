"""Notes each attempt's end as evidence for or against its hosts."""

from collections import deque
from typing import TypeVar

from drmon_daemon.state.array_model import Array, LatestEnds
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.failure_model import End, Failure, Flag, Streak
from drmon_daemon.state.figures.steps import signs_of_memory_kills
from drmon_daemon.state.model import Attempt, Job
from drmon_daemon.state.suspicion import flags
from drmon_schemas.enums import SubState
from drmon_schemas.reports import AttemptEnd

K = TypeVar("K")
V = TypeVar("V")

#: Bounds on a streak's failures, on the hosts in a `LatestEnds`, and on the owners that have one.
MAX_STREAK, MAX_LATEST, MAX_OWNERS = 32, 16, 5000
#: How many of an owner's ends are kept.
MAX_RECENT = 64
#: The failure of a job on more hosts than this says nothing about any one of them.
WIDEST = 16
#: A success that started longer than this before a failure does not show that jobs can still start.
OVERLAP = 120.0
#: How many of a streak's failures count towards an array's usual rate of failure.
USUAL_RUN = 2

_HOST_CAUSES = {SubState.START_FAILED, SubState.NODE_FAILURE, SubState.SYSTEM_FAILURE}
_PLAIN_CAUSES = {None, SubState.NONZERO_EXIT, SubState.SIGNALLED}
#: People send these to stop a job, and schedulers to enforce a limit.
_DELIBERATE = {"SIGINT", "SIGTERM", "SIGXCPU", "SIGUSR1", "SIGUSR2"}


def note_outcome(cluster: Cluster, job: Job, attempt: Attempt, now: float) -> None:
    """Weigh an attempt that a live record has closed. A failure counts only once."""
    end = attempt.end.end if attempt.end else None
    if end is None or not job.is_scheduled or attempt.blamed_at is not None:
        return
    finish = min(attempt.finished or now, now)
    if now - finish >= cluster.site.thresholds.bad_host_window:
        return
    start = min(attempt.started or attempt.dispatched or finish, finish)
    names = dict.fromkeys([share.machine_name for share in attempt.machines])
    if not (hosts := [name for name in names if name in cluster.hosts]):
        return
    if end.exit_status == 0 and not (end.cause or end.terminating_signal):
        for host in hosts:
            _note_success(cluster, job, host, start, finish, now)
        _note_latest(cluster, job, hosts[0], start, finish, succeeded=True)
    elif _may_be_the_hosts(job, end):
        attempt.blamed_at = finish
        _note_failed_attempt(cluster, job, hosts, start, finish, now)


def outweighs(start: float, finish: float, failure: Failure) -> bool:
    """Whether a success with these times shows that the host was sound at a failure."""
    return finish >= failure.finish and start >= failure.finish - OVERLAP


def array_of(cluster: Cluster, number: int | None) -> Array | None:
    record = None if number is None else cluster.jobs.get(number)
    return record.array if record else None


def _may_be_the_hosts(job: Job, end: AttemptEnd) -> bool:
    if end.cause not in _PLAIN_CAUSES:
        return end.cause in _HOST_CAUSES
    failed = end.cause or end.exit_status or end.terminating_signal
    return bool(failed) and not (
        end.terminating_signal in _DELIBERATE or signs_of_memory_kills(job)
    )


def _note_success(
    cluster: Cluster, job: Job, host: str, start: float, finish: float, now: float
) -> None:
    known = cluster.failures
    last_start, last_finish = known.successes.get(host, (0.0, 0.0))
    known.successes[host] = max(start, last_start), max(finish, last_finish)
    if (streak := known.streaks.get(host)) is None:
        return
    if flag := known.flag_on(host):
        last = streak.failures[-1]
        if _refutes(streak, flag, job, start, now):
            flags.withdraw(cluster, streak, flag)
            flags.end_streak(cluster, host, now)
        elif start >= (last.start if flags.is_quick(last) else last.finish):
            flags.end_streak(cluster, host, now)
        return
    left = [failure for failure in streak.failures if not outweighs(start, finish, failure)]
    if not left:
        flags.end_streak(cluster, host, now)
    elif len(left) < len(streak.failures):
        streak.failures = left
        cluster.changes.streaks.add(host)


def _refutes(streak: Streak, flag: Flag, job: Job, start: float, now: float) -> bool:
    """Whether a success that started then shows that the host was never at fault."""
    if flag.array is None:
        failures = [failure for failure in streak.failures if failure.finish >= flag.since]
        soon = now - flag.raised <= flags.TRIAL and start <= flags.doubted_until(streak, flag)
        return soon and 2 * len(flags.started_after(failures, start)) < len(failures)
    # An array's next task, or a job beside its failures, shows that its inputs were at fault.
    until = flag.latest + (flags.NEXT_START if job.in_array == flag.array else 0.0)
    return flag.neighbours and len(flag.owners) == 1 and flag.since - flags.QUICK <= start < until


def _note_failed_attempt(
    cluster: Cluster, job: Job, hosts: list[str], start: float, finish: float, now: float
) -> None:
    known = cluster.failures
    task = job.report.array_task_id if job.report and job.in_array is not None else None
    for host in hosts if len(hosts) <= WIDEST else ():
        failure = Failure(job.ref, start, finish, [other for other in hosts if other != host])
        failure.name = job.report.job_name if job.report else None
        if task is not None:
            failure.array, failure.tasks = job.in_array, [task]
        # The record of a success can overtake that of an earlier failure.
        last_start, last_finish = known.successes.get(host, (0.0, 0.0))
        overtaken = last_finish > finish and outweighs(last_start, last_finish, failure)
        if not overtaken or (last_start < start and known.flag_on(host)):
            _lengthen(cluster, host, failure, now)
    # Of several hosts, the one with the most failures is the likeliest cause.
    runs = {host: known.streaks[host].failures for host in hosts if host in known.streaks}
    likeliest = max(runs, key=lambda host: len(runs[host]), default=hosts[0])
    _note_latest(cluster, job, likeliest, start, finish, succeeded=False)
    if array := array_of(cluster, job.in_array):
        run = sum([each.count for each in runs.get(likeliest, ()) if each.array == job.in_array])
        array.scattered_failures += run <= USUAL_RUN


def _lengthen(cluster: Cluster, host: str, failure: Failure, now: float) -> None:
    known = cluster.failures
    streak = known.streaks.setdefault(host, Streak(host))
    # A job that is requeued can fail on one host again and again.
    if any(each.job == failure.job for each in streak.failures):
        if flag := known.flag_on(host):
            flag.latest = max(flag.latest, failure.finish)
            cluster.changes.flags.add(flag.key)
        return
    streak.reported = now
    streak.failures.append(failure)
    streak.failures.sort(key=lambda each: each.finish)
    if flag := known.flag_on(host):
        flags.extend(cluster, flag, failure)
    if len(streak.failures) > MAX_STREAK:
        _shorten(streak.failures)
    known.due.add(host)
    cluster.changes.streaks.add(host)


def _shorten(failures: list[Failure]) -> None:
    """Merge the oldest two that are alike, or else drop the oldest."""
    first: dict[object, Failure] = {}
    for index, failure in enumerate(failures[:-1]):
        alike = failure.job.owner, failure.array, failure.excused
        if (kept := first.setdefault(alike, failure)) is not failure:
            kept.count += failure.count
            kept.tasks += failure.tasks[: flags.MAX_TASKS - len(kept.tasks)]
            del failures[index]
            return
    del failures[0]


def _note_latest(
    cluster: Cluster, job: Job, host: str, start: float, finish: float, *, succeeded: bool
) -> None:
    by_owner, recent = cluster.failures.by_owner, cluster.failures.recent
    own, name = (
        recent.get(job.owner) or deque(maxlen=MAX_RECENT),
        job.report and job.report.job_name,
    )
    own.append(End(finish, host, name or None, succeeded, finish - start <= flags.QUICK))
    _put_last(recent, job.owner, own, MAX_OWNERS)
    tables: list[LatestEnds] = [by_owner.get(job.owner, {})]
    _put_last(by_owner, job.owner, tables[0], MAX_OWNERS)
    if array := array_of(cluster, job.in_array):
        tables.append(array.latest_ends)
    for ends in tables:
        if host not in ends or ends[host][0] <= finish:
            _put_last(ends, host, (finish, succeeded), MAX_LATEST)


def _put_last(table: dict[K, V], key: K, value: V, most: int) -> None:
    table.pop(key, None)
    table[key] = value
    if len(table) > most:
        del table[next(iter(table))]
