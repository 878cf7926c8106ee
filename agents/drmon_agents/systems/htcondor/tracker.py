"""Tracks one schedd's jobs from poll to poll, so that the end of each run is reported once."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from drmon_agents.systems.htcondor import endings
from drmon_agents.systems.htcondor.endings import Baseline
from drmon_agents.systems.htcondor.parse.classads import Ad
from drmon_agents.systems.htcondor.parse.jobs import TERMINAL, Job, Status, group_ads, job_id
from drmon_agents.systems.htcondor.reports import Reporter
from drmon_schemas.enums import Role, Total
from drmon_schemas.jobs import SCHEDULER_SOURCE, TaskUsage
from drmon_schemas.reports import JobReport, Report

#: Bounds the jobs tracked for a schedd whose history can never be read.
MAX_AWAITING_HISTORY = 100_000


class TrackedJob(Struct, frozen=True, array_like=True, gc=False):
    """Saved as an array: keep the order of the fields."""

    #: QDate. Tells the job from an earlier one with the same id, as after the loss of a spool.
    submitted: float | None
    #: The daemon has the job as waiting or running.
    listed: bool = False
    #: The latest report of a listed job. Only a remainder's is saved.
    report: JobReport | None = None
    baseline: Baseline = Baseline()
    #: The job's end has been reported.
    ended: bool = False


class ScheddAds(NamedTuple):
    """Read in this order, so that a job which ends during the poll is seen twice, not missed."""

    queue: list[Ad]
    factories: list[Ad]
    #: Oldest first. None if the history could not be read.
    history: list[Ad] | None


class ScheddUpdate(NamedTuple):
    records: list[Report]
    usage: list[TaskUsage]


class AttemptTracker:
    def __init__(self, schedd: str, tracked: dict[str, TrackedJob]) -> None:
        self._schedd = schedd
        self.tracked = tracked
        #: By job id and dispatch time: the CPU time that the ad had when that run was first seen.
        self._first_cpu: dict[tuple[str, float | None], float | None] = {}

    def update(
        self, ads: ScheddAds, reporter: Reporter, unwatched: Collection[str], first: bool
    ) -> ScheddUpdate:
        """`first` marks a schedd's first answer ever, whose ended jobs are not reported."""
        records: list[Report] = []
        tracked: dict[str, TrackedJob] = {}
        running = []
        history, orphans = group_ads(ads.history or (), self._schedd)
        left = {(job.id, job.submission_time): job for job in history}
        for job in left.values():
            # Not `job.ended`: an ad in the history may still name a host.
            if job.status in TERMINAL and not (known := self._lookup(job)).ended:
                records += endings.job_ended(job, known.baseline, reporter)
        records += [endings.removal(job) for job in orphans if job.status == Status.REMOVED]
        queue, _ = group_ads(ads.queue, self._schedd)
        for job in queue:
            if (job.id, job.submission_time) in left:
                continue
            known = self._lookup(job)
            if job.ended:
                if not known.ended and not first:
                    records += endings.job_ended(job, known.baseline, reporter)
                tracked[job.id] = TrackedJob(known.submitted, ended=True)
                continue
            baseline = known.baseline
            # A held job keeps its host until its processes exit. Only then are its figures final.
            waits = not job.placed and not job.ad.has("RemoteHost")
            if waits and (ends := endings.run_ended(job, baseline, reporter)):
                records += ends
                baseline = Baseline.of(job)
            report = reporter.latest_run(job) if job.placed else reporter.waiting(job)
            tracked[job.id] = TrackedJob(known.submitted, True, report, baseline)
            if job.placed:
                running.append((job, report, baseline))
        for factory in ads.factories:
            if remainder := reporter.remainder(factory, self._schedd):
                tracked[remainder.job_id] = TrackedJob(remainder.submission_time, True, remainder)
        if ads.history is None:
            tracked = self._awaiting_history() | tracked
        else:
            records += self._removed_factories(ads, left.values())
        self.tracked = tracked
        return ScheddUpdate(records, self._usage(running, reporter, unwatched))

    def _lookup(self, job: Job) -> TrackedJob:
        entry, submitted = self.tracked.get(job.id), job.submission_time
        return entry if entry and entry.submitted == submitted else TrackedJob(submitted)

    def _awaiting_history(self) -> dict[str, TrackedJob]:
        """The jobs with a reported end, kept so that a delayed history does not repeat it."""
        kept = [
            (key, replace(entry, listed=False, report=None))
            for key, entry in self.tracked.items()
            if entry.ended or entry.baseline.dispatch_time
        ]
        return dict(kept[-MAX_AWAITING_HISTORY:])

    def _removed_factories(self, ads: ScheddAds, left: Iterable[Job]) -> Iterator[Report]:
        """Cancels the jobs that a factory had not made when it left the queue."""
        factories, queued = (
            {job_id(ad.count("ClusterId") or 0, None, self._schedd) for ad in each}
            for each in (ads.factories, ads.queue)
        )
        made: dict[str, list[Job]] = {}
        for job in left:
            made.setdefault(job.array_id, []).append(job)
        for key, entry in self.tracked.items():
            if entry.report and entry.report.array_remainder and key not in factories:
                yield from endings.factory_left(entry.report, made.get(key, []))
        for key, jobs in made.items():
            if key not in self.tracked and key not in factories and key not in queued:
                yield from endings.unseen_factory_left(jobs)

    def _usage(
        self,
        running: list[tuple[Job, JobReport, Baseline]],
        reporter: Reporter,
        unwatched: Collection[str],
    ) -> list[TaskUsage]:
        """The queue's own figures, for the jobs that no host agent measures."""
        usage, first_cpu = [], {}
        for job, report, baseline in running:
            cpu = endings.latest_run_cpu(job, baseline)
            if cpu is None or not report.allocated_machines:
                continue
            key, machine = (job.id, job.dispatch_time), report.allocated_machines[0].machine_name
            first_cpu[key] = self._first_cpu.get(key, job.run_cpu)
            fresh = job.usage_is_current or job.run_cpu != first_cpu[key]
            # Docker's processes are not the starter's, so no host agent measures them.
            unmeasured = machine in unwatched or job.ad.flag("WantDocker")
            if fresh and unmeasured and endings.measured(cpu):
                usage.append(
                    TaskUsage(
                        job_id=job.id,
                        task_id=endings.MASTER_NODE,
                        machine_name=machine,
                        role=Role.MASTER,
                        source=SCHEDULER_SOURCE,
                        job_owner=report.job_owner,
                        cpu_time=cpu,
                        peak_memory=reporter.peak_memory(job),
                        floors=(Total.CPU_TIME, Total.PEAK_MEMORY),
                        start_time=job.dispatch_time,
                    )
                )
        self._first_cpu = first_cpu
        return usage
