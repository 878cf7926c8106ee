"""The reader of GPUs, with the real binding over a stand-in library."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import pytest

from drmon_agents.host.hardware.gpus import Gpus
from drmon_schemas.gpus import GpuReading, GpuShare
from tests.harness.nvml import LOST, Nvml

MIB = 2**20
FREE = (0, 0, 60_000)
JOBS = {7: "a", 8: "a", 9: "b"}
_gpus = []


def _start(root):
    _gpus.append(Gpus(root))


def _call(name, *args):
    found = getattr(_gpus[0], name)
    return found(*args) if args or name == "describe" else found


class Machine:
    """The reader runs in a process of its own, which finds the stand-in as it would the library."""

    def __init__(self, root, pool):
        self.nvml, self._pool = Nvml(root), pool
        self._count = root / "sys/module/nvidia/refcnt"
        self._count.parent.mkdir(parents=True)

    def set(self, *devices, open_files=None):
        self.nvml.set(*devices)
        if open_files is not None:
            self._count.write_text(f"{open_files}\n")

    def call(self, *args):
        return self._pool.submit(_call, *args).result()

    def read(self, jobs=JOBS):
        return self.call("read", jobs)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, _start, (tmp_path,)) as pool:
        found = Machine(tmp_path, pool)
        for name, value in found.nvml.environment.items():
            monkeypatch.setitem(os.environ, name, value)
        yield found


def test_a_driver_that_loads_late_is_found_and_lists_three_processes(machine):
    machine.call("describe")
    assert machine.call("devices") == []
    machine.set((0, 50, 1000, 7, 100, 8, 20, 9, 3))
    machine.call("describe")
    assert machine.read()[0].shares == [
        GpuShare(job_id="a", processes=2, memory=120),
        GpuShare(job_id="b", processes=1, memory=3),
    ]


def test_an_idle_display_is_no_user(machine):
    x_server, job = (-1, 4 * MIB), (7, 500 * MIB)
    machine.set(
        (0, 90, 1000, *x_server, *job),
        (*FREE, *x_server),
        (*FREE, -1, 900 * MIB),
        (*FREE, 1, 25 * MIB),
        (*FREE, -9, 4 * MIB),
    )
    users = [[share.job_id for share in gpu.shares] for gpu in machine.read()]
    assert users == [["a"], [], [None], [None], ["b"]]


def test_a_client_of_an_mps_server_is_a_user(machine):
    client = 2**30 + 1
    machine.set((0, 50, 1000, 1, 25 * MIB, client, 500 * MIB))
    shares = machine.read({client: "a"})[0].shares
    assert [(share.job_id, share.memory) for share in shares] == [
        (None, 25 * MIB),
        ("a", 500 * MIB),
    ]


def test_only_devices_in_use_stay_open_and_a_steady_machine_starts_nothing(machine):
    machine.set(FREE, FREE, open_files=0)
    machine.call("describe")
    assert [[gpu.shares for gpu in machine.read()] for _ in range(3)] == [[[], []]] * 3
    assert machine.nvml.sessions() == (1, [])

    machine.set(FREE, (0, 40, 1000, 7, 5), open_files=9)
    assert machine.read()[1].utilization == 0.4
    starts, held = machine.nvml.sessions()
    assert held == [1]
    machine.set(FREE, (0, 70, 1000, 7, 6))
    assert (machine.read()[1].utilization, machine.read()[1].memory) == (0.7, 6)
    assert machine.nvml.sessions() == (starts, [1])

    # One job follows another on another device, and opens as many files.
    machine.set((0, 20, 1000, 9, 5), FREE)
    assert [len(gpu.shares) for gpu in machine.read()] == [1, 0]
    assert machine.nvml.sessions()[1] == [0]

    machine.set(FREE, FREE, open_files=0)
    assert [gpu.shares for gpu in machine.read()] == [[], []]
    assert machine.nvml.sessions()[1] == []
    machine.set((1, 0, 60_000), FREE)
    machine.call("describe")
    assert [gpu.mig for gpu in machine.call("devices")] == [True, False]


def test_with_no_count_of_open_files_nothing_stays_open(machine):
    for percent in (10, 20):
        machine.set((0, percent, 1000, 7, 5))
        assert machine.read()[0].utilization == percent / 100
        assert machine.nvml.sessions()[1] == []


@pytest.mark.parametrize("after", [[FREE, (0, LOST, LOST)], [FREE], []])
def test_a_lost_device_stays_listed_with_no_figures(machine, after):
    machine.set(FREE, (0, 50, 1000, 7, 5), open_files=9)
    machine.call("describe")
    before = machine.call("devices")
    machine.set(*after)
    assert machine.read()[1] == GpuReading(uuid=before[1].uuid)
    machine.call("describe")
    assert [gpu.uuid for gpu in machine.call("devices")] == [gpu.uuid for gpu in before]
    assert machine.nvml.sessions()[1] == []
    machine.set(FREE, FREE, open_files=0)
    assert machine.read()[1].shares == []
