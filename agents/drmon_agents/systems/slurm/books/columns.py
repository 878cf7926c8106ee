"""Makes runs of the columns that a user chose, by filling in those that the agent would ask for."""

import re
from collections.abc import Iterator

from drmon_agents.scheduler.books import BooksError
from drmon_agents.systems.slurm.books.past_jobs import UNKNOWN_NODES
from drmon_agents.systems.slurm.books.times import Clock
from drmon_agents.systems.slurm.jobs.users import user_name
from drmon_agents.systems.slurm.parse import sacct, states, values
from drmon_agents.systems.slurm.parse.sacct import Run, Step
from drmon_agents.systems.slurm.parse.squeue import Row

_OTHERS = ("UID", "Elapsed", "ElapsedRaw", "TimelimitRaw", "UserCPU", "SystemCPU", "Cluster")
_NAMES = {name.lower(): name for name in (*sacct.COLUMNS, *_OTHERS)} | {"ncpus": "AllocCPUS"}
_BLANK = dict.fromkeys(_NAMES.values(), "")
_JOB_ID = re.compile(r"([0-9]{1,10})(?:(_[0-9]{1,9})|\+([0-9]{1,4})|_\[[0-9,:%.-]*\]?)?")
_CLOSED = frozenset({*states.ENDED, "REQUEUED", states.RESIZING})
#: What the report lacks without any of these columns.
_GIVES = {
    ("Submit",): "waits, nor a time that counts as complete",
    ("Account",): "accounts",
    ("QOS",): "QOSes",
    ("Partition",): "partitions",
    ("NodeList",): "machines",
    ("AllocTRES",): "allocated memory, GPUs or billing",
    ("Timelimit", "TimelimitRaw"): "time limits",
    ("ExitCode",): "exit statuses of failed jobs",
    ("JobName",): "job names",
    ("Reservation",): "reservations",
    ("JobID",): "arrays or heterogeneous jobs",
    ("Elapsed", "ElapsedRaw", "Suspended"): "suspensions, which then count as slot time",
    ("End", "Suspended"): "suspensions, so a suspended job's end is too early",
    ("Start", "Suspended"): "suspensions, so a suspended job's start is too late",
}


class Columns:
    def __init__(self, names: tuple[str, ...], clock: Clock) -> None:
        """Raises BooksError if a needed column is missing."""
        self._keys = [_NAMES.get(name, "") for name in names]
        self._has, self._clock = frozenset(self._keys), clock
        if missing := list(self._missing()):
            raise BooksError(f"the file lacks the column {', and the column '.join(missing)}")

    def _missing(self) -> Iterator[str]:
        has = self._has
        if not has & {"User", "UID"}:
            yield "User (or UID)"
        if "State" not in has:
            yield "State"
        timed = bool(has & {"Elapsed", "ElapsedRaw"})
        if "Start" not in has and not (timed and "End" in has):
            yield "Start"
        if "End" not in has and not timed:
            yield "End (or Elapsed or ElapsedRaw)"
        if not has & {"AllocCPUS", "AllocTRES"}:
            yield "NCPUS (or AllocCPUS or AllocTRES)"

    @property
    def last_used(self) -> str | None:
        """The last column's name, if its values are read."""
        return self._keys[-1] or None

    def remarks(self) -> Iterator[str]:
        lacking = (
            f"{what} ({names[0]})" for names, what in _GIVES.items() if self._has.isdisjoint(names)
        )
        if listed := "; ".join(lacking):
            yield f"for lack of columns, the file gives no {listed}"
        if "JobID" not in self._has:
            yield "an array's task counts twice if another file names it only by its JobID"
        if "User" not in self._has:
            yield "the file has no User column, so each UID gets the name that it has here"
        if "MaxRSS" in self._has:
            yield "MaxRSS is not used, since what it counts depends on the cluster's settings"

    def named(self, cells: list[str]) -> dict[str, str]:
        """The text of every column that can be read, which is empty where the file lacks it."""
        given = _BLANK.copy()
        given.update(zip(self._keys, cells, strict=True))
        return given

    def run(self, given: dict[str, str]) -> Run:
        """Changes `given`. Raises ValueError."""
        state = states.base(given["State"])
        if state not in states.KNOWN:
            raise ValueError(f"State is {given['State'][:40]!r}, which is not one of Slurm's")
        given["JobIDRaw"] = _job_id(given["JobIDRaw"] or given["JobID"])
        given["User"] = given["User"] or _user(given["UID"])
        given["Timelimit"] = given["Timelimit"] or given["TimelimitRaw"]
        if state == "COMPLETED":
            given["ExitCode"] = given["ExitCode"] or "0:0"
        if state in _CLOSED:
            self._fill_times(given)
            self._fill_allocation(given, state)
        else:
            for column in ("Submit", "Start"):
                given[column] = self._latest(column, given)
            given["End"] = ""
        run = sacct.run_of(given)
        if run.cpu_time:
            return run
        # With --allocations, or no plugin that gathers usage, CPU times are 0.
        parts = (values.duration(given[column]) or 0 for column in ("UserCPU", "SystemCPU"))
        return Run(run.row, sum(parts) or None, run.steps)

    def step(self, step_id: str, given: dict[str, str], job: Row) -> Step:
        """Changes `given`. Raises ValueError."""
        for column in ("Start", "End"):
            given[column] = self._latest(column, given)
        if "End" not in self._has and given["Start"]:
            given["End"] = str(int(given["Start"]) + (_elapsed(given) or 0))
        return sacct.step_of(step_id, given, job)

    def _latest(self, column: str, given: dict[str, str]) -> str:
        found = self._clock.instants(column, given[column])
        return str(found[-1]) if found else ""

    def _fill_times(self, given: dict[str, str]) -> None:
        start = given["Start"] if "Start" in self._has else None
        end = given["End"] if "End" in self._has else None
        paused = _seconds("Suspended", given["Suspended"])
        times = self._clock.of_ended(given["Submit"], start, end, _elapsed(given), paused)
        given["Submit"], given["Start"] = str(times.submit or ""), str(times.start or "")
        given["End"] = str(times.end or "")
        given["Suspended"] = (
            "" if times.suspended is None else f"{times.suspended // 60}:{times.suspended % 60:02}"
        )

    def _fill_allocation(self, given: dict[str, str], state: str) -> None:
        if not given["NodeList"]:
            # A job that is ended while it waits may get its End as its Start.
            waited = state in ("CANCELLED", "DEADLINE") and given["Start"] == given["End"]
            given["NodeList"] = "" if waited else UNKNOWN_NODES
        cpus = given["AllocCPUS"]
        if not cpus.isdecimal():
            given["AllocCPUS"] = values.tres(given["AllocTRES"]).get("cpu", "")
            ran = given["Start"] not in ("", given["End"]) and values.text(given["NodeList"])
            if ran and not given["AllocCPUS"].isdecimal():
                column, text = (
                    ("NCPUS", cpus)
                    if "AllocCPUS" in self._has
                    else ("AllocTRES", given["AllocTRES"])
                )
                raise ValueError(f"{column} is {text[:40]!r}, which is no exact count of CPUs")


def _job_id(text: str) -> str:
    """JobID does not give the own id of an array's task, which then keeps its `7_3`."""
    if text.isdecimal() and values.number(text):
        return text
    if not (found := _JOB_ID.fullmatch(text)):
        raise ValueError(f"the job's id is {text[:40]!r}")
    leader, task, offset = found.groups("")
    # The components of a heterogeneous job have consecutive ids.
    return str(int(leader) + int(offset or 0)) + task


def _user(uid: str) -> str:
    if (number := values.number(uid)) is None:
        raise ValueError("the job has no User")
    return user_name(number) or uid


def _elapsed(given: dict[str, str]) -> int | None:
    if not (raw := given["ElapsedRaw"]):
        return _seconds("Elapsed", given["Elapsed"])
    if (seconds := values.number(raw)) is None:
        raise ValueError(f"ElapsedRaw is {raw[:40]!r}, not a number of seconds")
    return seconds


def _seconds(column: str, text: str) -> int | None:
    if text in values.SENTINELS:
        return None
    if (seconds := values.duration(text)) is None:
        raise ValueError(f"{column} is {text[:40]!r}, not a duration such as 1-02:03:04")
    return int(seconds)
