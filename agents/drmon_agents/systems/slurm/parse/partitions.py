"""Partitions as queues, from `scontrol show partition`."""

from drmon_agents.systems.slurm.parse import scontrol, values
from drmon_schemas.base import Value
from drmon_schemas.resources import QueueInfo


def parse_partitions(output: str) -> dict[str, QueueInfo]:
    """Slurm does not say how many of a partition's slots are used."""
    queues = (_queue(scontrol.fields(text)) for text in scontrol.records(output, "PartitionName"))
    return {queue.name: queue for queue in queues if queue.name}


def _queue(given: dict[str, str]) -> QueueInfo:
    specific: dict[str, Value] = {
        "state": values.text(given.get("State")),
        "default": given.get("Default") == "YES",
        "nodes": values.text(given.get("Nodes")),
        "defaultTime": values.duration(given.get("DefaultTime")),
        "priorityTier": values.number(given.get("PriorityTier")),
        "preemptMode": values.text(given.get("PreemptMode")),
        "overSubscribe": values.text(given.get("OverSubscribe")),
    }
    return QueueInfo(
        name=given["PartitionName"],
        slots=values.number(given.get("TotalCPUs")),
        wallclock_limit=values.duration(given.get("MaxTime")),
        drms_specific={key: value for key, value in specific.items() if value is not None},
    )
