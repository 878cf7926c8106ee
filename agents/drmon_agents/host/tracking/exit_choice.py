"""Chooses the process of a task whose exit is awaited, and what to read when it exits."""

from drmon_agents.host.kernel.cgroupfs import Cgroup
from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND
from drmon_agents.host.meters.meter import Meter
from drmon_agents.host.processes.exits import ExitWatch, ExitWatcher, read_reaped
from drmon_agents.host.processes.table import ProcessTable

#: Ticks: the longest time between two readings of a reaper's counters.
SLOWEST_RECOUNT = 600 * TICKS_PER_SECOND


def watch_exit(
    meter: Meter, watcher: ExitWatcher, job_cgroup: Cgroup | None, table: ProcessTable
) -> bool:
    """Watches the task's oldest process. False if that has gone since the meter read it."""
    if watch := meter.watch:
        watch.members = meter.members
        if watch.reaped_before and table.now >= watch.recount_at:
            _count_reaped(meter, watch, table)
        return True
    if not (watcher.available and meter.running):
        return True
    selector, readings = meter.task.selector, meter.processes.readings
    reaper = meter.membership.find_keeper(table) or table.processes.get(selector.reaper_pid or 0)
    alive = [p for p in meter.members if p.pid in readings and not readings[p.pid].final]
    first = next((p for p in alive if reaper and p.parent == reaper.pid), None)
    if not (process := first or next(iter(alive), None)):
        return True
    watch = ExitWatch(
        watcher=watcher,
        task=meter.task,
        process=process,
        members=meter.members,
        reaper=reaper if first or meter.keeper_base else None,
        reads_reaper=meter.keeper_base is not None,
        traceable=meter.io_known,
        cgroup=meter.cgroup,
        excluded_pids=frozenset([*selector.excluded_pids, *([reaper.pid] if reaper else [])]),
        job_cgroup=job_cgroup,
    )
    if reaper and first and not meter.keeper_base and not selector.shares_reaper:
        _count_reaped(meter, watch, table)
    if watcher.add(watch):
        meter.watch = watch
    return meter.watch is not None or not watcher.available


def _count_reaped(meter: Meter, watch: ExitWatch, table: ProcessTable) -> None:
    """This is repeated now and then, since the reaper's own threads go on adding to its I/O."""
    reaped = read_reaped(watch.reaper, table.proc) if watch.reaper else None
    if reaped and table.proc.has(watch.process.pid):
        watch.reaped_before = reaped
    watch.recount_at = table.now + min(8 * (table.now - meter.started_at), SLOWEST_RECOUNT)
