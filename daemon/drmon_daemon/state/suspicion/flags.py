"""Raises, extends and clears a host's flag, and notes what must be saved and republished."""

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.failure_model import FailedTasks, Failure, Flag, Streak

#: An attempt that fails within this many seconds of its start has failed at once.
QUICK = 60.0
#: For these seconds, ends on other hosts may explain a failure, and a flag may be withdrawn.
TRIAL = 120.0
#: Work that starts within these seconds of the last failure shows that a streak ran out.
NEXT_START = 30.0
#: No more failures than this in a row are taken for chance.
BY_CHANCE = 12
#: The most flags that are kept, with the cleared ones.
MAX_FLAGS = 2000
#: Bounds on what one flag names.
MAX_JOBS, MAX_OWNERS, MAX_ARRAYS, MAX_TASKS = 20, 100, 50, 1000


def is_quick(failure: Failure) -> bool:
    return failure.finish - failure.start <= QUICK


def doubted_until(streak: Streak, flag: Flag) -> float:
    """Sound work that starts by this time speaks against the flag. Later work follows a repair."""
    if flag.failures <= BY_CHANCE:
        return flag.latest + NEXT_START
    return max([failure.start for failure in streak.failures])


def started_after(failures: list[Failure], sound: float) -> list[Failure]:
    """Leave out the quick failures that began no later than a job which did not fail at once."""
    return [f for f in failures if f.start > sound or not is_quick(f)]


def raise_flag(cluster: Cluster, streak: Streak, flag: Flag) -> None:
    """Flag the host, for the streak's failures from `flag.since` on."""
    flags = cluster.failures.flags
    flags[flag.key], streak.flag = flag, flag.raised
    for failure in streak.failures:
        if failure.finish >= flag.since:
            extend(cluster, flag, failure)
    cluster.changes.streaks.add(streak.host)
    cluster.changes.notices.append(f"{flag.host} is flagged, since jobs fail there")
    if len(flags) > MAX_FLAGS and (cleared := [f for f in flags.values() if f.cleared is not None]):
        _forget(cluster, min(cleared, key=lambda each: each.latest))


def extend(cluster: Cluster, flag: Flag, failure: Failure) -> None:
    flag.since, flag.latest = min(flag.since, failure.finish), max(flag.latest, failure.finish)
    flag.failures += failure.count
    flag.quick += failure.count if is_quick(failure) else 0
    if failure.job.owner not in flag.owners and len(flag.owners) < MAX_OWNERS:
        flag.owners.append(failure.job.owner)
    flag.jobs = [*flag.jobs[1 - MAX_JOBS :], failure.job]
    if failure.array is not None and (
        failure.array in flag.arrays or len(flag.arrays) < MAX_ARRAYS
    ):
        room = MAX_TASKS - sum([len(each.numbers) for each in flag.arrays.values()])
        tasks = flag.arrays.setdefault(failure.array, FailedTasks())
        tasks.count += failure.count
        tasks.numbers += failure.tasks[:room]
    cluster.changes.flags.add(flag.key)
    cluster.outdated_machines.add(flag.host)


def withdraw(cluster: Cluster, streak: Streak, flag: Flag) -> None:
    """Take back a flag that has proved wrong, so that no job's findings blame the host."""
    _forget(cluster, flag)
    streak.flag, streak.closed = None, False
    cluster.changes.notices.append(f"{flag.host} is no longer flagged: the fault lies elsewhere")
    cluster.changes.streaks.add(streak.host)
    cluster.outdated_machines.add(streak.host)


def end_streak(cluster: Cluster, host: str, now: float) -> None:
    """Give the host a fresh start."""
    if flag := cluster.failures.flag_on(host):
        flag.cleared = now
        cluster.changes.flags.add(flag.key)
        cluster.outdated_machines.add(host)
    del cluster.failures.streaks[host]
    cluster.changes.streaks.add(host)


def _forget(cluster: Cluster, flag: Flag) -> None:
    del cluster.failures.flags[flag.key]
    cluster.changes.flags.add(flag.key)
