"""What has been reported of one schedd's jobs, so that each end is reported once."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from drmon_agents.systems.htcondor import endings
from drmon_agents.systems.htcondor.endings import Counted
from drmon_agents.systems.htcondor.parse.classads import Ad
from drmon_agents.systems.htcondor.parse.jobs import LEAVING, Job, Status, job_id, jobs_in
from drmon_agents.systems.htcondor.reports import NEXT_PROC, Reporter, procs
from drmon_schemas.enums import Role, SubState, Total
from drmon_schemas.jobs import SCHEDULER_SOURCE, TaskUsage
from drmon_schemas.reports import JobGone, JobReport, Report, TasksCancelled

#: Bounds what is kept for a schedd whose history can never be read.
MOST_AWAITED = 100_000


class Entry(Struct, frozen=True, array_like=True, gc=False):
    #: Tells the job from an earlier one with its id, as after the loss of a spool.
    submitted: float | None
    #: The daemon has it as waiting or running.
    listed: bool = False
    #: What was last said of a listed job. Only a remainder's outlasts the agent.
    report: JobReport | None = None
    counted: Counted = Counted()
    ended: bool = False


class Answer(NamedTuple):
    """Read in this order, so that a job which leaves meanwhile is in two of them, not in none."""

    queue: list[Ad]
    factories: list[Ad]
    #: Oldest first. None if it could not be read.
    history: list[Ad] | None


class Outcome(NamedTuple):
    records: list[Report]
    usage: list[TaskUsage]


class AttemptTracker:
    def __init__(self, schedd: str, entries: dict[str, Entry]) -> None:
        self._schedd = schedd
        self.entries = entries
        #: By job id and dispatch time: the CPU time that the ad had when that run was first seen.
        self._first_cpu: dict[tuple[str, float | None], float | None] = {}

    def update(
        self,
        answer: Answer,
        reporter: Reporter,
        unwatched: Collection[str],
        *,
        first: bool,
    ) -> Outcome:
        """`first`: the schedd is new to us."""
        records: list[Report] = []
        entries: dict[str, Entry] = {}
        running = []
        left = {
            (job.id, job.ad.instant("QDate")): job
            for job in jobs_in(answer.history or (), self._schedd)
        }
        for job in left.values():
            # It has left the queue, even if its ad still names a host.
            if job.status in LEAVING and not (known := self._known(job)).ended:
                records += endings.job_ended(job, known.counted, reporter)
        records += endings.removed_by_later_ads(answer.history or (), self._schedd)
        for job in jobs_in(answer.queue, self._schedd):
            known = self._known(job)
            if (job.id, known.submitted) in left:
                continue
            if job.over:
                if not known.ended and not first:
                    records += endings.job_ended(job, known.counted, reporter)
                entries[job.id] = Entry(known.submitted, ended=True)
                continue
            counted = known.counted
            # A held job keeps its host until its processes have gone, and its figures are final.
            waits = not job.placed and not job.ad.has("RemoteHost")
            if waits and (ends := endings.run_ended(job, counted, reporter)):
                records += ends
                counted = Counted.of(job)
            report = reporter.now(job)
            entries[job.id] = Entry(known.submitted, True, report, counted)
            if job.placed:
                running.append((job, report, counted))
        for factory in answer.factories:
            if remainder := reporter.remainder(factory, self._schedd):
                entries[remainder.job_id] = Entry(remainder.submission_time, True, remainder)
        if answer.history is None:
            entries = self._awaiting_history() | entries
        else:
            records += self._removed_remainders(answer.factories, left.values())
            records += self._removed_unseen(answer, left.values())
        self.entries = entries
        return Outcome(records, self._usage(running, reporter, unwatched))

    def _known(self, job: Job) -> Entry:
        entry, submitted = self.entries.get(job.id), job.ad.instant("QDate")
        return entry if entry and entry.submitted == submitted else Entry(submitted)

    def _awaiting_history(self) -> dict[str, Entry]:
        """What a late history must not report again."""
        kept = [
            (key, replace(entry, listed=False, report=None))
            for key, entry in self.entries.items()
            if entry.ended or entry.counted.dispatched
        ]
        return dict(kept[-MOST_AWAITED:])

    def _removed_remainders(self, factories: list[Ad], left: Iterable[Job]) -> list[Report]:
        """Factories that have gone without making all their jobs."""
        alive = {job_id(ad.count("ClusterId") or 0, None, self._schedd) for ad in factories}
        made: dict[str, int] = {}
        for job in left:
            array = job_id(job.cluster, None, self._schedd)
            made[array] = max(made.get(array, 0), job.proc + 1)
        records: list[Report] = []
        for key, entry in self.entries.items():
            last = entry.report
            if last and last.array_remainder and key not in alive:
                start = last.drms_specific[NEXT_PROC]
                assert isinstance(start, int)
                count = last.task_count - max(0, made.get(key, 0) - start)
                if count > 0:
                    end = start + last.task_count
                    ids = procs(end - count, end)
                    unmade = replace(last, task_count=count, waiting_task_ids=ids)
                    records.append(JobGone(job_id=key, cause=SubState.CANCELLED, job=unmade))
        return records

    def _removed_unseen(self, answer: Answer, left: Iterable[Job]) -> list[Report]:
        """The same for factories that no poll showed."""
        alive = {ad.count("ClusterId") for ad in (*answer.queue, *answer.factories)}
        made: dict[int, list[Job]] = {}
        for job in left:
            if job.ad.has("JobMaterializeDigestFile") and job.cluster not in alive:
                made.setdefault(job.cluster, []).append(job)
        records: list[Report] = []
        for cluster, jobs in made.items():
            key, ad = job_id(cluster, None, self._schedd), jobs[-1].ad
            # Otherwise a later job may have left before this part of the history.
            all_here = sorted(job.proc for job in jobs) == list(range(len(jobs)))
            removed = any(job.status == Status.REMOVED for job in jobs)
            total = ad.count("TotalSubmitProcs") or 0
            if key not in self.entries and all_here and removed and len(jobs) < total:
                records.append(
                    TasksCancelled(
                        array_job_id=key,
                        task_ids=procs(len(jobs), total),
                        job_owner=ad.text("Owner"),
                        submission_time=ad.instant("QDate"),
                        finish_time=ad.instant("EnteredCurrentStatus"),
                    )
                )
        return records

    def _usage(
        self,
        running: list[tuple[Job, JobReport, Counted]],
        reporter: Reporter,
        unwatched: Collection[str],
    ) -> list[TaskUsage]:
        usage, first_cpu = [], {}
        for job, report, counted in running:
            if (cpu := endings.own_cpu(job, counted)) is None or not report.allocated_machines:
                continue
            key, machine = (job.id, job.dispatched), report.allocated_machines[0].machine_name
            first_cpu[key] = self._first_cpu.get(key, job.run_cpu)
            fresh = job.reported_in or job.run_cpu != first_cpu[key]
            # Docker's processes are not the starter's, so no host agent measures them.
            if (
                fresh
                and endings.measured(cpu)
                and (machine in unwatched or job.ad.flag("WantDocker"))
            ):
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
                        start_time=job.dispatched,
                    )
                )
        self._first_cpu = first_cpu
        return usage
