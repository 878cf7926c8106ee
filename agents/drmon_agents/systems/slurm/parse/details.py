"""The facts about a job that squeue cannot print, from `scontrol show job -d`.

Names and comments stand unescaped in that output, and can imitate whole records. So scontrol is
made to print a random token after each time, and only the text that directly follows a SubmitTime
with that token is trusted.
"""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from drmon_agents.systems.slurm.parse import hostlists, values
from drmon_agents.systems.slurm.parse.squeue import Row

_JOB_ID = re.compile(r"(?m)(?:^|scontrol: )JobId=(\d+) ")
_START = re.compile(r"\sStartTime=(\d*)")
_RESIZED = re.compile(r"\sResizeTime=([0-9T:-]+)")
_MIN_MEMORY = re.compile(r"\sMinCPUsNode=\S+ MinMemory(\w+)=")
_SCHEDULER = re.compile(r"\sLastSchedEval=\S+ Scheduler=(\w+)")
_NODE_LIST = re.compile(r"\sNodeList=(\S*)")
# Releases differ in the fields that follow CPU_IDs on its line.
_SHARE = re.compile(r"\s+Nodes=(\S+) CPU_IDs=(\S*)((?: (?!Nodes=|MinCPUsNode=)[A-Za-z_]+=\S*)*)")
_GRES = re.compile(r" GRES(?:_IDX)?=(\S*)")


class HostShare(NamedTuple):
    """A job's CPUs and generic resources on one host."""

    #: Hardware threads, numbered core by core. None if Slurm cut the list short.
    cpu_ids: list[range] | None
    gres: str


class JobDetails(NamedTuple):
    #: By host. Empty if scontrol listed no hosts.
    shares: Mapping[str, HostShare] = {}
    #: When the job last changed its size.
    resized: float | None = None
    #: `per_cpu` and `backfilled` fill the fields of the same names in the job's `Row`.
    per_cpu: bool | None = None
    backfilled: bool | None = None

    def added_to(self, row: Row) -> Row:
        return row._replace(per_cpu=self.per_cpu, backfilled=self.backfilled)

    def has_hosts_of(self, row: Row) -> bool:
        return self.shares.keys() == set(hostlists.expand(row.node_list))


NO_DETAILS = JobDetails()


def parse_details(output: str, token: str, rows: Mapping[str, Row]) -> dict[str, JobDetails]:
    """By job id. A job is left out unless exactly one record is known to be its own.

    JobId is outside the trusted text, and a name can add more of them. So a record goes to the job
    that is named before it and has the same submission time, start and nodes in `rows`.
    """
    parts = re.split(rf"\sSubmitTime=(\d+){re.escape(token)}", output)
    # The ids that each record may belong to, and its trusted text.
    records: list[tuple[set[str], str]] = []
    for before, submit, body in zip(parts[::2], parts[1::2], parts[2::2], strict=False):
        start, node_list = _START.search(body), _NODE_LIST.search(body)
        shown = (submit, start and start[1], node_list and node_list[1])
        named = (rows[job_id] for job_id in _JOB_ID.findall(before) if job_id in rows)
        records.append(
            ({r.job_id for r in named if (r.submit, r.start, r.node_list) == shown}, body)
        )
    # A job has one record. So the only candidate for one record cannot own another.
    matched = {job_id for ids, _ in records if len(ids) == 1 for job_id in ids}
    records = [(ids - matched if len(ids) > 1 else ids, body) for ids, body in records]
    found = [(min(ids), parse_record(body)) for ids, body in records if len(ids) == 1]
    counts = Counter(job_id for job_id, _ in found)
    return {
        job_id: details
        for job_id, details in found
        if counts[job_id] == 1 and (not details.shares or details.has_hosts_of(rows[job_id]))
    }


def parse_record(text: str) -> JobDetails:
    """`text` must start in the part of a record that only Slurm writes.

    The owner's text may follow, so only the first unbroken run of `Nodes=... CPU_IDs=...` is read.
    """
    shares: dict[str, HostShare] = {}
    match = _SHARE.search(text)
    while match:
        gres = _GRES.search(match[3])
        share = HostShare(values.ranges(match[2]), gres[1] if gres else "")
        shares |= dict.fromkeys(hostlists.expand(match[1]), share)
        match = _SHARE.match(text, match.end())
    resized = _RESIZED.search(text.partition("StartTime=")[0])
    memory, scheduler = _MIN_MEMORY.search(text), _SCHEDULER.search(text)
    return JobDetails(
        shares,
        resized=values.instant(resized[1]) if resized else None,
        per_cpu=memory[1] == "CPU" if memory else None,
        backfilled=scheduler[1] == "Backfill" if scheduler else None,
    )
