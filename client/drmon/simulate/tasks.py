"""A running task, and what a host agent would measure of it."""

import math

from msgspec.structs import replace

from drmon.simulate.applications import MIB, Application
from drmon_schemas.enums import Role
from drmon_schemas.jobs import TaskUsage

PAGE = 4096
#: A task has half of its memory after this part of its run.
RAMP = 0.05


class Task:
    """Its figures depend only on its age, so that sampling draws no random numbers."""

    __slots__ = ("_fixed", "_peers", "app", "busy", "cpu_time", "job_id", "start")

    def __init__(
        self,
        app: Application,
        job_id: str,
        rank: int,
        host: str,
        cpu: int,
        start: float,
        busy: float,
        peers: int,
    ) -> None:
        """`peers` is how many tasks the job has on this host. They all peak together."""
        self._peers = peers
        self.app, self.job_id, self.start, self.busy = app, job_id, start, busy
        #: Copying what never changes is cheaper than passing it anew for each sample.
        self._fixed = TaskUsage(
            job_id=job_id,
            task_id=f"0.{rank}" if rank else "master",
            machine_name=host,
            role=Role.SLAVE if rank else Role.MASTER,
            source="cgroup",
            job_owner=app.owner,
            swap=0,
            memory_limit=(app.limits.memory_limit or 0) // app.tasks,
            oom_kills=0,
            throttled_time=0.0,
            processes=2,
            cpu_affinity=str(cpu),
            start_time=start,
            floors=(),
        )
        #: As last reported.
        self.cpu_time = 0.0

    def usage(self, now: float, *, final: bool = False) -> TaskUsage:
        app, age = self.app, max(0.0, now - self.start)
        # The swing's slope is below 1, so CPU time never falls.
        swing = math.sin(age / 20)
        self.cpu_time = max(self.cpu_time, int(self.busy * (age + swing) * 100) / 100)
        peak = int(app.memory * age / (age + RAMP * app.run_time)) // PAGE * PAGE + MIB
        memory = int(peak * (0.95 + 0.05 * swing)) // PAGE * PAGE
        read = int(app.reading * age)
        usage = replace(
            self._fixed,
            cpu_time=self.cpu_time,
            memory=memory,
            peak_memory=peak,
            job_peak_memory=peak * self._peers,
            job_peak_ceiling=peak * self._peers,
            virtual_memory=2 * peak,
            cache_memory=peak // 8,
            shared_memory=peak // 64,
            read_bytes=read,
            written_bytes=read // 4,
            run_queue_wait=int(11 + 10 * swing) / 1000,
        )
        return replace(usage, processes=0, finish_time=now) if final else usage
