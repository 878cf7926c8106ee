"""This host as a `MachineInfo`."""

import os
import re
import socket
from pathlib import Path

from drmon_agents.files import text_of
from drmon_agents.host.hardware.topology import read_topology
from drmon_agents.host.node import Node
from drmon_bus.config.settings import HostSettings
from drmon_schemas.enums import CpuArchitecture, OperatingSystem
from drmon_schemas.resources import MachineInfo, Version

#: What `uname -m` begins with; the first match wins.
_ARCHITECTURES = (
    ("x86_64|amd64", CpuArchitecture.X64),
    ("i[3-6]86", CpuArchitecture.X86),
    ("aarch64|arm64", CpuArchitecture.ARM64),
    ("arm", CpuArchitecture.ARM),
    ("ppc64le", CpuArchitecture.PPC64LE),
    ("ppc64", CpuArchitecture.PPC64),
    ("ppc", CpuArchitecture.PPC),
    ("mips64", CpuArchitecture.MIPS64),
    ("mips", CpuArchitecture.MIPS),
    ("sparc64", CpuArchitecture.SPARC64),
    ("sparc", CpuArchitecture.SPARC),
    ("parisc64", CpuArchitecture.PARISC64),
    ("parisc", CpuArchitecture.PARISC),
    ("ia64", CpuArchitecture.IA64),
    ("alpha", CpuArchitecture.ALPHA),
)


def machine_name(settings: HostSettings, node: Node | None, root: Path) -> str:
    return settings.name or (node and node.machine_name()) or hostname(root)


def hostname(root: Path) -> str:
    return _kernel(root, "hostname") or text_of(root / "etc/hostname") or socket.gethostname()


def read_machine(name: str, slots: int, root: Path) -> MachineInfo:
    """All but `load` and `updateTime`, so that two results differ only when a fact has changed."""
    topology = read_topology(root)
    sizes = dict(re.findall(r"^(\w+):\s+(\d+) kB", text_of(root / "proc/meminfo"), re.M))
    memory = int(sizes["MemTotal"]) * 1024 if "MemTotal" in sizes else None
    release = _kernel(root, "osrelease") or os.uname().release
    version = re.match(r"(\d+)\.(\d+)", release)
    machine = _kernel(root, "arch") or os.uname().machine
    return MachineInfo(
        name=name,
        available=True,
        sockets=topology.sockets,
        cores_per_socket=topology.cores_per_socket,
        threads_per_core=topology.threads_per_core,
        slots=slots or topology.threads,
        phys_memory=memory,
        virt_memory=memory and memory + int(sizes.get("SwapTotal", 0)) * 1024,
        machine_os=OperatingSystem.LINUX,
        machine_os_version=Version(version[1], version[2]) if version else None,
        machine_arch=next(
            (arch for start, arch in _ARCHITECTURES if re.match(start, machine)),
            CpuArchitecture.OTHER_CPU,
        ),
        drms_specific={
            "unameMachine": machine,
            "kernelRelease": release,
            "onlineCores": topology.threads and topology.cores,
            "onlineThreads": topology.threads,
        },
    )


def read_load(root: Path) -> float | None:
    load = re.match(r"\d+(\.\d+)?", text_of(root / "proc/loadavg"))
    return float(load[0]) if load else None


def _kernel(root: Path, name: str) -> str:
    return text_of(root / "proc/sys/kernel" / name)
