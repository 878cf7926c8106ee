"""Reads a saved `scontrol show node` or `scontrol show reservation`."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from drmon_agents.systems.decoded import Decoded, DecodeError
from drmon_agents.systems.slurm.parse import scontrol, values
from drmon_agents.systems.slurm.parse.machines import parse_nodes
from drmon_agents.systems.slurm.parse.reservations import parse_reservations
from drmon_schemas.enums import CpuArchitecture, OperatingSystem
from drmon_schemas.resources import MachineInfo, ReservationInfo, Version

_ARCHITECTURES = {
    "x86_64": CpuArchitecture.X64,
    "aarch64": CpuArchitecture.ARM64,
    "ppc64le": CpuArchitecture.PPC64LE,
}
_LINUX = re.compile(r"\sOS=Linux(?: (\d+)\.(\d+))?")
# A shell's prompt after the output, which would otherwise be read as part of a reason or comment.
_PROMPT = re.compile(r"\n[^\s=][^\n=]*[$#%>](?: [^\n]*)?\s*\Z|\n[$#%>](?: [^\n]*)?\s*\Z")


def read_nodes(text: str) -> Decoded:
    machines: dict[str, MachineInfo] = {}
    for record in _records(text, "NodeName", closing="CurrentWatts"):
        found = list(parse_nodes(record).values())
        if not found or found[0].info.name in machines:
            raise _unclear(record)
        node, own = found[0], record.partition("CfgTRES=")[0]
        given, linux = scontrol.fields(own), _LINUX.search(own)
        machines[node.info.name] = replace(
            node.info,
            slots_used=values.number(given.get("CPUAlloc")),
            load=node.load,
            machine_arch=_ARCHITECTURES.get(given.get("Arch", "")),
            machine_os=OperatingSystem.LINUX if linux else None,
            machine_os_version=Version(linux[1], linux[2]) if linux and linux[1] else None,
        )
    return Decoded(machines=list(machines.values()))


def read_reservations(text: str) -> Decoded:
    reservations: dict[str, ReservationInfo] = {}
    for record in _records(text, "ReservationName", closing="BurstBuffer"):
        found = [each.info for each in parse_reservations(record).values()]
        if not found or found[0].reservation_id in reservations:
            raise _unclear(record)
        reservations[found[0].reservation_id] = found[0]
    return Decoded(reservations=list(reservations.values()))


def _records(text: str, first_key: str, closing: str) -> Iterator[str]:
    """Refuses a truncated record. Every release prints `closing` after the fixed fields."""
    last = text.rpartition("\n")[2]
    if last and f"{first_key}=".startswith(last):
        raise DecodeError("it is truncated at the start of a record")
    for record in scontrol.records(_PROMPT.sub("\n", text), first_key):
        if not re.search(rf"\s{closing}=", record):
            raise DecodeError(
                f"it is truncated or filtered: the record {_title(record)} lacks {closing}, "
                "unless it is a line of the reason or comment before it"
            )
        yield record


def _unclear(record: str) -> DecodeError:
    return DecodeError(f"it is ambiguous: the record {_title(record)} is damaged or comes twice")


def _title(record: str) -> str:
    return repr(record.split(maxsplit=1)[0][:80])
