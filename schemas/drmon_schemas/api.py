"""The bodies of the HTTP API."""

from typing import Generic, TypeVar

from drmon_schemas.base import Bytes, Count, Instant, Load, Name, Record, Seconds, Slots
from drmon_schemas.enums import JobState, Private
from drmon_schemas.jobs import JobSummary

Item = TypeVar("Item")


class Page(Record, Generic[Item], kw_only=True):
    """Part of a list. It reflects every event of the store up to `sequence`."""

    items: list[Item]
    #: Give it as `cursor` to get the next page; null on the last.
    next: str | None
    store_id: Name
    sequence: Count
    #: The items themselves reflect the events up to this number, which may be later.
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
    #: Its polls may miss jobs.
    restricted: bool
    poll_error: str | None
    #: The time between its polls.
    interval: Seconds | None = None
    #: When its latest poll began that the daemon has all the records of.
    current_as_of: Instant | None = None
    #: Its agent's drmon version.
    version: str | None = None


class DaemonStatus(Record, kw_only=True):
    """How far the daemon's other answers can be believed."""

    cluster: str
    version: str
    #: The daemon's clock, which all other times are by.
    time: Instant
    #: It hears the agents through the broker.
    connected: bool
    #: The user to whose jobs this caller is confined; null for everybody's.
    viewer: str | None
    schedulers: list[SchedulerStatus]
    #: The accounts and projects whose jobs that user also sees, as their leader.
    viewer_accounts: list[str] = []
    #: The user is confined only until the scheduler agent's first poll.
    viewer_pending: bool = False
    #: Who the daemon takes the caller for; null for a token's holder, or if nothing names them.
    caller: str | None = None
    #: What the scheduler keeps from this caller.
    private: list[Private] = []


class OwnerTotals(Record, kw_only=True):
    owner: str | None
    #: Unfinished jobs. An array's waiting tasks count one by one.
    jobs: dict[JobState, Count]
    slots_used: Slots | None


class JobTotals(Record, kw_only=True):
    time: Instant
    jobs: dict[JobState, Count]
    owner_count: Count
    #: The 20 that hold the most slots.
    owners: list[OwnerTotals]


class JobTable(Record, kw_only=True):
    """Part of a sorted list of the jobs that are unfinished, or ended in the last 10 minutes."""

    #: When the jobs were picked and sorted. The items' own fields may be newer.
    time: Instant
    total: Count
    items: list[JobSummary]


class HostTile(Record, kw_only=True):
    """What a map shows of a machine. It names no user and no job."""

    name: Name
    slots: Slots | None
    slots_used: Slots | None
    #: Logical processors.
    cpus: Count | None
    load: Load | None
    phys_memory: Bytes | None
    #: What its jobs hold; null unless its agent has measured them all.
    job_memory: Bytes | None
    available: bool | None
    #: Its agent has stopped reporting. A host that never had one is not silent, nor one that is
    #: powered down, nor any while the daemon cannot hear the broker.
    silent: bool
    powered_down: bool = False
    stale: bool
    #: A reservation that has begun has slots here.
    reserved: bool


class HostMap(Record, kw_only=True):
    time: Instant
    hosts: list[HostTile]


class Neighbour(Record, kw_only=True):
    job_id: Name
    job_name: str | None
    job_owner: Name | None
    slots: Slots | None


class SharedHost(Record, kw_only=True):
    """One of a job's hosts, and what else holds slots there."""

    host: HostTile
    #: Held by all other jobs, in sight or not.
    other_slots: Slots | None
    #: The first 10 of those in sight, and how many more are.
    jobs: list[Neighbour]
    more_jobs: Count


class Neighbours(Record, kw_only=True):
    time: Instant
    #: Empty unless the job holds slots.
    hosts: list[SharedHost]
