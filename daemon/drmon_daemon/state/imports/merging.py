"""Writes past records into a job. What the job already knows is never overruled."""

from typing import Any

from msgspec.structs import replace

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.imports.identity import same_attempt
from drmon_daemon.state.jobs import lifecycle
from drmon_daemon.state.jobs.attempts import note_end
from drmon_daemon.state.model import Attempt, Job
from drmon_daemon.state.usage import task_records
from drmon_schemas.enums import TERMINATED
from drmon_schemas.reports import Accounting, JobGone, JobReport
from drmon_schemas.topics import Sender


def adds_to(job: Job, record: Accounting | JobGone) -> bool:
    """Whether the record has anything that the job lacks."""
    if job.report is None or job.agent is None:
        return True
    if isinstance(record, JobGone):
        return job.state not in TERMINATED and bool(record.cause)
    if record.job and _with_labels(job.report, record.job) is not job.report:
        return True
    if record.end is None:
        return not task_records.has_recorded(job, record)
    assert record.job
    attempt = same_attempt(job, record)
    if attempt is None or attempt.end is None or attempt.end.end is None:
        return True
    pairs = (
        (attempt.end.end.final or None, record.end.final or None),
        (attempt.end.finish_time, record.finish_time),
        (attempt.end.cpu_time, record.cpu_time),
        (attempt.billing, record.job.billing),
        (attempt.planned_memory, record.job.planned_memory or None),
        (attempt.gpus or None, (record.job.allocated_gpus and attempt.gpus is not None) or None),
        (attempt.machines or None, record.job.allocated_machines or None),
    )
    lacks = any(known is None and given is not None for known, given in pairs)
    return lacks or _tells_more(attempt, record)


def _tells_more(attempt: Attempt, record: Accounting) -> bool:
    """Whether the record has the exit status that an earlier, unwatched end lacked."""
    old, new = attempt.end and attempt.end.end, record.end
    if not (old and new and new.final) or attempt.polled_from:
        return False
    known, given = ((end.exit_status or end.terminating_signal) for end in (old, new))
    return bool(given) and not known and old.cause != new.cause


def merge(
    cluster: Cluster, sender: Sender, job: Job, records: list[Accounting | JobGone], now: float
) -> None:
    index = job.series.attempt - 1 if job.series else len(job.attempts)
    charted = job.attempts[index : index + 1]
    for record in records:
        if job.agent and job.report and record.job:
            job.report = _with_labels(job.report, record.job)
        lifecycle.fill_from_record(cluster, job, job.agent or sender, record.job, now)
        if isinstance(record, JobGone):
            job.end = lifecycle.end_of_wait(record)
            if not record.cause:
                lifecycle.end_vanished(job, now)
            job.end.finish_time, job.ended_at = record.finish_time, now
            job.gone_at = job.gone_at or now
        elif record.end is None:
            task_records.write_recorded(cluster, job, record, 0.0, now)
        else:
            known = same_attempt(job, record)
            if known and known.end and _tells_more(known, record):
                known.end = replace(known.end, end=record.end)
            attempt = note_end(job, record, 0.0, now, known)
            if attempt and known is None and len(job.attempts) > 1:
                _put_in_order(job.attempts, attempt)
            lifecycle.end_with(job, attempt, now)
    if job.series and charted:
        numbers = (n for n, attempt in enumerate(job.attempts, 1) if attempt is charted[0])
        job.series.attempt = next(numbers, job.series.attempt)


def _with_labels(known: JobReport, given: JobReport) -> JobReport:
    """The report, with any name, account, project or QOS that only the books have."""
    if known.job_name is None and given.job_name is not None:
        known = replace(known, job_name=given.job_name)
    if (known.job_owner or "").isdecimal() and not (given.job_owner or "0").isdecimal():
        known = replace(known, job_owner=given.job_owner)
    if not (known.current and given.current):
        return known
    old, new = known.current, given.current
    lacking: dict[str, Any] = {
        name: value
        for name in ("accounting_id", "project")
        if getattr(old, name) is None and (value := getattr(new, name))
    }
    if "qos" in new.drms_specific and "qos" not in old.drms_specific:
        lacking["drms_specific"] = old.drms_specific | {"qos": new.drms_specific["qos"]}
    return replace(known, current=replace(old, **lacking)) if lacking else known


def _put_in_order(attempts: list[Attempt], new: Attempt) -> None:
    """Live records come in order, but an import may bring an earlier attempt after a later one."""
    began = new.started or new.dispatched or new.finished
    for index, other in enumerate(attempts):
        if other is new:
            return
        final = other.end and other.end.end and other.end.end.final
        if (other.started or other.dispatched or 0) > began if began else final:
            attempts[:] = [*attempts[:index], new, *(a for a in attempts[index:] if a is not new)]
            return
