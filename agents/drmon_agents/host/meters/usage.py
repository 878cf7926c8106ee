"""Turns a meter into the `TaskUsage` that is sent, and says which of its totals are floors."""

import os
import signal

from msgspec.structs import replace

from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND
from drmon_agents.host.meters.meter import IO_TOTALS, Meter
from drmon_agents.host.meters.peaks import is_tight
from drmon_agents.host.meters.proc_memory import Gauges
from drmon_schemas.activity import Threads
from drmon_schemas.enums import Total
from drmon_schemas.jobs import TaskUsage

#: CPU time is exact while lost processes went unread for less than these seconds or this share.
ALLOWED_SECONDS, ALLOWED_SHARE = 0.1, 0.01


def usage_of(meter: Meter, machine_name: str) -> TaskUsage:
    task, gauges, cgroup = meter.task, meter.gauges, meter.cgroup_meter
    counters, totals = meter.counters(), meter.processes.totals
    # A short task may be seen only after its processes have gone. That 0 would pass for its peak.
    held = gauges if gauges and meter.peak_memory else Gauges(0)
    running = bool(gauges and gauges.processes)
    kills_known = counters.oom_kills or (cgroup and cgroup.oom_kills is not None)
    throttling_known = counters.throttled_time or (cgroup and cgroup.throttled_time is not None)
    return TaskUsage(
        job_id=task.claimed_id or task.job_id,
        task_id=task.task_id,
        machine_name=machine_name,
        role=task.role,
        source=meter.source,
        job_owner=task.owner,
        unverified=task.unverified,
        start_time=task.start_time,
        cpu_time=round(counters.cpu_time, 6) if meter.cpu_known else None,
        unattributed_cpu_time=round(meter.unattributed, 6) if meter.unattributed else None,
        peak_memory=meter.peak_memory or None,
        read_bytes=totals.read if meter.io_known else None,
        written_bytes=totals.written if meter.io_known else None,
        memory=held.memory,
        virtual_memory=held.virtual_memory,
        cache_memory=held.cache_memory,
        shared_memory=held.shared_memory,
        swap=held.swap,
        memory_limit=cgroup.limit if cgroup else None,
        oom_kills=counters.oom_kills if kills_known else None,
        throttled_time=round(counters.throttled_time, 6) if throttling_known else None,
        processes=gauges.processes if gauges else None,
        cpu_affinity=meter.contention.affinity,
        run_queue_wait=meter.contention.wait if running else None,
        floors=_floors(meter),
        job_peak_memory=meter.job_peak or None,
        job_peak_ceiling=meter.job_ceiling if meter.job_peak else None,
        step_id=task.step_id,
        step_name=task.step_name,
        threads=_threads(meter, running=running) if gauges else None,
        pressure=cgroup.pressure if cgroup else None,
        commands=meter.commands.busiest,
        rank=task.rank,
        part_of=task.part_of,
    )


def last_usage_of(meter: Meter, machine_name: str, finish_time: float) -> TaskUsage:
    """The usage of an ended task. `finish_time` is used only if its exit was not seen."""
    code = None if meter.wait_status is None else os.waitstatus_to_exitcode(meter.wait_status)
    return replace(
        usage_of(meter, machine_name),
        memory=None,
        virtual_memory=None,
        cache_memory=None,
        shared_memory=None,
        swap=None,
        processes=0,
        run_queue_wait=None,
        threads=_threads(meter, running=False),
        mapped_files=meter.proc_memory.files or None,
        finish_time=max(meter.exited[0] if meter.exited else finish_time, meter.task.start_time),
        exit_status=code if code is not None and code >= 0 else None,
        terminating_signal=signal_name(-code) if code and code < 0 else None,
    )


def signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"SIG{number}")


def _threads(meter: Meter, *, running: bool) -> Threads | None:
    contention, states = meter.contention, meter.states
    if contention.busy is None:
        return None
    return Threads(
        busy=contention.busy if running else 0,
        most_busy=contention.most_busy,
        stopped=states.stopped if running else 0,
        wait_time=contention.wait_time,
        blocked_time=states.blocked_time,
        major_faults=meter.major_faults,
    )


def _floors(meter: Meter) -> tuple[str, ...]:
    floors = meter.floors
    if meter.unread:
        floors |= meter.unread
    if not meter.cpu_known or (meter.lost_seconds and _has_lost_cpu_time(meter)):
        floors |= {Total.CPU_TIME}
    if not meter.io_known:
        floors |= IO_TOTALS
    if not is_tight(meter.peak_memory, meter.ceiling):
        floors |= {Total.PEAK_MEMORY}
    return tuple(sorted(floors)) if floors else ()


def _has_lost_cpu_time(meter: Meter) -> bool:
    """A cgroup keeps the CPU time of a process that nobody reaps."""
    if meter.cgroup and meter.cgroup.cpu:
        return False
    cpu_time = meter.processes.totals.cpu / TICKS_PER_SECOND
    return meter.lost_seconds > max(ALLOWED_SECONDS, ALLOWED_SHARE * cpu_time)
