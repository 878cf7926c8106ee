"""Output for other programs: CSV for spreadsheets, and machine files for `mpiexec`."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, TypeVar

import msgspec

from drmon.api import labels
from drmon.api.job_ids import shown_id
from drmon.api.occupancy import JobsByMachine, slots_by_user
from drmon.api.reports import PERIODS, groupings
from drmon.display.table import escape_controls
from drmon.display.units import hosts, used_of
from drmon_bus.errors import FatalError
from drmon_schemas.consumption import Consumption, UsageReport, Utilisation
from drmon_schemas.enums import JobState, SubState
from drmon_schemas.jobs import Efficiency, JobEvent, JobSummary, Origins, TaskUsage
from drmon_schemas.resources import Limits, MachineInfo, ReservationInfo, SlotInfo, SpeedRating

Row = TypeVar("Row")
Field = str | bool | float | list[str] | tuple[str, ...] | None
Columns = Mapping[str, Callable[[Row], Field]]

#: Text that needs no escape. A number of over 11 digits would be shown and saved with an exponent.
_PLAIN = re.compile(r"0|[1-9][0-9]{0,10}|[^\W\d].*|/.*|")
#: Words that a spreadsheet reads as a boolean, a date or a number, such as a job named `MARCH1`.
_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_CONVERTED = re.compile(rf"true|false|nan|inf|infinity|(?:{_MONTH})[a-z]*[ .,/-]*\d.*", re.I)
#: Where the list separator is a semicolon, Excel starts a cell there, even inside quotes.
_AFTER_SEMICOLON = re.compile(r"""(?<=;)(?=[\s"]*['=+@-])""")
#: MPICH and Open MPI (tried with 5.0.2 and 5.0.11) do not read each other's format. A bare host
#: name would not suit both, because Open MPI then uses every core.
MPI_FORMATS = {"mpich": "{}:{}", "openmpi": "{} slots={}"}
#: Ends that always have a column, so that reports of different times have the same ones.
_ENDS = (
    *(JobState.DONE, SubState.NONZERO_EXIT, SubState.SIGNALLED, SubState.CANCELLED),
    *(SubState.WALLCLOCK_LIMIT, SubState.CPU_LIMIT, SubState.MEMORY_LIMIT),
    *(SubState.VIRTUAL_MEMORY_LIMIT, SubState.LIMIT, SubState.RESERVATION_ENDED),
    *(SubState.START_FAILED, SubState.NODE_FAILURE, SubState.RESCHEDULED, SubState.PREEMPTED),
    *(SubState.SYSTEM_FAILURE, SubState.NO_END_RECORD),
)
#: Host names are checked, because `mpiexec` passes them to ssh and a node can report any name.
_HOST = re.compile(r"\w[\w.-]*", re.ASCII)


class _Period(str):
    """A period's name. It is drmon's own text, which a spreadsheet may read as the date it is."""

    __slots__ = ()


def text_cell(text: str) -> str:
    """Escape text so that a spreadsheet neither runs it nor converts it.

    Quotes do not protect a cell: spreadsheets read `"12.10"` as 12.1 and run `"=1+1"`. A leading
    apostrophe does, and unlike `="12.10"` it is not itself a formula and is easy to strip.
    """
    text = _AFTER_SEMICOLON.sub("'", escape_controls(text))
    return text if _PLAIN.fullmatch(text) and not _CONVERTED.fullmatch(text) else f"'{text}"


def to_csv(columns: Columns[Row], rows: Iterable[Row], *, heading: bool = True) -> bytes:
    """Encode as UTF-8 whatever the locale, so that no name loses a character."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    if heading:
        writer.writerow(map(text_cell, columns))
    writer.writerows([_cell(field(row)) for field in columns.values()] for row in rows)
    return buffer.getvalue().encode()


def _cell(value: Field) -> str | float | None:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return int(value) if value.is_integer() else round(value, 6)
    if isinstance(value, list | tuple):
        return text_cell(" ".join(value))
    return text_cell(value) if isinstance(value, str) and not isinstance(value, _Period) else value


def _fields(kind: type[msgspec.Struct], keys: str = "") -> Columns[Any]:
    """A column for each of these JSON field names, or for every field, named as in JSON."""
    names = dict(zip(kind.__struct_encode_fields__, kind.__struct_fields__, strict=True))
    return {key: attrgetter(names[key]) for key in keys.split() or names}


def _within(part: str, columns: Columns[Any], prefix: str = "") -> Columns[Any]:
    """The columns of a nested record. They are empty where the row has no such record."""

    def inner(field: Callable[[Any], Field]) -> Callable[[Any], Field]:
        return lambda row: None if (record := getattr(row, part)) is None else field(record)

    return {prefix + key: inner(field) for key, field in columns.items()}


_LIMITS = _fields(Limits, "wallclockLimit cpuLimit memoryLimit virtualMemoryLimit")

JOB_COLUMNS: Columns[JobSummary] = {
    **_fields(JobSummary, "jobId"),
    "shownId": shown_id,
    **_fields(JobSummary, "jobUid jobName jobOwner jobState jobSubState queueName slots"),
    "allocatedMachines": lambda job: hosts(job.allocated_machines),
    **_fields(
        JobSummary,
        "reservationId arrayJobId arrayTaskId taskCount attempt submissionTime dispatchTime "
        "startTime finishTime wallclockTime wallclockRemaining cpuTime memory peakMemory "
        "virtualMemory readBytes writtenBytes exitStatus terminatingSignal partial sampled stale",
    ),
    **_within("submitted", _LIMITS, "submitted."),
    **_within("current", _LIMITS, "current."),
    **_fields(JobSummary, "plannedDuration plannedMemory normalizedCpuTime"),
    **_within("origins", _fields(Origins), "origins."),
    **_within("efficiency", _fields(Efficiency), "efficiency."),
    **_fields(
        JobSummary,
        "annotation floors suspendedTime slotTime gpuTime spareSlots oomKills failedStepCount",
    ),
    "failedSteps": lambda job: [f"{s.step_id}:{s.cause or s.state}" for s in job.failed_steps],
    "account": labels.account,
    "project": labels.project,
    "qos": labels.qos,
    "machines": labels.machines,
    **_fields(JobSummary, "billing"),
}

TASK_COLUMNS: Columns[TaskUsage] = _fields(
    TaskUsage,
    "jobId attempt taskId machineName role source startTime finishTime cpuTime memory peakMemory "
    "virtualMemory readBytes writtenBytes processes cpuAffinity runQueueWait stale floors "
    "stepId stepName exitStatus terminatingSignal oomKills",
)

EVENT_COLUMNS: Columns[JobEvent] = {
    **_fields(JobEvent, "storeId sequence time event previousState"),
    **_within("job", JOB_COLUMNS),
}

RESERVATION_COLUMNS: Columns[ReservationInfo] = {
    **_fields(
        ReservationInfo,
        "reservationId reservationName owner reservationState reservedStartTime reservedEndTime "
        "reservedSlots usedSlots outsideSlots reservedSlotTime usedSlotTime countedSince",
    ),
    "reservedMachines": lambda reservation: hosts(reservation.reserved_machines),
    "usedMachines": lambda reservation: hosts(reservation.used_machines),
    **_fields(
        ReservationInfo, "jobIds usersACL groupsACL accountsACL maintenance stale comment floors"
    ),
}


def report_columns(report: UsageReport) -> Columns[Consumption]:
    by = groupings(report)

    def key(index: int) -> Callable[[Consumption], Field]:
        if by[index] in PERIODS:
            return lambda row: _Period(row.keys[index])
        return lambda row: row.keys[index]

    def ends(cause: str) -> Callable[[Consumption], Field]:
        return lambda row: row.ends.get(cause, 0)

    return {
        "key": key(0),
        **_fields(
            Consumption,
            "jobs slotTime unknownSlotJobs cpuTime estimatedCpuTime normalizedCpuTime gpuTime "
            "unmeasuredSlotTime idleSlotTime idleGpuTime unusedMemoryTime unusedWallclockTime "
            "inheritedLimitJobs defaultLimitJobs floors reservedSlotTime",
        ),
        **{name: key(index) for index, name in enumerate(by)},
        **_fields(Consumption, "start end memoryTime billingTime startedJobs medianWait p90Wait"),
        **_within("utilisation", _fields(Utilisation), "utilisation."),
        **{f"ends.{cause}": ends(cause) for cause in (*_ENDS, *sorted(report.total.ends))},
    }


def machine_columns(jobs: JobsByMachine) -> Columns[MachineInfo]:
    return {
        **_fields(
            MachineInfo,
            "name available hasAgent knownToScheduler stale sockets coresPerSocket threadsPerCore "
            "slots slotsUsed slotsSuspended slotsLimitedBy load physMemory virtMemory jobIds",
        ),
        "users": lambda machine: slots_by_user(jobs[machine.name]),
        "reservations": lambda machine: [
            f"{hold.reservation_id}:{used_of(hold.used_slots, hold.reserved_slots)}"
            for hold in machine.reservations
        ],
        **_within("rating", _fields(SpeedRating), "rating."),
        **_fields(MachineInfo, "queues reason poweredDown unmeasuredJobs agentVersion drained"),
        **_fields(MachineInfo, "memoryUsed memoryAllocated"),
        "suspicion": lambda machine: machine.suspicion and machine.suspicion.summary,
    }


def machinefile(shares: Sequence[SlotInfo], mpi: str, whose: str) -> list[str]:
    by_machine = [host for host in shares if host.slots != 0]
    if not by_machine:
        raise FatalError(f"{whose} has no hosts")
    for host in by_machine:
        if not _HOST.fullmatch(host.machine_name):
            raise FatalError(f"{whose} is on {host.machine_name!r}, which is not a host's name")
        if host.slots is None:
            raise FatalError(
                f"the scheduler has not told how many slots {whose} has on {host.machine_name}"
            )
    return [MPI_FORMATS[mpi].format(host.machine_name, host.slots) for host in by_machine]
