"""One session with NVIDIA's driver, through its library NVML. Calls may block, and none raises."""

import ctypes
import logging
from typing import Any, NamedTuple

from drmon_schemas.gpus import GpuInfo, GpuReading

log = logging.getLogger(__name__)

_LIBRARY = "libnvidia-ml.so.1"


class GpuProcess(NamedTuple):
    memory: int | None
    #: The process has a graphics context and no compute context.
    only_draws: bool


class DeviceState(NamedTuple):
    #: Its `shares` are left empty.
    reading: GpuReading
    #: By pid. None if they cannot be listed.
    processes: dict[int, GpuProcess] | None


class Nvml:
    """The session keeps open each device that it has been asked about, until it is closed."""

    def __init__(self) -> None:
        self._binding: Any = None
        self._open = False
        self._handles: dict[int, Any] = {}
        self._lost = False
        self._warned: set[str] = set()

    def open(self) -> bool:
        """False while there is no driver."""
        if not self._binding:
            # The binding takes several megabytes, which a machine with no driver is spared.
            try:
                ctypes.CDLL(_LIBRARY)
            except OSError:
                return False
            import pynvml

            self._binding = pynvml
        if not self._open:
            try:
                self._binding.nvmlInit()
                self._open = True
            except self._binding.NVMLError as error:
                self._on_error("start", error)
        return self._open

    def close(self) -> None:
        if self._open:
            self._open, self._handles = False, {}
            self._call("nvmlShutdown")

    def count(self) -> int:
        return self._call("nvmlDeviceGetCount") or 0

    def uuid(self, index: int) -> str | None:
        return self._ask("GetUUID", index) or None

    def describe(self, index: int) -> GpuInfo | None:
        if not (uuid := self.uuid(index)):
            return None
        memory, mig = self._ask("GetMemoryInfo", index), self._ask("GetMigMode", index)
        return GpuInfo(
            uuid=uuid,
            index=index,
            minor_number=self._ask("GetMinorNumber", index),
            name=self._ask("GetName", index),
            total_memory=memory.total if memory else None,
            mig=bool(mig and mig[0]),
        )

    def read(self, index: int, uuid: str) -> DeviceState | None:
        """None for a device that has fallen off the bus: some calls then succeed with nothing."""
        self._lost = False
        rates = self._ask("GetUtilizationRates", index)
        # Version 1 of this call counts the driver's own reserve as used.
        memory = self._ask("GetMemoryInfo", index, self._binding.nvmlMemory_v2)
        milliwatts = self._ask("GetPowerUsage", index)
        reading = GpuReading(
            uuid=uuid,
            utilization=rates.gpu / 100 if rates and rates.gpu <= 100 else None,
            memory=memory.used if memory else None,
            power=None if milliwatts is None else milliwatts / 1000,
        )
        processes = self._processes(index)
        return None if self._lost else DeviceState(reading, processes)

    def _processes(self, index: int) -> dict[int, GpuProcess] | None:
        # Called without `_v3`, these raise something other than NVMLError on an old driver.
        computing = self._ask("GetComputeRunningProcesses_v3", index)
        if computing is None:
            return None
        computing += self._ask("GetMPSComputeRunningProcesses_v3", index) or []
        drawing = self._ask("GetGraphicsRunningProcesses_v3", index) or []
        # A process that does both is in both lists, with the same memory.
        return {
            process.pid: GpuProcess(process.usedGpuMemory, only_draws)
            for listed, only_draws in ((drawing, True), (computing, False))
            for process in listed
        }

    def _ask(self, name: str, index: int, *args: object) -> Any:
        if (handle := self._handles.get(index)) is None:
            handle = self._handles[index] = self._call("nvmlDeviceGetHandleByIndex", index)
        return None if handle is None else self._call(f"nvmlDevice{name}", handle, *args)

    def _call(self, name: str, *args: object) -> Any:
        """None where the device or the driver has no answer."""
        try:
            return getattr(self._binding, name)(*args)
        except self._binding.NVMLError as error:
            self._on_error(name.removeprefix("nvmlDevice"), error)
            return None

    def _on_error(self, what: str, error: Any) -> None:
        nvml = self._binding
        self._lost |= error.value in (nvml.NVML_ERROR_GPU_IS_LOST, nvml.NVML_ERROR_RESET_REQUIRED)
        usual = (
            nvml.NVML_ERROR_DRIVER_NOT_LOADED,
            nvml.NVML_ERROR_NOT_SUPPORTED,
            nvml.NVML_ERROR_FUNCTION_NOT_FOUND,
        )
        message = f"NVML's {what} failed: {error}"
        if error.value not in usual and message not in self._warned:
            self._warned.add(message)
            log.warning("%s; some GPU figures are unknown", message)
