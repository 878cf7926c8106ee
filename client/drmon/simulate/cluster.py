"""The simulated cluster. Its jobs wait, start and end, and fill the agents' outboxes. No I/O."""

import heapq
import itertools
import random
from collections import Counter
from collections.abc import Iterator

from drmon.simulate.applications import DEFAULT_WALLCLOCK
from drmon.simulate.hosts import Host, Task, host_name
from drmon.simulate.jobs import SUCCESS, TIMEOUT, Job, random_end
from drmon.simulate.outbox import Outbox
from drmon.simulate.partitions import Partition, make_partitions, reservations
from drmon.simulate.settings import SimulateSettings
from drmon.simulate.totals import Totals
from drmon_schemas import reports
from drmon_schemas.reports import AttemptEnd, Report
from drmon_schemas.resources import QueueInfo

HELD_SHARE = 0.03
#: The jobs that are waiting at the start were submitted within this many seconds.
FIRST_WAIT = 7200.0
#: The shortest attempt that may be requeued. The daemon tells attempts apart by their start times.
SHORTEST_REQUEUED = 5.0


class Cluster:
    def __init__(self, settings: SimulateSettings, now: float) -> None:
        self.totals = Totals()
        self.hosts = [Host(host_name(number)) for number in range(1, settings.hosts + 1)]
        #: The scheduler agent's outbox.
        self.outbox = Outbox()
        #: Hosts that may have unconfirmed records. The sender removes those that have none.
        self.with_records: set[Host] = set()
        self._rng = random.Random(settings.seed)
        self._partitions = make_partitions(settings, self.hosts, self._rng)
        self._reservations = reservations(self._partitions, self.hosts, now, settings.duration)
        # Ids start from the clock, so that a second run does not reuse the first run's.
        self._ids = itertools.count(int(now * 10) % 900_000 * 1000 + 100_000_000)
        self._order = itertools.count()
        #: The running jobs, as a heap ordered by end time.
        self._running: list[tuple[float, int, Job, Partition, AttemptEnd]] = []
        self._ended_cpu_time = 0.0
        for partition in self._partitions:
            self._populate(partition, now)
        # The first listing will report all of these jobs.
        self.outbox.records.clear()

    def list_everything(self) -> None:
        self.totals.listings += 1
        self.outbox.records.extend(self._listing())

    def end_a_job(self, now: float) -> None:
        """End the next job that is due, after any earlier requeues, and start jobs that fit."""
        while True:
            _, _, job, partition, end = heapq.heappop(self._running)
            if not end.final and now - job.started < SHORTEST_REQUEUED:
                end = SUCCESS
            self._end(job, partition, end, now)
            self._dispatch(partition, now)
            if end.final:
                return

    def count(self) -> Totals:
        totals, tasks = self.totals, [task for host in self.hosts for task in host.tasks.values()]
        totals.running_jobs, totals.running_tasks = len(self._running), len(tasks)
        waiting = (job for partition in self._partitions for job in partition.waiting)
        totals.waiting_jobs = sum(job.waiting_tasks or 1 for job in waiting)
        totals.cpu_time = round(self._ended_cpu_time + sum(task.cpu_time for task in tasks), 2)
        outboxes = [self.outbox, *(host.outbox for host in self.hosts)]
        totals.records = sum(outbox.confirmed for outbox in outboxes)
        totals.records_unconfirmed = sum(len(outbox.records) for outbox in outboxes)
        return totals

    def _listing(self) -> Iterator[Report]:
        yield reports.ListingStarted()
        yield from (reports.MachineChanged(host.scheduler_view()) for host in self.hosts)
        slots: Counter[str] = Counter()
        for host in self.hosts:
            slots.update(dict.fromkeys(host.queues, host.slots))
        for name, count in slots.items():
            queue = QueueInfo(name=name, slots=count, wallclock_limit=DEFAULT_WALLCLOCK)
            yield reports.QueueChanged(queue)
        yield from map(reports.ReservationChanged, self._reservations)
        yield from (reports.JobChanged(entry[2].report()) for entry in self._running)
        yield from (reports.JobChanged(job.report()) for p in self._partitions for job in p.waiting)
        yield reports.ListingEnded()

    def _populate(self, partition: Partition, now: float) -> None:
        """Fill the partition as on a busy cluster, with each job partly through its run."""
        earliest = now - 2 * max(app.run_time for app in partition.apps)
        while partition.running < partition.quota:
            if not partition.waiting:
                self._submit(partition, earliest - self._rng.uniform(0, FIRST_WAIT))
            job = self._next_job(partition)
            self._start(job, partition, now - self._rng.uniform(0, 0.8) * job.app.run_time)
        count = partition.waiting_quota - len(partition.waiting)
        for index in range(count):
            self._submit(partition, now - FIRST_WAIT * (1 - index / count))

    def _dispatch(self, partition: Partition, now: float) -> None:
        while partition.running < partition.quota:
            if not partition.waiting:
                self._submit(partition, now)
            self._start(self._next_job(partition), partition, now)
        while len(partition.waiting) < partition.waiting_quota:
            self._submit(partition, now)

    def _submit(self, partition: Partition, now: float) -> None:
        job = Job(str(next(self._ids)), self._rng.choice(partition.apps), float(int(now)))
        if partition.arrays:
            job.array_id, job.waiting_tasks = job.job_id, self._rng.randrange(5, 50)
            job.array_size = job.waiting_tasks
        else:
            job.held = self._rng.random() < HELD_SHARE
        partition.waiting.append(job)
        self._changed(job)

    def _next_job(self, partition: Partition) -> Job:
        first = partition.waiting[0]
        if not first.waiting_tasks:
            first.held = False
            return partition.waiting.popleft()
        task = first.next_task()
        if first.waiting_tasks:
            self._changed(first)
        else:
            self.outbox.records.append(reports.JobGone(job_id=partition.waiting.popleft().job_id))
        return task

    def _start(self, job: Job, partition: Partition, now: float) -> None:
        app, rng = job.app, self._rng
        job.started = max(job.submitted, int(now * 100) / 100)
        job.cores = [partition.free.popleft() for _ in range(app.tasks)]
        peers = Counter(core.host for core in job.cores)
        for rank, (host, cpu) in enumerate(job.cores):
            busy = app.busy * rng.uniform(0.9, 0.97)
            host.tasks[cpu] = Task(app, job.started, busy, peers[host], job.fixed_usage(rank))
        partition.running += app.tasks
        length, end = app.run_time * rng.uniform(0.8, 1.2), random_end(rng)
        if (limit := app.limits.wallclock_limit) and length > limit:
            length, end = limit, TIMEOUT
        entry = (job.started + length, next(self._order), job, partition, end)
        heapq.heappush(self._running, entry)
        self._changed(job)

    def _end(self, job: Job, partition: Partition, end: AttemptEnd, now: float) -> None:
        usages = []
        for host, cpu in job.cores:
            task = host.tasks.pop(cpu)
            usages.append(task.usage(now, final=True))
            self._ended_cpu_time += task.cpu_time
            host.outbox.records.append(reports.TaskEnded(usages[-1]))
            self.with_records.add(host)
        self.outbox.records.append(job.accounting(end, usages, now))
        partition.free.extend(job.cores)
        partition.running -= len(job.cores)
        job.cores, job.attempts = [], job.attempts + 1
        if end.final:
            self.totals.done += end is SUCCESS
            self.totals.failed += end is not SUCCESS
            self.outbox.records.append(reports.JobGone(job_id=job.job_id))
        else:
            self.totals.requeues += 1
            partition.waiting.insert(1, job)
            self._changed(job)

    def _changed(self, job: Job) -> None:
        self.outbox.records.append(reports.JobChanged(job.report()))
