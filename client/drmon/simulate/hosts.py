"""A simulated host: its hardware, its running tasks and its agent's samples."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from drmon.simulate.applications import GIB, MIB, Application
from drmon.simulate.outbox import Outbox
from drmon_schemas.activity import CommandUsage, Pressure, Threads
from drmon_schemas.delivery import Sample
from drmon_schemas.enums import Benchmark, CpuArchitecture, OperatingSystem
from drmon_schemas.gpus import GpuInfo, GpuReading, GpuShare
from drmon_schemas.jobs import TaskUsage
from drmon_schemas.resources import MachineInfo, SpeedRating, Version
from drmon_schemas.topics import Kind, Sender

PAGE = 4096
#: A task has half of its memory after this part of its run.
RAMP = 0.05
GPU_MEMORY = 80 * GIB
#: What a host uses with no job on it.
SYSTEM_MEMORY = 2 * GIB


@dataclass(slots=True)
class Task:
    """A running task. Its figures depend only on its age, so sampling draws no random numbers."""

    app: Application
    start: float
    busy: float
    #: How many tasks the job has on this host. They all peak together.
    peers: int
    #: The fields that never change. Copying them is faster than building each sample anew.
    fixed: TaskUsage
    #: The CPU time in the last sample.
    cpu_time: float = 0.0

    def usage(self, now: float, *, final: bool = False) -> TaskUsage:
        app, age = self.app, max(0.0, now - self.start)
        # The slope of `swing` is far below 1, so CPU time never falls.
        swing = math.sin(age / 20)
        self.cpu_time = max(self.cpu_time, int(self.busy * (age + swing) * 100) / 100)
        peak = int(app.memory * age / (age + RAMP * app.run_time)) // PAGE * PAGE + MIB
        memory = int(peak * (0.95 + 0.05 * swing)) // PAGE * PAGE
        read = int(app.reading * age)
        waited = int(self.cpu_time * 1.1) / 100
        usage = replace(
            self.fixed,
            cpu_time=self.cpu_time,
            memory=memory,
            peak_memory=peak,
            job_peak_memory=peak * self.peers,
            job_peak_ceiling=peak * self.peers,
            virtual_memory=2 * peak,
            cache_memory=peak // 8,
            shared_memory=peak // 64,
            read_bytes=read,
            written_bytes=read // 4,
            run_queue_wait=int(11 + 10 * swing) / 1000,
            threads=Threads(busy=1, most_busy=1, wait_time=waited),
            pressure=Pressure(cpu=waited, io=int(age / 5) / 100, memory=0.0),
            commands=(CommandUsage(app.program, self.cpu_time),),
        )
        return replace(usage, processes=0, finish_time=now) if final else usage


def host_name(number: int) -> str:
    return f"sim{number:05}"


class Host:
    def __init__(self, name: str) -> None:
        self.name = name
        self.sender = Sender(Kind.HOST, name)
        self.outbox = Outbox()
        self.cores = 0
        self.queues: list[str] = []
        self.tasks: dict[int, Task] = {}
        #: For each GPU, the number of the core whose task uses it.
        self.gpus: list[int] = []
        self._samples = 0

    @property
    def slots(self) -> int:
        return max(4, math.ceil(self.cores / 4) * 4)

    def machine_info(self) -> MachineInfo:
        """The machine as its host agent reports it."""
        return MachineInfo(
            name=self.name,
            available=True,
            sockets=2,
            cores_per_socket=self.slots // 2,
            slots=self.slots,
            phys_memory=self.slots * 8 * GIB,
            virt_memory=(self.slots + 1) * 8 * GIB,
            machine_os=OperatingSystem.LINUX,
            machine_os_version=Version("6", "1"),
            machine_arch=CpuArchitecture.X64,
            rating=SpeedRating(Benchmark.HS06, 15.0),
            gpus=[
                GpuInfo(
                    uuid=self._uuid(index),
                    index=index,
                    minor_number=index,
                    name="Simulated GPU",
                    total_memory=GPU_MEMORY,
                )
                for index in range(len(self.gpus))
            ],
        )

    def scheduler_view(self) -> MachineInfo:
        """The machine as the scheduler reports it."""
        return MachineInfo(
            name=self.name,
            available=True,
            slots=self.slots,
            phys_memory=self.slots * 8 * GIB,
            queues=self.queues,
        )

    def sample(self, now: float, interval: float) -> Sample:
        tasks = self.tasks.values()
        usages = [task.usage(now) for task in tasks]
        self._samples += 1
        return Sample(
            stream=self.outbox.stream,
            sequence=self._samples,
            time=now,
            interval=interval,
            tasks=usages,
            traced_job_ids=list({task.fixed.job_id: None for task in tasks}),
            loads={self.name: round(sum([task.busy for task in tasks]), 2)},
            gpus=[self._reading(index, now) for index in range(len(self.gpus))],
            backlog=len(self.outbox.records),
            memory_used=SYSTEM_MEMORY + sum([usage.memory or 0 for usage in usages]),
            strays=[],
        )

    def _uuid(self, index: int) -> str:
        return f"GPU-{self.name}-{index}"

    def _reading(self, index: int, now: float) -> GpuReading:
        task = self.tasks.get(self.gpus[index])
        busy, shares = 0.0, []
        if task and task.app.gpu_busy:
            busy = round(task.app.gpu_busy + 0.1 * math.sin((now - task.start) / 15), 2)
            memory = int(GPU_MEMORY * task.app.gpu_busy)
            shares = [GpuShare(job_id=task.fixed.job_id, processes=1, memory=memory)]
        return GpuReading(
            uuid=self._uuid(index),
            utilization=busy,
            memory=sum(share.memory or 0 for share in shares),
            power=round(60 + 340 * busy, 1),
            shares=shares,
        )


class Core(NamedTuple):
    """One CPU of one host, on which one task can run."""

    host: Host
    cpu: int
