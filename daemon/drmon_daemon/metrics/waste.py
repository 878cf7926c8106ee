"""What the jobs that hold slots leave unused now, by owner and queue."""

from dataclasses import dataclass

from drmon_daemon.metrics.job_metrics import JobMetrics
from drmon_daemon.state.figures.attempt_use import least_declared, memory_asked
from drmon_schemas.enums import JobState, Origin


@dataclass(slots=True)
class Waste:
    """One account's waste. A sum is None until its figure is known for at least one job."""

    idle_slots: float | None = None
    unmeasured_slots: int | None = None
    gpus: float | None = None
    idle_gpus: float | None = None
    planned_memory: int | None = None
    unused_memory: int | None = None
    #: Jobs by the origin of what was set aside for them.
    origins: dict[Origin, int] | None = None

    def add(self, shown: JobMetrics) -> None:
        job = shown.job
        suspended = job.job_state is JobState.SUSPENDED
        # Neither time spent suspended nor the spare threads of a whole core are the owner's waste.
        if not suspended and (slots := shown.slots):
            busy = shown.busy_cpus
            self.unmeasured_slots = (self.unmeasured_slots or 0) + (slots if busy is None else 0)
            if busy is not None:
                self.idle_slots = (self.idle_slots or 0) + max(0, slots - job.spare_slots - busy)
        freed = suspended and shown.slots == 0
        for claim in job.allocated_gpus:
            if claim.share is not None and not freed:
                self.gpus = (self.gpus or 0) + claim.share
        for gpu in job.gpus:
            if not suspended and gpu.allocated and gpu.idle is not None and gpu.share is not None:
                self.idle_gpus = (self.idle_gpus or 0) + gpu.idle * gpu.share
        if planned := memory_asked(job.planned_memory, job.enforced):
            self.planned_memory = (self.planned_memory or 0) + planned
            exact = job.efficiency and job.efficiency.memory is not None and not job.stale
            if exact and not suspended:
                unused = max(0, planned - (job.peak_memory or 0))
                self.unused_memory = (self.unused_memory or 0) + unused
        if origin := least_declared(job.origins):
            self.origins = self.origins or {}
            self.origins[origin] = self.origins.get(origin, 0) + 1
