"""Who each process on the host is, kept between samples so that most are not read again."""

import logging
import os
from collections import defaultdict, deque
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from drmon_agents.host.kernel.cgroupfs import Mounts
from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, Credentials, PidState, ProcFs, VmStat
from drmon_agents.host.processes.new_pids import Arrivals, find_arrivals, has_same_processes

log = logging.getLogger(__name__)

#: Credentials that were read at this age stand for as long as the process keeps its name.
SETTLED = 30 * TICKS_PER_SECOND
#: How long an unchanged turnover is believed. Pids can wrap round to the very same one.
MAX_LISTING_AGE = 300 * TICKS_PER_SECOND

HostKills = tuple[int | None, int]


class Process(Struct, gc=False):
    pid: int
    #: Clock ticks since boot. With the pid, it names one process for good.
    start: int
    name: bytes
    parent: int
    session: int
    credentials: Credentials
    inode: int
    #: A process changes its name and groups early in life, so it is read again each time its
    #: age has doubled.
    due: int


class Roll(NamedTuple):
    """What one census has found, which spares another the same reads."""

    #: Both from before the listing.
    pid_state: PidState | None
    listed: int
    inodes: dict[int, int]
    processes: dict[int, Process]

    def lists_all(self, pid_state: PidState | None, now: int, proc: ProcFs) -> bool:
        recent = now - self.listed < MAX_LISTING_AGE
        return recent and has_same_processes(self.pid_state, pid_state, proc)

    def vouch(self, pid: int, inodes: dict[int, int], now: int) -> Process | None:
        """The process, unless it is time to read it again or it has lost its parent."""
        process = self.processes.get(pid)
        if not process or process.inode != inodes[pid] or process.due <= now:
            return None
        parent = self.processes.get(process.parent or pid)
        return process if parent and parent.inode == inodes.get(parent.pid) else None


_NO_ROLL = Roll(None, 0, {}, {})


class ProcessTable:
    def __init__(self, proc: ProcFs) -> None:
        self.proc = proc
        self.roll = _NO_ROLL
        self.now = 0
        #: The tick of the first refresh.
        self.began = 0
        self.pid_state: PidState | None = None
        #: Other users' processes are hidden, so finding none proves nothing.
        self.blind = False
        self.events = VmStat()
        #: The host's OOM kills at the last two refreshes. While this stays the same, no cgroup's
        #: count has risen. It takes two, since the kernel counts for the host a moment earlier.
        self.kills: HostKills | None = None
        #: The events at the latest refreshes, each with its tick.
        self._history: deque[tuple[int, VmStat]] = deque(maxlen=256)
        self._arrivals: dict[PidState | None, Arrivals | None] = {}
        self._lent = _NO_ROLL
        self._behind = False
        self._edition = 0
        self._children: dict[int, list[Process]] = {}
        self._carriers: dict[int, list[Process]] = {}
        self._sessions: dict[int, list[Process]] = {}
        self._due = 0
        self._warned: set[str] = set()

    @cached_property
    def mounts(self) -> Mounts:
        return Mounts(self.proc.root)

    @property
    def edition(self) -> int:
        """It rises whenever the processes have changed."""
        self._catch_up()
        return self._edition

    @property
    def processes(self) -> dict[int, Process]:
        self._catch_up()
        return self.roll.processes

    @property
    def children(self) -> dict[int, list[Process]]:
        self._catch_up()
        return self._children

    @property
    def carriers(self) -> dict[int, list[Process]]:
        self._catch_up()
        return self._carriers

    @property
    def sessions(self) -> dict[int, list[Process]]:
        self._catch_up()
        return self._sessions

    def refresh(self, lent: Roll | None = None, *, lazily: bool = False) -> None:
        """`lazily` leaves the processes until they are asked for, which cgroups seldom need."""
        self.blind = self.proc.hides_processes()
        events = self.proc.events()
        before, self.events = self.events if self._history else events, events
        self.kills = None if events.oom_kills is None else (before.oom_kills, events.oom_kills)
        if self.blind:
            self.warn_once(
                "/proc is mounted with hidepid, so other users' usage is unknown; "
                "the agent needs CAP_SYS_PTRACE, or the group in the mount's gid= option"
            )
        self._lent = lent or _NO_ROLL
        self.look(lazily=lazily)
        self.began = self.began or self.now
        self._history.append((self.now, events))

    def events_before(self, tick: int) -> VmStat:
        """As last seen before that moment, or else as at the boot."""
        return next((events for at, events in reversed(self._history) if at < tick), VmStat())

    def look(self, *, lazily: bool = False) -> None:
        """Bring the processes up to date, and nothing else."""
        self.now, self.pid_state, self._behind = self.proc.uptime(), self.proc.pid_state(), True
        self._arrivals = {}
        if not lazily:
            self._catch_up()

    def arrivals(self, since: PidState | None) -> Arrivals | None:
        if since not in self._arrivals:
            self._arrivals[since] = find_arrivals(since, self.pid_state, self.proc)
        return self._arrivals[since]

    def find(self, pid: int, start: int) -> Process | None:
        process = self.processes.get(pid)
        return process if process and process.start == start else None

    def hides(self, pid: int) -> bool:
        """Whether the process is there but hidden. Signal 0 is only a question."""
        if not self.blind or pid in self.processes:
            return False
        try:
            os.kill(pid, 0)
        except OSError as error:
            return isinstance(error, PermissionError)
        return True

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)

    def _catch_up(self) -> None:
        if not self._behind:
            return
        self._behind = False
        rolls = self._lent, self.roll
        roll = next((r for r in rolls if r.lists_all(self.pid_state, self.now, self.proc)), None)
        listed, inodes = (roll.listed, roll.inodes) if roll else (self.now, self.proc.pids())
        processes = self.roll.processes
        if (inodes is not self.roll.inodes and inodes != self.roll.inodes) or not self._confirm():
            processes = self._enrol(inodes)
            if len(processes) < len(inodes):
                inodes = {pid: process.inode for pid, process in processes.items()}
        self.roll = Roll(self.pid_state, listed, inodes, processes)

    def _confirm(self) -> bool:
        """Read again those that are due. False if one of them has changed."""
        if self.now < self._due:
            return True
        for pid, old in self.roll.processes.items():
            if old.due <= self.now:
                new = self._identify(pid, self.roll.inodes, old)
                if not new or replace(new, due=old.due) != old:
                    return False
                old.due = new.due
        self._due = min((process.due for process in self.roll.processes.values()), default=0)
        return True

    def _enrol(self, inodes: dict[int, int]) -> dict[int, Process]:
        self._edition += 1
        kept = {
            pid: process
            for pid, process in self.roll.processes.items()
            if inodes.get(pid) == process.inode
        }
        processes = {}
        self._children, self._carriers = defaultdict(list), defaultdict(list)
        self._sessions = defaultdict(list)
        for pid in inodes:
            process = kept.get(pid)
            # One whose parent is gone has a new parent.
            if not process or process.due <= self.now or (process.parent or pid) not in kept:
                process = self._identify(pid, inodes, process)
            if process:
                processes[pid] = process
                self._children[process.parent].append(process)
                self._sessions[process.session].append(process)
                for gid in process.credentials.groups:
                    self._carriers[gid].append(process)
        self._due = min((process.due for process in processes.values()), default=0)
        return processes

    def _identify(self, pid: int, inodes: dict[int, int], old: Process | None) -> Process | None:
        if known := self._lent.vouch(pid, inodes, self.now):
            return replace(known)
        if not (stat := self.proc.stat(pid)):
            return None
        credentials: Credentials | None
        same = old and (old.start, old.name) == (stat.start, stat.name)
        if old and same and old.due - old.start >= 2 * SETTLED:
            credentials = old.credentials
        else:
            credentials = Credentials() if stat.kernel_thread else self.proc.credentials(pid)
        if credentials is None:
            return None
        due = 2 * self.now - stat.start
        return Process(
            pid, stat.start, stat.name, stat.parent, stat.session, credentials, inodes[pid], due
        )
