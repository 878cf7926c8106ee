"""Reads NVIDIA GPUs. Every method may block, and none raises.

The driver refuses a reset or a change of MIG mode while a device is open, but opening all devices
takes tenths of a second of CPU time on a large machine. So only those that are in use stay open.
The others are read again when the kernel's count of the driver's open files has changed.
"""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from drmon_agents.files import bytes_of
from drmon_agents.host.hardware.nvml import DeviceState, GpuProcess, Nvml
from drmon_schemas.gpus import GpuInfo, GpuReading, GpuShare

#: A process of no job that only draws, in at most this many bytes, is an idle X server or its like.
IDLE_DISPLAY = 128 * 2**20


class Gpus:
    def __init__(self, root: Path = Path("/")) -> None:
        self._nvml = Nvml()
        self._count_path = str(root / "sys/module/nvidia/refcnt")
        #: The count of open files before all devices were last read. Empty if it is not known.
        self._count = b""
        #: By UUID. One that no longer answers stays, with no look.
        self._devices: dict[str, GpuInfo] = {}
        self._looks: dict[str, DeviceState] = {}
        #: The devices that are kept open: NVML's present index for each UUID.
        self._held: dict[str, int] = {}
        self._any_job = False

    def __bool__(self) -> bool:
        return bool(self._devices)

    @property
    def devices(self) -> list[GpuInfo]:
        return list(self._devices.values())

    def describe(self) -> None:
        """Call it again from time to time: a driver can be loaded late."""
        self._read_all()

    def read(self, jobs: Mapping[int, str]) -> list[GpuReading]:
        """`jobs` has the job id of each process that belongs to one."""
        unlisted = any(look.processes is None for look in self._looks.values())
        turned, self._any_job = self._any_job != bool(jobs), bool(jobs)
        same = self._count and self._count == bytes_of(self._count_path)
        if not same or (turned and unlisted) or not self._read_held():
            self._read_all()
        return [_reading(uuid, self._looks.get(uuid), jobs) for uuid in self._devices]

    def _read_held(self) -> bool:
        """False if their processes have changed."""
        for uuid, index in self._held.items():
            before, look = self._looks[uuid], self._nvml.look(index, uuid)
            if look is None or set(look.processes or ()) != set(before.processes or ()):
                return False
            self._looks[uuid] = look
        return True

    def _read_all(self) -> None:
        nvml, count = self._nvml, bytes_of(self._count_path)
        indexes = range(nvml.count() if nvml.open() else 0)
        found = {gpu.uuid: gpu for gpu in map(nvml.describe, indexes) if gpu}
        looks = {uuid: nvml.look(gpu.index, uuid) for uuid, gpu in found.items()}
        self._looks = {uuid: look for uuid, look in looks.items() if look}
        self._devices, self._count = _with_lost(found, self._devices), count
        # With no count, every reading comes here, and an open device would save nothing.
        used = [uuid for uuid, look in self._looks.items() if count and self._may_be_used(look)]
        self._held = {uuid: found[uuid].index for uuid in used}
        if not used or len(used) < len(indexes):
            nvml.close()
            if used and not (nvml.open() and self._attach_held()):
                nvml.close()
                self._count, self._held = b"", {}

    def _may_be_used(self, look: DeviceState) -> bool:
        return self._any_job if look.processes is None else bool(look.processes)

    def _attach_held(self) -> bool:
        """A new session may number the devices differently."""
        return all(self._nvml.uuid(index) == uuid for uuid, index in self._held.items())


def _with_lost(found: dict[str, GpuInfo], known: dict[str, GpuInfo]) -> dict[str, GpuInfo]:
    """While a device is missing the others keep their numbers, as they do for the scheduler."""
    if not found.keys() < known.keys():
        return found
    return {uuid: replace(found.get(uuid, gpu), index=gpu.index) for uuid, gpu in known.items()}


def _reading(uuid: str, look: DeviceState | None, jobs: Mapping[int, str]) -> GpuReading:
    if look is None or look.processes is None:
        return look.reading if look else GpuReading(uuid=uuid)
    by_job = defaultdict(list)
    for pid, process in look.processes.items():
        if pid in jobs or not _is_idle_display(process):
            by_job[jobs.get(pid)].append(process.memory)
    shares = [
        GpuShare(
            job_id=job_id,
            processes=len(sizes),
            memory=None if None in sizes else sum(filter(None, sizes)),
        )
        for job_id, sizes in by_job.items()
    ]
    return replace(look.reading, shares=shares)


def _is_idle_display(process: GpuProcess) -> bool:
    return process.only_draws and process.memory is not None and process.memory <= IDLE_DISPLAY
