"""Adds up a task's CPU time by the kernel's name for each process. No I/O."""

import heapq
from collections.abc import Mapping

from msgspec import Struct

from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, Stat
from drmon_agents.host.processes.counters import Reading
from drmon_schemas.activity import TASK_COMMANDS, CommandUsage

#: No more names than this are kept.
MAX_NAMES = 16


class Commands(Struct, omit_defaults=True):
    """Saved with its meter, so the field names must not change.

    This is the Space-Saving algorithm. A new name takes the place of the lightest and starts with
    its weight, so that a busy command gets in however many came before it.
    """

    #: By name: its weight, and the ticks that it has surely used.
    names: dict[str, tuple[int, int]] = {}
    #: By pid, each live process's start, and the ticks that have been counted.
    counted: dict[int, tuple[int, int]] = {}
    busiest: tuple[CommandUsage, ...] = ()

    def update(self, stats: Mapping[int, Stat]) -> None:
        """Takes all the task's processes. What each has used since goes to its present name."""
        changed = [self._count(pid, s.start, s.name, s.cpu) for pid, s in stats.items()]
        for pid in self.counted.keys() - stats.keys():
            del self.counted[pid]
        if any(changed):
            self._rank()

    def update_at_exit(self, readings: Mapping[int, Reading]) -> None:
        for pid, last in readings.items():
            # One that an update has found gone already would be counted again from its start.
            if pid in self.counted:
                self._count(pid, last.start, last.name, last.cpu - last.reaped_cpu)
        self._rank()

    def _count(self, pid: int, start: int, name: bytes, cpu: int) -> bool:
        if not (then := self.counted.get(pid)) or then[0] != start:
            then = self.counted[pid] = start, 0
        if (ticks := cpu - then[1]) <= 0:
            return False
        self.counted[pid], names, text = (start, cpu), self.names, command_name(name)
        if text not in names and len(names) >= MAX_NAMES:
            names[text] = names.pop(min(names, key=names.__getitem__))[0], 0
        weight, used = names.get(text, (0, 0))
        names[text] = weight + ticks, used + ticks
        return True

    def _rank(self) -> None:
        top = heapq.nlargest(TASK_COMMANDS, self.names.items(), key=lambda entry: entry[1][1])
        self.busiest = tuple(CommandUsage(name, used / TICKS_PER_SECOND) for name, (_, used) in top)


def command_name(name: bytes) -> str:
    """A process may give itself any bytes for a name."""
    return name[:64].decode(errors="replace")
