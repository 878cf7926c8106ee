"""What each partition gives a job that asks for no time or memory."""

import re
from collections.abc import Mapping

from msgspec import Struct

from drmon_agents.systems.slurm.parse import scontrol, values

_FOR_GPU = re.compile(r"DefMemPerGPU=([0-9]+)")


class Memory(Struct, frozen=True, omit_defaults=True):
    """In bytes. At most one of the two is set."""

    per_cpu: int | None = None
    per_node: int | None = None


class Defaults(Struct, frozen=True, kw_only=True, omit_defaults=True):
    time: float | None = None
    max_time: float | None = None
    qos: str | None = None
    memory: Memory = Memory()
    max_memory: Memory = Memory()
    memory_per_gpu: int | None = None
    #: Whether the scheduler sets memory aside at all.
    counts_memory: bool = False


def parse_defaults(partitions: str, settings: Mapping[str, str]) -> dict[str, Defaults]:
    """From `scontrol show partition`, over the settings of `scontrol show config`."""
    found = map(scontrol.fields, scontrol.records(partitions, "PartitionName"))
    return {own["PartitionName"]: _defaults(own, settings) for own in found}


def _defaults(own: Mapping[str, str], cluster: Mapping[str, str]) -> Defaults:
    selection = values.text(own.get("SelectTypeParameters")) or cluster.get("SelectTypeParameters")
    for_gpu = _FOR_GPU.search(f"{own.get('JobDefaults')} {cluster.get('JobDefaults')}")
    return Defaults(
        time=values.duration(own.get("DefaultTime")),
        max_time=values.duration(own.get("MaxTime")),
        qos=values.text(own.get("QoS")),
        memory=_memory(own, "Def") or _memory(cluster, "Def") or Memory(),
        max_memory=_memory(own, "Max") or _memory(cluster, "Max") or Memory(),
        memory_per_gpu=values.size(for_gpu[1] if for_gpu else cluster.get("DefMemPerGPU")),
        counts_memory="MEMORY" in (selection or "").upper(),
    )


def _memory(given: Mapping[str, str], kind: str) -> Memory | None:
    """A partition that sets none says UNLIMITED."""
    sizes = [values.size(given.get(f"{kind}MemPer{each}")) or None for each in ("CPU", "Node")]
    return Memory(*sizes) if any(sizes) else None
