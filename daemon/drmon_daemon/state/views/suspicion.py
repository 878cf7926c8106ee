"""A host's flag as users see it. It gives totals, and names no user."""

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.failure_model import Flag
from drmon_daemon.state.suspicion.flags import MAX_OWNERS
from drmon_schemas.resources import Suspicion
from drmon_schemas.units import counted, duration


def suspicion(cluster: Cluster, host: str) -> Suspicion | None:
    if (flag := cluster.failures.flag_on(host)) is None:
        return None
    return Suspicion(
        summary=evidence(flag),
        since=flag.since,
        latest=flag.latest,
        failures=flag.failures,
        owners=len(flag.owners),
        job_ids=[job.job_id for job in flag.jobs],
    )


def evidence(flag: Flag) -> str:
    return f"{failures_in_words(flag, 'here')}."


def failures_in_words(flag: Flag, where: str) -> str:
    """Such as `7 jobs of 3 users failed here within 40s, each soon after starting`."""
    seconds = round(flag.latest - flag.since)
    when = f"within {duration(seconds)}" if seconds else "at once"
    if flag.array is not None and len(flag.owners) == 1 and list(flag.arrays) == [flag.array]:
        tasks = counted(flag.arrays[flag.array].count, "task")
        others = f"at least {flag.siblings} others succeeded elsewhere"
        return f"{tasks} of one array failed {where} {when}, while {others}"
    more = " or more" if len(flag.owners) == MAX_OWNERS else ""
    users = counted(len(flag.owners), "user") + more
    text = f"{counted(flag.failures, 'job')} of {users} failed {where} {when}"
    if flag.quick:
        share = "each" if flag.quick == flag.failures else f"{flag.quick} of them"
        text += f", {share} soon after starting"
    return text
