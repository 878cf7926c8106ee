"""Turns saved job ads into the records that the agent would send."""

import re

from msgspec.structs import replace

from drmon_agents.scheduler.redaction import NOTHING
from drmon_agents.systems.decoded import Decoded, Stated
from drmon_agents.systems.htcondor import endings
from drmon_agents.systems.htcondor.endings import Counted
from drmon_agents.systems.htcondor.parse.classads import Ad
from drmon_agents.systems.htcondor.parse.jobs import (
    ACTIVE,
    Job,
    Status,
    Universe,
    job_id,
    jobs_in,
    schedd_in,
)
from drmon_agents.systems.htcondor.parse.machines import Pool
from drmon_agents.systems.htcondor.reports import Reporter
from drmon_schemas.enums import JobState, Total
from drmon_schemas.reports import Accounting, JobChanged, JobGone, Report
from drmon_schemas.resources import MachineInfo

_STATUSES = frozenset(Status)
_WITH_JOB = frozenset({"Busy", "Suspended", "Retiring", "Vacating", "Killing"})


def read_jobs(ads: list[Ad], pool: Pool) -> Decoded:
    by_schedd: dict[str | None, list[Ad]] = {}
    for ad in ads:
        by_schedd.setdefault(schedd_in(ad), []).append(ad)
    reporter = Reporter(pool, NOTHING, None)
    found = Decoded()
    for schedd, own in by_schedd.items():
        for job in jobs_in(own, schedd):
            found.records.extend(_with_resident_size(r, job) for r in _records(job, reporter))
            found.stated[job.id] = _stated(job, reporter)
        remainders = (reporter.remainder(ad, schedd) for ad in own if not ad.has("ProcId"))
        found.records.extend(map(JobChanged, filter(None, remainders)))
    return found


def _records(job: Job, reporter: Reporter) -> list[Report]:
    if job.over:
        return endings.job_ended(job, Counted(), reporter)
    if _is_active(job):
        return [JobChanged(reporter.latest_run(job))]
    report = reporter.waiting(job)
    if job.status not in _STATUSES:
        report.job_state = JobState.UNDETERMINED
        report.annotation = f"JobStatus {job.status} is not known"
    return [*endings.run_ended(job, Counted(), reporter), JobChanged(report)]


def _is_active(job: Job) -> bool:
    """-attributes may have left out the host and the times, so the status alone is enough."""
    return job.status in ACTIVE or job.placed


def _with_resident_size(record: Report, job: Job) -> Report:
    """It changes by itself, so the agent's reports leave it out."""
    if job.peak_resident and isinstance(record, Accounting | JobChanged | JobGone) and record.job:
        record.job.drms_specific["residentSetSize"] = job.peak_resident
    return record


def _stated(job: Job, reporter: Reporter) -> Stated:
    """An ad has totals for all of a job's runs, but details only of the latest."""
    cpu, peak = _cpu_time(job), reporter.peak_memory(job)
    stated = Stated(
        attempt=_attempt(job),
        dispatch_time=job.ad.instant("JobStartDate"),
        cpu_time=cpu,
        peak_memory=peak,
        floors=tuple(name for name, n in ((Total.CPU_TIME, cpu), (Total.PEAK_MEMORY, peak)) if n),
        partial=job.dispatched is not None and cpu is None,
        update_time=job.ad.instant("ServerTime"),
    )
    if job.rerun or _is_active(job) or endings.finished(job) is None:
        stated["wallclock_time"] = _wallclock_time(job)
    return stated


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


def _wallclock_time(job: Job) -> float | None:
    """RemoteWallClockTime lacks a run that goes on."""
    earlier, now = job.ad.number("RemoteWallClockTime"), job.ad.instant("ServerTime")
    if job.dispatched is None or earlier is None:
        return None
    if not _is_active(job):
        return earlier
    return earlier + max(0.0, now - (job.started or job.dispatched)) if now else None


def read_machines(pool: Pool) -> list[MachineInfo]:
    return [_with_use(machine, pool) for machine in pool.machines().values()]


def _with_use(machine: MachineInfo, pool: Pool) -> MachineInfo:
    """What the daemon would work out from the jobs."""
    slots = pool.by_machine[machine.name]
    busy = [slot for slot in slots if slot.text("Activity") in _WITH_JOB]
    # Only where the ads account for every CPU are all the busy slots among them.
    whole = machine.slots == sum(slot.count("Cpus") or 0 for slot in slots)
    known = whole and all(slot.has("Activity") for slot in slots)
    suspended = [slot for slot in busy if slot.text("Activity") == "Suspended"]
    return replace(
        machine,
        load=pool.load(machine.name),
        slots_used=_cpus(busy) if known else None,
        slots_suspended=_cpus(suspended) if known else None,
        job_ids=list(dict.fromkeys(filter(None, map(_job_in, busy)))),
    )


def _cpus(slots: list[Ad]) -> int:
    return sum(slot.count("Cpus") or 0 for slot in slots)


def _job_in(slot: Ad) -> str | None:
    found = re.search(r"#(\d{1,10})\.(\d{1,10})", slot.text("GlobalJobId") or "")
    if not found:
        return None
    parallel = slot.count("JobUniverse") == Universe.PARALLEL
    return job_id(int(found[1]), 0 if parallel else int(found[2]), schedd_in(slot))
