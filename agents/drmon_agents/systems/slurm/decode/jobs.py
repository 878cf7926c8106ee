"""Turns each record of `scontrol show job` into a squeue row, and so into the agent's records."""

import math
from collections.abc import Iterator

from drmon_agents.scheduler.redaction import HIDE_ALL
from drmon_agents.systems.decoded import Decoded, DecodeError, Stated
from drmon_agents.systems.slurm.arrays import remainders
from drmon_agents.systems.slurm.decode.records import JobRecord, split
from drmon_agents.systems.slurm.jobs import reports, requests
from drmon_agents.systems.slurm.parse import squeue, values
from drmon_agents.systems.slurm.parse.details import NO_DETAILS
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_schemas.enums import JobState, SubState
from drmon_schemas.jobs import JobTemplate
from drmon_schemas.reports import JobChanged, JobReport

#: Slurm prints only the start of a long list of an array's tasks, and then this.
_CUT = "..."


def read_jobs(text: str) -> Decoded:
    records: dict[str, JobRecord] = {}
    for record in split(text):
        if records.setdefault(record.fields["JobId"], record) is not record:
            raise DecodeError(
                f"it is ambiguous: job {record.fields['JobId']} comes twice, so it holds several "
                "outputs, or a name or comment imitates a record"
            )
    rows = remainders.regrouped({key: _row(each) for key, each in records.items()}, {})
    jobs = {key: _report(records[key], row) for key, row in rows.items()}
    remarks = (remark for key, job in jobs.items() for remark in _remarks(records[key], job))
    return Decoded(
        records=[
            reports.end_of(rows[key], job) if rows[key].has_ended else JobChanged(job)
            for key, job in jobs.items()
        ],
        stated={key: _stated(records[key], row) for key, row in rows.items()},
        remarks=list(dict.fromkeys(remarks)),
    )


def _row(record: JobRecord) -> Row:
    given, keys = record.fields, squeue.SCONTROL_KEYS
    row = squeue.row_of({field: given[key] for field, key in keys.items() if key in given})
    tasks = given.get("ArrayTaskId", "")
    # The last number before the dots may be cut too.
    intact = tasks.partition(_CUT)[0].rpartition(",")[0] if _is_cut_short(record) else tasks
    if tasks and not values.range_count(intact):
        raise DecodeError(f"the task list of job {row.job_id} is damaged")
    row = record.details.added_to(row)._replace(
        array_tasks=intact,
        submit_host=given.get("AllocNode:Sid", "").rpartition(":")[0],
        restarts=given.get("Restarts", "0"),
        tres=values.text(given.get("AllocTRES")) or _asked_tres(record),
        comment=given.get("Comment", "").removesuffix(" "),
        min_memory=given.get("MinMemoryCPU") or given.get("MinMemoryNode", ""),
    )
    if row.has_ended:
        row = row._replace(suspended=squeue.suspension(row, values.instant(row.end)))
    return requests.without_backfill_limit(row, None, None)


def _asked_tres(record: JobRecord) -> str:
    return record.fields.get("ReqTRES") or record.fields.get("TRES", "")


def _is_cut_short(record: JobRecord) -> bool:
    return _CUT in record.fields.get("ArrayTaskId", "")


def _report(record: JobRecord, row: Row) -> JobReport:
    if row.is_transitional:
        # scontrol lists only the nodes that are still cleaning up, and their CPUs.
        row = row._replace(node_list="", cpus="")
    restarts = values.number(row.restarts) or 0
    details = record.details if record.details.has_hosts_of(row) else NO_DETAILS
    report = reports.report_of(row, earlier_attempts=restarts, details=details)
    report.current = _template(record, row)
    if restarts:
        # A requeue overwrites SubmitTime.
        report.submission_time = None
    if row.is_transitional:
        report.job_state, report.job_sub_state = JobState.UNDETERMINED, SubState.NO_END_RECORD
        report.annotation = f"Slurm shows it as {row.state}, which does not tell its outcome"
    return report


def _template(record: JobRecord, row: Row) -> JobTemplate:
    given, tres = record.fields, _asked_tres(record)
    # Once a job has started, NumCPUs is its allocation and not its request.
    row = row._replace(tres=tres, cpus=values.tres(tres).get("cpu", row.cpus))
    # A saved output has no clock, so only the reason BeginTime shows that a start was put off.
    request = requests.first_seen(row, now=math.inf)
    # ReqTRES is the request itself. Without it, the request is worked back from the allocation.
    asked = request.shown if "ReqTRES" in given else request.asked
    per_node = given.get("MinMemoryNode")
    # For all of a node's memory, or a range of nodes, the total is only Slurm's guess.
    if per_node == "0" or (per_node and len(set(given.get("NumNodes", "").split("-"))) > 1):
        asked = asked._replace(memory=None)
    return requests.template(row, asked, HIDE_ALL)


def _stated(record: JobRecord, row: Row) -> Stated:
    restarts = values.number(row.restarts) or 0
    stated = Stated(partial=bool(restarts) or _is_cut_short(record))
    # During a clean-up, Restarts may or may not count the coming requeue yet.
    stated["attempt"] = None if row.is_transitional else restarts + row.has_nodes or None
    ran, limit = values.duration(row.time_used), values.time_limit(row.time_limit)
    if row.is_transitional or not row.has_nodes or ran is None:
        return stated
    # RunTime leaves out suspensions and earlier attempts.
    if not (restarts or values.text(record.fields.get("SuspendTime"))):
        stated["wallclock_time"] = ran
    if "ResizeTime" in record.fields:
        # Only the job's last size is shown.
        stated.update({"attempts": [], "slot_time": None, "gpu_time": None, "efficiency": None})
    if limit is not None and not row.has_ended:
        stated["wallclock_remaining"] = max(0.0, limit - ran)
    return stated


def _remarks(record: JobRecord, job: JobReport) -> Iterator[str]:
    if record.ambiguous:
        yield (
            f"job {job.job_id} is ambiguous: its own text imitates a field, "
            f"so these are null: {', '.join(record.ambiguous)}"
        )
    if _is_cut_short(record):
        yield (
            f"Slurm cut the task list of array {job.job_id} short, so its taskCount is too low: "
            "save it with SLURM_BITSTR_LEN=0"
        )
    if values.instant(record.fields["SubmitTime"]) is None:
        yield "times in a relative form or a repeated hour are null: set SLURM_TIME_FORMAT=%s"
    # scontrol prints DerivedExitCode only with -d.
    detailed = "DerivedExitCode" in record.fields
    if not detailed and any(share.slots is None for share in job.allocated_machines):
        yield "slots on each host are null: add -d"
