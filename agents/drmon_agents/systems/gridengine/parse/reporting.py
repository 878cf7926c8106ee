"""Parses the lines of the reporting file that drmon has a use for; see sge_reporting(5)."""

from dataclasses import dataclass

import msgspec

from drmon_agents.systems.gridengine.parse.quantities import ticks_per_second, unix_time

_JOB_FIELDS, _RESERVATION_FIELDS = 20, 8
# The bits of JAT_status that have a letter. The last is "finished", which shares its bit with T.
_STATUS_LETTERS = {0x80: "r", 0x200: "t", 0x10000: "T"}


@dataclass(frozen=True, slots=True)
class JobLog:
    time: float
    #: Such as `pending`, `sent` or `deleted`.
    event: str
    number: str
    array_task: int | None
    #: The state letter before the event; empty for a job that waits.
    state: str
    #: Who caused the event, and from where. Grid Engine's own parts have names such as `scheduler`.
    user: str
    host: str
    submission_time: float
    name: str
    owner: str
    message: str

    @property
    def job_id(self) -> str:
        return f"{self.number}.{self.array_task}" if self.array_task else self.number


@dataclass(frozen=True, slots=True)
class ReservationLog:
    reservation_id: str
    #: The state letter after the event.
    state: str
    time: float


class _JsonJobLog(msgspec.Struct):
    event_time: int
    event: str
    job_number: int
    submission_time: int
    task_number: int = 0
    state: int | str = 0
    user: str = ""
    host: str = ""
    job_name: str = ""
    owner: str = ""
    message: str = ""


class _JsonReservationLog(msgspec.Struct):
    ar_number: int
    ar_state: str
    ar_state_change_time: int = 0


def parse_line(text: str) -> JobLog | ReservationLog | None:
    """None for a line of another kind; ValueError for a damaged job_log or ar_log line."""
    if text.startswith("{"):
        return _from_json(text)
    kind = text.partition(":")[2].partition(":")[0]
    if kind == "job_log":
        f = _fields(text, _JOB_FIELDS)
        return JobLog(
            time=unix_time(int(f[2])),
            event=f[3],
            number=str(int(f[4])),
            # The task is -1 on a submission's line, and 0 for a job that is not an array.
            array_task=max(0, int(f[5])) or None,
            state=f[7],
            user=f[8],
            host=f[9],
            submission_time=unix_time(int(f[12])),
            name=f[13],
            owner=f[14],
            message=_message(f[19], univa=ticks_per_second(int(f[2])) == 1000),
        )
    if kind == "ar_log":
        f = _fields(text, _RESERVATION_FIELDS)
        return ReservationLog(reservation_id=str(int(f[4])), state=f[5], time=unix_time(int(f[2])))
    return None


def _message(text: str, *, univa: bool) -> str:
    """Univa's records have a job class, which is one word, before the message."""
    job_class, colon, rest = text.partition(":")
    return (rest if univa and colon and " " not in job_class else text).strip()


def _from_json(text: str) -> JobLog | ReservationLog | None:
    """A line of Open Cluster Scheduler's `reporting.jsonl`. msgspec's errors are ValueErrors."""
    record = msgspec.json.decode(text, type=dict[str, object])
    if record.get("type") == "ar_log":
        change = msgspec.convert(record, _JsonReservationLog)
        return ReservationLog(
            str(change.ar_number), change.ar_state, unix_time(change.ar_state_change_time)
        )
    if record.get("type") != "job_log":
        return None
    log = msgspec.convert(record, _JsonJobLog)
    return JobLog(
        time=unix_time(log.event_time),
        event=log.event,
        number=str(log.job_number),
        array_task=max(0, log.task_number) or None,
        state=log.state if isinstance(log.state, str) else _letters(log.state),
        user=log.user,
        host=log.host,
        submission_time=unix_time(log.submission_time),
        name=log.job_name,
        owner=log.owner,
        message=log.message.strip(),
    )


def _letters(status: int) -> str:
    return "".join(letter for bit, letter in _STATUS_LETTERS.items() if status & bit)


def _fields(text: str, count: int) -> list[str]:
    """The last field is a message, which may hold colons."""
    fields = text.split(":", count - 1)
    if len(fields) != count:
        raise ValueError(f"{len(fields)} fields in place of {count}")
    return fields
