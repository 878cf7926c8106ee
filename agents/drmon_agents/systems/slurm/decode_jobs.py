"""Turns the records of `scontrol show job` into jobs, as the agent and the daemon would."""

from collections.abc import Iterator

from msgspec.structs import replace

from drmon_agents.systems.decoded import Decoded, DecodeError
from drmon_agents.systems.slurm import allocations, arrays, decode_rows, jobs
from drmon_agents.systems.slurm.decode_records import JobRecord, split
from drmon_agents.systems.slurm.parse import states, values
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_schemas.enums import PLACED, JobState, SubState
from drmon_schemas.jobs import AttemptInfo, JobFacts, JobInfo
from drmon_schemas.reports import AttemptEnd, JobGone, JobReport

_AFTER_A_RUN = {JobState.QUEUED: JobState.REQUEUED, JobState.QUEUED_HELD: JobState.REQUEUED_HELD}


def read_jobs(text: str) -> Decoded:
    records: dict[str, JobRecord] = {}
    for record in split(text):
        if records.setdefault(record.fields["JobId"], record) is not record:
            raise DecodeError(
                f"it is ambiguous: job {record.fields['JobId']} comes twice, so it holds several "
                "outputs, or a name or comment imitates a record"
            )
    rows = arrays.gathered({key: decode_rows.to_row(each) for key, each in records.items()}, {})
    found = [_job(records[key], row) for key, row in rows.items()]
    remarks = (remark for job in found for remark in _remarks(records[job.job_id], job))
    return Decoded(jobs=found, remarks=list(dict.fromkeys(remarks)))


def _remarks(record: JobRecord, job: JobInfo) -> Iterator[str]:
    if record.doubts:
        yield (
            f"job {job.job_id} is ambiguous: its own text imitates a field, "
            f"so these are null: {', '.join(record.doubts)}"
        )
    if decode_rows.is_cut_short(record):
        yield (
            f"Slurm cut the task list of array {job.job_id} short, so its taskCount is too low: "
            "save it with SLURM_BITSTR_LEN=0"
        )
    if values.instant(record.fields["SubmitTime"]) is None:
        yield "times in a relative form or a repeated hour are null: set SLURM_TIME_FORMAT=%s"
    detailed = "DerivedExitCode" in record.fields
    if not detailed and any(share.slots is None for share in job.allocated_machines):
        yield "slots on each host are null: add -d"


def _job(record: JobRecord, row: Row) -> JobInfo:
    hidden = not (row.has_ended or states.live_state(row.state, row.reason))
    if hidden:
        # It lists only the nodes that are still cleaning up, and their CPUs.
        row = row._replace(node_list="", cpus="")
    shares = allocations.parse_shares(record.core)
    fits = shares.keys() == set(allocations.hosts_of(row))
    restarts = values.number(row.restarts) or 0
    start = values.instant(row.start) if row.has_nodes else None
    report = jobs.report_of(row, dispatch=start, allocation=shares if fits else None)
    job = JobInfo(
        job_uid=row.job_id, **{key: getattr(report, key) for key in JobFacts.__struct_fields__}
    )
    job = replace(
        job,
        job_owner=row.owner or None,
        current=decode_rows.template(record, row),
        attempt=restarts + (row.has_nodes or hidden) or None,
        partial=bool(restarts) or decode_rows.is_cut_short(record),
    )
    if row.has_nodes:
        attempt = AttemptInfo(
            attempt=restarts + 1,
            allocated_machines=job.allocated_machines,
            dispatch_time=start,
            start_time=job.start_time,
        )
        job = replace(job, attempts=[attempt])
    if restarts:
        # A requeue overwrites the first attempt's times.
        state = _AFTER_A_RUN.get(job.job_state, job.job_state)
        job = replace(job, job_state=state, submission_time=None, dispatch_time=None)
    if hidden:
        return replace(
            job,
            job_state=JobState.UNDETERMINED,
            job_sub_state=SubState.NO_END_RECORD,
            annotation=f"Slurm shows it as {row.state}, which does not tell its outcome",
            # Restarts may already count the requeue that it is being cleaned up for.
            attempt=None,
        )
    # RunTime leaves out suspensions and earlier attempts.
    unbroken = not (restarts or values.text(record.fields.get("SuspendTime")))
    ran = values.duration(row.time_used)
    if row.has_ended:
        return _ended(job, row, report, ran if unbroken else None)
    if job.job_state not in PLACED:
        return job
    limit = values.time_limit(row.time_limit)
    return replace(
        job,
        wallclock_time=ran if unbroken else None,
        wallclock_remaining=None if limit is None or ran is None else max(0.0, limit - ran),
    )


def _ended(job: JobInfo, row: Row, report: JobReport, length: float | None) -> JobInfo:
    record = jobs.ending(row, report)
    finish = record.finish_time
    job = replace(job, finish_time=finish, held_task_count=0)
    if isinstance(record, JobGone):
        return replace(
            job, job_state=JobState.FAILED, job_sub_state=record.cause, annotation=record.annotation
        )
    end = record.end
    assert end
    if length is None and job.attempt == 1 and finish and job.start_time:
        length = max(0.0, finish - job.start_time)
    state, cause = _verdict(end)
    return replace(
        job,
        job_state=state,
        job_sub_state=cause,
        annotation=end.annotation,
        exit_status=end.exit_status,
        terminating_signal=end.terminating_signal,
        wallclock_time=length,
        attempts=[
            replace(attempt, finish_time=finish, exit_status=end.exit_status, cause=end.cause)
            for attempt in job.attempts
        ],
    )


def _verdict(end: AttemptEnd) -> tuple[JobState, str | None]:
    if end.cause or end.terminating_signal:
        return JobState.FAILED, end.cause or SubState.SIGNALLED
    if end.exit_status is None:
        return JobState.UNDETERMINED, SubState.NO_END_RECORD
    return (JobState.FAILED, SubState.NONZERO_EXIT) if end.exit_status else (JobState.DONE, None)
