"""Reads the last figures of mpirun's ranks.

mpirun often reaps a rank before it can be read. But ranks end together, so the first to exit is a
warning: all the others are read then, which is moments before their ends.
"""

from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, ProcFs
from drmon_agents.host.processes.exits import ExitWatch, ExitWatcher
from drmon_agents.host.processes.readings import read_in_full

#: Ticks between two readings of a rank for its peers' exits. The wait doubles, up to the last.
FIRST_WAIT, LAST_WAIT = TICKS_PER_SECOND // 10, 5 * TICKS_PER_SECOND


class RankExitWatcher(ExitWatcher):
    def __init__(self, proc: ProcFs) -> None:
        # An exit calls for no extra sample. Its task is read just as often as one with no ranks.
        super().__init__(proc, lambda job_id: None)

    def _read_peers(self, exited: list[ExitWatch]) -> None:
        launchers, now = {watch.process.parent for watch in exited}, self._proc.uptime()
        for watch in self._watches.values():
            if watch.process.parent in launchers and now >= watch.warn_at:
                watch.warn_wait = min(max(FIRST_WAIT, 2 * watch.warn_wait), LAST_WAIT)
                watch.warn_at = now + watch.warn_wait
                members = watch.members
                readings = read_in_full(members, {p.pid for p in members}, self._proc).readings
                if watch.process.pid in readings:
                    watch.late_reading = now, readings
