"""Finds the memory limit that a job's tasks on one host are closest to."""

from msgspec import Struct

from drmon_daemon.state.model import Attempt, Job
from drmon_schemas.enums import Role
from drmon_schemas.jobs import TaskUsage


class MemoryUse(Struct, gc=False):
    #: Tasks that certainly share the limit.
    tasks: list[TaskUsage]
    limit: int
    #: `used` is one process's virtual memory.
    virtual: bool
    used: int
    cached: int

    def by_task(self) -> dict[str, int]:
        virtual = self.virtual
        return {t.task_id: (t.virtual_memory if virtual else t.memory) or 0 for t in self.tasks}


def fullest(job: Job, tasks: list[TaskUsage]) -> MemoryUse | None:
    """`tasks` are those that run on one host. None if no limit there is known."""
    found, level = None, -1.0
    for own, limit, virtual in _limits(job, tasks):
        used = cached = 0
        for task in own:
            used += (task.virtual_memory if virtual else task.memory) or 0
            cached += task.cache_memory or 0
        if used / limit > level:
            found, level = MemoryUse(own, limit, virtual, used, cached), used / limit
    return found


def _limits(job: Job, tasks: list[TaskUsage]) -> list[tuple[list[TaskUsage], int, bool]]:
    # Two steps may have equal limits of their own, so only the script's shows the whole job's.
    by_step: dict[tuple[str | None, int], list[TaskUsage]] = {}
    whole = None
    for task in tasks:
        if task.memory_limit:
            by_step.setdefault((task.step_id, task.memory_limit), []).append(task)
            whole = task.memory_limit if task.role is Role.MASTER else whole
    limits = [(own, limit, False) for (_, limit), own in by_step.items()]
    attempt = job.attempts[-1] if job.attempts else None
    enforced = attempt.enforced if attempt else None
    if enforced and attempt and not by_step and len(attempt.machines) == 1:
        whole = enforced.memory_limit
    if whole and len(by_step) != 1:
        limits.append((tasks, whole, False))
    if attempt and (limit := virtual_limit(attempt, tasks[0].machine_name)):
        # It holds for each process's address space, and for what the processes hold together.
        # The sum of their address spaces can pass it with no harm.
        parts = [record.usage for record in job.parts.get(tasks[0].machine_name, {}).values()]
        alone = [t for t in tasks + parts if 0 < (t.processes or 0) <= 2 and not t.finish_time]
        limits.append((tasks, limit, False))
        limits += [([t], limit, True) for t in alone if (t.virtual_memory or 0) <= limit]
    return limits


def virtual_limit(attempt: Attempt, machine: str) -> int:
    """The job's limit on one host, or 0. A limit on virtual memory is for each slot."""
    if not (attempt.enforced and attempt.enforced.virtual_memory_limit and attempt.slots):
        return 0
    return attempt.enforced.virtual_memory_limit * (attempt.slots_on(machine) or 0) // attempt.slots
