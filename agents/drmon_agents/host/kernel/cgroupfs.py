"""Reads of cgroups, v1 and v2. A cgroup can go at any moment, so each read may give None."""

import functools
import os
import re
from pathlib import Path

from msgspec import Struct

from drmon_agents.files import bytes_of, text_of
from drmon_agents.host.kernel.open_files import OPEN_FILES
from drmon_agents.host.kernel.procfs import HUGE_PAGE

#: What stands for the controller in the v2 line of `/proc/PID/cgroup`.
UNIFIED = ""
#: v1 writes "no limit" as a number near 2^63.
NO_LIMIT = 2**62
#: A job may own its cgroup, and make any number beneath it.
_MOST_FOLDERS = 1000
_CONTROLLERS = ("cpuacct", "cpu", "memory", "freezer", "cpuset", "devices")
#: All that is wanted of a `memory.stat` in one search, where the kernel has the usual order.
_USUAL_V1 = re.compile(
    rb"hierarchical_memory_limit (\d+)\n(?:hierarchical_memsw_limit \d+\n)?"
    rb"total_cache (\d+)\ntotal_rss (\d+)\n.*\ntotal_shmem (\d+)\n(?:.*\n)*?"
    rb"(?:total_swap (\d+)\n(?:.*\n)*?)?total_pgfault (\d+)\n"
)


class Folder(Struct, frozen=True, array_like=True, gc=False):
    """A cgroup in one hierarchy."""

    mount: str
    path: str
    unified: bool

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.mount, f"{self.path}/{name}", self.unified)

    def has(self, name: str) -> bool:
        return os.path.exists(f"{self.path}/{name}")


class Cgroup(Struct, frozen=True, kw_only=True):
    """One set of processes, and the folder for each kind of figure. In v2 those are all one."""

    processes: Folder
    cpu: Folder | None = None
    throttling: Folder | None = None
    memory: Folder | None = None

    @property
    def measures(self) -> bool:
        """Otherwise it only tells which the processes are."""
        return bool(self.cpu or self.memory)

    @classmethod
    def of(cls, folders: dict[str, Folder]) -> "Cgroup":
        """From the folders by controller. On a hybrid machine, v1 and v2 may each give a part."""

        def having(*places: tuple[str, str]) -> Folder | None:
            return next((folders[c] for c, n in places if c in folders and folders[c].has(n)), None)

        cpu = having(("cpuacct", "cpuacct.usage"), (UNIFIED, "cpu.stat"))
        memory = having(("memory", "memory.stat"), (UNIFIED, "memory.stat"))
        return cls(
            processes=cpu or memory or next(iter(folders.values())),
            cpu=cpu,
            throttling=having(("cpu", "cpu.stat"), ("cpuacct", "cpu.stat"), (UNIFIED, "cpu.stat")),
            memory=memory,
        )


class Memory(Struct, frozen=True, array_like=True, gc=False):
    anonymous: int
    shared: int
    cache: int
    swap: int | None
    faults: int | None
    #: The least among the cgroup and its ancestors, where the same file has it.
    limit: int | None = None
    #: What it has been given in transparent huge pages, where the kernel counts that for it.
    huge: int | None = None

    @property
    def held(self) -> int:
        return self.anonymous + self.shared


class CgroupReading(Struct, gc=False):
    """All that a cgroup counts, as read at one moment."""

    cpu_time: float | None = None
    throttled_time: float | None = None
    oom_kills: int | None = None
    memory: Memory | None = None
    kernel: int = 0
    peak_charge: int | None = None


class Mounts:
    """Where each controller's hierarchy is."""

    def __init__(self, root: Path) -> None:
        self.tops: dict[str, Folder] = {}
        #: A mount may show only a part of its hierarchy.
        self._shown: dict[str, str] = {}
        table = text_of(root / "proc/self/mountinfo")
        for shown, point, kind, options in re.findall(
            r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$", table, re.M
        ):
            names = [UNIFIED] if kind == "cgroup2" else options.split(",")
            for name in {UNIFIED, *_CONTROLLERS}.intersection(names):
                self._add(name, root / point.lstrip("/"), shown.rstrip("/"))
        if not self.tops:
            self._guess(root / "sys/fs/cgroup")

    def folders_of(self, listing: bytes) -> dict[str, Folder]:
        """The folders that a `/proc/PID/cgroup` names, by controller."""
        found = {}
        for names, path in re.findall(r"^\d+:([^:]*):(/.*)$", os.fsdecode(listing), re.M):
            for name in self.tops.keys() & names.split(","):
                top, shown = self.tops[name], self._shown[name]
                if f"{path}/".startswith(f"{shown}/") and ".." not in path.split("/"):
                    below = path.removeprefix(shown).strip("/")
                    found[name] = top / below if below else top
        return found

    def _guess(self, usual: Path) -> None:
        for folder in sorted(usual.glob("*/")):
            for name in set(_CONTROLLERS).intersection(folder.name.split(",")):
                self._add(name, folder, "")
        self._add(UNIFIED, usual / "unified" if self.tops else usual, "")

    def _add(self, name: str, point: Path, shown: str) -> None:
        if name not in self.tops and os.path.isdir(point):
            self.tops[name] = Folder(str(point), str(point), name == UNIFIED)
            self._shown[name] = shown


def subfolders(path: str) -> list[str]:
    try:
        with os.scandir(path) as entries:
            return [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return []


def read_pids(folder: Folder) -> set[int] | None:
    """The processes in it and beneath it. Those of another pid namespace show as 0, or not."""
    pids: set[int] = set()
    paths = [folder.path]
    for path in paths:
        try:
            links = os.stat(path).st_nlink
        except OSError:
            if path is folder.path:
                return None
            continue
        pids.update(map(int, bytes_of(f"{path}/cgroup.procs").split()))
        if links != 2 and len(paths) < _MOST_FOLDERS:
            paths += (f"{path}/{name}" for name in subfolders(path))
    pids.discard(0)
    return pids


def sample_pids(folder: Folder) -> set[int] | None:
    """The same, for a meter that will ask again. An open v1 `cgroup.procs` repeats its old list."""
    if descriptor := OPEN_FILES.folder(folder.path):
        listed = bytes_of("cgroup.procs", descriptor)
        if not listed:
            # It is empty or gone, and another may have its name.
            OPEN_FILES.forget(folder.path)
        elif os.fstat(descriptor).st_nlink == 2:
            return set(map(int, listed.split())) - {0}
    return read_pids(folder)


def read_cgroup(cgroup: Cgroup) -> CgroupReading:
    """`memory` is read last, so if that is there, the cgroup was there for all."""
    figures, memory = CgroupReading(), cgroup.memory
    if memory:
        figures.oom_kills, figures.peak_charge = read_oom_kills(memory), read_peak_charge(memory)
    if cgroup.cpu:
        figures.cpu_time = read_cpu(cgroup.cpu)
    if cgroup.throttling:
        figures.throttled_time = read_throttled(cgroup.throttling)
    if memory:
        figures.kernel, figures.memory = read_kernel_memory(memory), read_memory(memory)
    return figures


def read_cpu(folder: Folder) -> float | None:
    """Seconds, those of removed children included."""
    if folder.unified:
        return _scaled(_entry(_table(folder, "cpu.stat"), b"usage_usec"), 1e6)
    return _scaled(_number(f"{folder.path}/cpuacct.usage"), 1e9)


def read_throttled(folder: Folder) -> float | None:
    """Seconds for which its own quota held it back. Its parent does not count them."""
    key, unit = (b"throttled_usec", 1e6) if folder.unified else (b"throttled_time", 1e9)
    return _scaled(_entry(_table(folder, "cpu.stat"), key), unit)


def read_oom_kills(folder: Folder) -> int | None:
    """v2 counts a kill in the victim's cgroup and all above it, v1 only in the victim's."""
    name = "memory.events" if folder.unified else "memory.oom_control"
    return _entry(_table(folder, name), b"oom_kill")


def read_memory(folder: Folder) -> Memory | None:
    """Both versions count shared memory and tmpfs files as cache, though it cannot be dropped."""
    table = _table(folder, "memory.stat")
    if not folder.unified and (usual := _USUAL_V1.match(table, table.find(b"hierarchical_"))):
        limit, cached, rss, shmem, swapped, pgfault = usual.groups()
        cache, swap = max(0, int(cached) - int(shmem)), int(swapped) if swapped else None
        return Memory(int(rss), int(shmem), cache, swap, int(pgfault), int(limit))
    huge = None
    if folder.unified:
        anonymous, files = _entry(table, b"anon"), _entry(table, b"file")
        shared, faults = _entry(table, b"shmem"), _entry(table, b"pgfault")
        swap = _number(f"{folder.path}/memory.swap.current")
        if (faulted := _entry(table, b"thp_fault_alloc")) is not None:
            huge = (faulted + (_entry(table, b"thp_collapse_alloc") or 0)) * HUGE_PAGE
    else:
        # The totals include its children.
        table = table[max(0, table.find(b"\ntotal_")) :].replace(b"total_", b"")
        anonymous, files = _entry(table, b"rss"), _entry(table, b"cache")
        shared, faults = _entry(table, b"shmem"), _entry(table, b"pgfault")
        swap = _entry(table, b"swap")
        if shared is None and anonymous is not None:
            # Kernels before 4.12 have no such line, but keep those pages on the anonymous lists.
            listed = (_entry(table, b"active_anon") or 0) + (_entry(table, b"inactive_anon") or 0)
            shared = min(files or 0, max(0, listed - anonymous))
    if anonymous is None or files is None:
        return None
    return Memory(anonymous, shared or 0, max(0, files - (shared or 0)), swap, faults, None, huge)


def read_kernel_memory(folder: Folder) -> int:
    """What it is charged for beside its processes' memory and the page cache."""
    if not folder.unified:
        return _number(f"{folder.path}/memory.kmem.usage_in_bytes") or 0
    table = _table(folder, "memory.stat")
    return sum(_entry(table, key) or 0 for key in (b"kernel", b"sock", b"hugetlb", b"swapcached"))


def read_peak_charge(folder: Folder) -> int | None:
    """v2 has it from Linux 5.19."""
    name = "memory.peak" if folder.unified else "memory.max_usage_in_bytes"
    return _number(f"{folder.path}/{name}")


def read_limit(folder: Folder) -> int:
    """The least among it and its ancestors, or `NO_LIMIT`."""
    name = "memory.max" if folder.unified else "memory.limit_in_bytes"
    path, least = folder.path, NO_LIMIT
    while len(path) >= len(folder.mount):
        if (limit := _number(f"{path}/{name}")) is not None:
            least = min(least, limit)
        path = path.rpartition("/")[0]
    return least


def _table(folder: Folder, name: str) -> bytes:
    try:
        return b"\n" + OPEN_FILES.read(f"{folder.path}/{name}")
    except OSError:
        return b""


def _entry(table: bytes, key: bytes) -> int | None:
    found = _line(key).search(table)
    return int(found[1]) if found else None


@functools.cache
def _line(key: bytes) -> re.Pattern[bytes]:
    return re.compile(rb"\n%b (\d{1,21})$" % key, re.M)


def _number(path: str) -> int | None:
    try:
        return int(OPEN_FILES.read(path))
    except (OSError, ValueError):
        return None


def _scaled(number: int | None, unit: float) -> float | None:
    return None if number is None else number / unit
