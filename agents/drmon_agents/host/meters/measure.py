"""Takes a reading of one task: through its cgroup as far as it has one, else through `/proc`."""

from drmon_agents.host.kernel import cgroupfs
from drmon_agents.host.kernel.cgroupfs import Cgroup, CgroupReading, Memory
from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, ProcFs, Stat
from drmon_agents.host.meters.cgroup_meter import CgroupMeter, Counters
from drmon_agents.host.meters.looks import look
from drmon_agents.host.meters.meter import CGROUP_TOTALS, CLEAN_UP_TIME, IO_TOTALS, Meter
from drmon_agents.host.meters.peaks import UNBOUNDED, Bounds
from drmon_agents.host.meters.proc_memory import Gauges
from drmon_agents.host.processes.cgroup_members import (
    CgroupMembers,
    find_own_cgroup,
    has_foreign,
    is_named_for,
)
from drmon_agents.host.processes.counters import ProcessCounters
from drmon_agents.host.processes.exits import Exit, ExitWatch, ExitWatcher, read_reaped
from drmon_agents.host.processes.readings import Pass, read_in_full, read_io, reaped_since
from drmon_agents.host.processes.table import Process, ProcessTable
from drmon_schemas.enums import Total

#: Ticks. Figures that seldom change are read when the task's age has doubled, or after this long.
SLOWEST_CHECK = 120 * TICKS_PER_SECOND
#: Ticks: the longest time between two readings of a reaper's counters.
SLOWEST_RECOUNT = 600 * TICKS_PER_SECOND


def measure(meter: Meter, table: ProcessTable, *, alone: bool = False) -> bool:
    """Takes a reading. False means that the task's processes and its keeper are all gone.

    `alone`: the task is all of its job, so no other's bounds are added to its own for this sample.
    """
    if meter.watch and meter.watch.exits:
        _take_exits(meter, table)
    if due := table.now >= meter.next_check:
        meter.next_check = table.now + min(table.now - meter.membership.since, SLOWEST_CHECK)
    keeper, members, stats = meter.membership.find_keeper(table), meter.members, None
    if meter.cgroup_meter:
        _measure_cgroup(meter, meter.cgroup_meter, keeper, table, due=due, alone=alone)
    # Not an `else`: the cgroup may just have turned out to be shared.
    if not meter.cgroup_meter:
        known = meter.processes.readings
        meter.members = meter.membership.members(table, known, meter.task.selector)
        if meter.membership.gid == 0 or (table.blind and _is_hidden(meter, keeper, table)):
            meter.gauges, meter.cpu_known, meter.io_known = None, False, False
            meter.update_peak(UNBOUNDED)
            return True
        stats = _measure_processes(meter, keeper, table)
        if meter.seeks_cgroup and (due or len(known) < 2):
            _seek_cgroup(meter, keeper, table)
    meter.read_at = table.now
    meter.update_major_faults()
    if meter.gauges and meter.gauges.processes:
        look(meter, stats, table, due=due, changed=meter.members != members)
        if meter.exited and table.now > meter.exited[1] + CLEAN_UP_TIME:
            meter.exited = None
        return True
    return meter.task.standby or (keeper is not None and table.is_running(keeper))


def close(meter: Meter, table: ProcessTable) -> None:
    """The task has ended. Whatever has not been read by now is lost."""
    _take_exits(meter, table)
    _cancel_watch(meter)
    meter.update_major_faults()
    if meter.running and not meter.exited:
        meter.read_to_the_end = False
    meter.update_processes({}, table.now)
    cgroup = meter.cgroup
    if not (cgroup and cgroup.memory):
        meter.update_peak(meter.proc_memory.read({}, meter.processes, table, has_peers=False)[1])
    if not meter.cpu_known or (cgroup and cgroup.memory and not meter.read_to_the_end):
        meter.update_peak(UNBOUNDED)
    if cgroup and not meter.read_to_the_end:
        if cgroup.throttling:
            meter.floors |= {Total.THROTTLED_TIME}
        if cgroup.cpu:
            meter.unread.add(Total.CPU_TIME)
        no_kill_since = meter.host_kills and meter.host_kills[0] == table.vmstat.oom_kills
        if cgroup.memory and not no_kill_since:
            meter.unread.add(Total.OOM_KILLS)


def _measure_cgroup(
    meter: Meter,
    own: CgroupMeter,
    keeper: Process | None,
    table: ProcessTable,
    *,
    due: bool,
    alone: bool = False,
) -> None:
    cgroup, selector, known = own.cgroup, meter.task.selector, meter.processes.readings
    # The figures come first, since the memory tells whether the last listing still holds.
    after_kill = not table.host_kills or table.host_kills != meter.host_kills
    no_mark = meter.still and not (due or after_kill or meter.ceiling is None)
    if no_mark and alone and cgroup.memory:
        skipped = meter.charge_guard.allows_skip(cgroup.memory, own.limit)
    else:
        skipped, meter.charge_guard.skips_left = False, 0
    if no_mark:
        reading = cgroupfs.read_without_mark(cgroup, with_memory=not skipped)
    else:
        reading = cgroupfs.read_cgroup(cgroup, after_kill=after_kill, known_peak=own.peak_charge)
    # Processes are moved into a standby task, which no new pid shows. So it is always listed.
    memory = own.memory if skipped else reading.memory
    anonymous = memory.anonymous if memory and not meter.task.standby else None
    excluded = (*selector.excluded_pids, keeper.pid) if keeper else selector.excluded_pids
    pids = meter.cgroup_members.update(cgroup.processes, excluded, anonymous, table)
    if pids is None:
        meter.gauges = Gauges(0)
        return
    reapers = [keeper] if keeper and meter.keeper_base else []
    changed = len(pids) + len(reapers) != len(known) or not pids <= known.keys()
    if changed and not selector.cgroup and has_foreign(pids, meter.membership, known, table):
        meter.former_cgroup, meter.cgroup_meter = own.counters(), None
        meter.floors |= CGROUP_TOTALS
        meter.update_peak(UNBOUNDED)
        _cancel_watch(meter)
        return
    if not pids and (changed or not meter.read_to_the_end):
        # Only a reading from after the last process had left is final.
        reading = cgroupfs.read_last(cgroup)
    same = not changed and not reapers and meter.members is meter.cgroup_members.processes
    meter.members, meter.host_kills = meter.cgroup_members.processes, table.host_kills
    meter.read_to_the_end = meter.read_to_the_end and not pids

    # CPU time. Then I/O, and whatever else the cgroup lacks, from `/proc`.
    has_run = reading.cpu_time != own.cpu_time
    own.update_counters(reading)
    meter.cpu_known = meter.cpu_known or own.cpu_time is not None
    if not cgroup.cpu or not cgroup.memory:
        _measure_processes(meter, keeper, table)
    elif has_run or not same:
        # With the same processes and parents, there is no reaping to account for.
        if same and meter.io_known and (ios := table.proc.io_of_all(known)):
            meter.processes.update_io(ios)
        else:
            _take_pass(meter, read_io(reapers + meter.members, known, table.proc), keeper, table)
    if hidden := table.blind and not pids <= table.processes.keys():
        meter.io_known, meter.cpu_known = False, own.cpu_time is not None
    if not cgroup.memory:
        meter.gauges = Gauges(len(pids)) if hidden else meter.gauges
        meter.read_to_the_end |= not pids and cgroup.processes.has("cgroup.procs")
        return

    if skipped and memory and same and pids and not (hidden or meter.exits):
        meter.gauges = _cgroup_gauges(memory, pids, meter.gauges, table.proc)
        return
    # Memory comes last, since its bounds depend on the I/O.
    activity, fault_bytes = meter.activity(table.vmstat), table.proc.fault_bytes
    meter.still = same and own.stands_still(reading, activity, fault_bytes)
    lacks_mark = no_mark and not meter.still and reading.peak_charge is None
    if lacks_mark or (meter.exits and own.is_outdated(reading)):
        reading = cgroupfs.read_cgroup(cgroup)
    bounds = own.update_memory(reading, activity, fault_bytes)
    if due:
        own.read_limit(cgroup.memory)
    if not bounds or not (memory := own.memory):
        meter.gauges = Gauges(len(pids))
        return
    meter.read_to_the_end |= not pids
    last = None if due or changed else meter.gauges
    meter.gauges = _cgroup_gauges(memory, pids, last, None if hidden else table.proc)
    # A cgroup that was only ever seen empty shows nothing of what its processes held.
    seen = pids or meter.peak_memory or meter.task.standby
    if not seen and bounds.least <= memory.anonymous + memory.shared:
        bounds = Bounds(0, bounds.most)
    _update_cgroup_peak(meter, own, bounds)


def _cgroup_gauges(
    memory: Memory, pids: set[int], last: Gauges | None, proc: ProcFs | None
) -> Gauges:
    """`last` may supply the virtual size. `proc` is None if the processes are hidden."""
    # With none of the task's processes left, the anonymous memory is the batch system's.
    held = memory.anonymous + memory.shared if pids else memory.shared
    # The virtual size takes a file for each process, and seldom moves while memory is steady.
    if last and last.processes == len(pids) and abs(held - (last.memory or 0)) <= held / 20:
        virtual = last.virtual_memory
    else:
        virtual = sum(map(proc.virtual_size, pids)) if proc else None
    return Gauges(len(pids), 0, held, virtual, memory.shared, memory.cache, memory.swap)


def _update_cgroup_peak(meter: Meter, own: CgroupMeter, bounds: Bounds) -> None:
    meter.update_peak(bounds)
    # The kernel's high-water mark covers the cgroup's whole life, whatever the agent missed.
    if meter.ceiling is None and own.peak_charge:
        meter.ceiling = max(own.peak_charge, meter.peak_memory)


def _seek_cgroup(meter: Meter, keeper: Process | None, table: ProcessTable) -> None:
    cgroup = find_own_cgroup(meter.task.job_id, meter.membership, meter.pids(), table)
    if not cgroup:
        return
    own = CgroupMeter.since(table.vmstat_before(meter.membership.since), cgroup)
    if not is_named_for(meter.task.job_id, cgroup.processes):
        _discount_earlier_jobs(meter, own, cgroupfs.read_cgroup(cgroup), table)
    meter.cgroup_meter, meter.seeks_cgroup, meter.gauges = own, False, None
    if cgroup.cpu and cgroup.memory:
        meter.processes.keep_only_io()
    _take_exits(meter, table)
    _cancel_watch(meter)
    _measure_cgroup(meter, own, keeper, table, due=True)


def _discount_earlier_jobs(
    meter: Meter, own: CgroupMeter, reading: CgroupReading, table: ProcessTable
) -> None:
    """A slot's cgroup may have served other jobs, so it counts on from what `/proc` showed."""
    own.update_counters(reading)
    by_processes = meter.counters().cpu_time
    if own.cpu_time is None or own.cpu_time > by_processes * 1.02 + 0.1:
        own.base = own.counters().beyond(Counters(cpu_time=by_processes))
        own.base_pressure = cgroupfs.read_pressure(own.cgroup)
        if reading.memory:
            own.base_major_faults = reading.memory.major_faults or 0
            mapped = (meter.gauges and meter.gauges.shared_memory) or 0
            own.base_shared = max(0, reading.memory.shared - mapped)
            own.update_memory(reading, meter.activity(table.vmstat), table.proc.fault_bytes)


def _measure_processes(
    meter: Meter, keeper: Process | None, table: ProcessTable
) -> dict[int, Stat]:
    members = [keeper, *meter.members] if keeper and meter.keeper_base else meter.members
    read = read_in_full(members, meter.processes.readings, table.proc)
    _take_pass(meter, read, keeper, table)
    # A task that is first seen with no process may have run already, so its use is unknown.
    meter.cpu_known = meter.cpu_known or bool(read.readings)
    meter.gauges, bounds = meter.proc_memory.read(
        read.stats,
        meter.processes,
        table,
        has_peers=meter.task.has_peers,
        is_part=bool(meter.task.part_of),
    )
    if not (meter.cgroup_meter and meter.cgroup_meter.cgroup.memory):
        meter.update_peak(bounds)
    return read.stats


def _is_hidden(meter: Meter, keeper: Process | None, table: ProcessTable) -> bool:
    if meter.membership.gid is not None and not (meter.members or keeper):
        return True
    keepers = meter.membership.keeper[:1] if meter.membership.keeper else ()
    return any(map(table.hides, [*meter.processes.readings, *keepers]))


def _take_pass(meter: Meter, read: Pass, keeper: Process | None, table: ProcessTable) -> None:
    # A process that has exited must get its last reading before it is found to be missing.
    if (watch := meter.watch) and (watch.survivors or watch.process.pid not in read.readings):
        _take_exits(meter, table)
    if keeper and meter.keeper_base and keeper.pid in read.readings:
        read.stats.pop(keeper.pid, None)
        read.readings[keeper.pid] = reaped_since(meter.keeper_base, read.readings[keeper.pid])
        read.readings[keeper.pid].final = meter.exited is not None
    meter.update_processes(read.readings, table.now)
    if read.denied:
        meter.io_known = False
        table.warn_once(
            "the I/O of other users' and set-uid processes is unknown; "
            "the agent needs CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH to read it"
        )
    elif not meter.io_known:
        meter.io_known = any(reading.io_fresh for reading in read.readings.values())


def watch_exit(
    meter: Meter, watcher: ExitWatcher, job_cgroup: Cgroup | None, table: ProcessTable
) -> bool:
    """Awaits the exit of the task's oldest process. False if that has gone since it was read."""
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


def _take_exits(meter: Meter, table: ProcessTable) -> None:
    if not (watch := meter.watch):
        return
    for end in watch.watcher.take(watch):
        _take_exit(meter, end, watch.reaper, table)
        meter.exits.append(end)
        meter.cgroup_members = CgroupMembers(meter.membership.since)
    if watch.pidfd < 0 and not watch.exits:
        meter.watch = None


def _take_exit(meter: Meter, end: Exit, reaper: Process | None, table: ProcessTable) -> None:
    own, readings = meter.cgroup_meter, end.readings
    if readings is not None:
        if reaper and meter.keeper_base and reaper.pid in readings:
            readings[reaper.pid] = reaped_since(meter.keeper_base, readings[reaper.pid])
            readings[reaper.pid].final = True
        elif reaper and not meter.task.standby and meter.wait_status is None:
            meter.wait_status = end.wait_status
        meter.commands.update_at_exit(readings)
        if own and own.cgroup.cpu and own.cgroup.memory:
            ProcessCounters(readings).keep_only_io()
        if any(reading.final and not reading.io_fresh for reading in readings.values()):
            meter.floors, meter.gaps = meter.floors | IO_TOTALS, meter.gaps + 1
        meter.exited = None
        meter.update_processes(readings, end.tick)
    if not meter.task.standby:
        meter.exited = end.time, end.tick
    if end.emptied:
        zombies = {pid: last for pid, last in meter.processes.readings.items() if last.final}
        meter.update_processes(zombies, end.tick)
    if own and (reading := end.cgroup):
        own.update_counters(reading)
        has_cpu_time = reading.cpu_time is not None or not own.cgroup.cpu
        meter.read_to_the_end = end.emptied and has_cpu_time
        if own.cgroup.memory and not own.is_outdated(reading):
            activity = meter.activity(end.vmstat)
            if bounds := own.update_memory(reading, activity, table.proc.fault_bytes):
                _update_cgroup_peak(meter, own, bounds)
            else:
                meter.read_to_the_end = False


def _cancel_watch(meter: Meter) -> None:
    if meter.watch:
        meter.watch.watcher.remove(meter.watch)
    meter.watch = None
