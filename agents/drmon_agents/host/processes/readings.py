"""Reads the counters of a task's processes, in one pass.

Parents are read first, so that no child counts both by itself and in its parent. A known process
that goes during the pass may have been reaped after its parent was read, and would look lost. So
the pass is then repeated without that process.
"""

from collections.abc import Container

from msgspec import Struct
from msgspec.structs import replace

from drmon_agents.host.kernel.procfs import ProcFs, Stat
from drmon_agents.host.processes.counters import Reading, Totals
from drmon_agents.host.processes.table import Process


class Pass(Struct, gc=False):
    stats: dict[int, Stat]
    readings: dict[int, Reading]
    #: The agent lacks the right to read the I/O of some process.
    denied: bool


def read_in_full(processes: list[Process], known: Container[int], proc: ProcFs) -> Pass:
    while True:
        stats, readings, denied, again = {}, {}, False, False
        for process in processes:
            pid = process.pid
            stat = proc.sampled_stat(pid)
            if not stat or stat.start != process.start:
                again = again or pid in known
                continue
            try:
                io = proc.io(pid)
            except PermissionError:
                io, denied = None, denied or _is_lasting_refusal(pid, proc)
            stats[pid] = stat
            readings[pid] = Reading(
                stat.start,
                stat.parent,
                stat.cpu + stat.reaped_cpu,
                stat.reaped_cpu,
                stat.faults + stat.reaped_faults,
                stat.reaped_faults,
                io[:2] if io else (0, 0),
                io is not None,
                io[2:] if io else (0, 0),
                stat.state == b"Z" and stat.threads < 2,
                stat.major_faults,
                stat.name,
            )
        if not again:
            return Pass(stats, readings, denied)
        processes = [process for process in processes if process.pid in stats]


def read_io(processes: list[Process], known: Container[int], proc: ProcFs) -> Pass:
    """For a task whose cgroup has CPU time and memory. A cgroup counts only the I/O to disks."""
    while True:
        readings, denied, again = {}, False, False
        for process in processes:
            pid, io = process.pid, None
            try:
                if not denied and not (io := proc.io(pid)) and not proc.stat(pid):
                    again = again or pid in known
                    continue
            except PermissionError:
                denied = _is_lasting_refusal(pid, proc)
            readings[pid] = reading = Reading(process.start, process.parent, 0, 0, 0, 0)
            if io:
                reading.io, reading.io_fresh, reading.stored = io[:2], True, io[2:]
        if not again:
            return Pass({}, readings, denied)
        processes = [process for process in processes if process.pid in readings]


def reaped_since(base: Totals, keeper: Reading) -> Reading:
    """The part of a keeper's reading that is its task's: what it has reaped beyond `base`."""
    cpu = max(0, keeper.reaped_cpu - base.cpu)
    io = (max(0, keeper.io[0] - base.read), max(0, keeper.io[1] - base.written))
    return replace(
        keeper, cpu=cpu, reaped_cpu=cpu, faults=keeper.reaped_faults, io=io, major_faults=0
    )


def _is_lasting_refusal(pid: int, proc: ProcFs) -> bool:
    """The kernel refuses the I/O of an exiting process even to its owner."""
    stat = proc.stat(pid)
    return bool(stat and stat.virtual)
