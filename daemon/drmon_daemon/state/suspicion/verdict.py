"""Decides whether a host is to blame for its streak of failures.

The constants are tuned on the simulated clusters of tests/daemon/state/suspicion.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from drmon_daemon.state.array_model import Array, LatestEnds
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.failure_model import Failure, Flag, Streak
from drmon_daemon.state.model import TIME_TOLERANCE, Job
from drmon_daemon.state.suspicion.flags import QUICK, TRIAL, doubted_until, is_quick, started_after
from drmon_daemon.state.suspicion.outcomes import OVERLAP, USUAL_RUN, array_of
from drmon_schemas.enums import JobState

#: The failures that flag a host: of several users, and of one array.
LEAST_FAILURES, LEAST_TASKS = 5, 4
#: Of several users' failures, at least this many must not be those of the user with the most.
LEAST_OTHERS = 2
#: Failures count together within these seconds: those right after a start, and the others.
QUICK_SPAN, SLOW_SPAN = 900.0, 60.0
#: Ends on other hosts count from this long before a failure.
LOOKBACK = 15.0
#: Seconds to wait for other hosts' records, or the next task's fate, where those could explain it.
SETTLE = 20.0
#: An array's streak must be less likely than this, given how often its tasks fail elsewhere.
CHANCE = 1e-3
#: How many of the owners with the latest ends stand for everybody.
PANEL = 32
#: How many task numbers are looked at, to tell whether failures form a row.
LONGEST_ROW = 200


def excuse(cluster: Cluster, streak: Streak) -> None:
    """Mark the latest failures that a fault on other hosts explains.

    A mark stays, or the host would be blamed as soon as that fault was mended.
    """
    last = streak.failures[-1].finish
    fresh = [f for f in streak.failures if not f.excused and last - f.finish <= TRIAL]
    if not fresh:
        return
    by_owner, here = cluster.failures.by_owner, _hosts_of(streak.host, streak.failures)
    # Each owner has one voice, so that one user's thousand failures are not everybody's.
    panel = islice(reversed(by_owner.values()), PANEL)
    voices = [end for ends in panel if (end := next(_elsewhere(cluster, ends, here), None))]
    for failure in fresh:
        since = failure.finish - LOOKBACK
        good, bad = _tally(voices, since)
        own = _elsewhere(cluster, by_owner.get(failure.job.owner, {}), here)
        own_good, own_bad = _tally(own, since)
        # Failures on one other host are an everyday thing, unless they are of the same work.
        failure.excused = (
            bad > max(2 * good, 2)
            or own_bad > max(2 * own_good, 1)
            or _fails_anywhere(cluster, failure, here, least=2 if good else 1)
        )
        if not failure.excused and (array := array_of(cluster, failure.array)):
            siblings = _elsewhere(cluster, array.latest_ends, here)
            own_good, own_bad = _tally(siblings, failure.finish - QUICK_SPAN)
            failure.excused = own_bad > max(own_good, 1)
        if failure.excused:
            cluster.changes.streaks.add(streak.host)


def _fails_anywhere(cluster: Cluster, failure: Failure, here: set[str], *, least: int) -> bool:
    """Whether the owner's jobs of that name fail on other hosts too, and succeed on none."""
    since, failed = failure.finish - QUICK_SPAN, 0
    for end in cluster.failures.recent.get(failure.job.owner, ()):
        if end.name != failure.name or end.finish < since or end.host in here:
            continue
        if end.succeeded:
            return False
        failed += end.quick == is_quick(failure) and not _is_blamed(cluster, end.host)
    return failed >= least


def verdict(cluster: Cluster, streak: Streak, now: float) -> Flag | None:
    """The flag that the streak calls for, still without its failures."""
    since = now - cluster.site.thresholds.bad_host_window
    recent = [failure for failure in streak.failures if failure.finish > since]
    if len(recent) < LEAST_TASKS or not (own := _own(cluster, streak, recent)):
        return None
    if flag := _by_owners(cluster, streak.host, own, now):
        return flag
    for number, count in Counter([failure.array for failure in own]).items():
        if count >= LEAST_TASKS and (array := array_of(cluster, number)):
            tasks = [failure for failure in own if failure.array == number]
            if flag := _by_array(cluster, streak.host, array, tasks, now):
                return flag
    return None


def _own(cluster: Cluster, streak: Streak, failures: list[Failure]) -> list[Failure]:
    """Leave out the failures that are shared with a host whose streak is as long."""
    streaks, length = cluster.failures.streaks, len(streak.failures)
    return [
        failure
        for failure in failures
        if all(p not in streaks or len(streaks[p].failures) < length for p in failure.partners)
    ]


def _by_owners(cluster: Cluster, host: str, failures: list[Failure], now: float) -> Flag | None:
    last = failures[-1].finish
    # A job that has run for a while shows that jobs could start when it did.
    sound = max([t for _, t in _running(cluster, host) if last - t > OVERLAP], default=0.0)
    failures = _unanswered(cluster, host, [f for f in failures if f.finish >= sound], now)
    quick = [f for f in failures if is_quick(f) and last - f.finish <= QUICK_SPAN]
    # When a file server fails, running jobs die on all hosts, but not in the same second.
    settled = [f for f in failures if is_quick(f) or now - f.finish >= SETTLE]
    together = [f for f in settled if last - f.finish <= SLOW_SPAN]
    for group in (quick, together):
        counted = [failure for failure in group if not failure.excused]
        if _are_several_users(counted):
            return Flag(host, now, counted[0].finish, last)
    return None


def _unanswered(
    cluster: Cluster, host: str, failures: list[Failure], now: float, until: float = math.inf
) -> list[Failure]:
    """The failures that no running job speaks against, of those that started by `until`."""
    longest = max([f.finish - f.start for f in failures if is_quick(f)], default=0.0)
    survivors = [t for _, t in _running(cluster, host) if now - t > longest + SETTLE / 2]
    return started_after(failures, max([t for t in survivors if t <= until], default=0.0))


def _are_several_users(failures: list[Failure]) -> bool:
    counts = Counter([f.job.owner for f in failures for _ in range(min(f.count, LEAST_FAILURES))])
    return counts.total() >= max(LEAST_FAILURES, max(counts.values(), default=0) + LEAST_OTHERS)


def _by_array(
    cluster: Cluster, host: str, array: Array, failures: list[Failure], now: float
) -> Flag | None:
    first, last = failures[0], failures[-1]
    good, bad = _siblings(cluster, host, array, failures)
    done = array.tasks.count([JobState.DONE])
    if not (good and done > 1) or bad * 4 > good:
        return None
    scattered = max(0, array.scattered_failures - USUAL_RUN)
    rate, length = scattered / (scattered + done), sum([failure.count for failure in failures])
    if max(array.size, done) * rate**length > CHANCE:
        return None
    neighbours = _are_neighbours(array, failures)
    if neighbours and _may_be_bad_inputs(cluster, host, failures, now):
        return None
    flag = Flag(host, now, first.finish, last.finish)
    flag.array, flag.siblings, flag.neighbours = first.array, done, neighbours
    return flag


def _are_neighbours(array: Array, failures: list[Failure]) -> bool:
    """Whether the tasks form a row, with at most one success among their numbers."""
    numbers = [number for failure in failures for number in failure.tasks]
    row = range(min(numbers), max(numbers) + 1, array.tasks.stride or 1)
    if len(row) >= 2 * len(numbers):
        return False
    return sum([array.tasks.mark_of(number) == JobState.DONE for number in row[:LONGEST_ROW]]) < 2


def _may_be_bad_inputs(cluster: Cluster, host: str, failures: list[Failure], now: float) -> bool:
    """A row of bad inputs lands on one host too, since each failure frees a slot for the next."""
    success = cluster.failures.successes.get(host)
    if (success and success[1] >= failures[0].finish) or _has_survivor(
        cluster, host, failures, now
    ):
        return True
    running = [dispatched for _, dispatched in _running(cluster, host)]
    if any(dispatched >= failures[-1].finish - TIME_TOLERANCE for dispatched in running):
        return True
    return bool(success or running) and now - failures[LEAST_TASKS - 1].finish < SETTLE


def _has_survivor(cluster: Cluster, host: str, failures: list[Failure], now: float) -> bool:
    """Whether a task of the array, or a job that started with them, has outlived the failures."""
    first, longest = failures[0], max([f.finish - f.start for f in failures])
    return any(
        now - dispatched > longest + SETTLE
        and (job.in_array == first.array or dispatched >= first.start - TIME_TOLERANCE)
        for job, dispatched in _running(cluster, host)
    )


def is_refuted(cluster: Cluster, streak: Streak, flag: Flag, now: float) -> bool:
    """Whether what has happened since a flag was raised explains its failures."""
    failures = [failure for failure in streak.failures if failure.finish >= flag.since]
    if len(failures) < LEAST_TASKS:
        return False
    if flag.array is None:
        amid = _unanswered(cluster, flag.host, failures, now, doubted_until(streak, flag))
        left = [failure for failure in amid if not failure.excused]
        return 2 * len(left) < len(failures) and not _are_several_users(left)
    tasks = [failure for failure in failures if failure.array == flag.array]
    if not tasks or len(flag.owners) > 1 or not (array := array_of(cluster, flag.array)):
        return False
    good, bad = _siblings(cluster, flag.host, array, tasks)
    return bad > good or (flag.neighbours and _has_survivor(cluster, flag.host, tasks, now))


def _running(cluster: Cluster, host: str) -> list[tuple[Job, float]]:
    """The scheduler's jobs on the host, each with its dispatch time."""
    jobs = [job for job in cluster.jobs.on_machine(host) if job.is_scheduled and job.attempts]
    running = [(job, job.attempts[-1]) for job in jobs if job.attempts[-1].end is None]
    return [(job, last.dispatch_time) for job, last in running if last.dispatch_time is not None]


def _siblings(cluster: Cluster, host: str, array: Array, tasks: list[Failure]) -> tuple[int, int]:
    """On how many other hosts the array has lately succeeded, and failed."""
    ends = _elsewhere(cluster, array.latest_ends, _hosts_of(host, tasks))
    return _tally(ends, tasks[0].start - QUICK)


def _hosts_of(host: str, failures: list[Failure]) -> set[str]:
    return {host}.union(*[failure.partners for failure in failures])


def _elsewhere(cluster: Cluster, ends: LatestEnds, here: set[str]) -> Iterator[tuple[float, bool]]:
    """The ends on other hosts, the latest first, less those that a standing flag explains."""
    for name, end in reversed(ends.items()):
        if name not in here and (end[1] or not _is_blamed(cluster, name)):
            yield end


def _is_blamed(cluster: Cluster, host: str) -> bool:
    flag = cluster.failures.flag_on(host)
    return flag is not None and cluster.clock - flag.raised > TRIAL


def _tally(ends: Iterable[tuple[float, bool]], since: float) -> tuple[int, int]:
    """The successes and the failures from that time on."""
    results = [succeeded for finish, succeeded in ends if finish >= since]
    return sum(results), len(results) - sum(results)
