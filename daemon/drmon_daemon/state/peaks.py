"""An attempt's peak memory: what it is known to have held, and what it cannot have passed."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from drmon_daemon.state.floors import exceeds
from drmon_daemon.state.model import Run, Witness, short_name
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


def host_ceilings(tasks: Iterable[list[Run]], live: Collection[int]) -> dict[str, int] | None:
    """`tasks` has the runs of each task, and `live` the `id` of those that are being sampled."""
    by_host = defaultdict(list)
    for runs in tasks:
        run = next((run for run in runs if run.witness is Witness.HOST), None)
        if run is None or _lacks_processes(run, runs):
            return None
        by_host[short_name(run.usage.machine_name)].append(run)
    ceilings = {}
    for host, runs in by_host.items():
        if not any(run.usage.job_peak_ceiling is not None for run in _latest(runs, live)):
            return None
        ceilings[host] = max(run.usage.job_peak_ceiling or 0 for run in runs)
    return ceilings


def recorded_peak(run: Run, runs: list[Run]) -> int | None:
    """A scheduler's peak for the task of these runs, less the files that its host saw mapped."""
    files = max(each.usage.mapped_files or 0 for each in runs)
    peak = run.usage.peak_memory
    return peak if run.witness is Witness.HOST or not (peak and files) else max(0, peak - files)


def _lacks_processes(host: Run, runs: list[Run]) -> bool:
    """Whether the books have CPU time of processes that were gone before `/proc` showed them."""
    booked = (run.usage.cpu_time for run in runs if run.witness is Witness.ACCOUNTING)
    return host.usage.source == PROC_SOURCE and any(
        exceeds(Total.CPU_TIME, cpu_time, host.usage.cpu_time) for cpu_time in booked
    )


def _latest(runs: list[Run], live: Collection[int]) -> list[Run]:
    """The runs whose last reading covers all the job's time on their host."""
    if sampled := [run for run in runs if id(run) in live]:
        return sampled
    finishes = [run.usage.finish_time for run in runs]
    if None in finishes:
        return []
    last = max(finish or 0 for finish in finishes)
    ended_last = [run for run in runs if (run.usage.finish_time or 0) >= last - _TOGETHER]
    return [run for run in ended_last if not run.usage.stale]
