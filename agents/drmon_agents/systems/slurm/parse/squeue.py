"""The job listing: `squeue -O`, with random marks between fields and rows.

Its field names hold from 22.05 to 26.05, as those of `--json` do not, and it fails aloud when
the controller is down.
"""

from collections.abc import Iterable
from typing import NamedTuple

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.slurm.parse import states, values

#: `--local` keeps a federation's other clusters out.
COMMAND = ("squeue", "--all", "--local", "--noheader", "--noconvert", "--states=all", "--sort=i")

#: By field of `Row`.
COLUMNS = {
    "job_id": "JobID",
    "array_job_id": "ArrayJobID",
    "array_tasks": "ArrayTaskID",
    "het_job_id": "HetJobID",
    "het_offset": "HetJobOffset",
    "state": "State",
    "reason": "Reason",
    "owner": "UserName",
    "partition": "Partition",
    "reservation": "Reservation",
    "batch_host": "BatchHost",
    "submit_host": "AllocNodes",
    "node_list": "NodeList",
    "cpus": "NumCPUs",
    "tasks": "NumTasks",
    "submit": "SubmitTime",
    "eligible": "EligibleTime",
    "start": "StartTime",
    "end": "EndTime",
    "preempted": "PreemptTime",
    "time_used": "TimeUsed",
    "time_limit": "TimeLimit",
    "restarts": "RestartCnt",
    "exit_code": "exit_code",
    "tres": "tres-alloc",
    "name": "Name",
    "comment": "Comment",
    "account": "Account",
    "qos": "QOS",
    "nice": "Nice",
    "dependency": "Dependency",
    "constraint": "Feature",
    "licenses": "Licenses",
    "command": "Command",
    "directory": "WorkDir",
    "output": "StdOut",
    "min_memory": "MinMemory",
    "cpus_per_task": "cpus-per-task",
    "gres": "tres-per-node",
    "gres_per_job": "tres-per-job",
    "gres_per_task": "tres-per-task",
    "requeue": "Requeue",
    "deadline": "Deadline",
    "resized": "ResizeTime",
    "min_time": "MinTime",
    "min_cpus": "MinCPUs",
    "threads": "Threads",
    "cpus_per_tres": "cpus-per-tres",
    "memory_per_tres": "mem-per-tres",
    "oversubscribe": "OverSubscribe",
    # Empty before 26.05.
    "exclusive": "Exclusive",
}


class Row(NamedTuple):
    """A job in squeue's own words."""

    job_id: str
    array_job_id: str = ""
    array_tasks: str = ""
    het_job_id: str = ""
    het_offset: str = ""
    state: str = ""
    reason: str = ""
    owner: str = ""
    partition: str = ""
    reservation: str = ""
    batch_host: str = ""
    submit_host: str = ""
    node_list: str = ""
    cpus: str = ""
    tasks: str = ""
    submit: str = ""
    eligible: str = ""
    start: str = ""
    end: str = ""
    preempted: str = ""
    time_used: str = ""
    time_limit: str = ""
    restarts: str = ""
    exit_code: str = ""
    tres: str = ""
    name: str = ""
    comment: str = ""
    account: str = ""
    qos: str = ""
    nice: str = ""
    dependency: str = ""
    constraint: str = ""
    licenses: str = ""
    command: str = ""
    directory: str = ""
    output: str = ""
    min_memory: str = ""
    cpus_per_task: str = ""
    gres: str = ""
    gres_per_job: str = ""
    gres_per_task: str = ""
    requeue: str = ""
    deadline: str = ""
    #: squeue garbles the time, so this only says whether there is one.
    resized: str = ""
    min_time: str = ""
    min_cpus: str = ""
    threads: str = ""
    cpus_per_tres: str = ""
    memory_per_tres: str = ""
    oversubscribe: str = ""
    exclusive: str = ""
    #: From sacct or scontrol: ReqTRES and SubmitLine; whether `min_memory` is for each CPU; and
    #: whether the backfill scheduler started it.
    asked_tres: str = ""
    submit_line: str = ""
    per_cpu: bool | None = None
    backfilled: bool | None = None
    #: How long the attempt has been suspended. For one that runs, this may be a second too little.
    suspended: float | None = None
    #: Set by `arrays`: for a remainder, the tasks that it stands for.
    waiting_ids: str | None = None
    #: Set by `arrays`: for a remainder, how many tasks it stands for and how many are held.
    waiting_tasks: tuple[int, int] | None = None
    #: squeue has merged this task into its array's row, whose words these are, but for the reason.
    merged: bool = False

    @property
    def in_array(self) -> bool:
        return self.array_tasks not in ("", "N/A")

    @property
    def has_ended(self) -> bool:
        return self.state in states.ENDED

    @property
    def has_nodes(self) -> bool:
        """A StartTime proves nothing: a job that is cancelled while it waits gets one."""
        return values.text(self.node_list) is not None and self.state not in states.WAITING


_DERIVED = Row("")[len(COLUMNS) :]


def environment(token: str, fields: Iterable[str] = COLUMNS) -> dict[str, str]:
    *columns, last = (COLUMNS[field] for field in fields)
    parts = [*(f"{column}:{token}" for column in columns), f"{last}:{_end_mark(token)}"]
    return {"SQUEUE_FORMAT2": ",".join(parts)}


def _end_mark(token: str) -> str:
    return "#" + token[1:]


def lines(output: str, token: str) -> list[str]:
    """Their columns are parted by NULs, which no C string holds."""
    *whole, rest = output.replace(token, "\0").split(_end_mark(token) + "\n")
    if rest.strip():
        raise PollError("squeue's output ends in the middle of a job")
    return whole


class Parser:
    """It remembers the last listing, so that an unchanged row costs one look-up."""

    def __init__(self) -> None:
        self._rows: dict[str, Row] = {}

    def parse(self, output: str, token: str, now: float) -> dict[str, Row]:
        """`now` is from before squeue ran."""
        earlier = self._rows
        self._rows = {line: earlier.get(line) or _row(line, now) for line in lines(output, token)}
        # A federation's placeholder for a job that runs on another cluster is REVOKED.
        return {row.job_id: row for row in self._rows.values() if row.state != "REVOKED"}


def _row(line: str, now: float) -> Row:
    columns = line.split("\0")
    row = Row._make([*columns, *_DERIVED]) if len(columns) == len(COLUMNS) else None
    # A field that squeue does not know is an empty column, with exit status 0.
    if not (row and values.number(row.job_id) and row.state and row.owner and row.submit):
        raise PollError("squeue printed a row without a job's id, state, owner or submission time")
    # A newer release's state must not cost a job that has its nodes its figures.
    if row.state not in states.KNOWN and row.has_nodes and (values.instant(row.end) or now) >= now:
        row = row._replace(state="RUNNING")
    # Forecasts, and what follows from the clock, would make every row a changed one.
    if row.state in states.WAITING:
        return row._replace(start="", end="")
    if row.state == "SUSPENDED":
        return row
    if row.state in states.PLACED:
        return row._replace(time_used="", suspended=suspension(row, now))
    return row._replace(suspended=suspension(row, values.instant(row.end)))


def suspension(row: Row, until: float | None) -> float | None:
    """TimeUsed leaves out suspensions, with or without a time limit."""
    start, used = values.instant(row.start), values.duration(row.time_used)
    if start is None or until is None or used is None:
        return None
    return max(0.0, int(until) - start - used)
