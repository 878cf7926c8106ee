"""Finds slurmd and the slurmstepd of each step among the host's processes."""

import re
from typing import NamedTuple

from drmon_agents.host.processes.table import Process, ProcessTable

STEPD = b"slurmstepd"
STEP_NAME = r"[0-9]{1,10}(?:\+[0-9]{1,10})?|batch|extern|interactive"
_TITLE = re.compile(rf"slurmstepd: \[([0-9]{{1,10}})\.({STEP_NAME})(?: stepmgr)?\] *")


class Stepd(NamedTuple):
    process: Process
    job_id: str
    step: str


class Daemons:
    def __init__(self, table: ProcessTable, uid: int) -> None:
        """`uid` is SlurmdUser's."""
        self.table, self._uid = table, uid
        self.slurmds: list[Process] = []
        self.stepds: dict[tuple[str, str], Stepd] = {}
        #: A slurmstepd has yet to take its title, which no census would show.
        self.starting = False
        self._titles: dict[tuple[int, int], tuple[str, str]] = {}

    def refresh(self) -> None:
        table = self.table
        table.look()
        named = [p for p in table.processes.values() if p.name in (STEPD, b"slurmd")]
        # Anybody can take the name. One that knows itself by another pid is a container's.
        real = {
            p.pid: p
            for p in named
            if p.credentials.uid in (0, self._uid) and p.credentials.inner_pid == p.pid
        }
        self.slurmds = [p for p in real.values() if p.name != STEPD and self._is_running(p)]
        self.stepds, self.starting, titles = {}, False, {}
        for process in sorted(real.values(), key=lambda process: process.start):
            identity, parent = (process.pid, process.start), real.get(process.parent)
            # Until it execs, a task has the name, title and user of its slurmstepd.
            if process.name != STEPD or (parent and parent.name == STEPD):
                continue
            if title := self._titles.get(identity) or self._title(process):
                titles[identity] = title
                # The newer of two is a requeued job's, while the older has yet to die.
                self.stepds[title] = Stepd(process, *title)
            else:
                self.starting = True
        self._titles = titles

    def slurmds_run_on(self) -> bool:
        return all(map(self._is_running, self.slurmds))

    def _is_running(self, process: Process) -> bool:
        stat = self.table.proc.stat(process.pid)
        return stat is not None and stat.running and stat.start == process.start

    def _title(self, process: Process) -> tuple[str, str] | None:
        # A set-uid program can be given any name, but needs arguments before it runs anything.
        found = _TITLE.fullmatch(" ".join(self.table.proc.arguments(process.pid)))
        return (found[1], found[2]) if found else None
