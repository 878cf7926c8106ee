"""sacct's output, as runs with their steps."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from drmon_agents.scheduler.protocol import PollError
from drmon_agents.systems.slurm.parse import states, values
from drmon_agents.systems.slurm.parse.squeue import SACCT_KEYS, Row

# A name can hold line breaks. The first and last columns cannot, so they show where a line ends.
COLUMNS = (
    *("JobIDRaw", "JobID", "State", "User", "Partition", "Reservation", "NodeList", "AllocCPUS"),
    *("Submit", "Start", "End", "Suspended", "Timelimit", "ExitCode", "AllocTRES", "ReqTRES"),
    *("TotalCPU", "MaxRSS", "NTasks", "Flags", "SubmitLine", "Account", "QOS", "JobName"),
    "ReqCPUS",
)
_MEMORY = re.compile(r" --mem(?:-per-[cg]pu)?[= ][1-9]")
# sacct cuts a long list of tasks short, unless SLURM_BITSTR_LEN says otherwise.
_SPELLING = re.compile(r"(\d+)(?:_(\d+)|_\[([^\]]*)\]?|\+(\d+))")


class Step(NamedTuple):
    step_id: str
    name: str
    state: str
    exit_code: str
    node_list: str
    tasks: int | None
    start: float | None
    end: float | None
    cpu_time: float | None
    max_rss: int | None
    #: The step has a memory limit of its own, apart from its job's.
    own_memory: bool = False

    @property
    def has_ended(self) -> bool:
        """A resize closes the record of a step that runs on, and the step's usage is then lost."""
        return self.end is not None and self.state not in (states.RESIZING, *states.PLACED)

    @property
    def ended_by_itself(self) -> bool:
        """TotalCPU lacks the child processes of a step that a signal ended."""
        return self.state in ("COMPLETED", "FAILED") and self.exit_code.endswith(":0")


class Run(NamedTuple):
    """The record of one attempt, or of a wait that was cancelled. Jobcomp records have no steps."""

    row: Row
    #: sacct's TotalCPU.
    cpu_time: float | None = None
    steps: list[Step] = []
    #: For a resized attempt, the row of each size, once `history.join_sizes` has joined them.
    sizes: tuple[Row, ...] = ()

    @property
    def submit(self) -> float:
        return values.instant(self.row.submit) or 0.0

    @property
    def end(self) -> float | None:
        return values.instant(self.row.end)


def parse_runs(output: str, token: str) -> dict[str, list[Run]]:
    """By job id, oldest first. A resized attempt has one run for each size."""
    found: dict[str, list[Run]] = defaultdict(list)
    for given in _lines(output, token):
        job_id, dot, step_id = given["JobIDRaw"].partition(".")
        if not dot and values.number(job_id) and given["User"]:
            found[job_id].append(run_of(given))
        elif dot and job_id in found:
            # A step follows the run that it belongs to.
            run = found[job_id][-1]
            run.steps.append(step_of(step_id, given, run.row))
    return {job_id: sorted(runs, key=lambda run: run.submit) for job_id, runs in found.items()}


def _lines(output: str, token: str) -> Iterator[dict[str, str]]:
    first, *cells = output.split(token)
    width = len(COLUMNS) - 1
    if len(cells) % width:
        raise PollError("sacct's output ends in the middle of a job")
    for index in range(0, len(cells), width):
        *middle, joint = cells[index : index + width]
        last, _, following = joint.partition("\n")
        yield dict(zip(COLUMNS, [first, *middle, last], strict=True))
        first = following


def run_of(given: Mapping[str, str]) -> Run:
    """From the text of each of the `COLUMNS`. The run has no steps yet."""
    return Run(_row(given), values.duration(given["TotalCPU"]), steps=[])


def _row(given: Mapping[str, str]) -> Row:
    spelling = _SPELLING.fullmatch(given["JobID"])
    leader, task, waiting, offset = spelling.groups("") if spelling else ("",) * 4
    start, end = values.instant(given["Start"]), values.instant(given["End"])
    suspended = values.duration(given["Suspended"])
    # During a suspension, Suspended holds a timestamp, which can stay there if the job then ends.
    plausible = start and end and suspended is not None and suspended <= end - start
    as_given: dict[str, Any] = {field: given[key] for field, key in SACCT_KEYS.items()}
    return Row(
        **as_given,
        array_job_id="" if offset else leader,
        array_tasks=task or waiting,
        waiting_tasks=(values.range_count(waiting) or 1, 0) if waiting else None,
        het_job_id=leader if offset else "",
        het_offset=offset,
        state=states.recorded(given["State"]),
        node_list=given["NodeList"] if start else "",
        cpus=given["AllocCPUS"] if values.number(given["AllocCPUS"]) else given["ReqCPUS"],
        suspended=suspended if plausible else None,
        tres=given["AllocTRES"],
        asked_tres=given["ReqTRES"],
        submit_line=given["SubmitLine"],
        backfilled="SchedBackfill" in given["Flags"],
    )


def step_of(step_id: str, given: Mapping[str, str], job: Row) -> Step:
    own, whole = values.tres_memory(given["AllocTRES"]), values.tres_memory(job.tres)
    part = bool(own and whole and own < whole) and given["NodeList"] == job.node_list
    # A plain srun makes a job and a step, both with its command line.
    asked = given["SubmitLine"] != job.submit_line and _MEMORY.search(given["SubmitLine"])
    # With --noconvert a bare MaxRSS is in bytes.
    rss = given["MaxRSS"]
    return Step(
        step_id=step_id.partition("+")[0],
        name=given["JobName"],
        state=given["State"],
        exit_code=given["ExitCode"],
        node_list=given["NodeList"],
        tasks=values.number(given["NTasks"]),
        start=values.instant(given["Start"]),
        end=values.instant(given["End"]),
        cpu_time=values.duration(given["TotalCPU"]),
        max_rss=(int(rss) if re.fullmatch("[0-9]{1,15}", rss) else values.size(rss)) or None,
        own_memory=part or bool(asked),
    )
