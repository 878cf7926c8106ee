"""Nodes, from `scontrol show node`."""

import re
from typing import NamedTuple

from drmon_agents.systems.slurm.parse import scontrol, values
from drmon_schemas.base import Value
from drmon_schemas.resources import MachineInfo

_UNAVAILABLE = frozenset(
    {"DOWN", "DRAIN", "FAIL", "NOT_RESPONDING", "INVALID_REG", "FUTURE", "UNKNOWN", "ERROR"}
    | {"MAINTENANCE", "MAINT", "REBOOT_ISSUED"}
)
#: POWER_DOWN is only an order to do so, once the node's jobs have ended.
_POWERED_DOWN = frozenset({"POWERED_DOWN", "POWERING_DOWN", "POWERING_UP"})
#: These follow the jobs, and would make a record of every start and end.
_PASSING = frozenset({"IDLE", "MIXED", "ALLOCATED", "COMPLETING", "PLANNED"})
_FREE_TEXT = re.compile(r"\s(?:Reason|Comment|Extra)=")
_SIGNED_REASON = re.compile(r"\sReason=(.*?) \[([^\s@\]]+)@([^\]\s]+)\]", re.DOTALL)
_REASON = re.compile(r"\sReason=(.*?)(?= (?:Comment|Extra)=|$)", re.MULTILINE)


class Node(NamedTuple):
    info: MachineInfo
    load: float | None
    #: All that it has, those kept for the system included.
    cpus: int | None
    cores: int | None

    @property
    def gres(self) -> str:
        return str(self.info.drms_specific.get("gres", ""))

    @property
    def cpus_per_core(self) -> int | None:
        """Not always its threads: a site may count one CPU for each core."""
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
    signed = _SIGNED_REASON.search(record)
    reason = signed or _REASON.search(record)
    specific: dict[str, Value] = {
        "state": "+".join(flag for flag in flags if flag not in _PASSING) or None,
        "features": values.text(given.get("AvailableFeatures")),
        "gres": values.text(given.get("Gres")),
        "slurmVersion": values.text(given.get("Version")),
        "reasonBy": signed[2] if signed else None,
        "reasonTime": values.instant(signed[3]) if signed else None,
    }
    info = MachineInfo(
        name=given["NodeName"],
        available=_UNAVAILABLE.isdisjoint(flags),
        powered_down=not _POWERED_DOWN.isdisjoint(flags),
        reason=values.free_text(reason[1].strip()) if reason else None,
        sockets=sockets,
        cores_per_socket=per_socket,
        threads_per_core=values.number(given.get("ThreadsPerCore")) or 1,
        slots=slots,
        slots_limited_by="CPUTot" if slots == cpus else "CPUEfctv",
        queues=sorted(filter(None, values.names(given.get("Partitions")) or ())),
        # A node whose memory is not configured has 1 MiB.
        phys_memory=None
        if given.get("RealMemory") == "1"
        else values.size(given.get("RealMemory")),
        drms_specific={key: value for key, value in specific.items() if value is not None},
    )
    load = given.get("CPULoad", "")
    # A node that does not answer keeps its last load.
    known = re.fullmatch(r"[0-9]{1,6}\.[0-9]+", load) and not {"DOWN", "NOT_RESPONDING"} & {*flags}
    cores = sockets * per_socket if sockets and per_socket else None
    return Node(info, float(load) if known else None, cpus, cores)
