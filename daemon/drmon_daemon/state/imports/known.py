"""The jobs that one batch can touch: those in memory, and those that it needs from the store."""

from collections import defaultdict
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.imports.identity import span_of
from drmon_daemon.state.model import Job
from drmon_schemas.history import PastJob, Span
from drmon_schemas.reports import JobReport
from drmon_schemas.topics import Sender

#: An array's id and a task's number.
Task = tuple[str, int]


class Outcome(Enum):
    ADDED = auto()
    COMPLETED = auto()
    KNOWN = auto()


class Needed(NamedTuple):
    #: Each id, with the time of one of its records.
    ids: dict[str, float]
    tasks: set[Task]


def needed_for(jobs: Iterable[PastJob]) -> Needed:
    ids, tasks = {}, set()
    for past in jobs:
        ids[past.job_id] = past.records[-1].finish_time or 0.0
        for record in past.records:
            if (report := getattr(record, "job", None)) and report.array_job_id:
                ids.setdefault(report.array_job_id, record.finish_time or 0.0)
                tasks.add(task_of(report))
    return Needed(ids, {task for task in tasks if task})


def task_of(report: JobReport | None) -> Task | None:
    if report and report.array_job_id and report.array_task_id is not None:
        return report.array_job_id, report.array_task_id
    return None


class Known:
    def __init__(
        self, cluster: Cluster, sender: Sender, stored: Iterable[Job], now: float, horizon: float
    ) -> None:
        """Retention has reached `horizon`, so a job that ended earlier is kept from now on."""
        self.cluster, self.sender, self.now, self._horizon = cluster, sender, now, horizon
        self._by_id: dict[str, list[Job]] = defaultdict(list)
        #: A saved file may not give the id that a task ran under.
        self._by_task: dict[Task | None, list[Job]] = defaultdict(list)
        self._spans: dict[int, Span] = {}
        for job in stored:
            self.add(cluster.jobs.get(job.number) or job, task_of(job.report))

    def add(self, job: Job, task: Task | None = None) -> None:
        if task:
            self._by_task[task].append(job)
        if not self.in_memory(job):
            self._by_id[job.job_id].append(job)

    def in_memory(self, job: Job) -> bool:
        return job.number in self.cluster.jobs

    def with_id(self, job_id: str, task: Task | None = None) -> list[Job]:
        found = (*self.cluster.jobs.with_id(job_id), *self._by_id.get(job_id, ()))
        return [*found, *(j for j in self._by_task.get(task, ()) if j.job_id != job_id)]

    def span(self, job: Job) -> Span:
        """Kept until the job is saved, since one id can have thousands of jobs."""
        if job.number not in self._spans or self.in_memory(job):
            self._spans[job.number] = span_of(job)
        return self._spans[job.number]

    def new_number(self) -> int:
        self.cluster.jobs.has_batch_jobs = True
        return self.cluster.jobs.next_number()

    def save_quietly(self, job: Job, closed: float) -> None:
        job.imported, job.kept_from = True, self.now if closed < self._horizon else None
        self.cluster.changes.jobs[job.number] = job
        self._spans.pop(job.number, None)
