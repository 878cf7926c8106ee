"""The GPUs, and the parts of GPUs, in Slurm's lists of generic resources."""

import re
from collections.abc import Iterator

from drmon_agents.systems.slurm.parse import values
from drmon_schemas.gpus import GpuClaim

MOST_GPUS = 1024
#: The generic resources that stand for part of a GPU.
SHARED = ("shard", "mps")

_ENTRY = re.compile(r"(?:^|,)(gpu|shard|mps)((?::\(null\)|:[^:,()]+)*)(?:\(([^)]*)\))?(?=,|$)")
_PART = re.compile(r"([0-9]{1,9})/([0-9]{1,9})")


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
