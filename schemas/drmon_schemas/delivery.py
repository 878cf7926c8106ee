"""The envelopes that pass between agents and the daemon."""

from typing import Annotated, Any

from msgspec import Meta

from drmon_schemas.base import Count, Instant, Load, Name, Record, Seconds
from drmon_schemas.directives import DirectiveForm
from drmon_schemas.enums import Private
from drmon_schemas.gpus import GpuReading
from drmon_schemas.jobs import TaskUsage

#: The daemon refuses a message past any of these. The first is below the brokers' own limits.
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
    #: Jobs that the host holds slots for and would see the tasks of, but that have none here.
    idle_job_ids: list[Name] = []
    #: From a host that would see any job's tasks, but not its mere allocation: every job that it
    #: has a trace of. Any other that holds slots there is idle.
    traced_job_ids: list[Name] | None = None
    #: From a host agent: when it started, by its own clock.
    watching_since: Instant | None = None
    #: Load by machine. A host agent gives only its own.
    loads: dict[str, Load] = {}
    gpus: list[GpuReading] = []
    #: How many records wait in the sender's outbox.
    backlog: Count | None = None


class Batch(Record, kw_only=True):
    """The oldest records of an outbox, numbered from `first`."""

    stream: Name
    first: Annotated[int, Meta(ge=1, le=2**62)]
    time: Instant
    #: How many records this outbox has ever discarded to stay within its size.
    dropped: Count = 0
    #: Each is a `Report`. They are checked one by one, so that a bad one does not block the rest.
    records: list[Any]


class Mark(Record, kw_only=True):
    """How far a store has come. A mark beyond the store itself shows a rollback."""

    store_id: Name
    #: Its last event.
    sequence: Count
    #: When it was last restored, or 0.
    restored: Instant = 0.0
    #: Random for each connection of the daemon.
    session: Name


class Ping(Record):
    """Asks for a receipt that names this made-up stream, to test the way there and back.

    With `started`, it is an agent's greeting to a daemon or broker that has come up, and names the
    agent's own stream.
    """

    stream: Name
    #: When the agent started. It tells two agents apart that run on copies of one outbox.
    started: Instant | None = None
    #: The `started` of such a second agent, which must take a new stream.
    twin: Instant | None = None
    #: From the last receipt that the outbox had.
    mark: Mark | None = None


class Receipt(Record, kw_only=True):
    """The daemon has committed every record of `stream` up to `through`.

    That is 0 in any receipt but the answer to a batch.
    """

    store_id: Name
    stream: Name
    through: Count
    want_listing: bool = False
    #: Another agent holds the name, so this one's samples do not count and its records wait.
    ignored: bool = False
    #: With `ignored`: the scheduler agent that holds the cluster, if that has another name.
    holder: Name | None = None
    #: A greeting for this stream, repeated since it came from another agent than the last did.
    greeting: Ping | None = None
    #: The agent keeps the last one, and gives it back in its greetings.
    mark: Mark | None = None
    #: For a scheduler agent: the machines that have no host agent, or one that may be missing a
    #: job. Null means no news.
    unwatched_machines: list[Name] | None = None
    #: In answer to a ping: the daemon's clock when that came.
    time: Instant | None = None
    #: In answer to a ping: running jobs that agents cannot measure, by machine. A host is told
    #: only of its own.
    unmeasured_jobs: dict[Name, Count] | None = None


class Claim(Record, kw_only=True):
    """A daemon asks whether it is the cluster's only one, or answers that another is not."""

    instance: Name
    #: Of two daemons, an active one stays; failing that, the one that started first.
    active: bool = False
    started: Instant
    #: Its host and state directory, for the other's log.
    place: Annotated[str, Meta(max_length=1000)]


class Retirement(Record, kw_only=True):
    """Asks the daemon to forget a host. Its answer repeats the request."""

    request: Name
    host: Name
    #: In the answer: why the host stays.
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
    #: What that poll found the scheduler to keep from its users. Null if it could not tell.
    private: list[Private] | None = None
    interval: Seconds | None = None
    #: How job scripts spell limits at this site.
    directives: Annotated[list[DirectiveForm], Meta(max_length=32)] | None = None
    #: The daemon's store.
    store_id: Name | None = None
