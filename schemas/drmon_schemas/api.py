"""The bodies of the HTTP API."""

from typing import Generic, TypeVar

from msgspec import field

from drmon_schemas.base import Bytes, Count, Floors, Instant, Load, Name, Record, Seconds, Slots
from drmon_schemas.enums import JobState, Private
from drmon_schemas.jobs import JobSummary
from drmon_schemas.wording import Wording

Item = TypeVar("Item")


class Page(Record, Generic[Item], kw_only=True):
    """One page of a list. The list reflects every event of the store up to `sequence`."""

    items: list[Item]
    #: The `cursor` for the next page; null on the last page.
    next: str | None
    store_id: Name
    sequence: Count
    #: The items' fields reflect the events up to this number, which may be above `sequence`.
    items_sequence: Count | None = None


class Problem(Record):
    error: str


class Ticket(Record, kw_only=True):
    """The code of a login link, or the bearer token of the session that it opens."""

    secret: str
    life: Seconds
    #: Null for the holder of the HTTP token.
    user: str | None


class SchedulerStatus(Record, kw_only=True):
    name: Name
    system: str | None
    stale: bool
    last_success: Instant | None
    #: The agent's polls may miss jobs.
    restricted: bool
    poll_error: str | None
    #: The time between the agent's polls.
    interval: Seconds | None = None
    #: The start of the latest poll whose records have all reached the daemon.
    current_as_of: Instant | None = None
    #: The agent's drmon version.
    version: str | None = None


class DaemonStatus(Record, kw_only=True):
    """The daemon's health and the caller's rights, which qualify the API's other answers."""

    cluster: str
    version: str
    #: The daemon's clock. All other times in the API are by this clock.
    time: Instant
    #: The daemon is connected to the broker.
    connected: bool
    #: The caller sees only this user's jobs; null if the caller sees everybody's.
    viewer: str | None
    schedulers: list[SchedulerStatus]
    #: The accounts and projects that `viewer` leads, and so also sees the jobs of.
    viewer_accounts: list[str] = []
    #: The limit to `viewer` is provisional, until the scheduler agent's first poll.
    viewer_pending: bool = False
    #: The caller's user name; null for a token's holder, and for an anonymous caller.
    caller: str | None = None
    #: The kinds of data that the scheduler hides from this caller.
    private: list[Private] = []
    #: The zone of the report's days, unless a query names another. Null if it has no name.
    time_zone: str | None = None
    #: The batch system's words. A key that is left out has its default.
    wording: Wording = field(default_factory=Wording)


class OwnerTotals(Record, kw_only=True):
    owner: str | None
    #: Unfinished jobs. An array's waiting tasks count one by one.
    jobs: dict[JobState, Count]
    slots_used: Slots | None


class JobTotals(Record, kw_only=True):
    time: Instant
    jobs: dict[JobState, Count]
    owner_count: Count
    #: The 20 owners that hold the most slots.
    owners: list[OwnerTotals]


class JobTable(Record, kw_only=True):
    """Part of a sorted list of the jobs that are unfinished, or ended in the last 10 minutes."""

    #: When the jobs were picked and sorted. The items' own fields may be newer.
    time: Instant
    total: Count
    items: list[JobSummary]


class JobCount(Record, kw_only=True):
    total: Count
    #: Contains `total` if there are more than that.
    floors: Floors = ()


class HostTile(Record, kw_only=True):
    """A machine as the host map shows it. A tile names no user and no job."""

    name: Name
    slots: Slots | None
    slots_used: Slots | None
    #: Logical processors.
    cpus: Count | None
    load: Load | None
    phys_memory: Bytes | None
    #: The memory that the host's jobs hold; null unless its agent has measured them all.
    job_memory: Bytes | None
    available: bool | None
    #: The host's agent has stopped reporting. False for a host that never had an agent or is
    #: powered down, and for all hosts while the daemon is cut off from the broker.
    silent: bool
    powered_down: bool = False
    stale: bool
    #: A reservation that has begun has slots here.
    reserved: bool
    #: As in `MachineInfo`.
    memory_used: Bytes | None = None
    memory_allocated: Bytes | None = None
    #: How many processes belong to no job. Null if that is not known.
    stray_processes: Count | None = None
    #: While the host is flagged as one that makes jobs fail: the evidence, in one sentence.
    suspicion: str | None = None


class HostMap(Record, kw_only=True):
    time: Instant
    hosts: list[HostTile]


class Neighbour(Record, kw_only=True):
    job_id: Name
    job_name: str | None
    job_owner: Name | None
    slots: Slots | None
    array_job_id: Name | None = None
    array_task_id: Count | None = None


class SharedHost(Record, kw_only=True):
    """One of a job's hosts, and what else holds slots there."""

    host: HostTile
    #: The slots of all other jobs, whether or not the caller may see those jobs.
    other_slots: Slots | None
    #: The first 10 other jobs that the caller may see. `moreJobs` counts the rest of them.
    jobs: list[Neighbour]
    more_jobs: Count


class Neighbours(Record, kw_only=True):
    time: Instant
    #: Empty unless the job holds slots.
    hosts: list[SharedHost]
