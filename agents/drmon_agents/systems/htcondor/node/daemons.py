"""Finds HTCondor's startds and starters among a host's processes."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from drmon_agents.files import text_of
from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, ProcFs

STARTD, STARTER = "condor_startd", "condor_starter"
#: A process that is this old, in clock ticks, will not turn into one of them any more.
SETTLED = 10 * TICKS_PER_SECOND


class Daemon(NamedTuple):
    name: str
    pid: int
    #: With the pid, it names one process for good.
    start: int
    inner_pid: int
    parent: int


class Daemons:
    def __init__(self, root: Path) -> None:
        self.proc = ProcFs(root)
        # Anyone can run a program of that name, and a glidein does. These are the accounts that
        # a real pool runs as: root, `condor`, or the agent's own for a personal pool.
        accounts = re.findall(r"^condor:[^:]*:(\d+):", text_of(root / "etc/passwd"), re.M)
        self.uids = {0, os.getuid(), *map(int, accounts)}
        #: Pid and inode of the processes that need no second look.
        self._others: set[tuple[int, int]] = set()

    def find(self) -> list[Daemon]:
        listed, now = self.proc.pids().items(), self.proc.uptime()
        self._others &= set(listed)
        found = []
        for pid, inode in sorted(listed - self._others):
            if not (stat := self.proc.stat(pid)):
                continue
            name = stat.name.decode(errors="replace")
            if name in (STARTD, STARTER):
                # The real uid: the effective one changes all the time.
                who = self.proc.credentials(pid)
                if who and who.uid in self.uids and stat.running:
                    found.append(Daemon(name, pid, stat.start, who.inner_pid or pid, stat.parent))
            elif now - stat.start > SETTLED:
                self._others.add((pid, inode))
        return found
