"""How many of a task's threads share its work, where they may run, and how much they wait.

An MPI rank that waits for a slower one spins, so CPU time alone cannot tell the two apart.
A thread's demand is the time for which it ran or waited to run.
"""

import functools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import groupby, islice

from msgspec import Struct

from drmon_agents.host.kernel.procfs import TICKS_PER_SECOND, ProcFs, Stat, Thread

#: No more of a task's threads than this are read.
MAX_THREADS = 1024
#: No more than this are `recent`.
MAX_RECENT = 32
#: Seconds of demand. Less since the last update says nothing about contention.
MIN_DEMAND = 0.05
#: Only threads that ran for this part of the busiest one's time count. A launcher, for one, is
#: often not pinned.
BUSY_SHARE = 0.05
#: Seconds of demand that make a thread busy. A library's idle pool takes less to start.
MIN_WORK = 0.25
#: Threads are short-lived if those that have ended since the last update did this part of the work.
TURNOVER = 0.25
#: Seconds by which a reading may lag the clock on a full host.
SKEW = 0.5


class Contention(Struct, dict=True, omit_defaults=True):
    """Saved with its meter, so the field names must not change."""

    affinity: str | None = None
    wait: float | None = None
    #: By thread: the nanoseconds that it had run, and had waited to run, at the last update.
    times: dict[int, tuple[int, int]] = {}
    #: The tick of the last update, and the task's CPU time then.
    at: int = 0
    cpu_time: float = 0.0
    #: None until a thread has been read.
    busy: int | None = None
    most_busy: int = 0
    wait_time: float = 0.0

    def __post_init__(self) -> None:
        #: The task's CPU rate between the last two updates.
        self.rate = 0.0
        #: The threads that have run most recently, apart from each process's first, and those of
        #: them that ran between the last two updates.
        self.recent: list[Thread] = []
        self.active: list[Thread] = []

    def update(self, stats: Mapping[int, Stat], cpu_time: float, tick: int, proc: ProcFs) -> None:
        """`stats` are of the task's processes. `at` must be earlier than `tick`."""
        seconds, used = (tick - self.at) / TICKS_PER_SECOND, max(0.0, cpu_time - self.cpu_time)
        before, self.times = self.times, {}
        self.at, self.cpu_time, self.rate = tick, cpu_time, used / seconds
        runs, demands = {}, {}
        for pid, tid in _threads(stats, proc):
            if not (now := proc.scheduling(pid, tid)):
                continue
            self.times[tid], then = now, before.get(tid, (0, 0))
            # Lower figures mean that a new thread has taken the id.
            if now[0] < then[0] or now[1] < then[1]:
                then = 0, 0
            runs[pid, tid] = (now[0] - then[0]) / 1e9
            demands[pid, tid] = (now[0] + now[1] - then[0] - then[1]) / 1e9
        demand, ran = sum(demands.values()), sum(runs.values())
        waited = max(0.0, demand - ran)
        self.wait = round(waited / demand, 3) if demand >= MIN_DEMAND else None
        self.wait_time = round(self.wait_time + waited, 6)
        others = dict.fromkeys(t for t in (*self.recent, *runs) if t in runs and t[0] != t[1])
        self.recent = sorted(others, key=runs.__getitem__, reverse=True)[:MAX_RECENT]
        self.active = [thread for thread in self.recent if runs[thread]]
        if self.wait is not None or self.affinity is None:
            least = BUSY_SHARE * max(runs.values(), default=0)
            self.read_affinity((thread for thread, n in runs.items() if n >= least), proc)
        if max(demand, used) >= MIN_WORK and demands:
            new = [thread for thread in demands if thread[1] not in before]
            busy = _sharing(runs, demands, new, max(0.0, used - ran), proc)
            for starter in _starters(busy, new, proc):
                busy.discard(starter)
                demands.pop(starter, None)
            sharing = _without_waiting_parents(busy, stats)
            # Threads that have gone still show in the CPU time.
            load = max(used, sum(min(n, seconds) for n in demands.values()))
            self.busy = max(1, sharing, math.ceil((load - SKEW) / seconds - 0.25))
            self.most_busy = max(self.most_busy, self.busy)
        # A kernel that does not keep these figures gives zeros.
        elif any(map(any, self.times.values())):
            self.busy = 0

    def read_affinity(self, threads: Iterable[Thread], proc: ProcFs) -> None:
        self.affinity = _cpu_list(frozenset(proc.allowed_cpus(threads))) or self.affinity

    def forget_threads(self) -> None:
        self.affinity, self.wait, self.times, self.at = None, None, {}, 0


def _threads(stats: Mapping[int, Stat], proc: ProcFs) -> Iterable[Thread]:
    threads = (
        (pid, tid)
        for pid, stat in stats.items()
        if stat.running
        for tid in (proc.threads(pid) if stat.threads > 1 else (pid,))
    )
    return islice(threads, MAX_THREADS)


def _sharing(
    runs: Mapping[Thread, float],
    demands: Mapping[Thread, float],
    new: list[Thread],
    unseen: float,
    proc: ProcFs,
) -> set[Thread]:
    """The live threads that share the work. `unseen` is the CPU time of those that have ended."""
    least = BUSY_SHARE * max(*runs.values(), unseen / max(1, len(new)))
    busy = {thread for thread, ran in runs.items() if ran >= least and demands[thread] >= MIN_WORK}
    if unseen >= TURNOVER * (unseen + sum(runs[thread] for thread in busy)):
        # Each short-lived thread does little, so those count that are at work at this moment.
        busy.update(t for t in new if t not in busy and proc.thread_state(*t) in (b"R", b"D"))
    return busy


def _starters(busy: set[Thread], new: list[Thread], proc: ProcFs) -> set[Thread]:
    """Main threads that have worked, started other threads, and now sleep while those work."""
    started = {pid for pid, tid in new if pid != tid and (pid, tid) in busy}
    return {(pid, pid) for pid in started if proc.thread_state(pid, pid) == b"S"}


def _without_waiting_parents(busy: set[Thread], stats: Mapping[int, Stat]) -> int:
    """A process that works and then waits for a child has handed its turn to that child."""
    if len(busy) < 2:
        return len(busy)
    by_process, ancestors = Counter(pid for pid, _ in busy), set()
    for pid in by_process:
        while (pid := stats[pid].parent) in stats and pid not in ancestors:
            ancestors.add(pid)
    return len(busy) - len(ancestors & by_process.keys())


@functools.lru_cache(maxsize=512)
def _cpu_list(allowed: frozenset[int]) -> str:
    """In the kernel's form, such as `0-3,8`."""
    cpus = sorted(allowed)
    runs = ([cpu for _, cpu in run] for _, run in groupby(enumerate(cpus), lambda e: e[1] - e[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
