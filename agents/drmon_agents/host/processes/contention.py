"""Where a task's threads may run, and how much they wait for a CPU.

An MPI rank that waits for a slower one spins, so CPU time alone cannot tell the two apart.
"""

import functools
from itertools import groupby, islice

from msgspec import Struct

from drmon_agents.host.kernel.procfs import ProcFs

#: No more of a task's threads than this are read.
MAX_THREADS = 1024
#: Nanoseconds of running and waiting. Less since the last update says nothing about contention.
MIN_DEMAND = 50_000_000
#: A launcher is often not pinned, so only threads with this part of the busiest one's demand count.
BUSY_SHARE = 0.05


class Contention(Struct):
    """Saved with its meter, so the field names must not change."""

    affinity: str | None = None
    wait: float | None = None
    #: By thread: the nanoseconds that it had run, and had waited to run, at the last update.
    times: dict[int, tuple[int, int]] = {}

    def update(self, pids: list[int], proc: ProcFs) -> None:
        before, self.times = self.times, {}
        demands, waited = {}, 0
        threads = ((pid, tid) for pid in pids for tid in proc.threads(pid))
        for pid, tid in islice(threads, MAX_THREADS):
            if not (now := proc.scheduling(pid, tid)):
                continue
            self.times[tid], then = now, before.get(tid, (0, 0))
            # Lower figures mean that a new thread has taken the id.
            if now[0] < then[0] or now[1] < then[1]:
                then = 0, 0
            demands[pid, tid] = now[0] + now[1] - then[0] - then[1]
            waited += now[1] - then[1]
        demand = sum(demands.values())
        self.wait = round(waited / demand, 3) if demand >= MIN_DEMAND else None
        if self.wait is not None or self.affinity is None:
            busy = BUSY_SHARE * max(demands.values(), default=0)
            cpus = proc.allowed_cpus(thread for thread, n in demands.items() if n >= busy)
            self.affinity = _cpu_list(frozenset(cpus)) or self.affinity


@functools.lru_cache(maxsize=512)
def _cpu_list(allowed: frozenset[int]) -> str:
    """In the kernel's form, such as `0-3,8`."""
    cpus = sorted(allowed)
    runs = ([cpu for _, cpu in run] for _, run in groupby(enumerate(cpus), lambda e: e[1] - e[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
