"""Adds a saved history up into jobs, by the daemon's own rules and with no clock."""

from collections.abc import Sequence

from msgspec.structs import replace

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.fold import Fold
from drmon_daemon.state.views.job import job_info
from drmon_schemas.delivery import Batch
from drmon_schemas.enums import TERMINATED, JobState, SubState
from drmon_schemas.jobs import JobInfo
from drmon_schemas.reports import Accounting, AttemptEnd, JobChanged
from drmon_schemas.topics import Kind, Sender

_NAME = "decode"
_BATCH = 1000


def to_jobs(records: Sequence[Accounting | JobChanged]) -> list[JobInfo]:
    """In the order of their first records."""
    ends = [record for record in records if isinstance(record, Accounting)]
    now = max((record.finish_time or 0 for record in ends), default=0)
    cluster = Cluster(_NAME)
    fold = Fold(cluster)
    for start in range(0, len(records), _BATCH):
        batch = Batch(stream=_NAME, first=start + 1, time=now, records=[])
        own = records[start : start + _BATCH]
        fold.batch(Sender(Kind.SCHEDULER, _NAME), replace(batch, records=list(own)), own, now)
        cluster.take_changes()
    last = {record.job_id: record.end for record in ends if record.end}
    jobs = (
        job_info(cluster, job, now)
        for job in cluster.jobs.values()
        if job.report and not job.emptied
    )
    return [_timeless(job, last.get(job.job_id)) for job in jobs]


def _timeless(job: JobInfo, last: AttemptEnd | None) -> JobInfo:
    """Without what the daemon would infer from its clock, or expect a poll to settle."""
    timed = all(
        None not in (attempt.start_time, attempt.finish_time)
        or attempt.cause == SubState.START_FAILED
        for attempt in job.attempts
    )
    wallclock = job.wallclock_time
    job = replace(
        job,
        wallclock_time=round(wallclock, 6) if timed and wallclock is not None else None,
        wallclock_remaining=None,
        stale=False,
        update_time=None,
    )
    if job.job_state in TERMINATED:
        return job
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
