"""Stores of finished jobs: varied ones that the fold has watched, and many shifted copies."""

import contextlib
import heapq
import itertools
import math
import random
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from drmon.simulate.applications import Application, random_application, user_name
from drmon.simulate.hosts import PAGE, Core, Host, Task, host_name
from drmon.simulate.jobs import SUCCESS, Job, random_end
from drmon_daemon.state import accounts
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.figures import series
from drmon_daemon.state.fold import Fold
from drmon_daemon.storage import blocks
from drmon_daemon.storage.bodies import SETTLING_TIME
from drmon_daemon.storage.job_rows import Row
from drmon_daemon.storage.persistence import add_job, body_of, commit_of, load_job
from drmon_daemon.storage.store import Commit, Store
from drmon_schemas import reports
from drmon_schemas.delivery import Batch, Sample, Status
from drmon_schemas.jobs import JobTemplate
from drmon_schemas.reports import Report
from drmon_schemas.topics import Kind, Sender, Topics

DAY = 86_400
#: A million jobs end in this time.
SPAN = 27 * DAY
OWNERS, ACCOUNTS, APPLICATIONS, HOSTS, INTERVAL = 300, 60, 2000, 2000, 10.0
#: The share of the jobs that have a name, and output files, of their own.
OWN_NAMES = 0.2
VARIETY = (
    f"{OWNERS} owners run {APPLICATIONS:,} programs in random order on {HOSTS:,} hosts, for a "
    f"minute to a day; {OWN_NAMES:.0%} of the names are unique; a series' steps vary by 5 to 10%"
)
_SCHEDULER = Sender(Kind.SCHEDULER, "head")
_TIMES = ("first_seen", "submission_time", "ended_at", "finish_time", "placed", "start", "finish")


def _application(rng: random.Random, ranks: int) -> Application:
    owner, queue = rng.randrange(OWNERS), rng.choice(("short", "long", "himem", "gpu"))
    base = JobTemplate(
        queue_name=queue, drms_specific={"qos": rng.choice(("normal", "low", "high"))}
    )
    run_time = 60 * math.exp(rng.random() * math.log(20 * 60))
    app = random_application(rng, user_name(owner), ranks, run_time, base)
    folder = f"/scratch/{app.owner}/{rng.getrandbits(32):x}"
    template = replace(
        app.template, accounting_id=f"grant{owner % ACCOUNTS}", working_directory=folder
    )
    return app._replace(template=template)


class _Watcher:
    """Runs jobs through the fold and into a store, on a clock of its own."""

    def __init__(self, store: Store, ranks: int, start: float) -> None:
        self.now, self._store, self._ranks = start, store, ranks
        self._rng, self._cluster = random.Random(ranks), Cluster("0123456789abcdef01234567")
        self._fold, self._numbers = Fold(self._cluster), Counter[object]()
        self._apps = [_application(self._rng, ranks) for _ in range(APPLICATIONS)]
        self._hosts = [Host(host_name(number + 1)) for number in range(HOSTS)]

    def run(self, jobs: int) -> None:
        rng, times = self._rng, itertools.count(self.now, SPAN / 1e6)
        due = [(next(times) + rng.random(), n, self._life(str(7_000_000 + n))) for n in range(jobs)]
        for step in itertools.count():
            if not due:
                break
            self.now, order, life = heapq.heappop(due)
            if (seconds := next(life, None)) is not None:
                heapq.heappush(due, (self.now + seconds, order, life))
            if not step % 20 or not due:
                self._commit()
        self._store.connection.execute("DELETE FROM topics")
        self._store.connection.execute("DELETE FROM things")
        self._store.connection.commit()

    def _commit(self) -> None:
        cluster, store = self._cluster, self._store
        changes = cluster.take_changes()
        accounts.settle(cluster, changes, self.now)
        store.commit(commit_of(cluster, changes, Topics("default"), self.now))
        cluster.jobs.evict_ended(self.now, ())
        while store.compact(time.time() + SETTLING_TIME):
            pass

    def _send(self, sender: Sender, *records: Report) -> None:
        if sender == _SCHEDULER:
            status = Status(online=True, stream="s", poll_ok=True, interval=DAY)
            self._fold.status(sender, status, self.now, retained=False)
        batch = Batch(
            stream="s", first=self._numbers[sender] + 1, time=self.now, records=[*records]
        )
        self._numbers[sender] += len(records)
        self._fold.batch(sender, batch, records, self.now)

    def _life(self, job_id: str) -> Iterator[float]:
        """Yields the seconds until the job's next change."""
        rng, app = self._rng, self._rng.choice(self._apps)
        if rng.random() < OWN_NAMES:
            name = f"{app.template.job_name}_{rng.getrandbits(24):x}"
            paths = {
                f"{k}_path": f"{app.template.working_directory}/{name}.{k[:3]}"
                for k in ("output", "error")
            }
            app = app._replace(template=replace(app.template, job_name=name, **paths))
        job = Job(job_id, app, float(int(self.now - rng.random() * INTERVAL)))
        self._send(_SCHEDULER, reports.JobChanged(job.report()))
        yield rng.expovariate(1 / 1800) + 2 * INTERVAL
        job.started = float(int(self.now - rng.random() * INTERVAL))
        hosts = rng.sample(self._hosts, math.ceil(self._ranks / 32))
        job.cores = [Core(hosts[rank // 32], rank % 32) for rank in range(self._ranks)]
        self._send(_SCHEDULER, reports.JobChanged(job.report()))
        tasks = []
        for rank in range(self._ranks):
            fixed = replace(job.fixed_usage(rank), start_time=round(job.started + rng.random(), 2))
            own = app._replace(memory=round(app.memory * rng.uniform(0.8, 1)))
            tasks.append(Task(own, job.started, app.busy * rng.uniform(0.9, 0.97), 1, fixed))
        self._sample(hosts, tasks)
        yield app.run_time * rng.uniform(0.5, 1.2)
        self._chart(job_id, tasks)
        final = [task.usage(self.now - rng.random(), final=True) for task in tasks]
        # A cgroup counts microseconds.
        final = [
            replace(u, cpu_time=round((u.cpu_time or 0) + rng.random() / 100, 6)) for u in final
        ]
        for host in hosts:
            self._send(
                host.sender, *(reports.TaskEnded(u) for u in final if u.machine_name == host.name)
            )
        end, self.now = random_end(rng), self.now + rng.random()
        record = job.accounting(end if end.final else SUCCESS, final, float(int(self.now)))
        self._send(_SCHEDULER, record, reports.JobGone(job_id=job_id))

    def _sample(self, hosts: list[Host], tasks: list[Task]) -> None:
        for host in hosts:
            self._numbers["samples"] += 1
            usages = [
                task.usage(self.now) for task in tasks if task.fixed.machine_name == host.name
            ]
            number = self._numbers["samples"]
            sample = Sample(
                stream="s", sequence=number, time=self.now, interval=INTERVAL, tasks=usages
            )
            self._fold.sample(host.sender, sample, self.now)

    def _chart(self, job_id: str, tasks: list[Task]) -> None:
        """Write what the samples in between would have, since folding them all would take hours."""
        job, rng = self._cluster.newest(job_id), self._rng
        assert job
        start, busy = tasks[0].start, sum(task.busy for task in tasks)
        steps = min(200, math.ceil((self.now - start) / INTERVAL))
        step, memory = (self.now - start) / steps, sum(task.app.memory for task in tasks)
        for since in (start + n * step for n in range(steps)):
            series.note_cpu(job, busy * step * rng.uniform(0.9, 1.1), since, since + step, step)
            held = int(memory * rng.uniform(0.85, 0.95)) // PAGE * PAGE
            series.note_memory(job, held, since + step)
        for record in job.task_records.values():
            record.seen = self.now - rng.random() * INTERVAL
            record.watched = record.seen - record.began


def watch(folder: Path, jobs: int, ranks: int = 1) -> None:
    """Make a store of watched jobs, with their events."""
    with contextlib.closing(Store(folder)) as store:
        store.pragma("synchronous = OFF")
        _Watcher(store, ranks, time.time() - 3 * DAY - jobs * SPAN / 1e6).run(jobs)


def multiply(folder: Path, seed: Path, jobs: int) -> None:
    """Make a store of copies, back from two days ago, whose ids and numbers go from 1 to `jobs`.

    The times in a copy's body stay the original's. Queries go by the rows.
    """
    with contextlib.closing(Store(seed)) as source, contextlib.closing(source.reader()) as reader:
        originals, commit = (
            sorted(map(load_job, reader.recent_jobs(0)), key=lambda j: j.number),
            Commit(),
        )
        for job in originals:
            add_job(commit, Cluster(""), job, job.update_time, settled=True)
    rng, count = random.Random(0), len(originals)
    first = time.time() - 2 * DAY - jobs * SPAN / 1e6
    with contextlib.closing(Store(folder)) as store:
        store.pragma("synchronous = OFF")
        for start in range(0, jobs + 1, blocks.BLOCK):
            copies = Commit(facts={"jobCount": jobs, "began": first - DAY})
            for number in range(max(1, start), min(start + blocks.BLOCK, jobs + 1)):
                job, stored = originals[number % count], commit.settled_jobs[number % count]
                shift = int(first + number * SPAN / 1e6 - job.first_seen)
                rows = copies.rows[number] = [
                    _shifted(r, number, shift, rng) for r in commit.rows[job.number]
                ]
                body = body_of(replace(job, number=number, job_id=str(number)))
                stored = stored._replace(
                    number=number,
                    job_id=str(number),
                    first_seen=rows[0].first_seen,
                    kept_from=(stored.kept_from or 0) + shift,
                    body=body,
                )
                copies.settled_jobs.append(stored)
            copies.settled_jobs.sort(key=lambda row: row.kept_from or 0)
            store.commit(copies)
            store.compact(0)


def _shifted(row: Row, number: int, shift: int, rng: random.Random) -> Row:
    fields = {n: t + shift for n in (*_TIMES, "measured", "series_start") if (t := getattr(row, n))}
    if "_" in (row.name or ""):
        fields["name"] = f"{row.name}{rng.getrandbits(16):x}"
    return row._replace(number=number, job_id=str(number), **fields)
