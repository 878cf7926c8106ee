"""Bounds an attempt's peak memory from below and from above."""

from collections.abc import Container, Iterable, Mapping

from msgspec import Struct

from drmon_daemon.state.bounds import known_max
from drmon_daemon.state.figures.floors import exceeds
from drmon_daemon.state.model import Source, TaskRecord
from drmon_schemas.base import MAX_COUNT
from drmon_schemas.enums import Total
from drmon_schemas.jobs import PROC_SOURCE

#: Tasks that end this close together, in seconds, are read in no particular order.
_TOGETHER = 0.5


class Peak(Struct, gc=False):
    #: The most memory that the attempt is known to have held.
    held: int | None
    #: The most that it can have held. None if there is no bound, or if a source exceeds the bound.
    ceiling: int | None


def bounded_peak(seen: int | None, recorded: int | None, bound: int | None) -> Peak:
    """Combine the host agents' peak, the scheduler's peak and the host agents' upper bound.

    The scheduler may count the pages of mapped files, so its peak counts only where the bound
    leaves room for it.
    """
    held = known_max(seen, recorded)
    if bound is None or (held or 0) <= bound:
        return Peak(held, bound)
    ceiling = None if exceeds(Total.PEAK_MEMORY, held, bound) else held
    if seen is not None and recorded is not None and recorded > bound:
        tight = not exceeds(Total.PEAK_MEMORY, bound, seen)
        if tight or exceeds(Total.PEAK_MEMORY, recorded, bound):
            held = seen
    return Peak(held, ceiling)


def is_exact(held: int | None, peaks: Iterable[Peak]) -> bool:
    """Whether none of these attempts can have held much more."""
    for peak in peaks:
        if peak.ceiling is None or exceeds(Total.PEAK_MEMORY, peak.ceiling, held):
            return False
    return held is not None


def hosts_ceiling(by_host: Mapping[str, list[TaskRecord]], over: Container[int]) -> int | None:
    """The sum of the hosts' upper bounds, or None unless each host has a bound that is current.

    `over` has the `id` of each record that is no longer sampled although it has no finish time.
    """
    total = 0
    for records in by_host.values():
        if not _has_current_ceiling(records, over):
            return None
        most = 0
        for record in records:
            if (ceiling := record.usage.job_peak_ceiling) and ceiling > most:
                most = ceiling
        total += most
    return min(total, MAX_COUNT)


def recorded_peak(record: TaskRecord, records: list[TaskRecord]) -> int | None:
    """A record's peak. A scheduler's is reduced by the files that the task's host saw mapped."""
    files = max(each.usage.mapped_files or 0 for each in records)
    peak = record.usage.peak_memory
    return peak if record.source is Source.HOST or not (peak and files) else max(0, peak - files)


def can_have_ceiling(records: list[TaskRecord]) -> bool:
    """False if accounting shows CPU time of processes that were gone before `/proc` listed them."""
    booked = [record.usage.cpu_time for record in records if record.source is Source.ACCOUNTING]
    return not any(
        exceeds(Total.CPU_TIME, known_max(*booked), record.usage.cpu_time)
        for record in records
        if record.source is Source.HOST and record.usage.source == PROC_SOURCE
    )


def _has_current_ceiling(records: list[TaskRecord], over: Container[int]) -> bool:
    """Whether one host has a bound from a reading that covers all of the job's time there."""
    unfinished = False
    for record in records:
        if record.usage.finish_time is None:
            if record.usage.job_peak_ceiling is not None and id(record) not in over:
                return True
            unfinished = True
    if unfinished:
        return False
    last = max(record.usage.finish_time or 0 for record in records)
    ended_last = [r.usage for r in records if (r.usage.finish_time or 0) >= last - _TOGETHER]
    return any(not usage.stale and usage.job_peak_ceiling is not None for usage in ended_last)
