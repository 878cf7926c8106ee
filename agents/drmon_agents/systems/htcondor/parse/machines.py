"""Machines, from the ads of their slots. One of drmon's slots is one of HTCondor's CPUs."""

import re
from collections.abc import Iterable

from drmon_agents.systems.htcondor.parse.classads import Ad
from drmon_schemas.enums import CpuArchitecture, OperatingSystem
from drmon_schemas.resources import MachineInfo, Version

ATTRIBUTES = (
    *("Name", "Machine", "SlotType", "BackfillSlot", "State", "Cpus", "TotalSlotCpus"),
    *("TotalSlots", "DetectedCpus", "DetectedMemory", "TotalMemory", "TotalLoadAvg"),
    *("Arch", "OpSys", "UtsnameRelease", "Draining", "DrainReason", "Offline", "Absent"),
    *("GlobalJobId", "AssignedGPUs", "CondorVersion"),
)
_ARCHITECTURES = {
    "X86_64": CpuArchitecture.X64,
    "INTEL": CpuArchitecture.X86,
    "AARCH64": CpuArchitecture.ARM64,
    "ARM64": CpuArchitecture.ARM64,
    "PPC64LE": CpuArchitecture.PPC64LE,
    "PPC64": CpuArchitecture.PPC64,
}
_SYSTEMS = {
    "LINUX": OperatingSystem.LINUX,
    "WINDOWS": OperatingSystem.WINNT,
    "OSX": OperatingSystem.MACOS,
    "MACOS": OperatingSystem.MACOS,
    "FREEBSD": OperatingSystem.BSD,
}


class Pool:
    """The collector's slot ads, by slot name and by machine."""

    def __init__(self, ads: Iterable[Ad] = ()) -> None:
        self.slots: dict[str, Ad] = {}
        self.by_machine: dict[str, list[Ad]] = {}
        for ad in ads:
            name, machine = ad.text("Name"), ad.text("Machine")
            if name and machine and name not in self.slots:
                self.slots[name] = ad
                self.by_machine.setdefault(machine, []).append(ad)
        self._by_startd = {
            name.partition("@")[2]: ad.text("Machine") for name, ad in self.slots.items()
        }

    def release(self, machine: str) -> tuple[int, ...]:
        """The machine's HTCondor version. Empty if it is not known."""
        slots = self.by_machine.get(machine)
        found = slots and re.search(r"(\d+)\.(\d+)\.(\d+)", slots[0].text("CondorVersion") or "")
        return tuple(map(int, found.groups())) if found else ()

    def machine_of(self, slot: str) -> str:
        """Goes by the startd's name, since the collector often lacks a dynamic slot's ad."""
        startd = slot.partition("@")[2]
        return (startd and self._by_startd.get(startd)) or slot.rpartition("@")[2] or slot

    def machines(self, queues: Iterable[str] = ()) -> dict[str, MachineInfo]:
        names = sorted(queues)
        return {name: _machine(name, slots, names) for name, slots in self.by_machine.items()}

    def load(self, machine: str) -> float | None:
        # A dynamic slot's ad may be older than its parent's.
        slots = sorted(self.by_machine.get(machine, ()), key=_is_dynamic)
        return slots[0].number("TotalLoadAvg") if slots else None


def _is_dynamic(slot: Ad) -> bool:
    return slot.text("SlotType") == "Dynamic"


def _machine(name: str, slots: list[Ad], queues: list[str]) -> MachineInfo:
    # Dynamic slots are cut from a partitionable one, and backfill slots share the others' CPUs.
    base_slots = [slot for slot in slots if not _is_dynamic(slot) and not slot.flag("BackfillSlot")]
    first = (base_slots or slots)[0]
    reasons = [_why_closed(slot) for slot in base_slots or slots]
    processors, memory = first.count("DetectedCpus"), first.count("DetectedMemory")
    arch, system = first.text("Arch"), first.text("OpSys")
    version = re.match(r"(\d+)\.(\d+)", first.text("UtsnameRelease") or "")
    return MachineInfo(
        name=name,
        available=not all(reasons) if first.has("State") else None,
        drained=all(reasons) and not any(map(_is_away, base_slots or slots)),
        reason=reasons[0] if all(reasons) else None,
        sockets=1 if processors else None,
        cores_per_socket=processors or None,
        slots=_capacity(base_slots, len(slots)),
        queues=queues,
        phys_memory=memory * 2**20 if memory else None,
        machine_os=_SYSTEMS.get(system.upper(), OperatingSystem.OTHER_OS) if system else None,
        machine_os_version=Version(version[1], version[2]) if version else None,
        machine_arch=_ARCHITECTURES.get(arch.upper(), CpuArchitecture.OTHER_CPU) if arch else None,
    )


def _capacity(base_slots: list[Ad], listed: int) -> int | None:
    # A partitionable slot's Cpus are only those that are left.
    sizes = [
        slot.count("Cpus" if slot.text("SlotType") == "Static" else "TotalSlotCpus")
        for slot in base_slots
    ]
    static = all(slot.text("SlotType") == "Static" for slot in base_slots)
    some_missing = static and any(listed < (slot.count("TotalSlots") or 0) for slot in base_slots)
    return None if not base_slots or None in sizes or some_missing else sum(filter(None, sizes))


def _is_away(slot: Ad) -> bool:
    return slot.flag("Absent") or slot.flag("Offline")


def _why_closed(slot: Ad) -> str | None:
    if _is_away(slot):
        return "absent" if slot.flag("Absent") else "offline"
    if slot.flag("Draining") or slot.text("State") == "Drained":
        return slot.text("DrainReason") or "draining"
    return "in use by its owner" if slot.text("State") == "Owner" else None
