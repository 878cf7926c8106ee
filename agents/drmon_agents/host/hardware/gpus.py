"""Reads NVIDIA GPUs. Every method of `Gpus` may block, and none raises.

The driver refuses a reset or a change of MIG mode while a device is open, but opening all devices
takes tenths of a second of CPU time on a large machine. So only those that are in use stay open.
The others are read again when the kernel's count of the driver's open files has changed.
"""

import asyncio
import contextlib
import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from msgspec.structs import replace

from drmon_agents.files import bytes_of
from drmon_agents.host.hardware.nvml import DeviceState, Nvml
from drmon_schemas.gpus import GpuInfo, GpuReading, GpuShare

#: Bytes. A graphics process of no job that uses no more is an idle X server or the like.
IDLE_DISPLAY = 128 * 2**20
log = logging.getLogger(__name__)

#: Without persistence mode, NVML takes seconds to start on a machine with many GPUs.
START_TIMEOUT = 10.0
TIMEOUT = 2.0

T = TypeVar("T")


class Gpus:
    def __init__(self, root: Path = Path("/")) -> None:
        self._nvml = Nvml()
        self._count_path = str(root / "sys/module/nvidia/refcnt")
        #: The driver's count of open files from before `describe`. Empty if it is not known.
        self._count = b""
        #: By UUID. A device that no longer answers stays in the first, with no state.
        self._devices: dict[str, GpuInfo] = {}
        self._states: dict[str, DeviceState] = {}
        #: The devices that are kept open: NVML's present index for each UUID.
        self._open: dict[str, int] = {}
        self._any_job = False

    @property
    def devices(self) -> list[GpuInfo]:
        return list(self._devices.values())

    def read(self, jobs: Mapping[int, str]) -> list[GpuReading]:
        """`jobs` has the job id of each process that belongs to one."""
        unlisted = any(state.processes is None for state in self._states.values())
        toggled, self._any_job = self._any_job != bool(jobs), bool(jobs)
        same = self._count and self._count == bytes_of(self._count_path)
        if not same or (toggled and unlisted) or not self._read_open():
            self.describe()
        return [_reading(uuid, self._states.get(uuid), jobs) for uuid in self._devices]

    def _read_open(self) -> bool:
        """Reads the devices that are kept open. False if their processes have changed."""
        for uuid, index in self._open.items():
            before, state = self._states[uuid], self._nvml.read(index, uuid)
            if state is None or set(state.processes or ()) != set(before.processes or ()):
                return False
            self._states[uuid] = state
        return True

    def describe(self) -> None:
        """Finds and reads all devices. Call this now and then: a driver can be loaded late."""
        nvml, count = self._nvml, bytes_of(self._count_path)
        indexes = range(nvml.count() if nvml.open() else 0)
        found = {gpu.uuid: gpu for gpu in map(nvml.describe, indexes) if gpu}
        states = {uuid: nvml.read(gpu.index, uuid) for uuid, gpu in found.items()}
        self._states = {uuid: state for uuid, state in states.items() if state}
        self._devices, self._count = _with_lost(found, self._devices), count
        # With no count, every reading is of all devices, and keeping one open would save nothing.
        used = [uuid for uuid, state in self._states.items() if count and self._may_be_used(state)]
        self._open = {uuid: found[uuid].index for uuid in used}
        if not used or len(used) < len(indexes):
            nvml.close()
            # The new session may number the devices differently.
            same_numbers = (nvml.uuid(index) == uuid for uuid, index in self._open.items())
            if used and not (nvml.open() and all(same_numbers)):
                nvml.close()
                self._count, self._open = b"", {}

    def _may_be_used(self, state: DeviceState) -> bool:
        return self._any_job if state.processes is None else bool(state.processes)


class GpuPoller:
    """Calls `Gpus` in a thread of its own, so that a hung driver costs only the GPU figures.

    At most one call is under way. While one is, any other returns at once with no figures.
    """

    def __init__(self, gpus: Gpus) -> None:
        self._gpus = gpus
        self._call: Future[Any] | None = None
        self._queue: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        self._warned = False

    @property
    def devices(self) -> list[GpuInfo]:
        """The last answer, even one that came late. A stalled driver has not lost its devices."""
        return self._gpus.devices

    async def describe(self) -> list[GpuInfo]:
        await self._run(self._gpus.describe, TIMEOUT if self._call else START_TIMEOUT)
        return self.devices

    async def read(self, jobs: Mapping[int, str]) -> list[GpuReading]:
        return await self._run(lambda: self._gpus.read(jobs), TIMEOUT) or []

    def _work(self) -> None:
        while True:
            function, call = self._queue.get()
            try:
                call.set_result(function())
            except Exception:
                log.exception("cannot read the GPUs")
                call.set_result(None)

    async def _run(self, function: Callable[[], T], timeout: float) -> T | None:
        if self._call and not self._call.done():
            return None
        if not self._call:
            # An executor's threads are joined at exit, so a hung one would keep the agent alive.
            # A new thread for each call would take a pid, and so invalidate the process table.
            threading.Thread(target=self._work, name="nvml", daemon=True).start()
        call = self._call = Future[T]()
        call.set_running_or_notify_cancel()
        self._queue.put((function, call))
        with contextlib.suppress(TimeoutError):
            result = await asyncio.wait_for(asyncio.wrap_future(call), timeout)
            self._warned = False
            return result
        if not self._warned:
            self._warned = True
            log.warning("NVML gave no answer in %g s; GPU figures are unknown till then", timeout)
        return None


def _with_lost(found: dict[str, GpuInfo], known: dict[str, GpuInfo]) -> dict[str, GpuInfo]:
    """While a device is missing the others keep their numbers, as they do for the scheduler."""
    if not found.keys() < known.keys():
        return found
    return {uuid: replace(found.get(uuid, gpu), index=gpu.index) for uuid, gpu in known.items()}


def _reading(uuid: str, state: DeviceState | None, jobs: Mapping[int, str]) -> GpuReading:
    if state is None or state.processes is None:
        return state.reading if state else GpuReading(uuid=uuid)
    by_job = defaultdict(list)
    for pid, process in state.processes.items():
        small = process.memory is not None and process.memory <= IDLE_DISPLAY
        if pid in jobs or not (process.only_draws and small):
            by_job[jobs.get(pid)].append(process.memory)
    shares = [
        GpuShare(
            job_id=job_id,
            processes=len(sizes),
            memory=None if None in sizes else sum(filter(None, sizes)),
        )
        for job_id, sizes in by_job.items()
    ]
    return replace(state.reading, shares=shares)
