"""What a cluster offers: machines, queues and reservations."""

from typing import Annotated

from msgspec import Meta, field

from drmon_schemas.activity import Strays
from drmon_schemas.base import (
    Bytes,
    Count,
    Floors,
    Instant,
    Load,
    Name,
    Positive,
    Record,
    Seconds,
    Slots,
    Value,
)
from drmon_schemas.enums import Benchmark, CpuArchitecture, OperatingSystem, ReservationState
from drmon_schemas.gpus import GpuInfo

#: HEPScore23 is on the scale of HS06.
SI00_PER_HS06 = 250


class SlotInfo(Record):
    """Slots on one machine, allocated to a job or reserved."""

    machine_name: Name
    slots: Slots | None = None


class Limits(Record, kw_only=True):
    """The four limits. Null means none, or not known."""

    wallclock_limit: Seconds | None = None
    cpu_limit: Seconds | None = None
    memory_limit: Bytes | None = None
    virtual_memory_limit: Bytes | None = None


class Version(Record):
    major: str
    minor: str


class SpeedRating(Record):
    """How fast one slot of a machine is, as its admin says."""

    benchmark: Benchmark
    value: Annotated[float, Meta(gt=0, le=1e6)]

    @property
    def si00(self) -> float:
        return self.value if self.benchmark is Benchmark.SI00 else self.value * SI00_PER_HS06


class MachineReservation(Record, kw_only=True):
    """One reservation's share of a machine."""

    reservation_id: Name
    reservation_name: str | None = None
    owner: str | None = None
    reservation_state: ReservationState | None = None
    reserved_slots: Slots | None = None
    used_slots: Slots | None = None


class Suspicion(Record, kw_only=True):
    """The evidence that a machine makes jobs fail."""

    #: One sentence. It names no user and no job.
    summary: str
    #: The first and the last of the failures.
    since: Instant
    latest: Instant
    failures: Count
    owners: Count
    #: The latest 20 of the jobs that failed, less those that the caller may not see.
    job_ids: list[Name] = []


class MachineInfo(Record, kw_only=True):
    """A host. Agents send what they know of it; the daemon publishes the whole."""

    name: Name
    available: bool | None = None
    #: An admin has closed the machine to new jobs, though it is up. `available` is then false.
    drained: bool = False
    #: Why the machine is drained or down, in the scheduler's or the admin's words.
    reason: str | None = None
    #: The scheduler has switched the machine off to save energy, and will start it for a job.
    powered_down: bool = False
    sockets: Positive | None = None
    cores_per_socket: Positive | None = None
    threads_per_core: Positive = 1
    slots: Slots | None = None
    #: What `slots` would be with all the machine's queues open. Null if that is the same.
    configured_slots: Slots | None = None
    #: Slots of RUNNING and SUSPENDED jobs; `slotsSuspended` is the suspended part. Where a
    #: suspension frees a job's slots, as on Slurm, those slots count in neither field.
    slots_used: Slots | None = None
    slots_suspended: Slots | None = None
    slots_limited_by: str | None = None
    load: Load | None = None
    phys_memory: Bytes | None = None
    #: Physical memory plus swap.
    virt_memory: Bytes | None = None
    machine_os: OperatingSystem | None = field(default=None, name="machineOS")
    machine_os_version: Version | None = field(default=None, name="machineOSVersion")
    machine_arch: CpuArchitecture | None = None
    rating: SpeedRating | None = None
    #: The queues that have slots on the machine.
    queues: list[Name] = []
    gpus: list[GpuInfo] = []
    job_ids: list[Name] = []
    reservations: list[MachineReservation] = []
    #: Whether a host agent reports under this name. Null while the daemon could not have heard one.
    has_agent: bool | None = None
    #: The drmon version of the last agent that reported under this name.
    agent_version: str | None = None
    #: Running jobs that the host agent cannot measure. The scheduler's figures stand in, if any.
    unmeasured_jobs: Count = 0
    #: Whether the scheduler lists this name; null with no scheduler.
    known_to_scheduler: bool | None = None
    stale: bool = False
    update_time: Instant | None = None
    drms_specific: dict[str, Value] = {}
    #: The memory that is not available to new programs, and what the scheduler has set aside.
    memory_used: Bytes | None = None
    memory_allocated: Bytes | None = None
    #: Users' processes that belong to no job. Null if that is not known.
    strays: list[Strays] | None = None
    #: Set while the machine is flagged as one that makes jobs fail.
    suspicion: Suspicion | None = None


class QueueInfo(Limits, kw_only=True):
    name: Name
    slots: Slots | None = None
    slots_used: Slots | None = None
    stale: bool = False
    drms_specific: dict[str, Value] = {}


class ReservationInfo(Record, kw_only=True):
    """An advance reservation. The daemon derives `usedSlots`, `usedMachines` and `jobIds`."""

    reservation_id: Name
    reservation_name: str | None = None
    reservation_state: ReservationState | None = None
    owner: str | None = None
    users_acl: list[str] | None = field(default=None, name="usersACL")
    groups_acl: list[str] | None = field(default=None, name="groupsACL")
    accounts_acl: list[str] | None = field(default=None, name="accountsACL")
    comment: str | None = None
    #: The reservation keeps hosts free for maintenance, not for jobs.
    maintenance: bool = False
    reserved_start_time: Instant | None = None
    reserved_end_time: Instant | None = None
    reserved_slots: Slots | None = None
    reserved_machines: list[SlotInfo] = []
    used_slots: Slots | None = None
    used_machines: list[SlotInfo] = []
    #: Slots times seconds since `countedSince`: the reservation's start, or when drmon first saw
    #: it.
    reserved_slot_time: Seconds | None = None
    used_slot_time: Seconds | None = None
    counted_since: Instant | None = None
    #: The slot times that are only lower bounds, since a resize or deletion was not seen in time.
    floors: Floors = ()
    #: Reserved slots now held by jobs outside the reservation, as the scheduler agent computes
    #: them.
    outside_slots: Slots | None = None
    outside_machines: list[SlotInfo] = []
    outside_job_ids: list[Name] = []
    job_ids: list[Name] = []
    stale: bool = False
    update_time: Instant | None = None
    drms_specific: dict[str, Value] = {}
