"""What jobs used in a range of time, and what they asked for in vain."""

from typing import Annotated, Literal

from msgspec import Meta

from drmon_schemas.base import Count, Floors, Instant, Record, Seconds, Slots
from drmon_schemas.resources import Limits

Grouping = Literal["owner", "queue", "project", "account", "name", "reservation"]
Ranking = Literal["slots", "cpu", "gpus", "idle-slots", "idle-gpus", "memory", "time", "defaults"]
ByteSeconds = Annotated[float, Meta(ge=0, description="bytes times seconds")]


class Consumption(Record, kw_only=True):
    """One group's use. A figure is null if none of its jobs has it."""

    #: Null for the jobs that have no project, account and so on, and for the total.
    key: str | None
    jobs: Count = 0
    #: Slots held, times how long.
    slot_time: Seconds | None = None
    #: Jobs whose slots are not known, as where only hosts report them. `slotTime` lacks theirs.
    unknown_slot_jobs: Count = 0
    cpu_time: Seconds | None = None
    #: The part of `cpuTime` from runs that cross an end of the range and were split evenly.
    estimated_cpu_time: Seconds | None = None
    #: Null unless all of `cpuTime` was used on rated hosts.
    normalized_cpu_time: Seconds | None = None
    #: Null, and not 0, unless the scheduler is known to name the GPUs that it allocates.
    gpu_time: Seconds | None = None
    #: The part of `slotTime` whose CPU time is not exact. It is neither busy nor idle.
    unmeasured_slot_time: Seconds | None = None
    idle_slot_time: Seconds | None = None
    #: Allocated GPUs that no process of the job had open.
    idle_gpu_time: Seconds | None = None
    #: Memory set aside beyond each run's peak, where that is exact, times how long.
    unused_memory_time: ByteSeconds | None = None
    #: Slots times the wallclock that was left at the end, of runs that ended in the range.
    unused_wallclock_time: Seconds | None = None
    #: Jobs whose wallclock or memory was inherited, and those where it only equals the default.
    #: Null if no job's origins are known.
    inherited_limit_jobs: Count | None = None
    default_limit_jobs: Count | None = None
    #: The figures that lack some job's part.
    floors: Floors = ()
    #: By reservation only.
    reserved_slot_time: Seconds | None = None


class Gap(Record, kw_only=True):
    """A time in which drmon may have missed jobs or usage."""

    start: Instant
    end: Instant
    cause: str


class Suggestion(Record, kw_only=True):
    """Limits for a recurring job: one owner's runs of one name on one number of slots."""

    job_owner: str | None
    job_name: str
    slots: Slots
    #: The runs behind it, and how many of those were killed at a limit.
    runs: Count
    killed_runs: Count = 0
    #: What the most that a run needed was multiplied by.
    margin: float
    #: That most; the suggestion, null where there is none; and what the latest run was planned at.
    needed: Limits
    limits: Limits
    current: Limits
    #: Lines for the job script, each in place of the one that it has for that limit.
    directives: list[str] = []
    #: Among them, why a limit or its line is missing.
    notes: list[str] = []


class UsageReport(Record, kw_only=True):
    since: Instant
    until: Instant
    by: Grouping
    sort: Ranking
    #: The highest first. `total` includes the `omitted` groups past the limit.
    items: list[Consumption]
    omitted: Count = 0
    total: Consumption
    gaps: list[Gap] = []
    #: Those that would free the most first.
    suggestions: list[Suggestion] = []
    #: It covers only the jobs that this user may see; null if it covers everybody's.
    viewer: str | None = None
