"""Reads a saved accounting file, or some lines of one, into records."""

import re

from msgspec.structs import replace

from drmon_agents.systems.decoded import Decoded, DecodeError
from drmon_agents.systems.gridengine.endings import RESCHEDULED, UNOBSERVED, to_record
from drmon_agents.systems.gridengine.parse.accounting import AccountingLine, parse_line
from drmon_schemas.enums import JobState, SubState
from drmon_schemas.reports import JobChanged, JobReport, Report

# The start of a record in either form. A record of the reporting file starts with its time.
_RECORD = re.compile(
    r'^(?!\d+:)(?:[^:\n]*:){5}\d+:[^:\n]*:-?\d+:\d|^\{(?!"time").*"job_number"', re.M
)
_HEADER = re.compile(r"(?:#.*\n)*# DO NOT MODIFY THIS FILE.*(?:\s*^#.*)*\s*", re.M)
PROMPT = re.compile(r"(?:[^:]*:){0,4}[^:]*[$#%>](?: .*)?")


def recognises(text: str) -> bool:
    """A header with no records counts too, since a rotation leaves such a file."""
    return bool(_RECORD.search(text) or _HEADER.fullmatch(text))


def read(text: str) -> Decoded:
    """Refuses the whole text for one damaged line, without which a job's total would be too low."""
    lines = []
    for number, own in enumerate(text.split("\n"), 1):
        try:
            lines.append(parse_line(own))
        except ValueError as error:
            if _RECORD.match(own) or not PROMPT.fullmatch(own.rstrip()):
                problem = f"line {number} is truncated, damaged or no accounting record: {error}"
                raise DecodeError(problem) from None
    return read_lines(list(filter(None, lines)))


def read_lines(lines: list[AccountingLine]) -> Decoded:
    records: list[Report] = []
    overwritten: set[str] = set()
    for line in lines:
        record = to_record(line, UNOBSERVED)
        if record.job:
            if line.job_id in overwritten:
                record = replace(record, job=replace(record.job, submission_time=None))
            # Rescheduling gives the job a new submission time, and this line lacks the first.
            if line.failed in RESCHEDULED and line.submission_time is None:
                overwritten.add(line.job_id)
        records.append(record)
    ended = {line.job_id for line in lines if not line.pe_task}
    unended = {line.job_id: line for line in lines if line.job_id not in ended}
    records += [JobChanged(_from_slave(line)) for line in unended.values()]
    return Decoded(records=records, stated={job_id: {"partial": True} for job_id in unended})


def _from_slave(line: AccountingLine) -> JobReport:
    """The report for a parallel job whose master's line is still to come, or was left out."""
    return JobReport(
        job_id=line.job_id,
        job_name=line.name,
        job_owner=line.owner,
        job_state=JobState.UNDETERMINED,
        job_sub_state=SubState.NO_END_RECORD,
        annotation="no record says that it has ended",
        slots=line.slots or None,
        reservation_id=line.reservation_id,
        array_job_id=line.number if line.array_task else None,
        array_task_id=line.array_task,
    )
