"""What an accounting line's figures say of a job's real use.

Its `cpu` is the larger of two: the kernel's count for the processes that were waited for, and the
execd's last sample of all the job's processes.
"""

from drmon_agents.systems.gridengine.parse.accounting import Line

_PAGE = 4096
#: One fault maps at most 16 pages of a file.
_FAULT_AROUND = 16
#: How long after its dispatch a job may start, in seconds.
_LONGEST_START = 300


def cpu_time(line: Line) -> tuple[float, bool]:
    """And whether that is all of it."""
    waited = line.cpu if line.waited_cpu is None else line.waited_cpu
    sampled = line.cpu > waited * 1.005 + 0.02
    if sampled and _is_reserved(line):
        return waited, False
    # A signal to the whole job leaves no parent to wait for the processes that were running.
    killed = line.failed != 0 and not 0 < line.exit_status <= 128
    return line.cpu, not (sampled or killed)


def peak_memory(line: Line) -> int | None:
    """A floor of the memory held. `ru_maxrss` counts mapped files too, which are page cache."""
    # Each page that a process holds cost it a fault, unless it is a huge one.
    faulted = line.page_faults * _PAGE
    may_be_files = line.max_rss <= faulted * _FAULT_AROUND
    return (min(line.max_rss, faulted) if may_be_files else line.max_rss) or None


def _is_reserved(line: Line) -> bool:
    """With ACCT_RESERVED_USAGE, `cpu` is the time since the dispatch, times the task's slots."""
    for slots in {1, line.slots, line.slots + 1} - {0}:
        held = line.cpu / slots
        if line.held_time and abs(held - line.held_time) < 1e-3:
            return True
        if held.is_integer() and line.wallclock <= held <= line.wallclock + _LONGEST_START:
            return True
    return False
