"""Reads what a task's threads are doing, as often as its pace calls for."""

from collections.abc import Mapping

from drmon_agents.host.kernel import cgroupfs
from drmon_agents.host.kernel.procfs import Stat
from drmon_agents.host.meters.meter import Meter
from drmon_agents.host.meters.pace import MIN_STEP, RESTLESS_STEPS
from drmon_agents.host.meters.token_bucket import TokenBucket
from drmon_agents.host.processes.table import ProcessTable

#: A task with no more threads than this is looked at whenever its rate changes.
FEW_THREADS = 16
#: The threads that all larger tasks together may have read for that reason.
_EARLY_LOOKS = TokenBucket(rate=25, capacity=20_000)


def look(
    meter: Meter, stats: Mapping[int, Stat] | None, table: ProcessTable, *, due: bool, changed: bool
) -> None:
    """Call this after each reading, with the processes' `stats` if that has read them.

    `due`: a calm task's turn has come. `changed`: processes may have come or gone.
    """
    pace, contention, states = meter.pace, meter.contention, meter.states
    cpu_time, busy = meter.own_cpu_time(), contention.busy or 1
    if due:
        pace.looks = pace.looks or 1
    step = None
    if table.now - (pace.at or meter.started_at) >= MIN_STEP:
        traffic = meter.processes.totals.traffic
        step = pace.step(table.now, cpu_time, traffic, contention.rate, busy)
        if meter.gauges and meter.gauges.stopped > states.stopped:
            pace.restless = RESTLESS_STEPS
    if not (changed or cpu_time >= pace.read_at or (step and (pace.looks or pace.restless))):
        return
    if stats is None:
        stats = _read_stats(meter, table)
    meter.commands.update(stats)
    pace.note_reading(cpu_time, changed=changed)
    if own := meter.cgroup_meter:
        own.update_pressure(cgroupfs.read_pressure(own.cgroup))
    if not step:
        if not pace.at:
            contention.read_affinity(((pid, pid) for pid in stats), table.proc)
        return
    if pace.looks and (due or _can_afford(stats)):
        _look_at_threads(meter, stats, cpu_time, table)
    # A thread that has hung has not run since.
    threads = contention.recent if contention.at == table.now else contention.active
    states.update(stats, threads, step[0], step[1] / busy, table)
    if states.blocked or states.stopped or states.traced:
        pace.restless = RESTLESS_STEPS


def _read_stats(meter: Meter, table: ProcessTable) -> dict[int, Stat]:
    stats = {}
    for process in meter.members:
        if (stat := table.proc.sampled_stat(process.pid)) and stat.start == process.start:
            stats[process.pid] = stat
    return stats


def _can_afford(stats: Mapping[int, Stat]) -> bool:
    if (threads := sum(stat.threads for stat in stats.values())) <= FEW_THREADS:
        return True
    if affordable := _EARLY_LOOKS.left() >= threads:
        _EARLY_LOOKS.spend(threads)
    return affordable


def _look_at_threads(
    meter: Meter, stats: Mapping[int, Stat], cpu_time: float, table: ProcessTable
) -> None:
    contention = meter.contention
    contention.at = contention.at or meter.started_at
    if table.now - contention.at < MIN_STEP:
        return
    busy, wait = contention.busy, contention.wait or 0
    contention.update(stats, cpu_time, table.now, table.proc)
    # Threads can change while the rate stays, as when more of them share the same CPUs.
    moved = contention.busy != busy or abs((contention.wait or 0) - wait) > 0.15
    meter.pace.looks = 1 if moved else meter.pace.looks - 1
