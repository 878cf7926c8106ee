"""Parses the lines of the reporting file that drmon has a use for; see sge_reporting(5)."""

import re
from dataclasses import dataclass

import msgspec

from drmon_agents.systems.gridengine.parse.quantities import ticks_per_second, unix_time

# The fields of the colon form, under the names of the JSON form. `-` is a field that is not used.
_COLUMNS = {
    "job_log": "- type event_time event job_number task_number - state user host - - "
    "submission_time job_name owner - - - - message",
    "ar_log": "- type ar_state_change_time - ar_number ar_state - -",
}
#: The start of a record in either form.
RECORD_START = re.compile(
    r'^\d+:(?:new_job|job_log|acct|host|queue|new_ar|ar_\w+)\w*:|^\{"time":\d+,"type":', re.M
)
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


def parse_line(text: str) -> JobLog | ReservationLog | None:
    """None for a line of another kind; ValueError for a damaged job_log or ar_log line."""
    f = _from_json(text) if text.startswith("{") else _from_colons(text)
    try:
        if f.get("type") == "ar_log":
            time = unix_time(int(f.get("ar_state_change_time", 0)))
            return ReservationLog(str(int(f["ar_number"])), f["ar_state"], time)
        if f.get("type") != "job_log":
            return None
        return JobLog(
            time=unix_time(int(f["event_time"])),
            event=f["event"],
            number=str(int(f["job_number"])),
            # The task is -1 on a submission's line, and 0 for a job that is not an array.
            array_task=max(0, int(f.get("task_number", 0))) or None,
            state=f.get("state", ""),
            user=f.get("user", ""),
            host=f.get("host", ""),
            submission_time=unix_time(int(f["submission_time"])),
            name=f.get("job_name", ""),
            owner=f.get("owner", ""),
            message=f.get("message", "").strip(),
        )
    except KeyError as error:
        raise ValueError(f"the record's fields lack {error.args[0]}") from None


def _from_colons(text: str) -> dict[str, str]:
    if not (names := _COLUMNS.get(text.partition(":")[2].partition(":")[0], "").split()):
        return {}
    # The last field is a message, which may hold colons.
    if len(values := text.split(":", len(names) - 1)) != len(names):
        raise ValueError(f"{len(values)} fields in place of {len(names)}")
    fields = dict(zip(names, values, strict=True))
    # Univa, which counts milliseconds, puts a job class of one word before a job's message.
    job_class, colon, rest = fields.get("message", "").partition(":")
    if colon and " " not in job_class and ticks_per_second(int(fields["event_time"])) == 1000:
        fields["message"] = rest
    return fields


def _from_json(text: str) -> dict[str, str]:
    """A line of Open Cluster Scheduler's `reporting.jsonl`. msgspec's errors are ValueErrors."""
    record = msgspec.json.decode(text, type=dict[str, object])
    if isinstance(status := record.get("state"), int):
        record["state"] = "".join(letter for bit, letter in _STATUS_LETTERS.items() if status & bit)
    return {name: str(value) for name, value in record.items() if value is not None}
