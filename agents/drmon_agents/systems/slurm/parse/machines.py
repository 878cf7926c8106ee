"""Nodes, from `scontrol show node`."""

import re
from typing import NamedTuple

from drmon_agents.systems.slurm.parse import scontrol, values
from drmon_schemas.resources import MachineInfo

_DOWN = frozenset(
    {"DOWN", "FAIL", "NOT_RESPONDING", "INVALID_REG", "FUTURE", "UNKNOWN", "ERROR", "REBOOT_ISSUED"}
)
_UNAVAILABLE = _DOWN | {"DRAIN", "MAINTENANCE", "MAINT"}
#: POWER_DOWN is left out: it only orders a node to power down once its jobs have ended.
_POWERED_DOWN = frozenset({"POWERED_DOWN", "POWERING_DOWN", "POWERING_UP"})
#: These flags change with a node's jobs. Reporting them would send a record for each start and end.
_JOB_FLAGS = frozenset({"IDLE", "MIXED", "ALLOCATED", "COMPLETING", "PLANNED"})
_FREE_TEXT = re.compile(r"\s(?:Reason|Comment|Extra)=")
_SIGNED_REASON = re.compile(r"\sReason=(.*?) \[([^\s@\]]+)@([^\]\s]+)\]", re.DOTALL)
_REASON = re.compile(r"\sReason=(.*?)(?= (?:Comment|Extra)=|$)", re.MULTILINE)


class Node(NamedTuple):
    info: MachineInfo
    load: float | None
    #: The node's totals, which include the cores that are reserved for the system.
    cpus: int | None
    cores: int | None

    @property
    def gres(self) -> str:
        return str(self.info.drms_specific.get("gres", ""))

    @property
    def cpus_per_core(self) -> int | None:
        """Not always ThreadsPerCore, since a site may count one CPU for each core."""
        return self.cpus // self.cores or None if self.cpus and self.cores else None


def parse_nodes(output: str) -> dict[str, Node]:
    nodes = filter(None, map(_node, scontrol.records(output, "NodeName")))
    return {node.info.name: node for node in nodes}


def _node(record: str) -> Node | None:
    given = scontrol.fields(_FREE_TEXT.split(record, maxsplit=1)[0])
    if not (given["NodeName"] and "State" in given and "CPUTot" in given):
        return None
    flags = given["State"].replace("*", "+NOT_RESPONDING").split("+")
    cpus = values.number(given["CPUTot"])
    slots = values.number(given.get("CPUEfctv", given["CPUTot"]))
    sockets = values.number(given.get("Sockets")) or None
    per_socket = values.number(given.get("CoresPerSocket")) or None
    memory = given.get("RealMemory")
    signed = _SIGNED_REASON.search(record)
    reason = signed or _REASON.search(record)
    info = MachineInfo(
        name=given["NodeName"],
        available=_UNAVAILABLE.isdisjoint(flags),
        drained="DRAIN" in flags and _DOWN.isdisjoint(flags),
        powered_down=not _POWERED_DOWN.isdisjoint(flags),
        reason=values.free_text(reason[1].strip()) if reason else None,
        sockets=sockets,
        cores_per_socket=per_socket,
        threads_per_core=values.number(given.get("ThreadsPerCore")) or 1,
        slots=slots,
        slots_limited_by="CPUTot" if slots == cpus else "CPUEfctv",
        queues=sorted(filter(None, values.names(given.get("Partitions")) or ())),
        # A node whose memory is not configured shows 1 MiB.
        phys_memory=None if memory == "1" else values.size(memory),
        memory_allocated=None if memory == "1" else values.size(given.get("AllocMem")),
        drms_specific=values.without_nulls(
            state="+".join(flag for flag in flags if flag not in _JOB_FLAGS) or None,
            features=values.text(given.get("AvailableFeatures")),
            gres=values.text(given.get("Gres")),
            slurmVersion=values.text(given.get("Version")),
            reasonBy=signed[2] if signed else None,
            reasonTime=values.instant(signed[3]) if signed else None,
        ),
    )
    load = given.get("CPULoad", "")
    # Slurm goes on showing the last load of a node that does not answer.
    known = re.fullmatch(r"[0-9]{1,6}\.[0-9]+", load) and not {"DOWN", "NOT_RESPONDING"} & {*flags}
    cores = sockets * per_socket if sockets and per_socket else None
    return Node(info, float(load) if known else None, cpus, cores)
