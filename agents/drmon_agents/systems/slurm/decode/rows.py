"""Puts a record of `scontrol show job` in squeue's words, which the live agent reads."""

from drmon_agents.scheduler.redaction import Redaction
from drmon_agents.systems.decoded import DecodeError
from drmon_agents.systems.slurm.decode.records import JobRecord
from drmon_agents.systems.slurm.jobs import requests
from drmon_agents.systems.slurm.parse import squeue, values
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_schemas.jobs import JobTemplate

#: By field of `Row`.
_KEYS = {
    "array_job_id": "ArrayJobId",
    "het_job_id": "HetJobId",
    "het_offset": "HetJobOffset",
    "state": "JobState",
    "reason": "Reason",
    "owner": "UserId",
    "partition": "Partition",
    "reservation": "Reservation",
    "batch_host": "BatchHost",
    "node_list": "NodeList",
    "cpus": "NumCPUs",
    "tasks": "NumTasks",
    "submit": "SubmitTime",
    "eligible": "EligibleTime",
    "start": "StartTime",
    "end": "EndTime",
    "time_used": "RunTime",
    "time_limit": "TimeLimit",
    "exit_code": "ExitCode",
    "name": "JobName",
    "account": "Account",
    "qos": "QOS",
    "nice": "Nice",
    "dependency": "Dependency",
    "constraint": "Features",
    "licenses": "Licenses",
    "command": "Command",
    "directory": "WorkDir",
    "output": "StdOut",
    "cpus_per_task": "CPUs/Task",
    "gres": "TresPerNode",
    "gres_per_job": "TresPerJob",
    "gres_per_task": "TresPerTask",
    "requeue": "Requeue",
    "deadline": "Deadline",
}
_BLANK = Row("")._asdict()
_CUT = "..."


def to_row(record: JobRecord) -> Row:
    given = record.fields
    plain = [given[_KEYS[f]] if _KEYS.get(f) in given else blank for f, blank in _BLANK.items()]
    row = Row._make(plain)._replace(
        job_id=given["JobId"],
        array_tasks=_tasks(record),
        submit_host=given.get("AllocNode:Sid", "").rpartition(":")[0],
        restarts=given.get("Restarts", "0"),
        tres=values.text(given.get("AllocTRES")) or _asked(record),
        comment=given.get("Comment", "").removesuffix(" "),
        min_memory=given.get("MinMemoryCPU") or given.get("MinMemoryNode", ""),
        per_cpu="MinMemoryCPU" in given,
        cpus_per_tres=given.get("CpusPerTres", ""),
        backfilled={"Main": False, "Backfill": True}.get(given.get("Scheduler", "")),
    )
    if row.has_ended:
        row = row._replace(suspended=squeue.suspension(row, values.instant(row.end)))
    return requests.without_backfill_limit(row, None, None)


def is_cut_short(record: JobRecord) -> bool:
    """Slurm prints only the start of a long list of an array's tasks."""
    return _CUT in record.fields.get("ArrayTaskId", "")


def template(record: JobRecord, row: Row) -> JobTemplate:
    given = record.fields
    tres = _asked(record)
    # Once a job has started, NumCPUs is what it was given.
    row = row._replace(tres=tres, cpus=values.tres(tres).get("cpu", row.cpus))
    # With no clock, only the reason BeginTime shows that a start was put off.
    request = requests.follow(None, row, moved=False, now=float("inf"), queues={})
    asked = request.shown if "ReqTRES" in given else request.asked
    per_node = given.get("MinMemoryNode")
    # For all of a node's memory, or a range of nodes, the total is only Slurm's guess.
    if per_node == "0" or (per_node and len(set(given.get("NumNodes", "").split("-"))) > 1):
        asked = asked._replace(memory=None)
    return requests.template(row, asked, Redaction())


def _asked(record: JobRecord) -> str:
    return record.fields.get("ReqTRES") or record.fields.get("TRES", "")


def _tasks(record: JobRecord) -> str:
    tasks = record.fields.get("ArrayTaskId", "")
    # The last number before the dots may be cut too.
    whole = tasks.partition(_CUT)[0].rpartition(",")[0] if is_cut_short(record) else tasks
    if tasks and not values.range_count(whole):
        raise DecodeError(f"the task list of job {record.fields['JobId']} is damaged")
    return whole
