"""A job's CPUs and GPUs on each host, from `scontrol show job -d`.

Names and comments stand unescaped in that output, and can imitate whole records. So its times are
printed with a random mark, and only what directly follows a marked SubmitTime is believed.
"""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from drmon_agents.systems.slurm.parse import gres, hostlists, states, values
from drmon_agents.systems.slurm.parse.machines import Node
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_schemas.gpus import GpuClaim
from drmon_schemas.resources import SlotInfo

_JOB_ID = re.compile(r"(?m)(?:^|scontrol: )JobId=(\d+) ")
_START = re.compile(r"\sStartTime=(\d*)")
_RESIZED = re.compile(r"\sResizeTime=([0-9T:-]+)")
_MIN_MEMORY = re.compile(r"\sMinCPUsNode=\S+ MinMemory(\w+)=")
_SCHEDULER = re.compile(r"\sLastSchedEval=\S+ Scheduler=(\w+)")
_NODE_LIST = re.compile(r"\sNodeList=(\S*)")
# Releases differ in the fields that follow on the line.
_SHARE = re.compile(r"\s+Nodes=(\S+) CPU_IDs=(\S*)((?: (?!Nodes=|MinCPUsNode=)[A-Za-z_]+=\S*)*)")
_GRES = re.compile(r" GRES(?:_IDX)?=(\S*)")


class Share(NamedTuple):
    #: Hardware threads, numbered core by core. None if Slurm cut the list short.
    cpu_ids: list[range] | None
    gres: str


class JobDetails(dict[str, Share]):
    """By host, with what else only scontrol tells of a job. It has no hosts if none were listed."""

    #: When the job last changed its size.
    resized: float | None = None
    #: As in `Row`.
    per_cpu: bool | None = None
    backfilled: bool | None = None


def environment(token: str) -> dict[str, str]:
    return {"SLURM_TIME_FORMAT": f"%s{token}"}


def parse_allocations(output: str, token: str, rows: Mapping[str, Row]) -> dict[str, JobDetails]:
    """Each record goes to the one job that is named before it and that squeue shows the same."""
    parts = re.split(rf"\sSubmitTime=(\d+){re.escape(token)}", output)
    records: list[tuple[set[str], str]] = []
    for before, submit, body in zip(parts[::2], parts[1::2], parts[2::2], strict=False):
        start, node_list = _START.search(body), _NODE_LIST.search(body)
        shown = (submit, start and start[1], node_list and node_list[1])
        named = (rows[job_id] for job_id in _JOB_ID.findall(before) if job_id in rows)
        records.append(
            ({r.job_id for r in named if (r.submit, r.start, r.node_list) == shown}, body)
        )
    # A job has one record, so one that is plainly accounted for has no claim on another.
    plain = {job_id for claims, _ in records if len(claims) == 1 for job_id in claims}
    settled = [(claims - plain if len(claims) > 1 else claims, body) for claims, body in records]
    found = [(min(claims), parse_shares(body)) for claims, body in settled if len(claims) == 1]
    counts = Counter(job_id for job_id, _ in found)
    return {
        job_id: allocation
        for job_id, allocation in found
        if counts[job_id] == 1
        and (not allocation or allocation.keys() == set(hostlists.expand(rows[job_id].node_list)))
    }


def parse_shares(text: str) -> JobDetails:
    """The first unbroken run of `Nodes=... CPU_IDs=...`."""
    allocation = JobDetails()
    if resized := _RESIZED.search(text.partition("StartTime=")[0]):
        allocation.resized = values.instant(resized[1])
    if kind := _MIN_MEMORY.search(text):
        allocation.per_cpu = kind[1] == "CPU"
    if scheduler := _SCHEDULER.search(text):
        allocation.backfilled = scheduler[1] == "Backfill"
    match = _SHARE.search(text)
    while match:
        listed = _GRES.search(match[3])
        share = Share(values.ranges(match[2]), listed[1] if listed else "")
        allocation |= dict.fromkeys(hostlists.expand(match[1]), share)
        match = _SHARE.match(text, match.end())
    return allocation


def hosts_of(row: Row) -> list[str]:
    """Master first. Without a batch script, BatchHost is the machine that it was submitted on."""
    return sorted(hostlists.expand(row.node_list), key=lambda host: host != row.batch_host)


def slots_by_host(
    row: Row, allocation: JobDetails | None, nodes: Mapping[str, Node]
) -> list[SlotInfo]:
    """Shares that do not add up to the job's CPUs are unknown."""
    hosts, total = hosts_of(row), values.number(row.cpus)
    if len(hosts) == 1:
        return [SlotInfo(hosts[0], total)]
    if allocation:
        threads = [sum(map(len, allocation[host].cpu_ids or ())) for host in hosts]
        cpus = [_cpus(count, nodes.get(host)) for host, count in zip(hosts, threads, strict=True)]
        for counts in (cpus, threads):
            if all(counts) and sum(counts) == total:
                return list(map(SlotInfo, hosts, counts))
    return [SlotInfo(host, 1 if total == len(hosts) else None) for host in hosts]


def _cpus(threads: int, node: Node | None) -> int:
    per_core = node and node.cpus_per_core
    return threads * per_core // node.info.threads_per_core if node and per_core else threads


def gpu_claims(
    row: Row, allocation: JobDetails | None, nodes: Mapping[str, Node]
) -> list[GpuClaim]:
    hosts = hosts_of(row)
    lists = {host: allocation[host].gres for host in hosts} if allocation else _dealt(row, hosts)
    return [
        GpuClaim(host, *gpu)
        for host, listed in lists.items()
        for gpu in gres.parse_gpus(listed, nodes[host].gres if host in nodes else "")
    ]


def _dealt(row: Row, hosts: list[str]) -> dict[str, str]:
    """Its totals, dealt among its hosts. Once it has ended, only their sum matters."""
    resources = values.tres(row.tres)
    counts = {name: values.gres_count(resources, name) for name in ("gpu", *gres.SHARED)}
    if not any(counts.values()) or (len(hosts) > 1 and row.state in states.PLACED):
        return {}
    return {
        host: ",".join(f"{name}:{len(range(index, n, len(hosts)))}" for name, n in counts.items())
        for index, host in enumerate(hosts)
    }


def gpu_amount(row: Row) -> float | None:
    """None for a part of a GPU, whose size the row does not give."""
    resources = values.tres(row.tres)
    shared = any(values.gres_count(resources, name) for name in gres.SHARED)
    return None if shared else float(values.gpu_count(resources))
