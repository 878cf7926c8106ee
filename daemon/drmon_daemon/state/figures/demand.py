"""How many CPUs a task wants, which is what it uses and what it waits for, and which it may use."""

import functools

from drmon_daemon.state.model import TaskRecord
from drmon_schemas.jobs import TaskUsage

#: CPUs below which a task, a job or a user's stray processes are not busy.
BUSY = 0.25
#: CPUs below which a job does no work at all.
NOTHING = 0.01
#: Linux has no more CPUs than this.
MAX_CPUS = 8192


def demand_time(task: TaskUsage) -> float:
    return (task.cpu_time or 0.0) + (task.threads.wait_time if task.threads else 0.0)


def present_demand(record: TaskRecord) -> float | None:
    """The threads that were running or ready to, on average, between the last two samples."""
    usage, own = record.usage, record.activity
    if own is None or own.cpu_rate is None:
        return None
    wanted = own.cpu_rate / max(0.01, 1 - (usage.run_queue_wait or 0.0))
    # The wait is from the agent's last look at the threads, which may be older than the rate.
    return max(own.cpu_rate, min(wanted, usage.threads.busy if usage.threads else wanted))


@functools.lru_cache(1024)
def cpu_mask(affinity: str | None) -> int:
    """A bit for each CPU in a list such as `0-3,8`; 0 if the list is unknown or makes no sense."""
    mask = 0
    for part in (affinity or "").split(","):
        first, _, last = part.partition("-")
        try:
            low, high = int(first), int(last or first)
        except ValueError:
            return 0
        if not 0 <= low <= high < MAX_CPUS:
            return 0
        mask |= (2 << high) - (1 << low)
    return mask
