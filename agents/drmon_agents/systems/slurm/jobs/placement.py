"""A job's slots and GPUs on each of its hosts."""

from collections.abc import Mapping

from drmon_agents.systems.slurm.parse import gres, hostlists, states, values
from drmon_agents.systems.slurm.parse.details import HostShare
from drmon_agents.systems.slurm.parse.machines import Node
from drmon_agents.systems.slurm.parse.squeue import Row
from drmon_schemas.gpus import GpuClaim
from drmon_schemas.resources import SlotInfo


def slots_by_host(
    row: Row, shares: Mapping[str, HostShare], nodes: Mapping[str, Node]
) -> list[SlotInfo]:
    """The slots are None unless scontrol's shares add up to the job's CPUs."""
    hosts, total = _hosts(row), values.number(row.cpus)
    if len(hosts) == 1:
        return [SlotInfo(hosts[0], total)]
    if shares:
        threads = [sum(map(len, shares[host].cpu_ids or ())) for host in hosts]
        cpus = [_cpus(count, nodes.get(host)) for host, count in zip(hosts, threads, strict=True)]
        for counts in (cpus, threads):
            if all(counts) and sum(counts) == total:
                return list(map(SlotInfo, hosts, counts))
    return [SlotInfo(host, 1 if total == len(hosts) else None) for host in hosts]


def gpu_claims(
    row: Row, shares: Mapping[str, HostShare], nodes: Mapping[str, Node]
) -> list[GpuClaim]:
    hosts = _hosts(row)
    by_host = {host: shares[host].gres for host in hosts} if shares else _even_gres(row, hosts)
    return [
        gpu
        for host, listed in by_host.items()
        for gpu in gres.parse_gpus(host, listed, nodes[host].gres if host in nodes else "")
    ]


def gpu_amount(row: Row) -> float | None:
    """None for a job with part of a GPU, since the row does not give that part's size."""
    resources = values.tres(row.tres)
    shared = any(values.gres_count(resources, name) for name in gres.SHARED)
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
    counts = {name: values.gres_count(resources, name) for name in ("gpu", *gres.SHARED)}
    if not any(counts.values()) or (len(hosts) > 1 and row.state in states.PLACED):
        return {}
    return {
        host: ",".join(f"{name}:{len(range(index, n, len(hosts)))}" for name, n in counts.items())
        for index, host in enumerate(hosts)
    }
