"""An attempt's peak memory: what it is known to have held, and what it cannot have passed."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from drmon_daemon.state.figures.floors import exceeds
from drmon_daemon.state.model import Source, TaskRecord, short_name
from drmon_schemas.base import MAX_COUNT
from drmon_schemas.enums import Total
from drmon_schemas.jobs import PROC_SOURCE

#: Tasks that end this close together, in seconds, are read in no particular order.
_TOGETHER = 0.5


class Peak(NamedTuple):
    #: The most that host agents know it to have held.
    seen: int | None
    #: The most by the scheduler, which may count the pages of mapped files.
    recorded: int | None
    #: By short host name. Null unless every host has one.
    ceilings: dict[str, int] | None

    @property
    def ceiling(self) -> int | None:
        """Null if there is none, or if any source has a higher peak."""
        bound, most = self._hosts_bound, max(self.seen or 0, self.recorded or 0)
        return (
            None if bound is None or exceeds(Total.PEAK_MEMORY, most, bound) else max(bound, most)
        )

    @property
    def held(self) -> int | None:
        """The scheduler's figure counts only where the hosts' bounds leave room for it."""
        seen, recorded, bound = self.seen, self.recorded, self._hosts_bound
        if seen is None or recorded is None:
            return recorded if seen is None else seen
        if bound is not None and recorded > bound:
            tight = not exceeds(Total.PEAK_MEMORY, bound, seen)
            if tight or exceeds(Total.PEAK_MEMORY, recorded, bound):
                return seen
        return max(seen, recorded)

    @property
    def _hosts_bound(self) -> int | None:
        return None if self.ceilings is None else min(sum(self.ceilings.values()), MAX_COUNT)


def is_exact(held: int | None, peaks: Iterable[Peak]) -> bool:
    """Whether none of these attempts can have held much more."""
    ceilings = [peak.ceiling for peak in peaks]
    return held is not None and not any(
        ceiling is None or exceeds(Total.PEAK_MEMORY, ceiling, held) for ceiling in ceilings
    )


def host_ceilings(
    tasks: Iterable[list[TaskRecord]], live: Collection[int]
) -> dict[str, int] | None:
    """`tasks` has the runs of each task, and `live` the `id` of those that are being sampled."""
    by_host = defaultdict(list)
    for records in tasks:
        record = next((record for record in records if record.source is Source.HOST), None)
        if record is None or _lacks_processes(record, records):
            return None
        by_host[short_name(record.usage.machine_name)].append(record)
    ceilings = {}
    for host, records in by_host.items():
        if not any(record.usage.job_peak_ceiling is not None for record in _latest(records, live)):
            return None
        ceilings[host] = max(record.usage.job_peak_ceiling or 0 for record in records)
    return ceilings


def recorded_peak(record: TaskRecord, records: list[TaskRecord]) -> int | None:
    """A scheduler's peak for the task of these runs, less the files that its host saw mapped."""
    files = max(each.usage.mapped_files or 0 for each in records)
    peak = record.usage.peak_memory
    return peak if record.source is Source.HOST or not (peak and files) else max(0, peak - files)


def _lacks_processes(host: TaskRecord, records: list[TaskRecord]) -> bool:
    """Whether the books have CPU time of processes that were gone before `/proc` showed them."""
    booked = (record.usage.cpu_time for record in records if record.source is Source.ACCOUNTING)
    return host.usage.source == PROC_SOURCE and any(
        exceeds(Total.CPU_TIME, cpu_time, host.usage.cpu_time) for cpu_time in booked
    )


def _latest(records: list[TaskRecord], live: Collection[int]) -> list[TaskRecord]:
    """The runs whose last reading covers all the job's time on their host."""
    if sampled := [record for record in records if id(record) in live]:
        return sampled
    finishes = [record.usage.finish_time for record in records]
    if None in finishes:
        return []
    last = max(finish or 0 for finish in finishes)
    ended_last = [
        record for record in records if (record.usage.finish_time or 0) >= last - _TOGETHER
    ]
    return [record for record in ended_last if not record.usage.stale]
