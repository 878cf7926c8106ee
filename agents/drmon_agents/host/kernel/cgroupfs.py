"""Reads cgroups, v1 and v2. A cgroup can be removed at any moment, so each read may give None.

`Folder`, `Cgroup` and `Memory` are saved with each meter. The first and last are saved as arrays,
so new fields go at the end.
"""

import functools
import os
import re
from pathlib import Path

from msgspec import Struct

from drmon_agents.files import text_of
from drmon_agents.host.kernel.open_files import OPEN_FILES
from drmon_agents.host.kernel.procfs import HUGE_PAGE
from drmon_schemas.activity import Pressure

#: The controller's name in the v2 line of `/proc/PID/cgroup`.
UNIFIED = ""
#: v1 writes "no limit" as a number near 2^63.
NO_LIMIT = 2**62
#: A job may own its cgroup, and can then make any number of cgroups beneath it.
_MAX_FOLDERS = 1000
_CONTROLLERS = ("cpuacct", "cpu", "memory", "freezer", "cpuset", "devices")
#: The end of a v1 `memory.stat`, whose totals include child cgroups. The order is fixed, but
#: which lines there are depends on the kernel's version and on swap accounting.
_V1_TOTALS = re.compile(
    rb"(?:hierarchical_memory_limit (\d+)\n(?:.*\n)*?)?"
    rb"total_cache (\d+)\n(?:.*\n)*?total_rss (\d+)\n"
    rb"(?:(?:.*\n)*?total_shmem (\d+)\n)?"
    rb"(?:(?:.*\n)*?total_swap (\d+)\n)?"
    rb"(?:(?:.*\n)*?total_pgfault (\d+)\n(?:total_pgmajfault (\d+)\n)?)?"
)
_STALLED = re.compile(rb"\nsome .* total=(\d{1,21})\n")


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
    """One set of processes, with the folder for each kind of figure. v2 has one folder for all."""

    processes: Folder
    cpu: Folder | None = None
    throttling: Folder | None = None
    memory: Folder | None = None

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
    #: On v1: the lowest limit of the cgroup and its ancestors.
    limit: int | None = None
    #: On v2: all the bytes that the cgroup has been given in transparent huge pages.
    huge: int | None = None
    major_faults: int | None = None


class CgroupReading(Struct, gc=False):
    cpu_time: float | None = None
    throttled_time: float | None = None
    oom_kills: int | None = None
    memory: Memory | None = None
    #: The kernel's high-water mark of all that it charges to the cgroup, page cache included.
    peak_charge: int | None = None
    #: The part of the charge that is neither processes' memory nor page cache. It only serves
    #: to explain a new mark or a kill.
    kernel: int = 0
    pressure: Pressure | None = None


class Mounts:
    """Where each controller's hierarchy is mounted."""

    def __init__(self, root: Path) -> None:
        self.tops: dict[str, Folder] = {}
        #: By controller: the cgroup at the top of the mount, which may not be the hierarchy's.
        self._shown: dict[str, str] = {}
        mountinfo = text_of(root / "proc/self/mountinfo")
        for shown, point, kind, options in re.findall(
            r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$", mountinfo, re.M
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
    """The processes in the cgroup and beneath it."""
    pids: set[int] = set()
    paths = [folder.path]
    for path in paths:
        try:
            # A v1 `cgroup.procs` that is kept open repeats its old list.
            listed, links = OPEN_FILES.read_in(path, "cgroup.procs")
        except OSError:
            if path is folder.path:
                return None
            continue
        pids.update(map(int, listed.split()))
        # A folder with two links has no subfolders.
        if links != 2 and len(paths) < _MAX_FOLDERS:
            paths += (f"{path}/{name}" for name in subfolders(path))
    # v2 lists the processes of another pid namespace as 0.
    pids.discard(0)
    return pids


def read_cgroup(
    cgroup: Cgroup, *, after_kill: bool = True, known_peak: int | None = None
) -> CgroupReading:
    """Without `after_kill`, skips the OOM kills, and `kernel` too if the mark is `known_peak`.

    `memory` is read last: if it is there, the cgroup was there for every other figure too.
    """
    reading, memory = CgroupReading(), cgroup.memory
    if cgroup.cpu:
        reading.cpu_time = read_cpu(cgroup.cpu)
    if cgroup.throttling:
        reading.throttled_time = read_throttled(cgroup.throttling)
    if memory:
        if after_kill:
            reading.oom_kills = read_oom_kills(memory)
        # v2 has a high-water mark from Linux 5.19.
        name = "memory.peak" if memory.unified else "memory.max_usage_in_bytes"
        reading.peak_charge = _number(memory.path, name)
        if after_kill or reading.peak_charge != known_peak:
            reading.kernel = _read_kernel_memory(memory)
        reading.memory = read_memory(memory)
    return reading


def read_without_mark(cgroup: Cgroup, *, with_memory: bool) -> CgroupReading:
    """For a cgroup in which nothing has been killed, and whose memory has been standing still."""
    return CgroupReading(
        cpu_time=read_cpu(cgroup.cpu) if cgroup.cpu else None,
        throttled_time=read_throttled(cgroup.throttling) if cgroup.throttling else None,
        memory=read_memory(cgroup.memory) if cgroup.memory and with_memory else None,
    )


def read_last(cgroup: Cgroup) -> CgroupReading:
    """For a task's cgroup that is about to be removed. The least urgent figure comes last."""
    reading = read_cgroup(cgroup)
    reading.pressure = read_pressure(cgroup)
    return reading


def read_pressure(cgroup: Cgroup) -> Pressure | None:
    """None on v1, and where the kernel keeps no such figures: its files are absent or refuse."""
    folder = cgroup.cpu if cgroup.cpu and cgroup.cpu.unified else cgroup.memory
    if not folder or not folder.unified:
        return None
    totals = {}
    for name in Pressure.__struct_fields__:
        if not (found := _STALLED.match(_text(folder, f"{name}.pressure"))):
            return None
        totals[name] = int(found[1]) / 1e6
    return Pressure(**totals)


def is_frozen(freezer: Folder) -> bool:
    return _text(freezer, "freezer.state").strip() in (b"FROZEN", b"FREEZING")


def read_cpu(folder: Folder) -> float | None:
    """Seconds of CPU time, including those of child cgroups that have been removed."""
    if folder.unified:
        count, unit = _entry(_text(folder, "cpu.stat"), b"usage_usec"), 1e6
    else:
        count, unit = _number(folder.path, "cpuacct.usage"), 1e9
    return None if count is None else count / unit


def read_throttled(folder: Folder) -> float | None:
    """Seconds for which the cgroup's own quota held it back. Its parent does not count them."""
    key, unit = (b"throttled_usec", 1e6) if folder.unified else (b"throttled_time", 1e9)
    count = _entry(_text(folder, "cpu.stat"), key)
    return None if count is None else count / unit


def read_oom_kills(folder: Folder) -> int | None:
    """v2 counts a kill in the victim's cgroup and all above it, v1 only in the victim's."""
    name = "memory.events" if folder.unified else "memory.oom_control"
    return _entry(_text(folder, name), b"oom_kill")


def read_memory(folder: Folder) -> Memory | None:
    """Both versions count shared memory and tmpfs files as cache, though neither can be dropped.

    `Memory.cache` leaves them out.
    """
    text = _text(folder, "memory.stat")
    return _parse_v2_memory(text, folder) if folder.unified else _parse_v1_memory(text)


def read_charge(folder: Folder) -> int | None:
    """All the memory that the kernel charges to the cgroup. It costs far less than the parts."""
    return _number(folder.path, "memory.current" if folder.unified else "memory.usage_in_bytes")


def read_limit(folder: Folder) -> int:
    """The lowest memory limit of the cgroup and its ancestors, or `NO_LIMIT`."""
    name = "memory.max" if folder.unified else "memory.limit_in_bytes"
    path, lowest = folder.path, NO_LIMIT
    while len(path) >= len(folder.mount):
        if (limit := _number(path, name)) is not None:
            lowest = min(lowest, limit)
        path = path.rpartition("/")[0]
    return lowest


def _parse_v1_memory(text: bytes) -> Memory | None:
    if not (found := _V1_TOTALS.search(text, text.find(b"hierarchical_"))):
        return None
    limit, cache, rss, shmem, swap, faults, major_faults = found.groups()
    files, anonymous = int(cache), int(rss)
    if shmem:
        shared = int(shmem)
    else:
        # Kernels before 4.12 have no such line, but keep those pages on the anonymous lists.
        listed = sum(_entry(text, b"total_%bactive_anon" % kind) or 0 for kind in (b"", b"in"))
        shared = min(files, max(0, listed - anonymous))
    return Memory(
        anonymous,
        shared,
        max(0, files - shared),
        int(swap) if swap else None,
        int(faults) if faults else None,
        int(limit) if limit else None,
        None,
        int(major_faults) if major_faults else None,
    )


def _parse_v2_memory(text: bytes, folder: Folder) -> Memory | None:
    anonymous, files = _entry(text, b"anon"), _entry(text, b"file")
    if anonymous is None or files is None:
        return None
    shared, huge = _entry(text, b"shmem") or 0, _entry(text, b"thp_fault_alloc")
    if huge is not None:
        huge = (huge + (_entry(text, b"thp_collapse_alloc") or 0)) * HUGE_PAGE
    swap, faults = _number(folder.path, "memory.swap.current"), _entry(text, b"pgfault")
    cache, major_faults = max(0, files - shared), _entry(text, b"pgmajfault")
    return Memory(anonymous, shared, cache, swap, faults, None, huge, major_faults)


def _read_kernel_memory(folder: Folder) -> int:
    if not folder.unified:
        return _number(folder.path, "memory.kmem.usage_in_bytes") or 0
    text = _text(folder, "memory.stat")
    return sum(_entry(text, key) or 0 for key in (b"kernel", b"sock", b"hugetlb", b"swapcached"))


def _text(folder: Folder, name: str) -> bytes:
    """With a newline in front, so that `_entry` finds the first line as it does the others."""
    try:
        return b"\n" + OPEN_FILES.read(f"{folder.path}/{name}")
    except OSError:
        return b""


def _entry(text: bytes, key: bytes) -> int | None:
    found = _line(key).search(text)
    return int(found[1]) if found else None


@functools.cache
def _line(key: bytes) -> re.Pattern[bytes]:
    return re.compile(rb"\n%b (\d{1,21})$" % key, re.M)


def _number(path: str, name: str) -> int | None:
    try:
        return int(OPEN_FILES.read(f"{path}/{name}"))
    except (OSError, ValueError):
        return None
