"""A job's slots and GPUs on each of its hosts."""

import re
from collections.abc import Iterator, Mapping

from drmon_agents.systems.slurm.parse import hostlists, states, values
from drmon_agents.systems.slurm.parse.details import HostShare
from drmon_agents.systems.slurm.parse.machines import Node
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_schemas.gpus import GpuClaim
from drmon_schemas.resources import SlotInfo

MOST_GPUS = 1024
#: The generic resources that stand for part of a GPU.
SHARED = ("shard", "mps")

_ENTRY = re.compile(r"(?:^|,)(gpu|shard|mps)((?::\(null\)|:[^:,()]+)*)(?:\(([^)]*)\))?(?=,|$)")
_PART = re.compile(r"([0-9]{1,9})/([0-9]{1,9})")


def slots_by_host(
    row: Row, shares: Mapping[str, HostShare], nodes: Mapping[str, Node]
) -> list[SlotInfo]:
    """The slots are None unless scontrol's shares, or whole nodes, add up to the job's CPUs."""
    hosts, total = _hosts(row), values.number(row.cpus)
    if len(hosts) == 1:
        return [SlotInfo(hosts[0], total)]
    if shares:
        threads = [sum(map(len, shares[host].cpu_ids or ())) for host in hosts]
        cpus = [_cpus(count, nodes.get(host)) for host, count in zip(hosts, threads, strict=True)]
        for counts in (cpus, threads):
            if all(counts) and sum(counts) == total:
                return list(map(SlotInfo, hosts, counts))
    whole = [nodes[host].info.slots or 0 for host in hosts if host in nodes]
    if len(whole) == len(hosts) and all(whole) and sum(whole) == total:
        return list(map(SlotInfo, hosts, whole))
    return [SlotInfo(host, 1 if total == len(hosts) else None) for host in hosts]


def gpu_claims(
    row: Row, shares: Mapping[str, HostShare], nodes: Mapping[str, Node]
) -> list[GpuClaim]:
    if not (shares or "gres/" in row.tres):
        return []
    hosts = _hosts(row)
    by_host = {host: shares[host].gres for host in hosts} if shares else _even_gres(row, hosts)
    claims = []
    for host, gres in by_host.items():
        claims += parse_gpus(host, gres, nodes[host].gres if host in nodes else "")
    return claims


def gpu_amount(row: Row) -> float | None:
    """None for a job with part of a GPU, since the row does not give that part's size."""
    resources = values.tres(row.tres)
    shared = any(values.gpu_count(resources, name) for name in SHARED)
    return None if shared else float(values.gpu_count(resources))


def _hosts(row: Row) -> list[str]:
    """BatchHost first, if the job runs on it. Without a batch script, it is the submit host."""
    return sorted(hostlists.expand(row.node_list), key=lambda host: host != row.batch_host)


def _cpus(threads: int, node: Node | None) -> int:
    """CPU_IDs counts threads, even at a site that counts one CPU for each core."""
    per_core = node and node.cpus_per_core
    return threads * per_core // node.info.threads_per_core if node and per_core else threads


def _even_gres(row: Row, hosts: list[str]) -> dict[str, str]:
    """The job's GPU totals, divided evenly among its hosts.

    For several hosts that is a guess, so it is made only after the end, when just the sum matters.
    """
    resources = values.tres(row.tres)
    counts = {name: values.gpu_count(resources, name) for name in ("gpu", *SHARED)}
    if not any(counts.values()) or (len(hosts) > 1 and row.state in states.PLACED):
        return {}
    return {
        host: ",".join(f"{name}:{len(range(index, n, len(hosts)))}" for name, n in counts.items())
        for index, host in enumerate(hosts)
    }


def parse_gpus(host: str, gres: str, of_node: str) -> list[GpuClaim]:
    """A job's GPUs on one node: `gpu:a100:2(IDX:0-1),gpu:1(IDX:N/A)`, `shard:2(IDX:0)`.

    From 23.11, a shared GPU reads `shard:2(0/4,2/4)`. For earlier releases, the job's fraction is
    worked out from `of_node`, which is the node's own Gres.
    """
    # Each GPU's index and the job's fraction of it, where those are known.
    found: list[tuple[str | None, float | None]] = []
    for name, count, inner in _entries(gres):
        indexes = values.ranges(inner.removeprefix("IDX:")) if inner.startswith("IDX:") else None
        devices = [str(index) for part in indexes or () for index in part[:MOST_GPUS]]
        if name == "gpu":
            found += [(each, 1.0) for each in devices] or [(None, 1.0)] * min(count, MOST_GPUS)
        elif parts := _PART.findall(inner):
            shares = (int(own) / max(int(own), int(whole), 1) for own, whole in parts)
            found += ((str(index), share) for index, share in enumerate(shares) if share)
        elif len(devices) > 1:
            found += ((device, None) for device in devices)
        elif count:
            found.append((devices[0] if devices else None, _share(name, count, of_node)))
    return [GpuClaim(host, device, share) for device, share in found[:MOST_GPUS]]


def _entries(gres: str) -> Iterator[tuple[str, int, str]]:
    for name, kind, inner in _ENTRY.findall(gres):
        count = inner.removeprefix("CNT:") if inner.startswith("CNT:") else kind.rpartition(":")[2]
        yield name, values.number(count) or 0, inner


def _share(name: str, count: int, of_node: str) -> float | None:
    """Slurm divides a node's shards evenly among its GPUs. None if they do not divide so."""
    entries = list(_entries(of_node))
    gpus = [count for kind, count, _ in entries if kind == "gpu"]
    totals = [count for kind, count, _ in entries if kind == name]
    if not (len(gpus) == len(totals) == 1 and gpus[0] and totals[0] % gpus[0] == 0):
        return None
    return count * gpus[0] / totals[0] if count * gpus[0] <= totals[0] else None
