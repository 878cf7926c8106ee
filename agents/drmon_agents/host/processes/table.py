"""The process table: who each process on the host is, cached from one sample to the next."""

import logging
import os
from collections import defaultdict, deque
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from drmon_agents.host.kernel.cgroupfs import Folder, Mounts
from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, Credentials, PidState, ProcFs, VmStat

log = logging.getLogger(__name__)

#: Ticks. Credentials that were read at this age stand for as long as the process keeps its name.
SETTLED = 30 * TICKS_PER_SECOND

#: The host's count of OOM kills at the last two refreshes. While the pair stays the same, no
#: cgroup's count has risen. One value would not do: the kernel counts for the host first.
HostKills = tuple[int | None, int]

#: With more new pids than the first, or more of them alive than the second, listing costs less.
MAX_NEW_PIDS, MAX_ALIVE = 256, 64
#: Ticks. Pids that wrap round within one interval can hide a new process, which then shows up to
#: five minutes late. No listing is reused for longer.
MAX_LISTING_AGE = 300 * TICKS_PER_SECOND


class Process(Struct, gc=False):
    pid: int
    #: Clock ticks since boot. With the pid, it identifies one process.
    start: int
    name: bytes
    parent: int
    session: int
    credentials: Credentials
    inode: int
    #: The tick at which to read the process again. A process changes its name and groups early
    #: in life, so that happens each time its age has doubled or, once it has settled, quadrupled.
    due: int


class PidChanges:
    """What has happened between two pid states, found without listing all processes.

    The kernel hands out pids in order. Each answer assumes a change when in doubt.
    """

    def __init__(self, then: PidState | None, now: PidState | None, proc: ProcFs) -> None:
        self._proc = proc
        #: The processes and threads that have started and are still there. None if unknown.
        self.started: set[int] | None = None
        #: The host has exactly the processes that it had.
        self.same_processes = False
        if then and now and 0 <= now.last_pid - then.last_pid <= MAX_NEW_PIDS:
            self.started = set(filter(proc.has, range(then.last_pid + 1, now.last_pid + 1)))
            # A new process that was counted in `now.links` but has gone since would hide the
            # loss of an old one. Reading the state again shows that.
            self.same_processes = then == now or (
                not self.started and then.links == now.links and proc.pid_state() == now
            )

    @property
    def none_started(self) -> bool:
        return self.started == set()

    def may_affect(self, folder: Folder, members: set[int]) -> bool:
        """Whether a process may have started in that cgroup, or a member may have been reaped."""
        if self.same_processes:
            return False
        if self.started is None or len(self.started) > MAX_ALIVE or self.started & members:
            return True
        # A path that leaves the agent's cgroup namespace cannot be compared with the mount's.
        if "/.." in self._cgroups or folder.path.removeprefix(folder.mount) in self._cgroups:
            return True
        return not all(map(self._proc.has, members))

    @cached_property
    def _cgroups(self) -> str:
        """The `/proc/PID/cgroup` of every new process, end to end."""
        return os.fsdecode(b"".join(map(self._proc.cgroups, self.started or ())))


class Snapshot:
    """The host's processes, with indexes. A new one is made only when they have changed."""

    def __init__(self, processes: dict[int, Process]) -> None:
        self.processes = processes
        self.by_parent: dict[int, list[Process]] = defaultdict(list)
        self.by_session: dict[int, list[Process]] = defaultdict(list)
        self.by_gid: dict[int, list[Process]] = defaultdict(list)
        for process in processes.values():
            self.by_parent[process.parent].append(process)
            self.by_session[process.session].append(process)
            for gid in process.credentials.groups:
                self.by_gid[gid].append(process)


class ProcessTable:
    """The host as of the last `refresh`: its clock, its memory counters and its processes.

    The processes are read on first use after a refresh, since tasks in cgroups seldom need them.
    """

    def __init__(self, proc: ProcFs) -> None:
        self.proc = proc
        #: The ticks of the last refresh and of the first.
        self.now = self.began = 0
        self.pid_state: PidState | None = None
        #: Other users' processes are hidden by `hidepid`, so finding none proves nothing.
        self.blind = False
        self.vmstat = VmStat()
        self.host_kills: HostKills | None = None
        #: The latest refreshes' ticks, each with its `vmstat`.
        self._history: deque[tuple[int, VmStat]] = deque(maxlen=256)
        self._pid_changes: dict[PidState | None, PidChanges] = {}
        self._snapshot = Snapshot({})
        self._stale = False
        #: The pid state at which the snapshot's pids were last known to be the host's.
        self._verified: PidState | None = None
        #: The tick of the last listing of `/proc`, and the earliest `Process.due`.
        self._listed = self._due = 0
        self._warned: set[str] = set()

    def refresh(self) -> None:
        vmstat = self.proc.vmstat()
        before, self.vmstat = self.vmstat if self._history else vmstat, vmstat
        self.host_kills = None if vmstat.oom_kills is None else (before.oom_kills, vmstat.oom_kills)
        self.refresh_processes()
        self.began = self.began or self.now
        self._history.append((self.now, vmstat))
        self.blind = not self.pid_state and self.proc.hides_processes()
        if self.blind:
            self.warn_once(
                "/proc is mounted with hidepid, so other users' usage is unknown; "
                "the agent needs CAP_SYS_PTRACE, or the group in the mount's gid= option"
            )

    def refresh_processes(self) -> None:
        """For a survey, which needs no memory counters."""
        self.now, self.pid_state = self.proc.uptime(), self.proc.pid_state()
        self._stale, self._pid_changes = True, {}

    def snapshot(self) -> Snapshot:
        if self._stale:
            self._stale = False
            self._load()
        return self._snapshot

    @property
    def processes(self) -> dict[int, Process]:
        return self.snapshot().processes

    def find(self, pid: int, start: int) -> Process | None:
        process = self.snapshot().processes.get(pid)
        return process if process and process.start == start else None

    def children(self, pid: int) -> list[Process]:
        return self.snapshot().by_parent.get(pid, [])

    def is_running(self, process: Process) -> bool:
        """At this moment, and not as of the last refresh."""
        stat = self.proc.stat(process.pid)
        return stat is not None and stat.running and stat.start == process.start

    def hides(self, pid: int) -> bool:
        """Whether the process exists but is hidden by `hidepid`. Signal 0 has no effect."""
        if not self.blind or pid in self.processes:
            return False
        try:
            os.kill(pid, 0)
        except OSError as error:
            return isinstance(error, PermissionError)
        return True

    def pid_changes(self, since: PidState | None) -> PidChanges:
        """From that state to the last refresh. Every task asks, so the answer is shared."""
        if not (changes := self._pid_changes.get(since)):
            changes = self._pid_changes[since] = PidChanges(since, self.pid_state, self.proc)
        return changes

    def vmstat_before(self, tick: int) -> VmStat:
        """As at the last refresh before that tick or, with none, as at the boot."""
        return next((vmstat for at, vmstat in reversed(self._history) if at < tick), VmStat())

    @cached_property
    def mounts(self) -> Mounts:
        return Mounts(self.proc.root)

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)

    def _load(self) -> None:
        old, since, self._verified = self._snapshot.processes, self._verified, self.pid_state
        if self.now - self._listed >= MAX_LISTING_AGE or not self.pid_changes(since).same_processes:
            self._listed, inodes = self.now, self.proc.pids()
        elif self.now >= self._due:
            inodes = {pid: process.inode for pid, process in old.items()}
        else:
            return
        kept = {pid: process for pid, process in old.items() if inodes.get(pid) == process.inode}
        processes = {}
        for pid, inode in inodes.items():
            process = kept.get(pid)
            # A process whose parent has gone has a new parent.
            if not process or process.due <= self.now or (process.parent or pid) not in kept:
                process = self._read(pid, inode, process)
            if process:
                processes[pid] = process
        self._due = min((process.due for process in processes.values()), default=0)
        if processes != old:
            self._snapshot = Snapshot(processes)

    def _read(self, pid: int, inode: int, old: Process | None) -> Process | None:
        """Gives `old` back, with a later `due`, if the process has not changed."""
        if not (stat := self.proc.stat(pid)):
            return None
        same = old and (old.start, old.name) == (stat.start, stat.name)
        if old and same and old.due - old.start >= 4 * SETTLED:
            credentials: Credentials | None = old.credentials
        else:
            credentials = Credentials() if stat.kernel_thread else self.proc.credentials(pid)
        if credentials is None:
            return None
        age = self.now - stat.start
        due = self.now + (age if age < SETTLED else 3 * age)
        new = Process(
            pid, stat.start, stat.name, stat.parent, stat.session, credentials, inode, due
        )
        if old and replace(old, due=due) == new:
            old.due = due
            return old
        return new
