"""Reads a task's last figures at the moment that its process exits.

Slurm removes a cgroup after as little as 8 ms, and reading it takes about 0.5 ms. So a thread of
its own waits on a pidfd for each task, where no sample, survey or write to disk can hold it up.
slurmstepd usually reaps a rank sooner still, so before Linux 6.15 its exit status is unknown.
"""

import contextlib
import fcntl
import logging
import os
import select
import struct
import threading
import time
from collections.abc import Callable, Iterator

from msgspec import Struct

from drmon_agents.host.kernel import cgroupfs
from drmon_agents.host.kernel.cgroupfs import Cgroup, CgroupReading
from drmon_agents.host.kernel.open_files import FIRST_DESCRIPTOR
from drmon_agents.host.kernel.priority import ask_for_short_slices
from drmon_agents.host.kernel.procfs import Io, ProcFs, VmStat
from drmon_agents.host.node import Selector, Task
from drmon_agents.host.processes.counters import Reading
from drmon_agents.host.processes.readings import read_in_full
from drmon_agents.host.processes.table import Process

log = logging.getLogger(__name__)

#: How many of the processes that outlive the first in a cgroup are awaited, one after the other.
MAX_SURVIVORS = 8
#: Bytes. Counting this much output twice changes no figure that matters.
LITTLE_OUTPUT = 2**16
#: The members `mask` and `exit_code` of Linux 6.15's `struct pidfd_info`.
_INFO = struct.Struct("Q52xi")
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 8


class Reaped(Struct, gc=False):
    """A process's counters for the children that it has waited for."""

    cpu: int
    faults: int
    #: The kernel has no such counter for I/O. It is the process's total less its own threads'.
    io: Io | None
    threads: dict[int, Io]


class Exit(Struct, kw_only=True):
    time: float
    tick: int
    vmstat: VmStat = VmStat()
    cgroup: CgroupReading | None = None
    #: The task's cgroup had no process left when it was read.
    emptied: bool = False
    job_cgroup: CgroupReading | None = None
    step_kills: int | None = None
    #: For the task's first process only: how it ended, and all the task's processes just then.
    wait_status: int | None = None
    readings: dict[int, Reading] | None = None
    #: The reaper's CPU ticks for all the children that it has waited for, this one included.
    reaped_cpu: int | None = None


class ExitWatch(Struct, kw_only=True, eq=False):
    """What to read when `process` exits, and the exits that have been read."""

    watcher: "ExitWatcher"
    task: Task
    process: Process
    #: The task's processes, brought up to date at each sample.
    members: list[Process]
    #: The parent of `process`, if that is the batch system's.
    reaper: Process | None = None
    #: The reaper is read as one of the members.
    reads_reaper: bool = False
    #: The reaper's counters while `process` was running, if it has no other child to wait for.
    reaped_before: Reaped | None = None
    #: The tick at which to read `reaped_before` again.
    recount_at: int = 0
    #: The agent has the right to read the process's I/O and its exit status.
    traceable: bool = False
    cgroup: Cgroup | None = None
    excluded_pids: frozenset[int] = frozenset()
    job_cgroup: Cgroup | None = None
    exits: list[Exit] = []
    #: Negative once nothing more is awaited.
    pidfd: int = -1
    #: How many processes have been awaited since `process` exited.
    survivors: int = 0
    #: For a rank of mpirun: the tick of a peer's exit, and the members' readings just then.
    late_reading: tuple[int, dict[int, Reading]] | None = None
    #: The tick before which no peer's exit calls for another, and the last wait for that.
    warn_at: int = 0
    warn_wait: int = 0


class ExitWatcher:
    def __init__(self, proc: ProcFs, on_exit: Callable[[str], object]) -> None:
        """`on_exit` is called with a job's id, from any thread."""
        self._proc, self._on_exit = proc, on_exit
        self._poller, self._lock = select.epoll(), threading.Lock()
        self._watches: dict[int, ExitWatch] = {}
        #: False once the kernel has turned out to have no pidfds, as before Linux 5.3.
        self.available = proc.is_own

    @contextlib.contextmanager
    def running(self) -> Iterator["ExitWatcher"]:
        stop = os.eventfd(0)
        self._poller.register(stop, select.EPOLLIN)
        thread = threading.Thread(target=self._wait, args=[stop], name="exits", daemon=True)
        thread.start()
        try:
            yield self
        finally:
            os.eventfd_write(stop, 1)
            thread.join()
            for descriptor in (stop, *self._watches):
                os.close(descriptor)
            self._poller.close()

    def add(self, watch: ExitWatch) -> bool:
        """False if the process has been reaped already, or cannot be awaited."""
        with self._lock:
            if not self._open(watch, watch.process.pid):
                return False
            stat = self._proc.stat(watch.process.pid)
            if not stat or stat.start != watch.process.start:
                self._close(watch)
            return watch.pidfd >= 0

    def take(self, watch: ExitWatch) -> list[Exit]:
        with self._lock:
            self._read_ready()
            exits, watch.exits = watch.exits, []
            return exits

    def remove(self, watch: ExitWatch) -> None:
        with self._lock:
            self._close(watch)

    def _wait(self, stop: int) -> None:
        ask_for_short_slices()
        while all(descriptor != stop for descriptor, _ in self._poller.poll()):
            with self._lock:
                self._read_ready()

    def _read_ready(self) -> None:
        """Reads in order of urgency, for all exits together: zombies, cgroups, then the rest."""
        ready = [self._watches[fd] for fd, _ in self._poller.poll(0) if fd in self._watches]
        exits = [Exit(time=time.time(), tick=0) for _ in ready]
        for watch, end in zip(ready, exits, strict=True):
            if not watch.survivors:
                if watch.traceable:
                    end.wait_status = self._proc.wait_status(watch.process.pid)
                end.readings = read_in_full([watch.process], (), self._proc).readings
        if ready:
            self._read_peers(ready)
        jobs: dict[Cgroup, CgroupReading] = {}
        left = [self._read_cgroups(*pair, jobs) for pair in zip(ready, exits, strict=True)]
        for watch, end, survivors in zip(ready, exits, left, strict=True):
            if not watch.survivors:
                self._read_processes(watch, end)
            end.tick, end.vmstat = self._proc.uptime(), self._proc.vmstat()
            watch.exits.append(end)
            self._close(watch)
            self._await_survivor(watch, survivors)
            self._on_exit(watch.task.job_id)

    def _read_peers(self, exited: list[ExitWatch]) -> None:
        """For a subclass, whose processes tend to exit together."""

    def _read_cgroups(
        self, watch: ExitWatch, end: Exit, jobs: dict[Cgroup, CgroupReading]
    ) -> set[int]:
        """Returns the task's remaining pids. Ranks that exit together share a reading in `jobs`."""
        pids = cgroupfs.read_pids(watch.cgroup.processes) if watch.cgroup else None
        left = (pids or set()) - watch.excluded_pids - {watch.process.pid}
        if step_memory := watch.task.selector.step_memory:
            end.step_kills = cgroupfs.read_oom_kills(step_memory)
        if watch.cgroup and pids is not None:
            end.cgroup, end.emptied = cgroupfs.read_last(watch.cgroup), not left
        if job := watch.job_cgroup:
            end.job_cgroup = jobs[job] = jobs.get(job) or cgroupfs.read_cgroup(job)
        return left

    def _await_survivor(self, watch: ExitWatch, survivors: set[int]) -> None:
        """A cancelled job loses its script first, and the script's children just after."""
        while survivors and watch.survivors < MAX_SURVIVORS:
            watch.survivors += 1
            if any(self._open(watch, pid) for pid in sorted(survivors)):
                return
            end = Exit(time=time.time(), tick=self._proc.uptime(), vmstat=self._proc.vmstat())
            survivors = self._read_cgroups(watch, end, {})
            watch.exits.append(end)

    def _read_processes(self, watch: ExitWatch, end: Exit) -> None:
        proc, process, reaper = self._proc, watch.process, watch.reaper
        others = [p for p in watch.members if p.pid != process.pid]
        if reaper and watch.reads_reaper:
            members = [reaper, process, *others]
            end.readings = read_in_full(members, {p.pid for p in members}, proc).readings
            return
        zombie = (end.readings or {}).get(process.pid)
        left = read_in_full(others, {p.pid for p in others}, proc).readings
        end.readings = {process.pid: zombie, **left} if zombie else left
        if zombie and (zombie.io_fresh or not watch.traceable):
            return
        # The reaper was quicker, so the figures must come from its counters. The kernel adds a
        # child's to them just before it frees the pid.
        for _ in range(10):
            if not proc.has(process.pid):
                break
            time.sleep(0.0005)
        else:
            return
        if end.wait_status is None:
            end.wait_status = _reaped_status(watch.pidfd)
        if reaper and (now := read_reaped(reaper, proc)):
            end.reaped_cpu = now.cpu
            if watch.reaped_before:
                last = _difference(process, watch.reaped_before, now, watch.task.selector)
                end.readings = {process.pid: last, **left}

    def _open(self, watch: ExitWatch, pid: int) -> bool:
        try:
            pidfd = os.pidfd_open(pid)
        except ProcessLookupError:
            return False
        except (OSError, AttributeError) as error:
            if self.available and not self._watches:
                self.available = False
                log.warning("a task's last moments cannot be measured: pidfd_open: %s", error)
            return False
        with contextlib.suppress(OSError):
            low, pidfd = pidfd, fcntl.fcntl(pidfd, fcntl.F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR)
            os.close(low)
        watch.pidfd, self._watches[pidfd] = pidfd, watch
        self._poller.register(pidfd, select.EPOLLIN)
        return True

    def _close(self, watch: ExitWatch) -> None:
        if self._watches.pop(watch.pidfd, None):
            self._poller.unregister(watch.pidfd)
            os.close(watch.pidfd)
        watch.pidfd = -1


def read_reaped(reaper: Process, proc: ProcFs) -> Reaped | None:
    io, threads = proc.io_by_thread(reaper.pid) or (None, {})
    stat = proc.stat(reaper.pid)
    if not stat or stat.start != reaper.start:
        return None
    return Reaped(stat.reaped_cpu, stat.reaped_faults, io, threads)


def _difference(process: Process, before: Reaped, now: Reaped, selector: Selector) -> Reading:
    """The last reading of a reaped process. Its own part cannot be told from its children's."""
    cpu, faults = now.cpu - before.cpu, now.faults - before.faults
    last = Reading(process.start, process.parent, cpu, cpu, faults, faults, final=True)
    if not before.io or not now.io:
        return last
    earlier, later = before.threads.values(), (before.threads | now.threads).values()
    read, written, fetched, dirtied = (
        max(0, now.io[n] - sum(t[n] for t in later) - before.io[n] + sum(t[n] for t in earlier))
        for n in range(4)
    )
    # A thread of the reaper that has ended leaves its I/O in the same counters. That is only
    # large for a thread that relayed the task's output.
    none_ended = before.threads.keys() <= now.threads.keys()
    if not selector.relayed or none_ended or written < LITTLE_OUTPUT:
        last.io, last.stored, last.io_fresh = (read, written), (fetched, dirtied), True
    return last


def _reaped_status(pidfd: int) -> int | None:
    info = bytearray(_INFO.pack(_PIDFD_INFO_EXIT, 0))
    try:
        fcntl.ioctl(pidfd, _PIDFD_GET_INFO, info)
    except OSError:
        return None
    mask, status = _INFO.unpack(info)
    return status if mask & _PIDFD_INFO_EXIT else None
