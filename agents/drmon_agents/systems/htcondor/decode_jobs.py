"""Saved job ads as jobs. An ad tells of the latest run, and has totals for all of them."""

from msgspec.structs import replace

from drmon_agents.scheduler.redaction import NOTHING
from drmon_agents.systems.htcondor import endings
from drmon_agents.systems.htcondor.parse.classads import Ad
from drmon_agents.systems.htcondor.parse.jobs import ACTIVE, Job, Status, jobs_in, schedd_in
from drmon_agents.systems.htcondor.parse.machines import Pool
from drmon_agents.systems.htcondor.reports import Reporter
from drmon_schemas.enums import JobState, SubState, Total
from drmon_schemas.jobs import JobFacts, JobInfo
from drmon_schemas.reports import JobReport

_AGAIN = {JobState.QUEUED: JobState.REQUEUED, JobState.QUEUED_HELD: JobState.REQUEUED_HELD}
_STATUSES = frozenset(Status)


def read_jobs(ads: list[Ad], pool: Pool) -> list[JobInfo]:
    by_schedd: dict[str | None, list[Ad]] = {}
    for ad in ads:
        by_schedd.setdefault(schedd_in(ad), []).append(ad)
    reporter = Reporter(pool, NOTHING, None)
    found = []
    for schedd, own in by_schedd.items():
        found += [_job(job, reporter) for job in jobs_in(own, schedd)]
        remainders = (reporter.remainder(ad, schedd) for ad in own if not ad.has("ProcId"))
        found += map(_info, filter(None, remainders))
    return found


def _info(report: JobReport) -> JobInfo:
    facts = {name: getattr(report, name) for name in JobFacts.__struct_fields__}
    return JobInfo(**facts, job_uid=f"{report.job_id}-{report.submission_time or 0:.0f}")


def _job(job: Job, reporter: Reporter) -> JobInfo:
    ad = job.ad
    # -attributes may have left out the host and the times, so here the status alone decides.
    active = job.status in ACTIVE or job.placed
    ran_last = active or (job.over and endings.ended_running(job))
    info = _info(reporter.latest_run(job) if ran_last else reporter.waiting(job))
    cpu, peak = _cpu_time(job), reporter.peak_memory(job)
    resident = {"residentSetSize": job.peak_resident} if job.peak_resident else {}
    info = replace(
        info,
        dispatch_time=ad.instant("JobStartDate"),
        attempt=_attempt(job),
        wallclock_time=_wallclock_time(job, active),
        cpu_time=cpu,
        peak_memory=peak,
        floors=tuple(name for name, n in ((Total.CPU_TIME, cpu), (Total.PEAK_MEMORY, peak)) if n),
        drms_specific=info.drms_specific | resident,
        partial=job.dispatched is not None and cpu is None,
        update_time=ad.instant("ServerTime"),
    )
    if job.status not in _STATUSES:
        note = f"JobStatus {job.status} is not known"
        return replace(info, job_state=JobState.UNDETERMINED, annotation=note)
    if job.over:
        return _ended(job, info)
    if job.dispatched and info.job_state in _AGAIN:
        return replace(info, job_state=_AGAIN[info.job_state])
    return info


def _ended(job: Job, info: JobInfo) -> JobInfo:
    end = endings.final_end(job)
    cause = end.cause or (SubState.NONZERO_EXIT if end.exit_status else None)
    state = JobState.FAILED if cause else JobState.DONE
    note = end.annotation
    if not cause and end.exit_status is None:
        state, cause, note = JobState.UNDETERMINED, SubState.NO_END_RECORD, "it has no ExitCode"
    waited = job.status == Status.REMOVED and not endings.ended_running(job)
    return replace(
        info,
        job_state=state,
        job_sub_state=cause,
        annotation=note,
        exit_status=end.exit_status,
        terminating_signal=end.terminating_signal,
        finish_time=job.ad.instant("EnteredCurrentStatus") if waited else endings.finished(job),
    )


def _attempt(job: Job) -> int | None:
    if job.dispatched is None or not job.rerun:
        return None if job.dispatched is None else 1
    if job.ad.instant("JobLastStartDate") == job.ad.instant("JobStartDate"):
        return 2
    # The two counts differ after a reconnection or a failed start, and neither says which.
    starts = job.ad.count("NumJobStarts")
    return starts if job.reported_in and starts else None


def _cpu_time(job: Job) -> float | None:
    if job.dispatched is None or not job.reported_in:
        return None
    return endings.measured(job.total_cpu if job.rerun else job.run_cpu)


def _wallclock_time(job: Job, active: bool) -> float | None:
    """RemoteWallClockTime lacks a run that goes on."""
    earlier, now = job.ad.number("RemoteWallClockTime"), job.ad.instant("ServerTime")
    if job.dispatched is None or earlier is None:
        return None
    if not active:
        return earlier
    return earlier + max(0.0, now - job.dispatched) if now else None
