"""Whether a task's processes are stopped, and for how long it has been blocked, as for a disk.

A thread's state needs neither pressure figures nor delay accounting, and shows waits for a file
server, which those leave out. It holds for one moment only, so the time is an estimate.
"""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from drmon_agents.host.kernel import cgroupfs
from drmon_agents.host.kernel.procfs import Stat, Thread
from drmon_agents.host.processes.table import ProcessTable

#: Uninterruptible sleep. `I` is the kind that adds nothing to the load average.
BLOCKED = (b"D", b"I")
#: No more threads than this are followed while they stay blocked.
MAX_BLOCKED = 32


class States(Struct, omit_defaults=True):
    """Saved with its meter, so the field names must not change."""

    stopped: int = 0
    blocked_time: float = 0.0
    #: The time off the CPU that `blocked_time` has yet to claim. It bounds the estimate.
    unclaimed: float = 0.0
    #: The threads that were blocked at the last update.
    blocked: tuple[Thread, ...] = ()
    #: The processes that a tracer had stopped then, each with its CPU ticks.
    traced: frozenset[tuple[int, int]] = frozenset()

    def update(
        self,
        stats: Mapping[int, Stat],
        active: Iterable[Thread],
        seconds: float,
        used: float,
        table: ProcessTable,
    ) -> None:
        """Takes the states now for those of the last `seconds`, in which a busy thread ran `used`.

        `stats` has each process's first thread, and `active` are the others that may be at work.
        """
        # strace stops its process at every system call, so a stop counts once it has lasted.
        traced = frozenset((pid, stat.cpu) for pid, stat in stats.items() if stat.state == b"t")
        self.stopped = sum(s.state == b"T" for s in stats.values()) + len(traced & self.traced)
        self.traced = traced
        self.blocked = self._find_blocked(stats, active, table)
        if self.blocked and _is_frozen(self.blocked[0][0], table):
            self.blocked = ()
            return
        self.unclaimed += max(0.0, seconds - used)
        if self.blocked:
            claimed = min(seconds, self.unclaimed)
            self.blocked_time = round(self.blocked_time + claimed, 6)
            self.unclaimed -= claimed

    def _find_blocked(
        self, stats: Mapping[int, Stat], active: Iterable[Thread], table: ProcessTable
    ) -> tuple[Thread, ...]:
        """Finds none if any thread can run."""
        blocked = []
        for pid, stat in stats.items():
            if stat.state == b"R":
                return ()
            if stat.state in BLOCKED:
                blocked.append((pid, pid))
        for pid, tid in dict.fromkeys((*active, *self.blocked)):
            if pid != tid and pid in stats:
                if (state := table.proc.thread_state(pid, tid)) == b"R":
                    return ()
                if state in BLOCKED:
                    blocked.append((pid, tid))
        return tuple(blocked[:MAX_BLOCKED])


def _is_frozen(pid: int, table: ProcessTable) -> bool:
    """Batch systems suspend jobs with v1's freezer, whose processes look blocked."""
    freezer = table.mounts.folders_of(table.proc.cgroups(pid)).get("freezer")
    return freezer is not None and cgroupfs.is_frozen(freezer)
