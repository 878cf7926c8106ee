"""Notes what one host's sample of a job shows of trouble to come, which totals would not keep."""

from msgspec.structs import replace

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.figures.memory_limits import MemoryUse, fullest
from drmon_daemon.state.model import Job
from drmon_daemon.state.signs_model import Climb
from drmon_schemas.jobs import TaskUsage

#: A climb is followed from this part of the limit, with a point for each rise of `RUNG`.
LOWEST, RUNG, MAX_POINTS = 0.25, 0.02, 8
#: A rise that took this many times as long as the earlier ones begins a new climb.
BREAK = 4
#: A cgroup this full, with its page cache, has to drop pages to read others.
FULL = 0.9
#: Signs are looked for when these bits of the memory change, or else once in so many samples.
SIGNIFICANT_BITS, LOOK_EVERY = 8, 6


def is_due(
    job: Job, tasks: list[TaskUsage], before: int | None, memory: int, interval: float, now: float
) -> bool:
    """Whether a sample is worth a look. Most are not, since most jobs' memory stands still."""
    if (
        before is None
        or (before ^ memory) >> max(0, memory.bit_length() - SIGNIFICANT_BITS)
        or any(task.swap for task in tasks)
    ):
        return True
    limits = job.attempts[-1].enforced if job.attempts else None
    if not interval or (limits and limits.virtual_memory_limit):
        return True
    return (now / interval + job.number) % LOOK_EVERY < 1


def note_signs(cluster: Cluster, job: Job, tasks: list[TaskUsage], now: float) -> None:
    """`tasks` are the job's running ones on one host."""
    if swap := sum([task.swap or 0 for task in tasks]):
        signs = job.open_signs()
        signs.peak_swap = max(signs.peak_swap, swap)
    if (use := fullest(job, tasks)) is None:
        return
    if use.used + use.cached >= FULL * use.limit and use.tasks[0].memory_limit:
        job.open_signs().filled_limit = use.limit
    if use.used >= LOWEST * use.limit and _climbs(job, use, now):
        cluster.at_risk[job.number] = None


def _climbs(job: Job, use: MemoryUse, now: float) -> bool:
    """Follow the highest use so far, which a garbage collector's saw-tooth does not raise."""
    climbs, machine = job.open_signs().climbs, use.tasks[0].machine_name
    climb = climbs.get(machine)
    if climb and climb.limit == use.limit and _is_of_same_tasks(climb, use):
        (first, _), (last, high) = climb.points[0], climb.points[-1]
        if use.used < high + RUNG * use.limit or now <= last:
            return False
        if len(climb.points) < 2 or now - last <= BREAK * (last - first) / (len(climb.points) - 1):
            climb.points = [*climb.points, (now, use.used)][-MAX_POINTS:]
            return True
    parts = (record.usage for record in job.parts.get(machine, {}).values())
    ranks = replace(use, tasks=[p for p in parts if p.rank is not None and p.finish_time is None])
    climbs[machine] = Climb(use.limit, now, [(now, use.used)], use.by_task() | ranks.by_task())
    return False


def _is_of_same_tasks(climb: Climb, use: MemoryUse) -> bool:
    """False once most of the memory is held by tasks that began later, such as the next step's."""
    if use.virtual:
        # Ranks that grow alike take turns as the largest.
        return True
    if len(use.tasks) == 1:
        return use.tasks[0].task_id in climb.held
    held = sum([size for task, size in use.by_task().items() if task in climb.held])
    return 2 * held >= use.used
