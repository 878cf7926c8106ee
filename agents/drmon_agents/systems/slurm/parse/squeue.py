"""The job listing: `squeue -O`, with a random token between fields and between rows.

The field names of `-O` hold from 22.05 to 26.05, unlike those of `--json`. And with `-O`, squeue
exits with an error when the controller is down.
"""

from collections.abc import Iterable, Mapping
from typing import Annotated, NamedTuple, get_type_hints

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.slurm.parse import states, values


class Row(NamedTuple):
    """A job as squeue prints it. The records of sacct, jobcomp and scontrol become rows too.

    A field is annotated with its column in `squeue -O`. Where the value can be taken as it stands,
    its key in `scontrol show job` and its column in sacct follow. squeue's columns must come first.
    """

    job_id: Annotated[str, "JobID", "JobId", "JobIDRaw"]
    array_job_id: Annotated[str, "ArrayJobID", "ArrayJobId"] = ""
    array_tasks: Annotated[str, "ArrayTaskID"] = ""
    het_job_id: Annotated[str, "HetJobID", "HetJobId"] = ""
    het_offset: Annotated[str, "HetJobOffset", "HetJobOffset"] = ""
    state: Annotated[str, "State", "JobState"] = ""
    reason: Annotated[str, "Reason", "Reason"] = ""
    owner: Annotated[str, "UserName", "UserId", "User"] = ""
    partition: Annotated[str, "Partition", "Partition", "Partition"] = ""
    reservation: Annotated[str, "Reservation", "Reservation", "Reservation"] = ""
    batch_host: Annotated[str, "BatchHost", "BatchHost"] = ""
    submit_host: Annotated[str, "AllocNodes"] = ""
    node_list: Annotated[str, "NodeList", "NodeList"] = ""
    cpus: Annotated[str, "NumCPUs", "NumCPUs"] = ""
    tasks: Annotated[str, "NumTasks", "NumTasks"] = ""
    submit: Annotated[str, "SubmitTime", "SubmitTime", "Submit"] = ""
    eligible: Annotated[str, "EligibleTime", "EligibleTime"] = ""
    start: Annotated[str, "StartTime", "StartTime", "Start"] = ""
    end: Annotated[str, "EndTime", "EndTime", "End"] = ""
    preempted: Annotated[str, "PreemptTime"] = ""
    time_used: Annotated[str, "TimeUsed", "RunTime"] = ""
    time_limit: Annotated[str, "TimeLimit", "TimeLimit", "Timelimit"] = ""
    restarts: Annotated[str, "RestartCnt"] = ""
    exit_code: Annotated[str, "exit_code", "ExitCode", "ExitCode"] = ""
    tres: Annotated[str, "tres-alloc"] = ""
    name: Annotated[str, "Name", "JobName", "JobName"] = ""
    comment: Annotated[str, "Comment"] = ""
    account: Annotated[str, "Account", "Account", "Account"] = ""
    qos: Annotated[str, "QOS", "QOS", "QOS"] = ""
    nice: Annotated[str, "Nice", "Nice"] = ""
    dependency: Annotated[str, "Dependency", "Dependency"] = ""
    constraint: Annotated[str, "Feature", "Features"] = ""
    licenses: Annotated[str, "Licenses", "Licenses"] = ""
    command: Annotated[str, "Command", "Command"] = ""
    directory: Annotated[str, "WorkDir", "WorkDir"] = ""
    output: Annotated[str, "StdOut", "StdOut"] = ""
    min_memory: Annotated[str, "MinMemory"] = ""
    cpus_per_task: Annotated[str, "cpus-per-task", "CPUs/Task"] = ""
    gres: Annotated[str, "tres-per-node", "TresPerNode"] = ""
    gres_per_job: Annotated[str, "tres-per-job", "TresPerJob"] = ""
    gres_per_task: Annotated[str, "tres-per-task", "TresPerTask"] = ""
    requeue: Annotated[str, "Requeue", "Requeue"] = ""
    deadline: Annotated[str, "Deadline", "Deadline"] = ""
    #: squeue garbles the time, so this only says whether the job was resized.
    resized: Annotated[str, "ResizeTime"] = ""
    min_time: Annotated[str, "MinTime"] = ""
    min_cpus: Annotated[str, "MinCPUs"] = ""
    threads: Annotated[str, "Threads"] = ""
    cpus_per_tres: Annotated[str, "cpus-per-tres", "CpusPerTres"] = ""
    memory_per_tres: Annotated[str, "mem-per-tres"] = ""
    oversubscribe: Annotated[str, "OverSubscribe"] = ""
    #: Empty before 26.05.
    exclusive: Annotated[str, "Exclusive"] = ""
    #: A pattern, such as `err-%j.txt`. It is the output's if the job has no file for errors.
    error: Annotated[str, "StdErr"] = ""
    # The other fields are not squeue's columns.
    #: sacct's ReqTRES and SubmitLine.
    asked_tres: str = ""
    submit_line: str = ""
    #: Whether `min_memory` is for each CPU, and not for each node. Only scontrol says.
    per_cpu: bool | None = None
    #: Whether the backfill scheduler started the job. Only scontrol and sacct say.
    backfilled: bool | None = None
    #: Seconds that the attempt has been suspended. For a running job, up to a second too few.
    suspended: float | None = None
    #: For an array's remainder: the ids of its tasks.
    waiting_ids: str | None = None
    #: For an array's remainder: how many tasks it stands for, and how many of them are held.
    waiting_tasks: tuple[int, int] | None = None
    #: squeue printed this task inside its array's row. All but the ids and the reason are copied
    #: from that row, and so may not be true of the task.
    merged: bool = False

    @property
    def in_array(self) -> bool:
        return self.array_tasks not in ("", "N/A")

    @property
    def has_ended(self) -> bool:
        return self.state in states.ENDED

    @property
    def is_transitional(self) -> bool:
        """A state such as COMPLETING hides whether the job runs on, ends or is requeued."""
        return not (self.has_ended or self.state in states.PLACED or self.state in states.WAITING)

    @property
    def task_number(self) -> int | None:
        """None unless the row is for one task of an array."""
        return None if self.waiting_tasks else values.number(self.array_tasks)

    @property
    def has_nodes(self) -> bool:
        """A StartTime proves nothing: a job that is cancelled while it waits gets one."""
        return values.text(self.node_list) is not None and self.state not in states.WAITING


_NAMES: dict[str, tuple[str, ...]] = {
    field: getattr(hint, "__metadata__", ())
    for field, hint in get_type_hints(Row, include_extras=True).items()
}
#: By field of `Row`.
COLUMNS = {field: names[0] for field, names in _NAMES.items() if names}
SCONTROL_KEYS = {field: names[1] for field, names in _NAMES.items() if names[1:]}
SACCT_KEYS = {field: names[2] for field, names in _NAMES.items() if names[2:]}
_BLANK = Row("")
_NOT_COLUMNS = _BLANK[len(COLUMNS) :]


def row_of(texts: Mapping[str, str]) -> Row:
    """From texts by field name. The other fields are blank."""
    return Row._make(map(texts.get, Row._fields, _BLANK))


def environment(token: str, fields: Iterable[str] = COLUMNS) -> dict[str, str]:
    *columns, last = (COLUMNS[field] for field in fields)
    parts = [*(f"{column}:{token}" for column in columns), f"{last}:{_end_mark(token)}"]
    return {"SQUEUE_FORMAT2": ",".join(parts)}


def _end_mark(token: str) -> str:
    return "#" + token[1:]


def lines(output: str, token: str) -> list[str]:
    """One for each job, with NULs between the columns, since no string of Slurm's holds a NUL."""
    *whole, rest = output.replace(token, "\0").split(_end_mark(token) + "\n")
    if rest.strip():
        raise PollError("squeue's output ends in the middle of a job")
    return whole


def parse_row(line: str, now: float) -> Row:
    """`now` must be from before squeue ran."""
    columns = line.split("\0")
    row = Row._make([*columns, *_NOT_COLUMNS]) if len(columns) == len(COLUMNS) else None
    # A field that squeue does not know is an empty column, with exit status 0.
    if not (row and values.number(row.job_id) and row.state and row.owner and row.submit):
        raise PollError("squeue printed a row without a job's id, state, owner or submission time")
    # A newer release may add states. A job that has nodes and has not ended counts as running, so
    # that its usage is still reported.
    if row.state not in states.KNOWN and row.has_nodes and (values.instant(row.end) or now) >= now:
        row = row._replace(state="RUNNING")
    # Forecast times and TimeUsed are dropped, or every row would differ from one poll to the next.
    if row.state in states.WAITING:
        return row._replace(start="", end="")
    if row.state == "SUSPENDED":
        return row
    if row.state in states.PLACED:
        return row._replace(time_used="", suspended=suspension(row, now))
    return row._replace(suspended=suspension(row, values.instant(row.end)))


def suspension(row: Row, until: float | None) -> float | None:
    """Seconds suspended. TimeUsed leaves them out, whether or not the job has a time limit."""
    start, used = values.instant(row.start), values.duration(row.time_used)
    if start is None or until is None or used is None:
        return None
    return max(0.0, int(until) - start - used)
