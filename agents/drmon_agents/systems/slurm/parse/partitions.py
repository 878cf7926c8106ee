"""Partitions and their defaults for jobs, from `scontrol show partition`."""

import re
from collections.abc import Mapping

from msgspec import Struct

from drmon_agents.systems.slurm.parse import scontrol, values
from drmon_schemas.resources import QueueInfo

_MEMORY_PER_GPU = re.compile(r"DefMemPerGPU=([0-9]+)")
#: The fields of a partition's record.
Partition = dict[str, str]


class Memory(Struct, frozen=True, omit_defaults=True):
    """In bytes. At most one of the two is set. The field names are a saved format."""

    per_cpu: int | None = None
    per_node: int | None = None


class Defaults(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A partition's default and maximum time and memory. The field names are a saved format."""

    time: float | None = None
    max_time: float | None = None
    qos: str | None = None
    memory: Memory = Memory()
    max_memory: Memory = Memory()
    memory_per_gpu: int | None = None
    #: Whether memory is a consumable resource, which the scheduler sets aside for a job.
    counts_memory: bool = False


def parse_partitions(output: str) -> dict[str, Partition]:
    found = map(scontrol.fields, scontrol.records(output, "PartitionName"))
    return {name: own for own in found if (name := own["PartitionName"])}


def queue_of(fields: Partition) -> QueueInfo:
    """Without `slots_used`, which Slurm does not print."""
    return QueueInfo(
        name=fields["PartitionName"],
        slots=values.number(fields.get("TotalCPUs")),
        wallclock_limit=values.duration(fields.get("MaxTime")),
        drms_specific=values.without_nulls(
            state=values.text(fields.get("State")),
            default=fields.get("Default") == "YES",
            nodes=values.text(fields.get("Nodes")),
            defaultTime=values.duration(fields.get("DefaultTime")),
            priorityTier=values.number(fields.get("PriorityTier")),
            preemptMode=values.text(fields.get("PreemptMode")),
            overSubscribe=values.text(fields.get("OverSubscribe")),
        ),
    )


def defaults_of(own: Partition, cluster: Mapping[str, str]) -> Defaults:
    """A partition's own settings override the cluster's, which `scontrol show config` prints."""
    selection = values.text(own.get("SelectTypeParameters")) or cluster.get("SelectTypeParameters")
    per_gpu = _MEMORY_PER_GPU.search(f"{own.get('JobDefaults')} {cluster.get('JobDefaults')}")
    return Defaults(
        time=values.duration(own.get("DefaultTime")),
        max_time=values.duration(own.get("MaxTime")),
        qos=values.text(own.get("QoS")),
        memory=_memory(own, "Def") or _memory(cluster, "Def") or Memory(),
        max_memory=_memory(own, "Max") or _memory(cluster, "Max") or Memory(),
        memory_per_gpu=values.size(per_gpu[1] if per_gpu else cluster.get("DefMemPerGPU")),
        counts_memory="MEMORY" in (selection or "").upper(),
    )


def _memory(fields: Mapping[str, str], kind: str) -> Memory | None:
    """None if neither size is set. A partition then prints UNLIMITED."""
    sizes = [values.size(fields.get(f"{kind}MemPer{each}")) or None for each in ("CPU", "Node")]
    return Memory(*sizes) if any(sizes) else None
