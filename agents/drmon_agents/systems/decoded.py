"""One saved output as the records that an agent would send of it, for `drmon decode`."""

from dataclasses import dataclass, field
from typing import TypedDict

from drmon_schemas.base import Floors
from drmon_schemas.enums import JobState
from drmon_schemas.jobs import AttemptInfo, TaskUsage
from drmon_schemas.reports import Report
from drmon_schemas.resources import MachineInfo, ReservationInfo


class DecodeError(Exception):
    """The text is not a whole output of a kind that is read. The message names the cause."""


def refuse_empty(text: str) -> None:
    if not text.strip():
        raise DecodeError("it is empty, as when the command failed and wrote only to stderr")


class Stated(TypedDict, total=False):
    """Fields of a job that its records cannot carry, and that the output settles otherwise.

    The daemon gets these from its clock and from earlier polls. A saved output has neither.
    """

    job_state: JobState
    attempt: int | None
    attempts: list[AttemptInfo]
    dispatch_time: float | None
    wallclock_time: float | None
    wallclock_remaining: float | None
    slot_time: None
    gpu_time: None
    efficiency: None
    cpu_time: float | None
    memory: int | None
    peak_memory: int | None
    virtual_memory: int | None
    floors: Floors
    partial: bool
    update_time: float | None


@dataclass(frozen=True, kw_only=True)
class Decoded:
    #: Oldest first. The daemon's fold turns these and the usage into jobs.
    records: list[Report] = field(default_factory=list)
    usage: list[TaskUsage] = field(default_factory=list)
    #: By job id.
    stated: dict[str, Stated] = field(default_factory=dict)
    machines: list[MachineInfo] = field(default_factory=list)
    reservations: list[ReservationInfo] = field(default_factory=list)
    #: What the user should know of the result, such as an option that would have told more.
    remarks: list[str] = field(default_factory=list)
