"""Turns a saved output into jobs: the agent's parsers give records, and the daemon folds them."""

from typing import TypedDict

from msgspec.structs import replace

from drmon_agents.scheduler.sanitising import sanitised
from drmon_agents.systems.decoded import Decoded, Stated
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.fold import Fold
from drmon_daemon.state.views.job import job_info
from drmon_schemas.delivery import Batch, Sample
from drmon_schemas.enums import TERMINATED, JobState, SubState
from drmon_schemas.jobs import JobInfo, TaskUsage
from drmon_schemas.reports import Accounting, AttemptEnd, JobChanged, JobGone, JobReport, Report
from drmon_schemas.resources import MachineInfo, ReservationInfo
from drmon_schemas.topics import Kind, Sender

_NAME = "decode"
_SENDER = Sender(Kind.SCHEDULER, _NAME)
_BATCH = 1000


class Result(TypedDict):
    jobs: list[JobInfo]
    machines: list[MachineInfo]
    reservations: list[ReservationInfo]


def to_result(found: Decoded) -> Result:
    return Result(
        jobs=[sanitised(job) for job in _jobs(found)],
        machines=[sanitised(machine) for machine in found.machines],
        reservations=[sanitised(reservation) for reservation in found.reservations],
    )


def _jobs(found: Decoded) -> list[JobInfo]:
    """In the order of their first records."""
    records = [sanitised(record) for record in found.records]
    places: dict[str, int] = {}
    listed: dict[str, JobReport] = {}
    last_ends: dict[str, AttemptEnd] = {}
    for record in records:
        if isinstance(record, JobChanged):
            listed[record.job.job_id] = record.job
            places.setdefault(record.job.job_id, len(places))
        elif isinstance(record, Accounting | JobGone):
            places.setdefault(record.job_id, len(places))
            if isinstance(record, Accounting) and record.end:
                last_ends[record.job_id] = record.end
    jobs = []
    for job in _fold(records, [sanitised(task) for task in found.usage]):
        job = _without_clock(job)
        if report := listed.get(job.job_id):
            job = _as_listed(job, report)
        elif job.job_state not in TERMINATED and not (
            job.job_id in last_ends and last_ends[job.job_id].final
        ):
            job = _unended(job, last_ends.get(job.job_id))
        jobs.append(_with_stated(job, found.stated.get(job.job_id, {})))
    return sorted(jobs, key=lambda job: places[job.job_id])


def _fold(records: list[Report], usage: list[TaskUsage]) -> list[JobInfo]:
    """The daemon's clock is set to the latest time that the records name."""
    now = max(map(_latest_time, records), default=0)
    cluster = Cluster(_NAME)
    fold = Fold(cluster)
    for start in range(0, len(records), _BATCH):
        own = records[start : start + _BATCH]
        batch = Batch(stream=_NAME, first=start + 1, time=now, records=list(own))
        fold.batch(_SENDER, batch, own, now)
        cluster.take_changes()
    fold.sample(_SENDER, Sample(stream=_NAME, sequence=0, time=now, interval=1, tasks=usage), now)
    named = (job for job in cluster.jobs.values() if job.report and not job.emptied)
    return [job_info(cluster, job, now) for job in named]


def _latest_time(record: Report) -> float:
    if isinstance(record, JobChanged):
        return record.job.start_time or record.job.dispatch_time or record.job.submission_time or 0
    return (record.finish_time or 0) if isinstance(record, Accounting | JobGone) else 0


def _without_clock(job: JobInfo) -> JobInfo:
    """Leaves out what the daemon measures by its clock, since an output does not say its time."""
    job = replace(job, wallclock_remaining=None, stale=False, update_time=None, state_changes=[])
    job.tasks = [replace(task, stale=False) for task in job.tasks]
    if all(
        None not in (attempt.start_time, attempt.finish_time)
        or attempt.cause == SubState.START_FAILED
        for attempt in job.attempts
    ):
        return replace(job, wallclock_time=job.wallclock_time and round(job.wallclock_time, 6))
    return replace(
        job,
        wallclock_time=None,
        suspended_time=None,
        slot_time=None,
        gpu_time=None,
        efficiency=None,
        attempts=[a if a.finish_time else replace(a, stretches=[]) for a in job.attempts],
    )


def _as_listed(job: JobInfo, report: JobReport) -> JobInfo:
    """Leaves out what the daemon would infer, but one listing does not show."""
    if report.restarted and not report.earlier_attempts:
        # How often it has run is not known.
        tasks = [replace(task, attempt=None) for task in job.tasks]
        job = replace(job, attempt=None, attempts=[], tasks=tasks)
    if report.array_remainder:
        # The array's tasks that have ended are not listed.
        job = replace(job, array=None, start_time=None)
    return job if job.tasks else replace(job, partial=False, unseen_machines=[])


def _with_stated(job: JobInfo, stated: Stated) -> JobInfo:
    if stated.get("attempt", job.attempt) != job.attempt:
        # The records lack some attempts, so the others would have the wrong numbers.
        job = replace(job, attempts=[])
    if "partial" in stated:
        job = replace(job, unseen_machines=[])
    return replace(job, **stated)


def _unended(job: JobInfo, last: AttemptEnd | None) -> JobInfo:
    """For a job of which there are only accounting records. A daemon would wait for a poll."""
    note = "no record says that it has ended"
    if last and last.annotation:
        note += f"; its last attempt: {last.annotation}"
    return replace(
        job,
        job_state=JobState.UNDETERMINED,
        job_sub_state=(last and last.cause) or SubState.NO_END_RECORD,
        annotation=note,
        partial=job.partial or not job.attempts,
    )
