"""Reads a saved `scontrol show node` or `scontrol show reservation`."""

import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from drmon_agents.systems.decoded import Decoded, DecodeError
from drmon_agents.systems.slurm.parse import scontrol, values
from drmon_agents.systems.slurm.parse.machines import parse_nodes
from drmon_agents.systems.slurm.parse.reservations import parse_reservations
from drmon_schemas.enums import CpuArchitecture, OperatingSystem
from drmon_schemas.resources import Version

T = TypeVar("T")

_ARCHITECTURES = {
    "x86_64": CpuArchitecture.X64,
    "aarch64": CpuArchitecture.ARM64,
    "ppc64le": CpuArchitecture.PPC64LE,
}
_LINUX = re.compile(r"\sOS=Linux(?: (\d+)\.(\d+))?")
# A shell's prompt after the output, which would otherwise be read as part of a reason or comment.
_PROMPT = re.compile(r"\n[^\s=][^\n=]*[$#%>](?: [^\n]*)?\s*\Z|\n[$#%>](?: [^\n]*)?\s*\Z")


def read_nodes(text: str) -> Decoded:
    machines = []
    for record, node in _records(text, parse_nodes, "NodeName", closing="CurrentWatts"):
        own = record.partition("CfgTRES=")[0]
        given, linux = scontrol.fields(own), _LINUX.search(own)
        info = node.info
        info.slots_used, info.load = values.number(given.get("CPUAlloc")), node.load
        info.machine_arch = _ARCHITECTURES.get(given.get("Arch", ""))
        info.machine_os = OperatingSystem.LINUX if linux else None
        info.machine_os_version = Version(linux[1], linux[2]) if linux and linux[1] else None
        machines.append(info)
    return Decoded(machines=machines)


def read_reservations(text: str) -> Decoded:
    found = _records(text, parse_reservations, "ReservationName", closing="BurstBuffer")
    return Decoded(reservations=[reservation.info for _, reservation in found])


def _records(
    text: str, parse: Callable[[str], dict[str, T]], first_key: str, closing: str
) -> Iterable[tuple[str, T]]:
    """Each record's text and value. Every release prints `closing` after the fixed fields."""
    last = text.rpartition("\n")[2]
    if last and f"{first_key}=".startswith(last):
        raise DecodeError("it is truncated at the start of a record")
    by_name: dict[str, tuple[str, T]] = {}
    for record in scontrol.records(_PROMPT.sub("\n", text), first_key):
        title = repr(record.split(maxsplit=1)[0][:80])
        if not re.search(rf"\s{closing}=", record):
            raise DecodeError(
                f"it is truncated or filtered: the record {title} lacks {closing}, "
                "unless it is a line of the reason or comment before it"
            )
        found = parse(record)
        if not found or found.keys() & by_name.keys():
            raise DecodeError(f"it is ambiguous: the record {title} is damaged or comes twice")
        by_name |= {name: (record, value) for name, value in found.items()}
    return by_name.values()
