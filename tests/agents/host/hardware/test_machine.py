import json
import os

import psutil
import pytest

from drmon_agents.host.hardware.machine import memory_used, read_machine, read_topology
from tests.harness.host.trees import write
from tests.harness.processes import drmon

CPU = "sys/devices/system/cpu"


def cpus(online, layout, siblings="thread_siblings_list"):
    """`layout` has a (package, core id, sibling list) for each online processor, by number."""
    files = {f"{CPU}/online": online}
    for cpu, (package, core, threads) in layout.items():
        folder = f"{CPU}/cpu{cpu}/topology"
        files |= {
            f"{folder}/physical_package_id": package,
            f"{folder}/core_id": core,
            f"{folder}/{siblings}": threads,
        }
    return files


XEON = {n: (n % 8 // 4, n % 4, f"{n % 8},{n % 8 + 8}") for n in range(16)}
BIG_LITTLE = {n: (n // 4, n % 4, n) for n in range(6)}
DEVICE_TREE = {"sys/firmware/devicetree/base/cpus/cpu-map/cluster0/name": "cluster0"}
TWO_NODES = {f"sys/devices/system/node/node{n}/cpulist": "" for n in (0, 1)}

MACHINES = {
    "two sockets with SMT": (cpus("0-15", XEON), (2, 4, 2, 16)),
    "the newer file name": (cpus("0-15", XEON, "core_cpus_list"), (2, 4, 2, 16)),
    "SMT switched off": (cpus("0-7", XEON), (2, 4, 1, 8)),
    "a socket offline": (cpus("0-3,8-11", XEON), (1, 4, 2, 8)),
    "one thread offline": (cpus("0-2,4-15", XEON), (2, 4, 2, 15)),
    "performance and efficiency cores": (
        cpus("0-5", {n: (0, n, ["0-1", "0-1", "2-3", "2-3", 4, 5][n]) for n in range(6)}),
        (1, 4, 2, 6),
    ),
    "ARM with no package id": (cpus("0-3", {n: (-1, 0, n) for n in range(4)}), (1, 4, 1, 4)),
    "ARM with core ids that repeat in each cluster": (
        cpus("0-7", {n: (0, n % 4, n) for n in range(8)}),
        (1, 8, 1, 8),
    ),
    "ARM with clusters as packages": (cpus("0-5", BIG_LITTLE) | DEVICE_TREE, (1, 6, 1, 6)),
    "ARM with a cluster for each socket": (
        cpus("0-7", {n: (n // 4, n % 4, n) for n in range(8)}) | DEVICE_TREE | TWO_NODES,
        (2, 4, 1, 8),
    ),
    "ARM with ACPI's large package ids": (
        cpus("0-3", {n: ([36, 8442][n // 2], n, n) for n in range(4)}),
        (2, 2, 1, 4),
    ),
    "POWER with SMT8 set to 2": (
        cpus(
            "0-1,8-9,16-17,24-25",
            {c + t: (c // 16 * 8, c, f"{c}-{c + 1}") for c in (0, 8, 16, 24) for t in (0, 1)},
        ),
        (2, 2, 2, 8),
    ),
    "a POWER partition": (
        cpus("0-15", {n: (-1, n // 8 * 8, ["0-7", "8-15"][n // 8]) for n in range(16)}),
        (1, 2, 8, 16),
    ),
    "a VM with no topology": ({f"{CPU}/online": "0-5"}, (1, 6, 1, 6)),
    "no list of online processors": (
        {f"{CPU}/cpu0/uevent": "", f"{CPU}/cpu1/online": 1, f"{CPU}/cpu2/online": 0},
        (1, 2, 1, 2),
    ),
    "no sysfs": ({"proc/stat": "cpu  1 2\ncpu0 1 2\ncpu1 1 2\ncpu2 1 2"}, (1, 3, 1, 3)),
    "nothing at all": ({}, (1, 1, 1, None)),
}


@pytest.mark.parametrize(("files", "expected"), MACHINES.values(), ids=MACHINES)
def test_topology(tmp_path, files, expected):
    found = read_topology(write(tmp_path, files))
    assert (*found[:3], found.threads) == expected


@pytest.mark.parametrize(
    ("uname", "expected"),
    {
        "x86_64": "X64",
        "i686": "X86",
        "aarch64": "ARM64",
        "armv7l": "ARM",
        "ppc64le": "PPC64LE",
        "ppc64": "PPC64",
        "riscv64": "OTHER_CPU",
        "s390x": "OTHER_CPU",
    }.items(),
)
def test_architecture(tmp_path, uname, expected):
    machine = read_machine("n", 0, write(tmp_path, {"proc/sys/kernel/arch": uname}))
    assert (machine.machine_arch, machine.drms_specific["unameMachine"]) == (expected, uname)


def test_once_takes_everything_from_the_root_and_keeps_no_state(tmp_path):
    files = {
        "proc/sys/kernel/hostname": "fixture",
        "proc/sys/kernel/osrelease": "4.18.0-553.el8",
        "proc/sys/kernel/arch": "riscv64",
        "proc/meminfo": "MemTotal:  1000 kB\nMemFree: 1 kB\nSwapTotal: 24 kB",
        "proc/loadavg": "3.25 1.00 0.50 1/100 7",
    }
    root = write(tmp_path / "root", cpus("0-15", XEON) | files)
    flags = ["--once", "--root", root, "--slots", 12, "--state-dir", tmp_path / "state"]
    result = json.loads(drmon("agent", "host", *flags).stdout)
    expected = {
        "name": "fixture",
        "sockets": 2,
        "slots": 12,
        "load": 3.25,
        "physMemory": 1000 * 1024,
        "virtMemory": 1024 * 1024,
        "machineOSVersion": {"major": "4", "minor": "18"},
        "machineArch": "OTHER_CPU",
    }
    assert {key: result["machine"][key] for key in expected} == expected
    assert result["tasks"] == []
    assert not (tmp_path / "state").exists()


def test_this_machine_agrees_with_psutil():
    machine = json.loads(drmon("agent", "host", "--once").stdout)["machine"]
    assert machine["name"] == os.uname().nodename
    assert machine["slots"] == psutil.cpu_count()
    assert machine["physMemory"] == psutil.virtual_memory().total


def test_memory_in_use_is_what_is_not_available():
    start = b"MemTotal:     900 kB\nMemFree:   100 kB\n"
    assert memory_used(start + b"MemAvailable:   600 kB\nBuffers: 5 kB\n") == 300 * 1024
    assert memory_used(start + b"Buffers: 5 kB\n") is None
