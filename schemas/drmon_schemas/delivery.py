"""The envelopes that pass between agents and the daemon."""

from typing import Annotated, Any

from msgspec import Meta

from drmon_schemas.activity import Strays
from drmon_schemas.base import Bytes, Count, Instant, Load, Name, Record, Seconds
from drmon_schemas.directives import DirectiveForm
from drmon_schemas.enums import Private
from drmon_schemas.gpus import GpuReading
from drmon_schemas.jobs import TaskUsage
from drmon_schemas.wording import Wording

#: The daemon refuses a message over any of these limits. The size is below the brokers' own limits.
MAX_MESSAGE_BYTES = 8_000_000
MAX_SAMPLE_ITEMS = 16_384
MAX_BATCH_RECORDS = 2000


class Sample(Record, kw_only=True):
    """A whole, cumulative snapshot of live usage. Losing or repeating one is harmless."""

    stream: Name
    #: Rises within a stream, across the sender's restarts too.
    sequence: Count
    #: The sender's clock, from which the daemon learns how far off it is.
    time: Instant
    #: When to expect the next.
    interval: Seconds
    tasks: list[TaskUsage] = []
    #: Jobs that hold slots on this host but have no task here, though the host would see one.
    idle_job_ids: list[Name] = []
    #: Sent by a host that sees every task, but not which jobs hold its slots: all jobs that it has
    #: any trace of. Any other job that holds slots on the host is idle there.
    traced_job_ids: list[Name] | None = None
    #: From a host agent: when it started, by its own clock.
    watching_since: Instant | None = None
    #: Load by machine. A host agent gives only its own.
    loads: dict[str, Load] = {}
    gpus: list[GpuReading] = []
    #: How many records wait in the sender's outbox.
    backlog: Count | None = None
    #: From a host agent: the host's memory that is not available to new programs.
    memory_used: Bytes | None = None
    #: From a host agent: the users with the largest processes that belong to no job. Null if the
    #: host cannot tell.
    strays: Annotated[list[Strays], Meta(max_length=32)] | None = None
    #: From a host agent: the parts of the tasks that hold ranks of `mpirun`, each with `partOf`.
    #: `tasks` has all their use already.
    parts: list[TaskUsage] = []


class Batch(Record, kw_only=True):
    """The oldest records of an outbox, numbered from `first`."""

    stream: Name
    first: Annotated[int, Meta(ge=1, le=2**62)]
    time: Instant
    #: How many records this outbox has ever discarded to stay within its size.
    dropped: Count = 0
    #: Each is a `Report`. The daemon checks them one by one, so that a bad one blocks no other.
    records: list[Any]


class Mark(Record, kw_only=True):
    """How far a store has come. A mark beyond the store itself shows a rollback."""

    store_id: Name
    #: The number of the store's last event.
    sequence: Count
    #: When the store was last restored from a backup, or 0.
    restored: Instant = 0.0
    #: Random for each connection of the daemon.
    session: Name


class Ping(Record):
    """Asks for a receipt that names this made-up stream, to test the way there and back.

    With `started`, it is an agent's greeting to a daemon or broker that has come up, and names the
    agent's own stream.
    """

    stream: Name
    #: When the agent started, which tells apart two agents that run on copies of one outbox.
    started: Instant | None = None
    #: The `started` of the later of two such agents, which must switch to a new stream.
    twin: Instant | None = None
    #: The mark in the last receipt that this outbox got.
    mark: Mark | None = None


class Receipt(Record, kw_only=True):
    """The daemon has committed every record of `stream` up to `through`.

    That is 0 in any receipt but the answer to a batch.
    """

    store_id: Name
    stream: Name
    through: Count
    want_listing: bool = False
    #: Another agent holds this name, so the daemon drops this agent's samples and its records wait.
    ignored: bool = False
    #: With `ignored`: the scheduler agent that reports for the cluster, if its name differs.
    holder: Name | None = None
    #: A greeting that the daemon passes on, because two agents seem to share this stream.
    greeting: Ping | None = None
    #: The agent saves the last mark, and returns it in its greetings.
    mark: Mark | None = None
    #: For a scheduler agent: the machines that have no host agent, or whose host agent may be
    #: missing a job. Null means no change.
    unwatched_machines: list[Name] | None = None
    #: In answer to a ping: the daemon's clock when the ping arrived.
    time: Instant | None = None
    #: In answer to a ping: how many running jobs agents cannot measure, by machine. A host agent
    #: gets only its own count.
    unmeasured_jobs: dict[Name, Count] | None = None


class Claim(Record, kw_only=True):
    """A daemon asks whether it is the cluster's only one, or answers that another is not."""

    instance: Name
    #: Of two daemons, the active one stays. If both or neither are, the one that started first
    #: does.
    active: bool = False
    started: Instant
    #: The sender's host and state directory, for the other daemon's log.
    place: Annotated[str, Meta(max_length=1000)]


class Retirement(Record, kw_only=True):
    """Asks the daemon to forget a host. Its answer repeats the request."""

    request: Name
    host: Name
    #: In the answer: why the daemon will not forget the host.
    refusal: str | None = None


class Status(Record, kw_only=True):
    """Whether a service is up. As a last will it is fixed at connection, so it has no time."""

    online: bool
    version: str | None = None
    #: An agent's outbox, and how many records wait in it.
    stream: Name | None = None
    backlog: Count | None = None
    #: A scheduler agent's batch system and last poll. `pollOk` is null before the first.
    scheduler: str | None = None
    poll_ok: bool | None = None
    poll_error: str | None = None
    poll_duration: Seconds | None = None
    #: Why the last poll may have missed jobs, though it succeeded. Such a poll ends no job.
    restricted: str | None = None
    #: The kinds of data that the scheduler hides from users; null if the last poll could not tell.
    private: list[Private] | None = None
    interval: Seconds | None = None
    #: How job scripts spell limits at this site.
    directives: Annotated[list[DirectiveForm], Meta(max_length=32)] | None = None
    wording: Wording | None = None
    #: The daemon's store.
    store_id: Name | None = None
