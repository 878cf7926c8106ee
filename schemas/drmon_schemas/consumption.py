"""The usage report: what jobs used in a range of time, and what they held but left idle."""

from typing import Annotated, Literal

from msgspec import Meta

from drmon_schemas.base import Count, Floors, Instant, Record, Seconds, Slots
from drmon_schemas.resources import Limits

Period = Literal["hour", "day", "week", "month"]
Label = Literal["owner", "queue", "project", "account", "qos", "machine", "name", "reservation"]
Grouping = Literal[Label, Period]
Ranking = Literal[
    "slots", "cpu", "gpus", "idle-slots", "idle-gpus", "memory", "time", "defaults",
    "allocated-memory", "billing", "wait", "failures",
]  # fmt: skip
ByteSeconds = Annotated[float, Meta(ge=0, description="bytes times seconds")]
Amount = Annotated[float, Meta(ge=0)]


class Utilisation(Record, kw_only=True):
    """Where the cluster's slot time went. The five parts add up to `capacitySlotTime`."""

    #: The seconds for which drmon knew the capacity. Every other figure covers only those.
    known_time: Seconds
    capacity_slot_time: Seconds
    used_slot_time: Seconds
    #: Slots that no job held: on hosts that were down, on drained hosts, and in reservations.
    down_slot_time: Seconds
    drained_slot_time: Seconds
    reserved_slot_time: Seconds
    free_slot_time: Seconds


class Consumption(Record, kw_only=True):
    """One group's use. A figure is null if none of its jobs has it."""

    #: Null for the jobs that have no project, account and so on, and for the total.
    key: str | None
    #: One for each of the report's groupings; `key` is the first. Empty for the total.
    keys: list[str | None] = []
    #: In a report by a period: the part of this row's period that lies in the range.
    start: Instant | None = None
    end: Instant | None = None
    jobs: Count = 0
    #: Slots held, times how long.
    slot_time: Seconds | None = None
    #: Jobs whose slots are not known, as when only hosts report them. `slotTime` leaves them out.
    unknown_slot_jobs: Count = 0
    cpu_time: Seconds | None = None
    #: The part of `cpuTime` from runs that cross an end of the range and were split evenly.
    estimated_cpu_time: Seconds | None = None
    #: Null unless all of `cpuTime` was used on rated hosts.
    normalized_cpu_time: Seconds | None = None
    #: Null, and not 0, unless the scheduler is known to name the GPUs that it allocates.
    gpu_time: Seconds | None = None
    #: The part of `slotTime` with no exact CPU time, which counts as neither busy nor idle.
    unmeasured_slot_time: Seconds | None = None
    idle_slot_time: Seconds | None = None
    #: Allocated GPUs that no process of the job had open.
    idle_gpu_time: Seconds | None = None
    #: Memory set aside beyond a run's peak, times the run's length. Only exact peaks count.
    unused_memory_time: ByteSeconds | None = None
    #: Slots times the wallclock that was left at the end, of runs that ended in the range.
    unused_wallclock_time: Seconds | None = None
    #: Jobs that inherited their wallclock or memory limit, and jobs whose limit merely equals the
    #: default. Null if no job's origins are known.
    inherited_limit_jobs: Count | None = None
    default_limit_jobs: Count | None = None
    #: The figures that lack some job's part.
    floors: Floors = ()
    #: Set only when the report is grouped by reservation.
    reserved_slot_time: Seconds | None = None
    #: Memory set aside, and the scheduler's billing units, times how long.
    memory_time: ByteSeconds | None = None
    billing_time: Amount | None = None
    #: The jobs whose first dispatch lay in the range, and their waits since submission.
    started_jobs: Count = 0
    median_wait: Seconds | None = None
    p90_wait: Seconds | None = None
    #: The jobs that ended in the range, by DONE or else by `jobSubState`. Some may never have run.
    ends: dict[str, Count] = {}
    #: Set for the total, and for each row of a report by a period alone, unless jobs are filtered.
    utilisation: Utilisation | None = None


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
    #: The runs that the suggestion is based on, and how many of them were killed at a limit.
    runs: Count
    killed_runs: Count = 0
    #: The factor from `needed` to `limits`.
    margin: float
    #: `needed` is the most that any run needed. `limits` is the suggestion, with null for a limit
    #: that has none. `current` is what the scheduler planned for the latest run.
    needed: Limits
    limits: Limits
    current: Limits
    #: Lines for the job script. Each replaces the script's own line for that limit.
    directives: list[str] = []
    #: Remarks for the user, such as why a limit or its line is missing.
    notes: list[str] = []


class UsageReport(Record, kw_only=True):
    since: Instant
    until: Instant
    #: One `Grouping`, or two with a comma between them.
    by: str
    sort: Ranking
    #: Periods in order; otherwise the highest by `sort` first.
    #: `total` includes the `omitted` groups past the limit.
    items: list[Consumption]
    omitted: Count = 0
    total: Consumption
    gaps: list[Gap] = []
    #: The suggestions that would free the most come first.
    suggestions: list[Suggestion] = []
    #: The report covers only the jobs that this user may see; null if it covers everybody's.
    viewer: str | None = None
    #: The zone whose days, weeks and months the rows are, such as Europe/Berlin, if it has a name.
    time_zone: str | None = None
