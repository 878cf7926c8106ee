"""Where a task's threads may run, and how much they wait for a CPU.

An MPI rank that waits for a slower one spins, so CPU time alone cannot tell the two apart.
"""

import functools
from collections.abc import Container
from itertools import groupby, islice

from msgspec import Struct

from drmon_agents.host.kernel.procfs import ProcFs

#: No more of a task's threads than this are read.
MAX_THREADS = 1024
#: Nanoseconds. Less demand than this since the last look says nothing about contention.
LEAST_DEMAND = 50_000_000
#: A launcher is often not pinned, so only threads with this part of the busiest one's demand count.
BUSY_SHARE = 0.05


class Contention(Struct):
    affinity: str | None = None
    wait: float | None = None
    #: By thread: the nanoseconds that it had run, and waited to, at the last look.
    times: dict[int, tuple[int, int]] = {}

    def look(self, pids: list[int], proc: ProcFs, single: Container[int] = ()) -> None:
        """`single` are processes that are known to have one thread."""
        before, self.times = self.times, {}
        demands, waited = {}, 0
        threads = (
            (pid, tid) for pid in pids for tid in ((pid,) if pid in single else proc.threads(pid))
        )
        for pid, tid in islice(threads, MAX_THREADS):
            if not (now := proc.scheduling(pid, tid)):
                continue
            self.times[tid], then = now, before.get(tid, (0, 0))
            if now[0] < then[0] or now[1] < then[1]:
                then = 0, 0
            demands[pid, tid] = now[0] + now[1] - then[0] - then[1]
            waited += now[1] - then[1]
        demand = sum(demands.values())
        self.wait = round(waited / demand, 3) if demand >= LEAST_DEMAND else None
        if self.wait is not None or self.affinity is None:
            least = BUSY_SHARE * max(demands.values(), default=0)
            cpus = proc.allowed_cpus(thread for thread, n in demands.items() if n >= least)
            self.affinity = _as_list(frozenset(cpus)) or self.affinity


@functools.lru_cache(maxsize=512)
def _as_list(allowed: frozenset[int]) -> str:
    cpus = sorted(allowed)
    runs = ([cpu for _, cpu in run] for _, run in groupby(enumerate(cpus), lambda e: e[1] - e[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
