"""Chooses the process of a task whose exit is awaited, and what is read then."""

from drmon_agents.host.kernel.cgroupfs import Cgroup
from drmon_agents.host.meters.meter import SLOWEST_CHECK, Meter
from drmon_agents.host.processes.exits import ExitWatch, ExitWatcher, read_reaped
from drmon_agents.host.processes.table import ProcessTable


def await_exit(meter: Meter, exits: ExitWatcher, job: Cgroup | None, table: ProcessTable) -> bool:
    """Have its oldest process's exit read. False if that has come too soon."""
    routine, marks = meter.routine, meter.task.marks
    if watch := routine.watch:
        watch.members = routine.members
        if watch.reaped_before and table.now >= routine.recount_at:
            _count_reaped(meter, watch, table)
        return True
    if not (exits.available and meter.present and meter.present.processes):
        return True
    reaper = meter.membership.find_keeper(table) or table.processes.get(marks.reaper_pid or 0)
    readings = meter.ledger.readings
    alive = [p for p in routine.members if p.pid in readings and not readings[p.pid].final]
    first = next((p for p in alive if reaper and p.parent == reaper.pid), None)
    if not (process := first or next(iter(alive), None)):
        return True
    own = meter.own.cgroup if meter.own else None
    watch = ExitWatch(
        job_id=meter.task.job_id,
        process=process,
        members=routine.members,
        reaper=reaper if first or meter.keeper_base else None,
        reads_reaper=meter.keeper_base is not None,
        traceable=meter.io_known,
        relayed=marks.relayed,
        cgroup=own,
        bystanders=frozenset([*marks.bystanders, *([reaper.pid] if reaper else [])]),
        job_cgroup=job,
        step_memory=marks.step_memory,
    )
    if reaper and first and not meter.keeper_base and not marks.shares_reaper:
        _count_reaped(meter, watch, table)
    if exits.add(watch):
        routine.watch, routine.exits_of = watch, exits
    return routine.watch is not None or not exits.available


def _count_reaped(meter: Meter, watch: ExitWatch, table: ProcessTable) -> None:
    """Again now and then, since the reaper's own threads go on."""
    reaped = read_reaped(watch.reaper, table.proc) if watch.reaper else None
    if reaped and table.proc.has(watch.process.pid):
        watch.reaped_before = reaped
    meter.routine.recount_at = table.now + min(8 * (table.now - meter.born), 10 * SLOWEST_CHECK)
