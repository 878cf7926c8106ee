"""A seeded simulation of a full cluster whose users' jobs fail for their own reasons.

It feeds the real fold. As a program, it prints the figures of docs/admin/failing-hosts.md:
python -m tests.harness.daemon.busy_cluster SEED
"""

import heapq
import itertools
import random
import sys
from collections import Counter, deque
from dataclasses import dataclass, field

from drmon_schemas.reports import MachineChanged
from drmon_schemas.resources import MachineInfo
from tests.harness.daemon.bench import Bench
from tests.harness.reports import ended, running, shares

#: Seconds between the scheduler's passes, and the agent's polls.
STEP = 5


@dataclass
class Work:
    job_id: str
    owner: str
    seconds: float
    status: int = 0
    cause: str | None = None
    width: int = 1
    array: dict = field(default_factory=dict)
    submitted: float = 0.0
    start: float = 0.0
    hosts: tuple = ()
    polled: bool = False


class BusyCluster:
    def __init__(self, hosts, seed, slots=4, load=1.0):
        self.random, self.bench = random.Random(seed), Bench()
        self.names = [f"n{index}" for index in range(hosts)]
        self.bench.send(*(MachineChanged(MachineInfo(name=n, available=True)) for n in self.names))
        self.free = dict.fromkeys(self.names, slots)
        self.capacity, self.load = hosts * slots, load
        self.users = [f"u{index}" for index in range(max(5, hosts // 8))]
        self.shares = [1 / (rank + 3) for rank in range(len(self.users))]
        self.queues, self.ending, self.unpolled = [], [], []
        self._ids = itertools.count(1)
        #: Hosts on which every new job fails at once, and how many have.
        self.broken, self.eaten = set(), Counter()
        self.ends = Counter()
        #: By flag: how many jobs its host had eaten when it was raised, and how long it stood.
        self.flagged, self.stood = {}, Counter()

    def _failing(self, work, quick=0.5):
        dice = self.random.random()
        if dice < quick:
            work.seconds, work.status = self.random.expovariate(1 / 8), 1
        elif dice < quick + (1 - quick) / 2:
            work.seconds, work.status = work.seconds * self.random.random(), 1
        else:
            work.status = None
            work.cause = self.random.choice(["WALLCLOCK_LIMIT", "MEMORY_LIMIT", "CANCELLED"])

    def _submit(self):
        """One submission: a job, a sweep of like jobs, or an array."""
        dice, (owner,) = self.random, self.random.choices(self.users, self.shares)
        seconds, kind = min(7200, dice.lognormvariate(6.3, 1.2)), dice.random()
        size = 1 if kind < 0.85 else min(self.capacity, int(dice.lognormvariate(3, 1.2)) + 2)
        array_id = str(next(self._ids)) if kind > 0.92 else None
        # Of the sweeps and arrays, some are broken, some flaky, and some have a row of bad inputs.
        fate, row = dice.random(), dice.randrange(size)
        rate = 0.15 if size == 1 else 0.3 if 0.08 < fate < 0.18 else 0.02
        bad = range(row, row + dice.randrange(4, 20)) if 0.18 < fate < 0.28 and size > 1 else ()
        queue = deque()
        for index in range(size):
            work = Work(str(next(self._ids)), owner, seconds * dice.uniform(0.7, 1.3))
            work.submitted = self.bench.now
            work.width = dice.choice([2, 2, 4, 8]) if kind < 0.05 and self.capacity > 64 else 1
            if array_id:
                work.array = {"array_job_id": array_id, "array_task_id": index}
                work.array["array_task_ids"] = f"0-{size - 1}"
            if (fate < 0.08 and size > 1) or index in bad:
                self._failing(work, quick=1)
            elif dice.random() < rate:
                self._failing(work)
            queue.append(work)
        if size == 1 and work.status and work.seconds < 60 and dice.random() < 0.3:
            # Its owner tries again a few times.
            for _ in range(dice.randrange(1, 5)):
                queue.append(Work(str(next(self._ids)), owner, work.seconds, 1))
                queue[-1].submitted = work.submitted
        self.queues.append(queue)

    def _schedule(self):
        """Fill the first hosts first, from the heads of a few users' queues."""
        room = sum(self.free.values()) - self.capacity * (1 - self.load)
        open_hosts = [name for name, slots in self.free.items() if slots]
        while room > 0 and open_hosts:
            while len(self.queues) < 3:
                self._submit()
            queue = self.random.choice(self.queues)
            for _ in range(self.random.choice([1, 8, 1000])):
                if not (queue and open_hosts and room > 0):
                    break
                work = queue.popleft()
                work.start, work.hosts = self.bench.now, tuple(open_hosts[: work.width])
                for name in work.hosts:
                    self.free[name], room = self.free[name] - 1, room - 1
                    if not self.free[name]:
                        open_hosts.remove(name)
                if self.broken.intersection(work.hosts):
                    work.seconds, work.status, work.cause = self.random.uniform(0, 3), 1, None
                heapq.heappush(self.ending, (work.start + work.seconds, work.job_id, work))
                self.unpolled.append(work)
            self.queues = [queue for queue in self.queues if queue]

    def _end(self, finish, work):
        for name in work.hosts:
            self.free[name] += 1
            self.eaten[name] += name in self.broken and work.status != 0 and work.seconds <= 3
        self.ends["done" if work.status == 0 else "failed"] += 1
        work.polled = True
        job = {"job_owner": work.owner, "dispatch_time": work.start, **work.array}
        job["allocated_machines"] = shares(**dict.fromkeys(work.hosts, 1))
        times = {"start": work.start, "finish": finish, "dispatch_time": work.start}
        outcome = work.job_id, work.status, work.cause
        return ended(*outcome, submitted=work.submitted, job=job, on=work.hosts[0], **times)

    def kill_running(self, hosts, within):
        """Make all that runs on these hosts die in the next seconds."""
        for index, (finish, job_id, work) in enumerate(self.ending):
            if hosts.intersection(work.hosts):
                work.status, work.cause = 1, None
                death = self.bench.now + self.random.uniform(0, within)
                self.ending[index] = min(finish, death), job_id, work
        heapq.heapify(self.ending)

    def run(self, seconds):
        bench = self.bench
        for _ in range(int(seconds / STEP)):
            bench.wait(STEP)
            bench.announcements.clear()
            records = []
            while self.ending and self.ending[0][0] <= bench.now:
                finish, _, work = heapq.heappop(self.ending)
                records.append(self._end(finish, work))
            for work in [work for work in self.unpolled if not work.polled]:
                on, facts = dict.fromkeys(work.hosts, 1), {"job_owner": work.owner, **work.array}
                facts["submission_time"] = work.submitted
                records.append(running(work.job_id, work.start, on, **facts))
            self.unpolled = []
            if records:
                bench.send(*records)
            for key, flag in bench.cluster.failures.flags.items():
                if flag.cleared is None:
                    self.flagged.setdefault(key, (self.eaten[flag.host], flag))
                    self.stood[key] += STEP
            self._schedule()


def print_false_flags(seed, hosts, hours, slots=4, load=1.0):
    cluster = BusyCluster(hosts, seed, slots, load)
    cluster.run(hours * 3600)
    ends = cluster.ends
    print(
        f"{hosts} hosts, {hours} h: {ends.total()} jobs, {ends['failed'] / ends.total():.0%} failed"
    )
    for key, (_, flag) in cluster.flagged.items():
        kept = "kept" if key in cluster.bench.cluster.failures.flags else "withdrawn"
        kind = "users" if flag.array is None else "array"
        print(f"  false flag on {flag.host} ({kind}) stood {cluster.stood[key]} s, {kept}")


def failures_before_flag(seed):
    """Breaks one of 60 hosts. None if it is not flagged within two hours."""
    cluster, name = BusyCluster(60, seed), f"n{seed % 60}"
    cluster.run(900)
    cluster.broken = {name}
    for _ in range(120):
        cluster.run(60)
        for eaten, flag in cluster.flagged.values():
            if flag.host == name and eaten:
                return eaten
    return None


def main(seed):
    print_false_flags(seed, hosts=500, hours=8)
    print_false_flags(seed, hosts=30, hours=24, slots=16)
    print_false_flags(seed, hosts=8, hours=100, slots=8, load=0.3)
    counts = [failures_before_flag(40 * seed + index) for index in range(40)]
    print("failures before a flag:", sorted(filter(None, counts)), "missed:", counts.count(None))


if __name__ == "__main__":
    main(int(sys.argv[1]))
