"""`JobFilter`, which selects jobs by DRMAAv2's rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from drmon.api import labels
from drmon.api.connection import Parameter
from drmon.api.job_ids import clean_id, shown_id
from drmon_schemas.enums import JobState
from drmon_schemas.jobs import JobSummary
from drmon_schemas.resources import SlotInfo

_EQUAL = (
    *("job_name", "job_owner", "job_state", "job_sub_state", "queue_name", "slots"),
    *("exit_status", "terminating_signal", "annotation", "submission_machine"),
    *("reservation_id", "array_job_id"),
)
_AT_LEAST = ("wallclock_time", "cpu_time", "submission_time", "dispatch_time", "finish_time")


@dataclass(frozen=True, kw_only=True)
class JobFilter:
    """A job must match every field that is set, and an unknown value matches nothing."""

    job_id: str | int | None = None
    job_name: str | None = None
    job_owner: str | None = None
    job_state: JobState | str | None = None
    job_sub_state: str | None = None
    queue_name: str | None = None
    slots: int | None = None
    exit_status: int | None = None
    terminating_signal: str | None = None
    annotation: str | None = None
    submission_machine: str | None = None
    reservation_id: str | int | None = None
    array_job_id: str | int | None = None
    account: str | None = None
    project: str | None = None
    qos: str | None = None
    #: One of the job's attempts held this host, whose domain may be left out.
    machine: str | None = None
    #: The job has all these hosts, and at least the slots that are given for each.
    allocated_machines: Sequence[SlotInfo | str] = ()
    #: At least this many seconds.
    wallclock_time: float | timedelta | None = None
    cpu_time: float | timedelta | None = None
    #: At or after this time. A number is Unix seconds.
    submission_time: float | datetime | None = None
    dispatch_time: float | datetime | None = None
    finish_time: float | datetime | None = None

    def __post_init__(self) -> None:
        if isinstance(self.allocated_machines, str):
            raise TypeError("allocated_machines takes a list of hosts")
        if self.job_state is not None:
            JobState(self.job_state)
        for name in ("slots", "exit_status", *_AT_LEAST):
            if isinstance(getattr(self, name), str):
                raise TypeError(f"{name} cannot be text")

    def _wanted(self, name: str) -> str | float | None:
        """A field's value, converted to the type that a job's record uses."""
        value: str | float | datetime | timedelta | None = getattr(self, name)
        if isinstance(value, datetime):
            return value.timestamp()
        if isinstance(value, timedelta):
            return value.total_seconds()
        return clean_id(str(value)) if value is not None and name.endswith("_id") else value

    def matches(self, job: JobSummary) -> bool:
        if self._wanted("job_id") not in (None, job.job_id, shown_id(job)):
            return False
        for name in (*_EQUAL, *_AT_LEAST):
            if (wanted := self._wanted(name)) is not None:
                value = getattr(job, name)
                if value is None or (value != wanted if name in _EQUAL else value < wanted):
                    return False
        booked = {labels.account: self.account, labels.project: self.project, labels.qos: self.qos}
        if any(name not in (None, label(job)) for label, name in booked.items()):
            return False
        if self.machine is not None and not labels.ran_on(job, self.machine):
            return False
        held = {share.machine_name: share.slots or 0 for share in job.allocated_machines}
        return all(held.get(s.machine_name, -1) >= (s.slots or 0) for s in self._shares())

    def _shares(self) -> list[SlotInfo]:
        return [SlotInfo(s) if isinstance(s, str) else s for s in self.allocated_machines]

    def query(self) -> dict[str, Parameter]:
        """The query parameters for the conditions that the daemon can apply itself."""
        a_host = next((share.machine_name for share in self._shares()), None)
        return {
            "owner": self.job_owner,
            "state": self.job_state,
            "queue": self.queue_name,
            "account": self.account,
            "project": self.project,
            "qos": self.qos,
            "machine": a_host if self.machine is None else self.machine,
            "name": self.job_name,
            "reservationId": self._wanted("reservation_id"),
            "arrayJobId": self._wanted("array_job_id"),
            "finishedAfter": self._wanted("finish_time"),
        }
