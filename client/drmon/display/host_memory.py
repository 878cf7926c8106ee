"""A job's memory on each of its hosts. A limit holds on each host, so their sum can mislead."""

from collections import defaultdict
from typing import NamedTuple

from drmon.display.table import Column, table
from drmon.display.units import marked, share
from drmon_schemas.enums import PLACED, Total
from drmon_schemas.jobs import JobInfo, TaskInfo
from drmon_schemas.units import size
from drmon_schemas.wording import Wording

#: A peak is shown as exact if its upper bound is within this factor.
_CLOSE = 1.05


class HostMemory(NamedTuple):
    name: str
    now: int | None
    peak: int | None
    is_floor: bool
    limit: int | None
    stale: bool

    @property
    def peak_text(self) -> str:
        return marked(size(self.peak), partial=self.is_floor, stale=self.stale)


def memory_by_host(job: JobInfo) -> list[HostMemory]:
    """The latest attempt's measured hosts, the closest to its limit first."""
    tasks: dict[str, list[TaskInfo]] = defaultdict(list)
    for task in job.tasks:
        if task.attempt == job.attempt:
            tasks[task.machine_name].append(task)
    found = [_on_host(job, name, here) for name, here in tasks.items()]
    measured = [host for host in found if host.peak is not None]
    return sorted(measured, key=lambda h: (_fullness(h) or 0, h.peak), reverse=True)


def _on_host(job: JobInfo, name: str, tasks: list[TaskInfo]) -> HostMemory:
    peaks = [peak for t in tasks for peak in (t.job_peak_memory, t.peak_memory) if peak is not None]
    peak = max(peaks, default=None)
    ceiling = max((task.job_peak_ceiling or 0 for task in tasks), default=0)
    is_exact = Total.PEAK_MEMORY not in job.floors and 0 < ceiling <= (peak or 0) * _CLOSE
    # A step may have a lower limit than the job, and a cgroup above the job's a higher one.
    limit = max(task.memory_limit or 0 for task in tasks)
    whole = (job.enforced.memory_limit if job.enforced else None) or 0
    is_jobs = (peak or 0) / _CLOSE <= limit <= whole
    live = [task for task in tasks if task.finish_time is None and job.job_state in PLACED]
    held = [task.memory for task in live if task.memory is not None]
    now = sum(held) if live and len(held) == len(live) else None
    stale = any(task.stale for task in live)
    return HostMemory(name, now, peak, not is_exact, limit if limit and is_jobs else None, stale)


def _fullness(host: HostMemory) -> float | None:
    return host.peak / host.limit if host.peak is not None and host.limit else None


def host_memory_table(job: JobInfo, words: Wording, width: int | None) -> list[str]:
    def used(host: HostMemory) -> str:
        return marked(share(_fullness(host)), partial=host.is_floor, stale=host.stale)

    columns: list[Column[HostMemory]] = [
        Column(words.host.upper(), lambda host: host.name, min_width=14),
        Column(
            "NOW",
            lambda host: marked(size(host.now), stale=host.stale),
            right=True,
            shown=job.job_state in PLACED,
        ),
        Column("PEAK", lambda host: host.peak_text, right=True),
        Column("LIMIT", lambda host: size(host.limit), right=True),
        Column("OF LIMIT", used, right=True, drop_order=1),
    ]
    return table(columns, memory_by_host(job), width) if job.allocated_machines[1:] else []
