"""Directories that stand in for `/`."""

import shutil

from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


class FakeProc:
    """A `/proc` for events that real processes cannot produce on cue, such as a reused pid."""

    def __init__(self, root):
        self.root = root
        self.set_clock(1000)
        self.add(1, parent=0, start=1, uid=0, name="init")

    def set_clock(self, ticks):
        write(self.root, {"proc/uptime": f"{ticks / TICKS_PER_SECOND} 0"})

    def add(self, pid, *, parent, start, name="job", uid=1000, groups=(), session=None, **counts):
        """Write a process, or bring it up to date."""
        f = dict.fromkeys(range(4, 53), 0)
        f |= {4: parent, 6: session or pid, 20: 1, 22: start, 23: 8192}
        f |= {10: counts.get("faults", 0)}
        f |= {14: counts.get("cpu", 0), 16: counts.get("reaped", 0), 24: counts.get("pages", 1)}
        ids = "\t".join([str(uid)] * 4)
        files = {
            "stat": f"{pid} ({name}) S {' '.join(map(str, f.values()))}",
            "status": f"Name:\tx\nUid:\t{ids}\nGroups:\t{' '.join(map(str, groups))} ",
            "io": f"rchar: {counts.get('read', 0)}\nwchar: 0",
        }
        write(self.root / f"proc/{pid}", files)
        (self.root / f"proc/{pid}/cmdline").write_text(counts.get("title", name) + "\0")

    def remove(self, pid):
        """Moves the folder aside, so that a reused pid gets another inode, as in `/proc`."""
        folder = self.root / f"proc/{pid}"
        shutil.move(folder, self.root / f"gone-{folder.stat().st_ino}")


def v2_cgroup(folder, *, pids=(), cpu=0.0, anon=0, cache=0, shmem=0, kills=0, **more):
    """Write a v2 cgroup, or bring it up to date. `more` has whole files, with `_` for `.`."""
    throttled = round(more.pop("throttled", 0) * 1e6)
    files = {
        "cgroup.procs": "\n".join(map(str, pids)),
        "cpu.stat": f"usage_usec {round(cpu * 1e6)}\nthrottled_usec {throttled}",
        "memory.stat": f"anon {anon}\nfile {cache + shmem}\nshmem {shmem}\n"
        f"pgfault {more.pop('faults', 0)}",
        "memory.current": anon + cache + shmem,
        "memory.events": f"oom 9\noom_kill {kills}",
        "memory.max": "max",
    }
    return write(folder, files | {name.replace("_", "."): text for name, text in more.items()})
