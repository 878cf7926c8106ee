"""Makes a `JobReport` of a job, or of the jobs that a factory has yet to materialise.

A report has no planned duration, since HTCondor matches jobs to what is free now.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from posixpath import basename

from msgspec.structs import replace

from drmon_agents.scheduler.redaction import Redaction
from drmon_agents.scheduler.setting_history import Period, possible
from drmon_agents.systems.htcondor import directives
from drmon_agents.systems.htcondor.parse import allocation
from drmon_agents.systems.htcondor.parse.classads import Ad
from drmon_agents.systems.htcondor.parse.jobs import ON_SCHEDD_HOST, Job, Status, Universe, job_id
from drmon_agents.systems.htcondor.parse.machines import Pool
from drmon_agents.systems.htcondor.parse.template import MIB, template, total_request
from drmon_schemas.base import Value
from drmon_schemas.enums import JobState, Origin, SubState
from drmon_schemas.jobs import Origins
from drmon_schemas.reports import JobReport
from drmon_schemas.resources import Limits, SlotInfo
from drmon_schemas.task_ids import task_ids_text

FACTORY_ATTRIBUTES = (
    *("ClusterId", "Owner", "QDate", "JobBatchName", "JobDescription", "Cmd", "RequestCpus"),
    *("TotalSubmitProcs", "JobMaterializeNextProcId", "JobMaterializePaused"),
    "JobMaterializePauseReason",
)
#: In a remainder's `drmsSpecific`: the ProcId of its first job.
NEXT_PROC = "nextProcId"
_PAUSES: dict[int | None, SubState] = {-1: SubState.ERROR, 1: SubState.HOLD}
_NO_MORE_ITEMS, _CLUSTER_REMOVED = 2, 3
_UNIVERSES: dict[int | None, str] = {kind: kind.name.lower() for kind in Universe}
#: A partitionable slot rounds each request up to a multiple of this many MiB, by default.
_QUANTUM = 128
#: condor_submit's default in older releases. No user would type this, so it counts as inherited.
_OLD_DEFAULT = "ifthenelse(memoryusage=!=undefined,memoryusage,(imagesize+1023)/1024)"


@dataclass(frozen=True)
class Reporter:
    """Holds what one schedd's reports need besides the ads."""

    pool: Pool
    redaction: Redaction
    schedd_host: str | None
    #: The history of the schedd's JOB_DEFAULT_REQUESTMEMORY.
    default_memory: tuple[Period[str], ...] = ()

    def waiting(self, job: Job) -> JobReport:
        """The job as queued or held, whatever its status."""
        ad = job.ad
        held = job.status == Status.HELD
        in_array, total = job.in_array, ad.count("TotalSubmitProcs") or 0
        asked = template(job, self.redaction)
        origin = _request_origin(job, self.default_memory)
        memory = asked.memory_limit if job.takes_slots else None
        origins = Origins(
            wallclock_limit=Origin.DECLARED if asked.wallclock_limit else None,
            memory_limit=origin,
            planned_memory=origin if memory else None,
        )
        return JobReport(
            job_id=job.id,
            job_name=_name(ad),
            job_owner=ad.text("Owner"),
            job_state=JobState.QUEUED_HELD if held else JobState.QUEUED,
            job_sub_state=job.hold_cause if held else None,
            annotation=job.reason("HoldReason") if held else None,
            queue_name=job.schedd,
            slots=total_request(job, "RequestCpus") if job.takes_slots else 0,
            submission_machine=self.schedd_host,
            submission_time=job.submission_time,
            array_job_id=job.array_id if in_array else None,
            array_task_id=job.proc if in_array else None,
            array_task_ids=proc_range(0, total) if in_array and job.proc < total else None,
            directives=directives.job_forms(job),
            current=asked,
            planned_memory=memory,
            origins=None if origins == Origins() else origins,
            restarted=job.dispatch_time is not None,
            drms_specific=_drms_specific(job, held),
        )

    def latest_run(self, job: Job) -> JobReport:
        """The job as in its latest run, even if that has ended."""
        machines = allocation.machines(job, self.pool)
        if job.universe in ON_SCHEDD_HOST and self.schedd_host:
            machines = [SlotInfo(self.schedd_host, 0)]
        shares = [share.slots for share in machines]
        removed = job.status == Status.REMOVED
        report = _with_slot_memory(self.waiting(job), job)
        # A parallel job's request can be far below the sum of its slots.
        fallback = None if job.parallel and shares else report.slots
        return replace(
            report,
            job_state=JobState.SUSPENDED if job.status == Status.SUSPENDED else JobState.RUNNING,
            job_sub_state=SubState.DELETING if removed else None,
            annotation=job.reason("RemoveReason") if removed else None,
            slots=sum(filter(None, shares)) if shares and None not in shares else fallback,
            allocated_machines=machines,
            allocated_gpus=allocation.gpus(job, self.pool) if job.placed else [],
            dispatch_time=job.dispatch_time,
            start_time=job.start_time,
            enforced=Limits(wallclock_limit=_enforced_wallclock(job)),
            restarted=job.rerun,
        )

    def peak_memory(self, job: Job) -> int | None:
        """ResidentSetSize, only where it is a true lower bound for the latest run.

        With no cgroup it counts mapped files, and shared pages once for each process. With one,
        it includes page cache before 24.0.3 and 24.3.0. It is never reset for a new run.
        """
        if job.rerun or not job.in_cgroup or not job.slot_names:
            return None
        release = self.pool.release(self.pool.machine_of(job.slot_names[0]))
        return job.peak_resident if release >= (24, 3) or (24, 0, 3) <= release < (24, 1) else None

    def remainder(self, factory: Ad, schedd: str | None) -> JobReport | None:
        """The jobs that a factory has yet to make.

        The report has no template: each job's may differ, which would look like an alteration.
        """
        cluster, total = factory.count("ClusterId"), factory.count("TotalSubmitProcs")
        made = factory.count("JobMaterializeNextProcId") or 0
        mode = factory.signed("JobMaterializePaused")
        if cluster is None or total is None or total <= made or mode == _NO_MORE_ITEMS:
            return None
        pause = _PAUSES.get(mode)
        return JobReport(
            job_id=job_id(cluster, None, schedd),
            job_name=_name(factory),
            job_owner=factory.text("Owner"),
            job_state=JobState.QUEUED_HELD if pause else JobState.QUEUED,
            job_sub_state=SubState.DELETING if mode == _CLUSTER_REMOVED else pause,
            annotation=factory.text("JobMaterializePauseReason") if pause else None,
            queue_name=schedd,
            slots=factory.count("RequestCpus"),
            submission_machine=self.schedd_host,
            submission_time=factory.instant("QDate"),
            array_job_id=job_id(cluster, None, schedd),
            array_remainder=True,
            array_task_ids=proc_range(0, total),
            waiting_task_ids=proc_range(made, total),
            task_count=total - made,
            held_task_count=total - made if pause else 0,
            drms_specific={NEXT_PROC: made},
        )


def proc_range(first: int, end: int) -> str:
    """The ProcIds from `first` up to but not including `end`, as an array's task ids."""
    return task_ids_text([range(first, end)])


def _name(ad: Ad) -> str | None:
    named = ad.text("JobBatchName") or ad.text("JobDescription")
    return named or basename(ad.text("Cmd") or "") or None


def _drms_specific(job: Job, held: bool) -> dict[str, Value]:
    ad = job.ad
    dag = ad.count("DAGManJobId")
    values: dict[str, Value] = {
        "universe": _UNIVERSES.get(job.universe),
        "holdReasonCode": ad.count("HoldReasonCode") if held else None,
        "holdReasonSubCode": ad.signed("HoldReasonSubCode") if held else None,
        "dagJobId": dag and job_id(dag, 0, job.schedd),
        "dagNodeName": ad.text("DAGNodeName"),
    }
    return {key: value for key, value in values.items() if value is not None}


def _enforced_wallclock(job: Job) -> float | None:
    """The limit in seconds from the program's start, which is where the daemon counts from."""
    ad, limits = job.ad, []
    setup = job.start_time - job.dispatch_time if job.start_time and job.dispatch_time else 0
    if (duration := ad.number("AllowedJobDuration")) is not None:
        limits.append(max(0, duration - setup))
    # The shadow ignores this limit if the program started in the second of its dispatch, and
    # counts it anew from each checkpoint.
    duration = ad.number("AllowedExecuteDuration")
    if duration is not None and setup and not ad.has("SuccessCheckpointExitCode"):
        limits.append(duration)
    return min(limits, default=None)


def _request_origin(job: Job, defaults: Sequence[Period[str]]) -> Origin | None:
    """Where RequestMemory came from. `defaults` is the history of JOB_DEFAULT_REQUESTMEMORY."""
    if not (given := job.ad.source("RequestMemory")):
        return None
    if (text := _normalised(given)) == _OLD_DEFAULT:
        return Origin.INHERITED
    candidates = [_normalised(each) for each in possible(defaults, job.submission_time)]
    if text in candidates:
        return Origin.EQUALS_DEFAULT
    # HTCondor reformats expressions, so two different texts may be the same expression.
    comparable = text.isdecimal() or all(each.isdecimal() for each in candidates)
    return Origin.DECLARED if candidates and comparable else None


def _with_slot_memory(report: JobReport, job: Job) -> JobReport:
    """The report, with the memory of the latest run's slot as its plan, if the ad gives that."""
    # A parallel job's ad has the figure of one node.
    if job.parallel or not job.takes_slots or not (size := job.ad.count("MemoryProvisioned")):
        return report
    known, asked = report.origins or Origins(), job.ad.count("RequestMemory")
    # A static slot has the size that the site gave it.
    larger = asked is not None and size > math.ceil(asked / _QUANTUM) * _QUANTUM
    origin = Origin.INHERITED if larger else known.memory_limit
    return replace(report, planned_memory=size * MIB, origins=replace(known, planned_memory=origin))


def _normalised(expression: str) -> str:
    return re.sub(r"\s", "", re.sub(r"\bisnt\b", "=!=", expression.lower()))
