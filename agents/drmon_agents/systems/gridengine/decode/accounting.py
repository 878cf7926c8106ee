"""Reads a saved accounting file, or some lines of one, into records."""

import re

from drmon_agents.systems.decoded import Decoded, DecodeError
from drmon_agents.systems.gridengine.endings import to_records
from drmon_agents.systems.gridengine.parse.accounting import (
    HEADER,
    PROMPT,
    RECORD_START,
    AccountingLine,
    parse_line,
)
from drmon_schemas.enums import JobState, SubState
from drmon_schemas.reports import JobChanged, JobReport, Report

_HEADER = re.compile(rf"(?:#.*\n)*{HEADER}.*(?:\s*^#.*)*\s*", re.M)


def recognises(text: str) -> bool:
    """A header with no records counts too, since a rotation leaves such a file."""
    return bool(RECORD_START.search(text) or _HEADER.fullmatch(text))


def read(text: str) -> Decoded:
    """Refuses the whole text for one damaged line, without which a job's total would be too low."""
    lines = []
    for number, own in enumerate(text.split("\n"), 1):
        try:
            lines.append(parse_line(own))
        except ValueError as error:
            if RECORD_START.match(own) or not PROMPT.fullmatch(own.rstrip()):
                problem = f"line {number} is truncated, damaged or no accounting record: {error}"
                raise DecodeError(problem) from None
    return read_lines(list(filter(None, lines)))


def read_lines(lines: list[AccountingLine]) -> Decoded:
    records: list[Report] = [*to_records(lines)]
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
