"""A small cluster to which random things happen, the same ones for the same seed."""

import random
from collections import Counter

from drmon_schemas.delivery import Status
from drmon_schemas.enums import Benchmark, JobState, Origin, Scope
from drmon_schemas.gpus import GpuClaim, GpuInfo, GpuReading, GpuShare
from drmon_schemas.jobs import Origins
from drmon_schemas.reports import JobGone, MachineChanged, MachineGone
from drmon_schemas.resources import Limits, MachineInfo, SpeedRating
from tests.harness.daemon.bench import Bench, host
from tests.harness.reports import ended, line, running, task, task_ended, waiting

HOSTS = ("node1", "node2", "node3")
TASKS = ("master", "0.0", "0.1", "1.0")


class RandomCluster:
    """Three jobs on three hosts. Figures are whole, so that sums are exact in any order."""

    def __init__(self, seed):
        self.dice, self.bench = random.Random(seed), Bench()
        self.places, self.used, self.dispatched, self.plans = {}, Counter(), {}, {}
        self.quiet = dict.fromkeys(HOSTS, 0)
        for name in HOSTS:
            self.describe(name)
        for job_id in "123":
            self.start(job_id)

    def describe(self, name):
        rating = SpeedRating(Benchmark.HS06, self.dice.choice([8, 8, 16]))
        gpus = [GpuInfo(uuid="GPU-0", index=0)] * (name == "node3")
        facts = MachineInfo(name=name, sockets=self.dice.randint(1, 4), rating=rating, gpus=gpus)
        self.bench.fold.machine(host(name), facts)

    def start(self, job_id):
        dice = self.dice
        self.places[job_id] = {t: dice.choice(HOSTS) for t in TASKS[: dice.choice([1, 2, 4])]}
        self.dispatched[job_id] = self.bench.now
        self.plans[job_id] = {
            "planned_memory": dice.choice([None, 999]),
            "enforced": Limits(wallclock_limit=400, memory_limit=dice.choice([None, 2000])),
            "origins": Origins(memory_limit=dice.choice([None, *Origin])),
            "allocated_gpus": [GpuClaim("node3", "0")] * (dice.random() < 0.3),
        }
        for name in TASKS:
            self.used[job_id, name] = 0
        self.poll(job_id)

    def poll(self, job_id, **changes):
        on = Counter(self.places[job_id].values())
        self.bench.send(
            running(job_id, self.dispatched[job_id], on, **self.plans[job_id] | changes)
        )

    def usage(self, job_id, name):
        dice = self.dice
        self.used[job_id, name] += dice.randint(0, 10)
        used = self.used[job_id, name]
        figures = {"cpu": float(used), "peak_memory": 50 + used, "read_bytes": used}
        figures |= {"throttled_time": float(used), "run_queue_wait": dice.random(), "processes": 1}
        figures |= {"job_peak_memory": 90 + used, "job_peak_ceiling": 2**21 * used // 20}
        for figure in ("memory", "virtual_memory", "cache_memory", "shared_memory", "swap"):
            figures[figure] = dice.randint(0, 50)
        if dice.random() < 0.04:
            odd = dice.choice([*figures, "job_peak_ceiling", "written_bytes", "oom_kills"])
            figures[odd] = dice.choice([None, 0, 1])
        if dice.random() < 0.01:
            figures |= dice.choice([{"finish_time": self.bench.now}, {"floors": ("cpuTime",)}])
        return task(job_id, name, self.places[job_id][name], self.dispatched[job_id] + 1, **figures)

    def sample(self, machine):
        dice = self.dice
        here = [(j, t) for j, at in self.places.items() for t in at if at[t] == machine]
        shares = [GpuShare(job_id=dice.choice("123"), processes=1)] * dice.randint(0, 1)
        reading = GpuReading(uuid="GPU-0", utilization=dice.random(), shares=shares)
        self.bench.sample(
            *(self.usage(*each) for each in here),
            on=machine,
            idle=[dice.choice("123")] * (dice.random() < 0.02),
            loads={machine: dice.random()},
            gpus=[reading] * (machine == "node3" and dice.random() < 0.8),
        )

    def disturb(self):
        dice, bench = self.dice, self.bench
        job_id, machine = dice.choice("123"), dice.choice(HOSTS)
        name, on = dice.choice(list(self.places[job_id].items()))
        times = {"start": self.dispatched[job_id] + 1, "finish": bench.now}
        times["cpu"] = self.used[job_id, name] + 3.0
        match dice.randrange(12):
            case 0:
                bench.send(task_ended(job_id, name, on, **times), sender=host(on))
            case 1:
                scope = dice.choice([{"task_id": name}, {"task_id": "0", "scope": Scope.STEP}])
                bench.send(line(job_id, on=on, **scope, **times))
            case 2:
                self.poll(job_id, state=JobState.SUSPENDED, job_name=dice.choice("ab"))
            case 3:
                bench.send(ended(job_id, final=False, **times), waiting(job_id))
                self.start(job_id)
            case 4:
                bench.send(dice.choice([ended(job_id, **times), JobGone(job_id=job_id)]))
            case 5:
                bench.fold.status(host(machine), Status(online=False), bench.now, retained=False)
                self.quiet[machine] = 3
            case 6:
                bench.polled(ok=False)
            case 7:
                self.describe(machine)
            case 8:
                listed = MachineChanged(MachineInfo(name=machine, slots=dice.randint(1, 9)))
                bench.send(dice.choice([listed, MachineGone(name=machine)]))
            case 9:
                bench.send(running(f"local-1@{machine}", on={machine: 1}), sender=host(machine))
            case 10:
                counts = {"task_count": dice.randint(3, 9), "held_task_count": dice.randint(0, 3)}
                bench.send(waiting("9", queue_name=dice.choice("ab"), **counts))
            case 11:
                bench.commit(checkpoint=True)

    def step(self):
        self.bench.wait(self.dice.choice([10] * 30 + [100]))
        for machine in HOSTS:
            self.quiet[machine] -= 1
            if self.quiet[machine] < 0:
                self.sample(machine)
        if self.dice.random() < 0.3:
            self.disturb()
