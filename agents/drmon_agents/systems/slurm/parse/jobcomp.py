"""The records of the jobcomp file, in which names and folders stand unescaped."""

import re

from drmon_agents.systems.slurm.parse import squeue, states, values
from drmon_agents.systems.slurm.parse.squeue import Row

#: Slurm accepts at most this many characters in a job's name, folder and other texts together.
LONGEST_TEXT = 8 * 1024
#: A record with no end is cut off at this length, which no true record comes near.
LONGEST_RECORD = 64 * 1024

_HEAD = re.compile(r"JobId=(\d+) UserId=(\S+)\(\d+\) GroupId=[^\n]*?\(\d+\) Name=")
_MIDDLE = re.compile(
    r" JobState=(?P<state>[A-Z_]+) Partition=(?P<partition>\S*) TimeLimit=(?P<time_limit>\S+)"
    r" StartTime=(?P<start>\S+) EndTime=(?P<end>\S+) NodeList=(?P<node_list>\S*)"
    r" NodeCnt=\d+ ProcCnt=(?P<cpus>\d+) WorkDir="
)
_EXTRAS = re.compile(
    r" ReservationName=(?P<reservation>[^=\n]*) Tres=(?P<tres>\S*) Account="
    r"(?:(?P<account>[^=\n]*) QOS=(?P<qos>[^=\n]*) WcKey=)?"
)
_TAIL = re.compile(
    r" SubmitTime=(?P<submit>\S+) EligibleTime=\S+"
    r"(?: ArrayJobId=(?P<array_job_id>\d+) ArrayTaskId=(?P<array_tasks>\d+))?"
    r"(?: HetJobId=(?P<het_job_id>\d+) HetJobOffset=(?P<het_offset>\d+))?"
    r" DerivedExitCode=\d+:\d+ ExitCode=(?P<exit_code>\d+:\d+)"
    # A newer release may add fields. But these three keys show that the match is inside a name.
    r"(?: (?!JobState=|ReservationName=|SubmitTime=)\w+=\S*)* ?\Z"
)


def split_records(lines: list[str]) -> tuple[list[str], list[str]]:
    """The complete records, and the lines of an incomplete last one. A name can span lines."""
    records: list[str] = []
    open_lines: list[str] = []
    length = 0
    for line in lines:
        open_lines.append(line)
        length += len(line) + 1
        if _TAIL.search(line) or length > LONGEST_RECORD:
            records.append("\n".join(open_lines))
            open_lines, length = [], 0
    return records, open_lines


def parse_record(record: str) -> Row | None:
    """None unless the record can be read in exactly one way."""
    head, tail = _HEAD.match(record), _TAIL.search(record)
    middles = list(_MIDDLE.finditer(record))
    if not (head and tail and len(middles) == 1) or _HEAD.search(record, head.end()):
        return None
    middle = middles[0]
    given = {"job_id": head[1], "owner": head[2], "name": record[head.end() : middle.start()]}
    given |= middle.groupdict("") | tail.groupdict("")
    extras = list(_EXTRAS.finditer(record, middle.end()))
    if len(extras) == 1:
        given |= extras[0].groupdict("") | {"directory": record[middle.end() : extras[0].start()]}
    given["state"] = states.recorded(given["state"])
    row = squeue.row_of(given)
    if row.in_array and values.number(row.array_tasks) is None:
        # The record of an array's waiting tasks does not say which they were.
        row = row._replace(waiting_tasks=(0, 0))
    times = (row.submit, row.end, row.start) if row.has_nodes else (row.submit, row.end)
    return row if all(map(values.instant, times)) else None
