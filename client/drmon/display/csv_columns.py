"""The columns of each listing's CSV. One that a record has as a field keeps that field's name."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import msgspec

from drmon.api.job_ids import shown_id
from drmon.api.occupants import Holders, slots_by_user
from drmon.display.spreadsheet import Columns, Field
from drmon.display.units import hosts, share
from drmon_schemas.consumption import Consumption
from drmon_schemas.jobs import Efficiency, JobEvent, JobSummary, Origins, TaskUsage
from drmon_schemas.resources import Limits, MachineInfo, ReservationInfo, SpeedRating


def _fields(kind: type[msgspec.Struct], keys: str) -> dict[str, Callable[[Any], Field]]:
    names = dict(zip(kind.__struct_encode_fields__, kind.__struct_fields__, strict=True))
    return {key: attrgetter(names[key]) for key in keys.split()}


def _all_fields(kind: type[msgspec.Struct]) -> Columns[Any]:
    return _fields(kind, " ".join(kind.__struct_encode_fields__))


def _within(part: str, columns: Columns[Any], prefix: str = "") -> Columns[Any]:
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
    **_within("origins", _all_fields(Origins), "origins."),
    **_within("efficiency", _all_fields(Efficiency), "efficiency."),
    **_fields(
        JobSummary,
        "annotation floors suspendedTime slotTime gpuTime spareSlots oomKills failedStepCount",
    ),
    "failedSteps": lambda job: [f"{s.step_id}:{s.cause or s.state}" for s in job.failed_steps],
}

CONSUMPTION_COLUMNS: Columns[Consumption] = _all_fields(Consumption)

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


def machine_columns(holders: Holders) -> Columns[MachineInfo]:
    return {
        **_fields(
            MachineInfo,
            "name available hasAgent knownToScheduler stale sockets coresPerSocket threadsPerCore "
            "slots slotsUsed slotsSuspended slotsLimitedBy load physMemory virtMemory jobIds",
        ),
        "users": lambda machine: slots_by_user(holders[machine.name]),
        "reservations": lambda machine: [
            f"{hold.reservation_id}:{share(hold.used_slots, hold.reserved_slots)}"
            for hold in machine.reservations
        ],
        **_within("rating", _all_fields(SpeedRating), "rating."),
        **_fields(MachineInfo, "queues reason poweredDown unmeasuredJobs agentVersion"),
    }
