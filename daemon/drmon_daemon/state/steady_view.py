"""A running job's summary, kept so that only what samples and the clock move is worked out again.

It gives what job_view.py gives, for as long as the job's steady tally stands.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from drmon_daemon.state.bounds import MAX_SECONDS
from drmon_daemon.state.cluster import Cluster, slots_by_machine
from drmon_daemon.state.crew import FIGURES, WIDTH
from drmon_daemon.state.figures.coverage import SampleCoverage
from drmon_daemon.state.figures.totals import UsageTotals
from drmon_daemon.state.model import Job
from drmon_daemon.state.steady import Steady, renewed_from
from drmon_daemon.state.views.gpus import job_gpus
from drmon_daemon.state.views.job import progress
from drmon_schemas.base import MAX_COUNT
from drmon_schemas.jobs import JobSummary

_COLUMNS = [slice(place, None, WIDTH) for place in range(len(FIGURES))]


class Renewal(NamedTuple):
    summary: JobSummary
    #: Without its tasks, unless they were asked for.
    usage: UsageTotals
    #: Of each run of each crew.
    cpu_times: Sequence[float]
    memory: Sequence[int | None]
    run_queue_waits: Sequence[float | None]


class SteadyView:
    __slots__ = ("_job", "_machines", "_mixed", "_steady", "_summary", "_throttled", "watch")

    def __init__(self, job: Job, steady: Steady, summary: JobSummary) -> None:
        """`steady` has runs, and `summary` was made from it."""
        self._job, self._steady, self._summary = job, steady, summary
        self._machines = list(slots_by_machine(job))
        self.watch = SampleCoverage(job, steady.crews.values())
        #: Its hosts differ in speed, so that each task's CPU time has a weight of its own.
        self._mixed = any(len(set((a.ratings or {}).values())) > 1 for a in job.attempts)
        live = set(steady.places)
        others = [task for place, task in enumerate(steady.totals.tasks) if place not in live]
        self._throttled = sum([task.throttled_time or 0.0 for task in others])

    def renewed(self, cluster: Cluster, now: float, *, with_tasks: bool) -> Renewal | None:
        """Null if the job is no longer steady in the same way, or may be idle on a host."""
        job, steady, old, machines = self._job, self._steady, self._summary, self._machines
        if cluster.steady_of(job) is not steady or old.idle_machines:
            return None
        for idle in filter(None, map(cluster.idle_jobs.get, machines)):
            if job.job_id in idle:
                return None
        rows = []
        for crew in steady.crews.values():
            rows += crew.figures()
        columns = list(map(rows.__getitem__, _COLUMNS))
        cpu, *_, throttled, memory, virtual, cache, shared, swap, processes, waits = columns
        if 0 in processes:
            return None
        live = []
        if with_tasks or self._mixed:
            steady.catch_up()
            live = [record.usage for record in steady.runs]
        usage = renewed_from(job, steady, live, columns)
        attempts = old.attempts.copy()
        attempts[-1] = replace(attempts[-1], cpu_time=usage.cpu_times[len(attempts) - 1])
        near_gpus = old.allocated_gpus or old.gpus or any(map(cluster.gpu_readings.get, machines))
        counts = old.oom_kills, old.throttled_time
        summary = replace(
            old,
            **progress(cluster, job, usage, attempts, now, counts, self.watch),
            memory=_total(memory),
            virtual_memory=_total(virtual),
            cache_memory=_total(cache),
            shared_memory=_total(shared),
            swap=_total(swap),
            processes=_total(processes),
            throttled_time=None
            if old.throttled_time is None
            else min(sum(filter(None, throttled), self._throttled), MAX_SECONDS),
            gpus=job_gpus(cluster, job) if near_gpus else old.gpus,
        )
        return Renewal(summary, usage, cpu, memory, waits)


def _total(column: Sequence[Any]) -> int | None:
    """Null if any part is."""
    if column[0] is None:
        return None
    try:
        total: int = sum(column)
    except TypeError:
        return None
    return total if total < MAX_COUNT else MAX_COUNT
