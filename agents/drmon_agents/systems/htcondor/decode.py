"""`drmon decode` for the saved output of condor_q, condor_history and condor_status."""

import dataclasses
import re

from msgspec.structs import replace

from drmon_agents.scheduler.redaction import HIDE_ALL
from drmon_agents.systems.decoded import Decoded, DecodeError, Stated
from drmon_agents.systems.htcondor import endings
from drmon_agents.systems.htcondor.endings import Baseline
from drmon_agents.systems.htcondor.parse import classads, jobs
from drmon_agents.systems.htcondor.parse.classads import Ad, Parsed
from drmon_agents.systems.htcondor.parse.jobs import ACTIVE, Job, Status, Universe, schedd_in
from drmon_agents.systems.htcondor.parse.machines import Pool
from drmon_agents.systems.htcondor.reports import Reporter
from drmon_schemas.enums import JobState, Total
from drmon_schemas.reports import Accounting, JobChanged, JobGone, Report
from drmon_schemas.resources import MachineInfo

_STATUSES = frozenset(Status)
_BUSY_ACTIVITIES = frozenset({"Busy", "Suspended", "Retiring", "Vacating", "Killing"})
_ADVICE = "save the output of condor_q, condor_history or condor_status with -json or -long"


def decode(text: str) -> Decoded:
    if not text.strip():
        return Decoded(remarks=["The file is empty: so was the queue, unless the command failed."])
    ads, stray = _parse(text)
    job_ads, slots = [], []
    for number, ad in enumerate(ads, 1):
        kind = ad.text("MyType")
        if kind not in ("Job", "Machine", "Slot", None):
            raise DecodeError(f"ad {number} is of type {kind}, not a job's or a slot's; {_ADVICE}")
        if kind in ("Job", None) and ad.has("ClusterId"):
            factory = ad.has("JobMaterializeNextProcId") and not ad.has("ProcId")
            needed = ("ClusterId",) if factory else ("ClusterId", "ProcId", "JobStatus")
            if missing := [name for name in needed if ad.count(name) is None]:
                raise DecodeError(
                    f"ad {number} has no number for {' or '.join(missing)}: "
                    "it is truncated or edited, or -attributes left that out"
                )
            job_ads.append(ad)
        elif kind != "Job" and _is_slot(ad):
            slots.append(ad)
        else:
            raise DecodeError(
                f"ad {number} is neither a job's, with ClusterId, ProcId and JobStatus, nor a "
                f"slot's, with Name, Machine and SlotType; {_ADVICE}"
            )
    pool = Pool(slots)
    remarks = []
    if error_line := classads.ERROR_LINE.search("\n".join(stray)):
        remarks.append(f"it may lack jobs or machines, since it also says: {error_line[0][:200]}")
    elif stray:
        remarks.append(f"{len(stray)} line(s) are no part of an ad, such as: {stray[0][:200]}")
    if not all(map(schedd_in, job_ads)):
        remarks.append("without GlobalJobId, an id lacks the name of its schedd")
    machines = [_with_occupancy(machine, pool) for machine in pool.machines().values()]
    return dataclasses.replace(_read_jobs(job_ads, pool), machines=machines, remarks=remarks)


def _parse(text: str) -> Parsed:
    error_line = classads.ERROR_LINE.search(text)
    failure = error_line and f"the command failed: {error_line[0].strip()[:200]}"
    if classads.is_json(text):
        try:
            found = classads.parse_json(text)
        except ValueError as error:
            raise DecodeError(failure or str(error)) from None
        if failure and not found.ads:
            raise DecodeError(failure)
        if any(re.match(r'\s*("\w+":|[\]}],?$)', line) for line in found.stray):
            raise DecodeError("the JSON is damaged, or its beginning is missing")
        return found
    if what := classads.other_form(text):
        raise DecodeError(f"{what}; {_ADVICE}")
    found = classads.parse_long(text)
    if not found.ads:
        raise DecodeError(failure or f"it holds no ClassAd; {_ADVICE}")
    return found


def _is_slot(ad: Ad) -> bool:
    """Name and Machine are not enough, since every daemon's ad has them."""
    named = ad.text("Name") and ad.text("Machine")
    return bool(named) and any(map(ad.has, ("MyType", "SlotType", "Cpus", "State")))


def _read_jobs(ads: list[Ad], pool: Pool) -> Decoded:
    by_schedd: dict[str | None, list[Ad]] = {}
    for ad in ads:
        by_schedd.setdefault(schedd_in(ad), []).append(ad)
    reporter = Reporter(pool, HIDE_ALL, None)
    found = Decoded()
    for schedd, own in by_schedd.items():
        for job in jobs.group_ads(own, schedd)[0]:
            found.records.extend(_with_resident_size(r, job) for r in _records(job, reporter))
            found.stated[job.id] = _stated(job, reporter)
        remainders = (reporter.remainder(ad, schedd) for ad in own if not ad.has("ProcId"))
        found.records.extend(map(JobChanged, filter(None, remainders)))
    return found


def _records(job: Job, reporter: Reporter) -> list[Report]:
    if job.ended:
        return endings.job_ended(job, Baseline(), reporter)
    if _is_active(job):
        return [JobChanged(reporter.latest_run(job))]
    report = reporter.waiting(job)
    if job.status not in _STATUSES:
        report.job_state = JobState.UNDETERMINED
        report.annotation = f"JobStatus {job.status} is not known"
    return [*endings.run_ended(job, Baseline(), reporter), JobChanged(report)]


def _is_active(job: Job) -> bool:
    """-attributes may have left out the host and the times, so the status alone is enough."""
    return job.status in ACTIVE or job.placed


def _with_resident_size(record: Report, job: Job) -> Report:
    """The agent's reports leave the resident size out, since each change would be a record."""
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
        partial=job.dispatch_time is not None and cpu is None,
        update_time=job.ad.instant("ServerTime"),
    )
    if job.rerun or _is_active(job) or endings.finish_time(job) is None:
        stated["wallclock_time"] = _wallclock_time(job)
    return stated


def _attempt(job: Job) -> int | None:
    if job.dispatch_time is None:
        return None
    if not job.rerun:
        return 1
    if job.ad.instant("JobLastStartDate") == job.ad.instant("JobStartDate"):
        return 2
    # NumJobStarts and JobRunCount differ after a reconnection or a failed start. Which of the
    # two happened is unknown, and so is the attempt.
    starts = job.ad.count("NumJobStarts")
    return starts if job.usage_is_current and starts else None


def _cpu_time(job: Job) -> float | None:
    if job.dispatch_time is None or not job.usage_is_current:
        return None
    return endings.measured(job.total_cpu if job.rerun else job.run_cpu)


def _wallclock_time(job: Job) -> float | None:
    """RemoteWallClockTime does not include the run in progress."""
    earlier, now = job.ad.number("RemoteWallClockTime"), job.ad.instant("ServerTime")
    if job.dispatch_time is None or earlier is None:
        return None
    if not _is_active(job):
        return earlier
    return earlier + max(0.0, now - (job.start_time or job.dispatch_time)) if now else None


def _with_occupancy(machine: MachineInfo, pool: Pool) -> MachineInfo:
    """Adds the load, and the figures that the daemon would work out from the machine's jobs."""
    slots = pool.by_machine[machine.name]
    busy = [slot for slot in slots if slot.text("Activity") in _BUSY_ACTIVITIES]
    # Unless the ads account for every CPU, a busy slot may be missing from them.
    complete = machine.slots == _cpus(slots)
    known = complete and all(slot.has("Activity") for slot in slots)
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
    return jobs.job_id(int(found[1]), 0 if parallel else int(found[2]), schedd_in(slot))
