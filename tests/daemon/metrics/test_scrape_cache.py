"""A scrape that starts from the last one shows what a scrape from nothing shows."""

import asyncio
import random
from collections import Counter

from drmon_daemon.metrics.exposition import Exposition
from drmon_daemon.metrics.scrape import Health
from drmon_daemon.state.steady_view import SteadyView
from drmon_daemon.state.views.job import job_summary
from drmon_daemon.storage.persistence import commit_of
from drmon_schemas.delivery import Status
from drmon_schemas.enums import Benchmark, JobState, Origin, Scope
from drmon_schemas.gpus import GpuClaim, GpuInfo, GpuReading, GpuShare
from drmon_schemas.jobs import Origins
from drmon_schemas.reports import JobGone, MachineChanged, MachineGone
from drmon_schemas.resources import Limits, MachineInfo, SpeedRating
from drmon_schemas.topics import Topics
from tests.harness.daemon.bench import Bench, host
from tests.harness.reports import ended, line, running, task, task_ended, waiting

HOSTS = ("node1", "node2", "node3")
TASKS = ("master", "0.0", "0.1", "1.0")


class Play:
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
        for figure in ("memory", "virtual_memory", "cache_memory", "shared_memory", "swap"):
            figures[figure] = dice.randint(0, 50)
        if dice.random() < 0.04:
            odd = dice.choice([*figures, "written_bytes", "oom_kills"])
            figures[odd] = dice.choice([None, 0, 1])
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

    def upset(self):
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
                changes = bench.cluster.take_changes()
                changes.jobs |= bench.cluster.unsaved
                commit_of(bench.cluster, changes, Topics("default"), bench.now)

    def step(self):
        self.bench.wait(self.dice.choice([10] * 30 + [100]))
        for machine in HOSTS:
            self.quiet[machine] -= 1
            if self.quiet[machine] < 0:
                self.sample(machine)
        if self.dice.random() < 0.3:
            self.upset()


def unfinished(cluster):
    counts = Counter()
    for job in cluster.jobs.values():
        if job.state and job.ended_at is None:
            shown = job_summary(cluster, job, cluster.clock)
            account = shown.job_owner or "", shown.queue_name or ""
            counts[*account, shown.job_state] += shown.task_count - shown.held_task_count
            counts[*account, JobState.QUEUED_HELD] += shown.held_task_count
    return +counts


async def pages(seed, *, keep):
    play = Play(seed)
    cluster, exposition = play.bench.cluster, Exposition(play.bench.cluster, 10_000)
    for _ in range(40):
        play.step()
        if not keep:
            shelf = exposition._shelf
            for kept in (shelf.exhibits, shelf.machines, cluster.slots_used):
                kept.clear()
            cluster.started = dict(cluster.jobs)
            cluster.counts = dict(unfinished(cluster))
        page = b"".join(await exposition.render(Health(0, True, 0, {}, {}), play.bench.now))
        pairs = (line.rsplit(b" ", 1) for line in page.split(b"\n") if line.startswith(b"drmon_"))
        yield {series: float(value) for series, value in pairs}


async def test_both_scrapes_agree(monkeypatch):
    renewals, original = [], SteadyView.renewed

    def checked(view, cluster, now, **wanted):
        if renewal := original(view, cluster, now, **wanted):
            whole, _ = cluster.fresh_tally(view._job)
            assert renewal.summary == job_summary(cluster, view._job, now, whole)
        renewals.append(bool(renewal))
        return renewal

    monkeypatch.setattr(SteadyView, "renewed", checked)
    monkeypatch.setattr(asyncio, "sleep", lambda _, sleep=asyncio.sleep: sleep(0))
    for seed in range(12):
        afresh = [page async for page in pages(seed, keep=False)]
        async for page in pages(seed, keep=True):
            assert page == afresh.pop(0), seed
    assert sum(renewals) > 200 and not all(renewals)
