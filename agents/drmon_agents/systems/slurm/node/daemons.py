"""Finds slurmd, and the slurmstepd of each step, among the host's processes."""

import re

from drmon_agents.host.processes.table import Process, ProcessTable

STEPD = b"slurmstepd"
STEP_NAME = r"[0-9]{1,10}(?:\+[0-9]{1,10})?|batch|extern|interactive"
_TITLE = re.compile(rf"slurmstepd: \[([0-9]{{1,10}})\.({STEP_NAME})(?: stepmgr)?\] *")

#: A job's id and a step's name, as in the title of the step's slurmstepd.
StepKey = tuple[str, str]


class Daemons:
    def __init__(self, table: ProcessTable, uid: int) -> None:
        """`uid` is SlurmdUser's."""
        self._table, self._uid = table, uid
        self.slurmds: list[Process] = []
        self.stepds: dict[StepKey, Process] = {}
        #: A slurmstepd has yet to set its title. The process table will not show when it has.
        self.untitled = False
        #: By pid and start.
        self._titles: dict[tuple[int, int], StepKey] = {}

    def refresh(self) -> None:
        table = self._table
        table.refresh_processes()
        named = [p for p in table.processes.values() if p.name in (STEPD, b"slurmd")]
        # Anybody can take those names. A daemon that knows itself by another pid is a container's.
        real = {
            p.pid: p
            for p in named
            if p.credentials.uid in (0, self._uid) and p.credentials.inner_pid == p.pid
        }
        self.slurmds = [p for p in real.values() if p.name != STEPD and table.is_running(p)]
        self.stepds, self.untitled, titles = {}, False, {}
        for process in sorted(real.values(), key=lambda process: process.start):
            identity, parent = (process.pid, process.start), real.get(process.parent)
            # Until it execs, a task has the name, title and user of its slurmstepd.
            if process.name != STEPD or (parent and parent.name == STEPD):
                continue
            if key := self._titles.get(identity) or self._read_title(process):
                # Of two with one title, the newer is a requeued job's and the older is dying.
                titles[identity], self.stepds[key] = key, process
            else:
                self.untitled = True
        self._titles = titles

    def _read_title(self, process: Process) -> StepKey | None:
        # A set-uid program can be given any name, but needs arguments before it runs anything.
        found = _TITLE.fullmatch(" ".join(self._table.proc.arguments(process.pid)))
        return (found[1], found[2]) if found else None
