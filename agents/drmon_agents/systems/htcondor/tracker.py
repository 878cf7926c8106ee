"""Tracks one schedd's jobs from poll to poll, so that the end of each run is reported once."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from drmon_agents.systems.htcondor import endings
from drmon_agents.systems.htcondor.endings import Baseline
from drmon_agents.systems.htcondor.parse.classads import Ad
from drmon_agents.systems.htcondor.parse.jobs import TERMINAL, Job, Status, group_ads, job_id
from drmon_agents.systems.htcondor.reports import NEXT_PROC, Reporter, proc_range
from drmon_schemas.enums import Role, SubState, Total
from drmon_schemas.jobs import SCHEDULER_SOURCE, TaskUsage
from drmon_schemas.reports import JobGone, JobReport, Report, TasksCancelled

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
        self, ads: ScheddAds, reporter: Reporter, unwatched: Collection[str], *, first: bool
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
        for job in group_ads(ads.queue, self._schedd).jobs:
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
            report = reporter.current(job)
            tracked[job.id] = TrackedJob(known.submitted, True, report, baseline)
            if job.placed:
                running.append((job, report, baseline))
        for factory in ads.factories:
            if remainder := reporter.remainder(factory, self._schedd):
                tracked[remainder.job_id] = TrackedJob(remainder.submission_time, True, remainder)
        if ads.history is None:
            tracked = self._awaiting_history() | tracked
        else:
            records += self._removed_remainders(ads.factories, left.values())
            records += self._removed_unseen_factories(ads, left.values())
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

    def _removed_remainders(self, factories: list[Ad], left: Iterable[Job]) -> list[Report]:
        """Cancels the jobs that a factory had not made when it left the queue."""
        alive = {job_id(ad.count("ClusterId") or 0, None, self._schedd) for ad in factories}
        made: dict[str, int] = {}
        for job in left:
            array = job_id(job.cluster, None, self._schedd)
            made[array] = max(made.get(array, 0), job.proc + 1)
        records: list[Report] = []
        for key, entry in self.tracked.items():
            last = entry.report
            if last and last.array_remainder and key not in alive:
                start = last.drms_specific[NEXT_PROC]
                assert isinstance(start, int)
                count = last.task_count - max(0, made.get(key, 0) - start)
                if count > 0:
                    end = start + last.task_count
                    ids = proc_range(end - count, end)
                    unmade = replace(last, task_count=count, waiting_task_ids=ids)
                    records.append(JobGone(job_id=key, cause=SubState.CANCELLED, job=unmade))
        return records

    def _removed_unseen_factories(self, ads: ScheddAds, left: Iterable[Job]) -> list[Report]:
        """Cancels the unmade jobs of a factory that came and went between two polls."""
        alive = {ad.count("ClusterId") for ad in (*ads.queue, *ads.factories)}
        made: dict[int, list[Job]] = {}
        for job in left:
            if job.ad.has("JobMaterializeDigestFile") and job.cluster not in alive:
                made.setdefault(job.cluster, []).append(job)
        records: list[Report] = []
        for cluster, jobs in made.items():
            key, ad = job_id(cluster, None, self._schedd), jobs[-1].ad
            # With a gap in the ProcIds, higher ones may be in an earlier part of the history.
            all_here = sorted(job.proc for job in jobs) == list(range(len(jobs)))
            removed = any(job.status == Status.REMOVED for job in jobs)
            total = ad.count("TotalSubmitProcs") or 0
            if key not in self.tracked and all_here and removed and len(jobs) < total:
                records.append(
                    TasksCancelled(
                        array_job_id=key,
                        task_ids=proc_range(len(jobs), total),
                        job_owner=ad.text("Owner"),
                        submission_time=ad.instant("QDate"),
                        finish_time=ad.instant("EnteredCurrentStatus"),
                    )
                )
        return records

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
