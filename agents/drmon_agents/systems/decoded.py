"""What a batch system makes of one saved output, for `drmon decode`."""

from dataclasses import dataclass, field

from drmon_agents.scheduler.sanitising import sanitised
from drmon_schemas.jobs import JobInfo
from drmon_schemas.reports import Accounting, JobChanged
from drmon_schemas.resources import MachineInfo, ReservationInfo


class DecodeError(Exception):
    """The text is not a whole output of a kind that is read. The message names the cause."""


def refuse_empty(text: str) -> None:
    if not text.strip():
        raise DecodeError("it is empty, as when the command failed and wrote only to stderr")


@dataclass(frozen=True, kw_only=True)
class Decoded:
    """Whatever the output does not tell is null, and nothing depends on today's clock."""

    #: Jobs as they were at one moment.
    jobs: list[JobInfo] = field(default_factory=list)
    #: A history, oldest first, which has yet to be added up into jobs.
    records: list[Accounting | JobChanged] = field(default_factory=list)
    machines: list[MachineInfo] = field(default_factory=list)
    reservations: list[ReservationInfo] = field(default_factory=list)
    #: What the user should know of the result, such as an option that would have told more.
    remarks: list[str] = field(default_factory=list)

    def valid(self) -> "Decoded":
        """Without the values that the schemas forbid."""
        return Decoded(
            jobs=[sanitised(job) for job in self.jobs],
            records=[sanitised(record) for record in self.records],
            machines=[sanitised(machine) for machine in self.machines],
            reservations=[sanitised(reservation) for reservation in self.reservations],
            remarks=self.remarks,
        )
