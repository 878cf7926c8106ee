"""Reads `/proc`. A process can go at any moment, so each read may give None."""

import contextlib
import os
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from drmon_agents.files import text_of
from drmon_agents.host.kernel.open_files import OPEN_FILES

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
PAGE = os.sysconf("SC_PAGE_SIZE")
#: A huge page covers as much as one page of 8-byte page table entries does.
HUGE_PAGE = PAGE * (PAGE // 8)
_PF_FORKNOEXEC = 0x40
_PF_KTHREAD = 0x200000
_UNREADABLE = (FileNotFoundError, ProcessLookupError, PermissionError)

_UID = re.compile(rb"\nUid:\s+(\d+)\s+(\d+)")
_GROUPS = re.compile(rb"\nGroups:(.*)")
_INNER_PID = re.compile(rb"\nNSpid:.*\b(\d+)")
_ALLOWED = re.compile(rb"\nCpus_allowed_list:\s+([\d,-]+)")
_VMSTAT = re.compile(rb"\n(thp_(?:fault|collapse|file)_alloc|oom_kill|nr_dirtied|nr_shmem) (\d+)")
_PROPORTIONAL = re.compile(rb"\nPss_Anon:\s+(\d+) kB\n(?:.*\n)*?Pss_Shmem:\s+(\d+)")
_SIZES = re.compile(rb"\n(VmHWM|RssAnon|RssFile|RssShmem|VmSwap):\s+(\d+)")


class Stat(Struct, gc=False):
    """`/proc/PID/stat`. Times are clock ticks; `reaped_*` are of the children waited for."""

    name: bytes
    state: bytes
    parent: int
    session: int
    flags: int
    faults: int
    reaped_faults: int
    cpu: int
    reaped_cpu: int
    threads: int
    start: int
    virtual: int
    resident: int
    #: The page faults that waited for a disk, with those of reaped children.
    major_faults: int

    @property
    def running(self) -> bool:
        # A process whose first thread has left shows as a zombie while the others work on.
        return self.state != b"Z" or self.threads > 1

    @property
    def kernel_thread(self) -> bool:
        return bool(self.flags & _PF_KTHREAD)

    @property
    def only_forked(self) -> bool:
        """The process has not exec'd since its fork."""
        return bool(self.flags & _PF_FORKNOEXEC)


class Sizes(Struct, gc=False):
    """The parts of a process's memory in bytes, with three fields of its `stat` at the time."""

    anonymous: int
    shared: int
    files: int
    swap: int
    #: The high-water mark of the resident size, mapped files included.
    mark: int
    faults: int
    resident: int
    name: bytes = b""


class Credentials(NamedTuple):
    uid: int = 0
    effective_uid: int = 0
    groups: tuple[int, ...] = ()
    #: The pid by which the process knows itself, which differs inside a container.
    inner_pid: int | None = None


class PidState(NamedTuple):
    """While both stay the same, no process or thread has started and no process has been reaped."""

    last_pid: int
    #: The link count of `/proc`: the number of processes in all pid namespaces, plus a constant.
    links: int


class VmStat(NamedTuple):
    """From `/proc/vmstat`: the whole host's counters since its boot."""

    #: Bytes that have been handed out in transparent huge pages.
    huge_bytes: int = 0
    #: None before Linux 4.13.
    oom_kills: int | None = None
    #: Bytes of page cache that have been written to.
    dirtied: int = 0
    #: Bytes of shared memory and of files in tmpfs, at this moment.
    shared: int | None = None


#: Bytes through read and write calls; then from and for storage, mapped files included.
Io = tuple[int, int, int, int]
#: A pid and a tid.
Thread = tuple[int, int]


class ProcFs:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._path = str(root / "proc")
        #: This is the real `/proc` of the agent's pid namespace, so system calls take its pids.
        self.is_own = os.path.realpath(f"{self._path}/self") == f"/proc/{os.getpid()}"

    def pids(self) -> dict[int, int]:
        """Each pid with its folder's inode number, which changes when the pid is reused."""
        try:
            with os.scandir(self._path) as entries:
                return {int(e.name): e.inode() for e in entries if e.name.isdecimal()}
        except FileNotFoundError:
            return {}

    def pid_state(self) -> PidState | None:
        """None where it would prove nothing: under `hidepid`, a `setuid` can reveal a process."""
        if not self.is_own or self.hides_processes():
            return None
        # `loadavg` has the last pid too, but lxcfs and gVisor make that file up.
        last_pid = self._text("sys/kernel/ns_last_pid").strip()
        return PidState(int(last_pid), os.stat(self._path).st_nlink) if last_pid.isdigit() else None

    def has(self, pid: int) -> bool:
        """Whether a process or a thread has that id, or had it and has yet to be reaped."""
        return os.access(f"{self._path}/{pid}", os.F_OK)

    def stat(self, pid: int) -> Stat | None:
        return _stat_of(self._text(f"{pid}/stat"))

    def sampled_stat(self, pid: int) -> Stat | None:
        """As `stat`, but keeps the file open for the next sample."""
        return _stat_of(self._sampled(f"{pid}/stat"))

    def credentials(self, pid: int) -> Credentials | None:
        status = b"\n" + self._text(f"{pid}/status")
        uid, groups, inner = _UID.search(status), _GROUPS.search(status), _INNER_PID.search(status)
        if not uid or not groups:
            return None
        gids = tuple(map(int, groups[1].split()))
        return Credentials(int(uid[1]), int(uid[2]), gids, int(inner[1]) if inner else pid)

    def peak_resident(self, pid: int) -> int:
        return int(dict(_SIZES.findall(self._text(f"{pid}/status"))).get(b"VmHWM", 0)) * 1024

    def sizes(self, pid: int, stat: Stat) -> Sizes:
        status = self._sampled(f"{pid}/status")
        found = {name: int(kb) * 1024 for name, kb in _SIZES.findall(status)}
        if b"RssAnon" not in found:
            # Before Linux 4.5, shared memory cannot be told from files.
            pages = self._text(f"{pid}/statm").split()
            found[b"RssFile"] = int(pages[2]) * PAGE if len(pages) > 2 else 0
            gone = not pages and not self._text(f"{pid}/stat")
            found[b"RssAnon"] = 0 if gone else max(0, stat.resident - found[b"RssFile"])
        names = (b"RssAnon", b"RssShmem", b"RssFile", b"VmSwap", b"VmHWM")
        anonymous, shared, files, swap, mark = (found.get(name, 0) for name in names)
        return Sizes(anonymous, shared, files, swap, mark, stat.faults, stat.resident, stat.name)

    def proportional_sizes(self, pid: int) -> tuple[int, int] | None:
        """The process's Pss of anonymous and of shared memory, from Linux 5.3.

        The kernel walks every page for this, and requires the right to trace the process.
        """
        found = _PROPORTIONAL.search(self._text(f"{pid}/smaps_rollup"))
        return (int(found[1]) * 1024, int(found[2]) * 1024) if found else None

    def wait_status(self, pid: int) -> int | None:
        """A zombie's wait status. Without the right to trace the zombie, the kernel gives 0."""
        fields = self._text(f"{pid}/stat").rpartition(b")")[2].split()
        return int(fields[49]) if len(fields) > 49 and fields[0] == b"Z" else None

    @cached_property
    def fault_bytes(self) -> int:
        """The most that one page fault allocates, apart from what `VmStat.huge_bytes` counts."""
        folder, sizes = self.root / "sys/kernel/mm/transparent_hugepage", [PAGE]
        for switch in folder.glob("hugepages-*kB/*enabled"):
            setting = text_of(switch)
            if "[inherit]" in setting:
                setting = text_of(folder / switch.name)
            if not re.search(r"\[(never|deny)\]", setting):
                sizes.append(int(switch.parent.name[10:-2]) * 1024)
        return max(size for size in sizes if size < HUGE_PAGE)

    def virtual_size(self, pid: int) -> int:
        # The kernel writes `statm` in a third of the time that `stat` takes.
        if pages := self._sampled(f"{pid}/statm").partition(b" ")[0]:
            return int(pages) * PAGE
        stat = self.stat(pid)
        return stat.virtual if stat else 0

    def threads(self, pid: int) -> list[int]:
        folder = f"{self._path}/{pid}/task"
        try:
            # Each thread adds a link, and counting those costs a third of a listing.
            if self.is_own and os.stat(folder).st_nlink == 3:
                return [pid]
            return [int(name) for name in os.listdir(folder)]
        except _UNREADABLE:
            return []

    def scheduling(self, pid: int, tid: int) -> tuple[int, int] | None:
        """The nanoseconds that a thread has run, and has waited on a run queue."""
        fields = self._sampled(f"{pid}/task/{tid}/schedstat").split()
        return (int(fields[0]), int(fields[1])) if len(fields) > 1 else None

    def thread_state(self, pid: int, tid: int) -> bytes:
        """The letter that `ps` shows, or nothing if the thread has gone."""
        return self._text(f"{pid}/task/{tid}/stat").rpartition(b")")[2][1:2]

    def allowed_cpus(self, threads: Iterable[Thread]) -> set[int]:
        """The CPUs that any of these threads may run on."""
        cpus: set[int] = set()
        for pid, tid in threads:
            if self.is_own:
                try:
                    # This call costs a tenth of what reading `status` does.
                    cpus |= os.sched_getaffinity(tid)
                    continue
                except OSError:
                    pass
            if found := _ALLOWED.search(self._text(f"{pid}/task/{tid}/status")):
                cpus |= parse_cpu_list(found[1].decode())
        return cpus

    def cgroups(self, pid: int) -> bytes:
        return self._text(f"{pid}/cgroup")

    def arguments(self, pid: int) -> list[str]:
        return self._text(f"{pid}/cmdline").rstrip(b"\0").decode(errors="replace").split("\0")

    def environment(self, pid: int) -> dict[bytes, bytes]:
        """The environment at the process's start; empty without the right to trace it."""
        entries = (entry.partition(b"=") for entry in self._text(f"{pid}/environ").split(b"\0"))
        return {name: value for name, _, value in entries if name}

    def vmstat(self) -> VmStat:
        counts = {name: int(count) for name, count in _VMSTAT.findall(self._text("vmstat"))}
        huge = sum(count for name, count in counts.items() if name.startswith(b"thp_")) * HUGE_PAGE
        dirtied, shared = counts.get(b"nr_dirtied", 0), counts.get(b"nr_shmem")
        return VmStat(huge, counts.get(b"oom_kill"), dirtied * PAGE, shared and shared * PAGE)

    def io(self, pid: int) -> Io | None:
        """Includes reaped children. Raises PermissionError without the right to trace it."""
        try:
            return _io_of(OPEN_FILES.read(f"{self._path}/{pid}/io"))
        except (FileNotFoundError, ProcessLookupError, IndexError):
            return None

    def io_of_all(self, pids: Iterable[int]) -> list[Io] | None:
        """None unless the I/O of every one of them can be read."""
        try:
            return [_io_of(OPEN_FILES.read(f"{self._path}/{pid}/io")) for pid in pids]
        except (*_UNREADABLE, IndexError):
            return None

    def io_by_thread(self, pid: int) -> tuple[Io, dict[int, Io]] | None:
        """A process's I/O, and each live thread's. The rest is of ended threads and children."""
        with contextlib.suppress(IndexError):
            own = {tid: self._text(f"{pid}/task/{tid}/io") for tid in self.threads(pid)}
            whole = _io_of(self._text(f"{pid}/io"))
            return whole, {tid: _io_of(text) for tid, text in own.items() if text}
        return None

    def uptime(self) -> int:
        """Now, on the clock of `Stat.start`."""
        seconds = self._text("uptime").split()
        return round(float(seconds[0]) * TICKS_PER_SECOND) if seconds else 0

    def ticks_at(self, instant: float) -> int:
        """A Unix time on the clock of `Stat.start`, right to a second unless the clock was set."""
        boot = self.boot_time()
        return int((instant - boot) * TICKS_PER_SECOND) if boot else 0

    def boot_time(self) -> int:
        boot = re.search(rb"^btime (\d+)", self._text("stat"), re.M)
        return int(boot[1]) if boot else 0

    def boot_id(self) -> str:
        return self._text("sys/kernel/random/boot_id").decode().strip()

    def hides_processes(self) -> bool:
        """Whether `hidepid` hides other users' processes from this one."""
        return not self._text("1/stat") and b"hidepid=" in self._text("self/mountinfo")

    def _sampled(self, name: str) -> bytes:
        """For a file that will be read again within two minutes."""
        try:
            return OPEN_FILES.read(f"{self._path}/{name}")
        except _UNREADABLE:
            return b""

    def _text(self, name: str) -> bytes:
        try:
            descriptor = os.open(f"{self._path}/{name}", os.O_RDONLY)
        except _UNREADABLE:
            return b""
        try:
            text = os.read(descriptor, 4096)
            # For a process's file, a short read is the end. That saves a call for each process.
            if len(text) == 4096 or not name[0].isdecimal():
                while more := os.read(descriptor, 65536):
                    text += more
            return text
        except _UNREADABLE:
            return b""
        finally:
            os.close(descriptor)


def parse_cpu_list(text: str) -> set[int]:
    """Such as `0-3,8`."""
    ranges = re.findall(r"(\d+)(?:-(\d+))?", text)
    return {cpu for first, last in ranges for cpu in range(int(first), int(last or first) + 1)}


def _io_of(text: bytes) -> Io:
    f = text.split(None, 12)
    if len(f) < 12:
        return int(f[1]), int(f[3]), 0, 0
    return int(f[1]), int(f[3]), int(f[9]), int(f[11])


def _stat_of(text: bytes) -> Stat | None:
    # The name may hold spaces, newlines and brackets.
    head, _, tail = text.rpartition(b")")
    f = tail.split(None, 22)
    # State X is a process that has been reaped, so its parent's counters include it already.
    if len(f) < 22 or f[0] == b"X":
        return None
    major, reaped_major = int(f[9]), int(f[10])
    return Stat(
        head.partition(b"(")[2],
        f[0],
        int(f[1]),
        int(f[3]),
        int(f[6]),
        int(f[7]) + major,
        int(f[8]) + reaped_major,
        int(f[11]) + int(f[12]),
        int(f[13]) + int(f[14]),
        int(f[17]),
        int(f[19]),
        int(f[20]),
        int(f[21]) * PAGE,
        major + reaped_major,
    )
