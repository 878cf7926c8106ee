"""Turns the records of `scontrol show job` into the records that the agent would send."""

from collections.abc import Iterator

from drmon_agents.systems.decoded import Decoded, DecodeError, Stated
from drmon_agents.systems.slurm.arrays import remainders
from drmon_agents.systems.slurm.decode import rows as decode_rows
from drmon_agents.systems.slurm.decode.records import JobRecord, split
from drmon_agents.systems.slurm.jobs import reports as jobs
from drmon_agents.systems.slurm.parse import details, states, values
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_schemas.enums import JobState, SubState
from drmon_schemas.reports import JobChanged, JobReport


def read_jobs(text: str) -> Decoded:
    records: dict[str, JobRecord] = {}
    for record in split(text):
        if records.setdefault(record.fields["JobId"], record) is not record:
            raise DecodeError(
                f"it is ambiguous: job {record.fields['JobId']} comes twice, so it holds several "
                "outputs, or a name or comment imitates a record"
            )
    rows = remainders.gathered({key: decode_rows.to_row(each) for key, each in records.items()}, {})
    reports = {key: _report(records[key], row) for key, row in rows.items()}
    remarks = (remark for key, job in reports.items() for remark in _remarks(records[key], job))
    return Decoded(
        records=[
            jobs.ending(rows[key], job) if rows[key].has_ended else JobChanged(job)
            for key, job in reports.items()
        ],
        stated={key: _stated(records[key], row) for key, row in rows.items()},
        remarks=list(dict.fromkeys(remarks)),
    )


def _remarks(record: JobRecord, job: JobReport) -> Iterator[str]:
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


def _report(record: JobRecord, row: Row) -> JobReport:
    if hidden := _hides_outcome(row):
        # It lists only the nodes that are still cleaning up, and their CPUs.
        row = row._replace(node_list="", cpus="")
    shares = details.parse_shares(record.core)
    fits = shares.keys() == set(details.hosts_of(row))
    restarts = values.number(row.restarts) or 0
    start = values.instant(row.start) if row.has_nodes else None
    report = jobs.report_of(row, dispatch=start, allocation=shares if fits else None)
    report.job_owner = row.owner or None
    report.current = decode_rows.template(record, row)
    report.earlier_attempts, report.restarted = restarts, restarts > 0
    if restarts:
        # A requeue overwrites it.
        report.submission_time = None
    if hidden:
        report.job_state, report.job_sub_state = JobState.UNDETERMINED, SubState.NO_END_RECORD
        report.annotation = f"Slurm shows it as {row.state}, which does not tell its outcome"
    return report


def _hides_outcome(row: Row) -> bool:
    return not (row.has_ended or states.live_state(row.state, row.reason))


def _stated(record: JobRecord, row: Row) -> Stated:
    restarts = values.number(row.restarts) or 0
    stated = Stated(partial=bool(restarts) or decode_rows.is_cut_short(record))
    # Restarts may already count the requeue that a job is being cleaned up for.
    stated["attempt"] = None if _hides_outcome(row) else restarts + row.has_nodes or None
    ran, limit = values.duration(row.time_used), values.time_limit(row.time_limit)
    if _hides_outcome(row) or not row.has_nodes or ran is None:
        return stated
    # RunTime leaves out suspensions and earlier attempts.
    if not (restarts or values.text(record.fields.get("SuspendTime"))):
        stated["wallclock_time"] = ran
    if "ResizeTime" in record.fields:
        # Only its last size is shown.
        stated.update({"attempts": [], "slot_time": None, "gpu_time": None, "efficiency": None})
    if limit is not None and not row.has_ended:
        stated["wallclock_remaining"] = max(0.0, limit - ran)
    return stated
