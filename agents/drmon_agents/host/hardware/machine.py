"""This host as a `MachineInfo`: its name, memory, kernel and processors."""

import os
import re
import socket
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from drmon_agents.files import bytes_of, text_of
from drmon_agents.host.kernel.procfs import parse_cpu_list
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
_MEMORY = re.compile(rb"MemTotal:\s+(\d+) kB\n.*\nMemAvailable:\s+(\d+) kB")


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
    load = re.match(rb"\d+(\.\d+)?", bytes_of(f"{root}/proc/loadavg"))
    return float(load[0]) if load else None


def memory_used(meminfo: bytes) -> int | None:
    """What new programs could not get without swapping. Linux has the estimate from 3.14."""
    found = _MEMORY.match(meminfo)
    return max(0, int(found[1]) - int(found[2])) * 1024 if found else None


def _kernel(root: Path, name: str) -> str:
    return text_of(root / "proc/sys/kernel" / name)


class Topology(NamedTuple):
    """From sysfs. Only online processors count."""

    sockets: int
    #: Where sockets or cores differ, these two describe the largest.
    cores_per_socket: int
    threads_per_core: int
    cores: int
    #: None when nothing says how many there are.
    threads: int | None


def read_topology(root: Path) -> Topology:
    base = root / "sys/devices/system/cpu"
    online = _online(base) or _listed_in_proc(root)
    if not online:
        return Topology(1, 1, 1, 1, None)
    folders = {cpu: base / f"cpu{cpu}/topology" for cpu in sorted(online)}
    packages = {cpu: text_of(folder / "physical_package_id") for cpu, folder in folders.items()}
    cores = {cpu: _core(cpu, folder, online) for cpu, folder in folders.items()}
    # -1 is the kernel's "unknown", and then each processor also lists itself as a whole package.
    if not all(p.isdecimal() for p in packages.values()) or _packages_are_clusters(root):
        packages = dict.fromkeys(online, "0")
    threads_of_core = Counter((packages[cpu], cores[cpu]) for cpu in online)
    cores_of_socket = Counter(package for package, _ in threads_of_core)
    return Topology(
        sockets=len(cores_of_socket),
        cores_per_socket=max(cores_of_socket.values()),
        threads_per_core=max(threads_of_core.values()),
        cores=len(threads_of_core),
        threads=len(online),
    )


def _core(cpu: int, folder: Path, online: set[int]) -> int:
    """The core's first thread. `core_id` will not do: it repeats across clusters and dies."""
    siblings = text_of(folder / "core_cpus_list") or text_of(folder / "thread_siblings_list")
    return min(parse_cpu_list(siblings) & online | {cpu})


def _packages_are_clusters(root: Path) -> bool:
    """Older ARM and RISC-V kernels number each cluster of a device tree's map as a package."""
    cpu_map = root / "sys/firmware/devicetree/base/cpus/cpu-map"
    nodes = list((root / "sys/devices/system/node").glob("node[0-9]*"))
    return (cpu_map / "cluster0").is_dir() and len(nodes) <= 1


def _online(base: Path) -> set[int]:
    if listed := parse_cpu_list(text_of(base / "online")):
        return listed
    # A processor that cannot be taken offline has no `online` file.
    folders = (f for f in base.glob("cpu[0-9]*") if text_of(f / "online") != "0")
    return {int(folder.name[3:]) for folder in folders}


def _listed_in_proc(root: Path) -> set[int]:
    numbers = re.findall(r"^cpu(\d+) ", text_of(root / "proc/stat"), re.M) or re.findall(
        r"^processor\s*:\s*(\d+)", text_of(root / "proc/cpuinfo"), re.M
    )
    if not numbers and root == Path("/"):
        return set(range(os.cpu_count() or 0))
    return set(map(int, numbers))
