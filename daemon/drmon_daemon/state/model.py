"""What the fold remembers. The store saves these types as JSON, so they are its format too."""

import functools
from enum import IntFlag, StrEnum, auto

from msgspec import Struct, field

from drmon_daemon.state.array_model import Array
from drmon_daemon.state.bounds import shifted
from drmon_schemas.directives import DirectiveForm
from drmon_schemas.enums import PLACED, JobState, Original, Private
from drmon_schemas.jobs import Alteration, JobTemplate, Origins, StateChange, Stretch, TaskUsage
from drmon_schemas.reports import Accounting, JobReport, StepFacts
from drmon_schemas.resources import Limits, MachineInfo, QueueInfo, ReservationInfo, SlotInfo
from drmon_schemas.topics import Kind, Sender

#: Schedulers round times down to seconds, and even good clocks differ a little.
TIME_TOLERANCE = 2.0
#: So many of a job's steps that hosts missed are listed.
MAX_MISSES = 200


class Source(StrEnum):
    """Who gave a task's figures, best first."""

    HOST = "host"
    ACCOUNTING = "accounting"
    SCHEDULER = "scheduler"


class TaskRecord(Struct, gc=False):
    """One witness's figures for one run of a task. Its attempt is worked out when it is read."""

    source: Source = field(name="witness")
    usage: TaskUsage
    #: Add it to the times in `usage` to get the daemon's clock.
    offset: float
    #: Its start by the daemon's clock or, failing that, when it was first heard of.
    began: float
    #: False from a restart of the daemon until the run is next reported.
    confirmed: bool = True
    #: When its figures were read, by the daemon's clock.
    seen: float = 0.0
    #: How much of its life lay between samples that came on time.
    watched: float = 0.0
    peak_virtual: int = 0
    #: It is the accounting record of a whole step.
    step: StepFacts | None = None


class MissedTask(Struct, gc=False, array_like=True):
    """Tasks that a host knows of, but never read. See `TasksMissed`."""

    time: float
    machine: str
    step_id: str | None
    covered: bool


class Pause(Struct, gc=False, array_like=True, omit_defaults=True):
    """A time in which polls showed an attempt as suspended."""

    start: float
    finish: float | None = None
    #: How much of that time, if it stands for several.
    part: float = 1.0


class Attempt(Struct, gc=False, omit_defaults=True):
    """With nothing set, it stands for an attempt that ended before drmon saw the job."""

    machines: list[SlotInfo] = []
    queue_name: str | None = None
    slots: int | None = None
    dispatch_time: float | None = None
    start_time: float | None = None
    enforced: Limits | None = None
    planned_duration: float | None = None
    planned_memory: int | None = None
    origins: Origins | None = None
    #: HS06 by short host name, once all its hosts are rated.
    ratings: dict[str, float] | None = None
    gpus: float | None = 0
    spare_slots: int = 0
    #: `machines`, `slots` and `gpus` are those of its latest size.
    earlier_sizes: list[Stretch] = []
    #: GPU seconds for which hosts have told whether they were in use, and the idle part.
    watched_gpu_time: float = 0.0
    idle_gpu_time: float = 0.0
    #: As the scheduler counts it and, while that count rises, the time that it is as of.
    suspended_time: float = 0.0
    suspension_counted: float | None = None
    pauses: list[Pause] = []
    frees_slots: bool = False
    #: Since when polls have followed it without a gap.
    polled_from: float | None = None
    #: By short host name: when its agent started, if that was during this attempt. It is the
    #: latest possible time while the host is silent.
    watched_from: dict[str, float] = {}
    #: When a poll first showed that it was over.
    left: float | None = None
    #: The record that ended it, and its host's clock offset.
    end: Accounting | None = None
    end_offset: float = 0.0
    #: Its dispatch time by that record. `dispatch_time` is only ever as polls give it.
    recorded_dispatch: float | None = None
    #: Some of its tasks may have ended while a store that is now lost took the records.
    records_lost: bool = field(default=False, name="forgotten")
    #: Polls have only shown it being delivered, by a scheduler that does not count attempts.
    undelivered: bool = False

    @property
    def all_machines(self) -> list[SlotInfo]:
        """Each host that it has had, with the slots that it first had there."""
        if not self.earlier_sizes:
            return self.machines
        first: dict[str, SlotInfo] = {}
        for shares in (*(size.machines for size in self.earlier_sizes), self.machines):
            first |= {s.machine_name: s for s in shares if s.machine_name not in first}
        return list(first.values())

    @property
    def hosts(self) -> set[str]:
        """The short names of `all_machines`."""
        return {short_name(share.machine_name) for share in self.all_machines}

    @property
    def dispatched(self) -> float | None:
        return self.dispatch_time or self.recorded_dispatch

    @property
    def started(self) -> float | None:
        if self.end and self.end.start_time is not None:
            return shifted(self.end.start_time, self.end_offset)
        return self.start_time

    @property
    def finished(self) -> float | None:
        if self.end and self.end.finish_time is not None:
            return shifted(self.end.finish_time, self.end_offset)
        return None


class JobEnd(Struct, gc=False, omit_defaults=True):
    """How a job ended: DONE, FAILED or UNDETERMINED."""

    state: JobState
    sub_state: str | None = None
    annotation: str | None = None
    exit_status: int | None = None
    terminating_signal: str | None = None
    finish_time: float | None = None


class Series(Struct, gc=False):
    """See series.py."""

    attempt: int
    start: float
    step: float
    cells: bytearray


class Counted(IntFlag):
    """What a job has added to its account's `Outcomes`."""

    WAIT = auto()
    RUN = auto()
    END = auto()
    UNDETERMINED = auto()


class Durations(Struct, gc=False):
    count: int = 0
    seconds: float = 0.0
    #: By the least upper bound that each fits under.
    buckets: dict[int, int] = {}


class Outcomes(Struct, gc=False):
    """What became of one owner's jobs in one queue."""

    owner: str
    queue: str
    done: int = 0
    failed: int = 0
    undetermined: int = 0
    waits: Durations = field(default_factory=Durations)
    runs: Durations = field(default_factory=Durations)


class Job(Struct, gc=False, omit_defaults=True):
    number: int
    job_id: str
    update_time: float
    #: Null while the job is unnamed: hosts have sent usage, but nobody has said that it exists.
    report: JobReport | None = None
    state: JobState | None = None
    #: Null while only hosts' usage speaks for it.
    agent: Sender | None = field(default=None, name="authority")
    #: `report` came from a poll, and not from an accounting record or from usage.
    polled: bool = False
    #: A listing that may not show all jobs has left it out.
    hidden: bool = field(default=False, name="out_of_sight")

    submission_time: float | None = None
    #: A requeue can overwrite the scheduler's submission time.
    latest_submission: float | None = None
    submitted: JobTemplate | None = None
    original: Original = Original.UNKNOWN
    alterations: list[Alteration] = []
    #: For an array's remainder: one of its tasks has become a job.
    has_tasks: bool = False
    #: For an array's own record, which is also its remainder.
    array: Array | None = None
    #: For an array's task: the number of that record.
    in_array: int | None = None

    attempts: list[Attempt] = []
    task_records: dict[str, TaskRecord] = field(default_factory=dict, name="runs")
    #: Runs from hosts that the scheduler has not placed it on. They count for nothing.
    unplaced: dict[str, TaskRecord] = {}
    #: The hosts of those whose refusal has been counted and logged.
    refused_machines: set[str] = set()
    #: While it has no authority: the scheduler agents that have sent usage for it.
    usage_senders: set[str] = field(default_factory=set, name="reporters")
    misses: list[MissedTask] = []
    #: Hosts that would have seen its tasks, had it any there.
    idle_machines: set[str] = set()
    #: Live memory by host, and the most that it has added up to.
    memory_by_host: dict[str, int] = field(default_factory=dict, name="held")
    peak_memory: int | None = None
    series: Series | None = None
    #: It had more runs than a job may have, so its totals lack some.
    overflowed: bool = False
    #: The highest CPU total that has been shown.
    cpu_floor: float | None = None
    #: How much of that is in the saved totals, and the owner and queue that get the rest.
    charged: float = 0.0
    account: tuple[str, str] | None = None
    #: Flags of `Counted`.
    counted: int = 0
    #: Its slot seconds in a reservation's total, and that reservation's id and `first_seen`.
    reserved: float = 0.0
    reserved_in: tuple[str, float] | None = None
    state_changes: tuple[StateChange, ...] = ()

    #: By the daemon's clock: when it left the scheduler's list, and when its record closed.
    gone_at: float | None = None
    ended_at: float | None = None
    end: JobEnd | None = field(default=None, name="verdict")

    @property
    def holds_slots(self) -> bool:
        return self.state in PLACED and self.gone_at is None

    @property
    def has_started(self) -> bool:
        return bool(self.attempts or self.task_records)

    @property
    def is_scheduled(self) -> bool:
        """Whether a scheduler agent reports the job, as against a host or nobody."""
        return self.agent is not None and self.agent.kind is Kind.SCHEDULER

    @property
    def emptied(self) -> bool:
        """It is an array's remainder whose tasks have all started."""
        return self.ended_at is not None and self.end is None

    @property
    def owner(self) -> str | None:
        return self.report.job_owner if self.report else None

    @property
    def words(self) -> str:
        """What a search looks through."""
        name = self.report.job_name if self.report else None
        return f"{self.job_id}\n{name or ''}\n{self.owner or ''}".casefold()

    @property
    def current_attempt(self) -> Attempt | None:
        """The attempt that the job is in or ended in; null while it waits."""
        last = self.attempts[-1] if self.attempts else None
        if last and (self.state in PLACED or (self.end and (last.end or last.left is None))):
            return last
        return None

    def is_of_last_attempt(self, record: TaskRecord) -> bool:
        attempts = self.attempts
        return (
            len(attempts) < 2 or record.began >= (attempts[-1].dispatch_time or 0) - TIME_TOLERANCE
        )

    @property
    def queue_name(self) -> str | None:
        attempt = self.current_attempt
        return (attempt and attempt.queue_name) or (self.report.queue_name if self.report else None)


class Host(Struct, gc=False, omit_defaults=True):
    name: str
    #: From its agent, and from the scheduler agent called `lister`.
    facts: MachineInfo | None = None
    listed: MachineInfo | None = None
    listed_by: str | None = field(default=None, name="lister")
    load: float | None = None
    #: The load that last outdated its topic.
    published_load: float | None = field(default=None, name="load_told")
    heard: float | None = None
    interval: float = 0.0
    clock_offset: float = 0.0
    silent: bool = True
    #: `heard` is not saved while the host reports, so after a crash it may be far too old.
    silent_since: float | None = None
    #: What jobs have used here since the daemon started.
    cpu_seconds: float = 0.0
    #: Records in its agent's outbox, as last reported.
    backlog: int | None = None


class SchedulerAgent(Struct, gc=False, omit_defaults=True):
    """A scheduler agent."""

    name: str
    system: str | None = None
    heard: float | None = None
    last_success: float | None = None
    interval: float = 0.0
    poll_duration: float | None = None
    poll_error: str | None = None
    #: Records in its outbox, as last reported.
    backlog: int | None = None
    #: Why it may not see everything.
    restricted: str | None = None
    #: What its last good poll found the scheduler to keep from users; null if that did not say.
    private: list[Private] | None = None
    stale: bool = True
    #: The store has had a full listing, and every record since.
    listed: bool = False
    #: Its last listing was not exclusive, so other scheduler agents may report beside it.
    shared: bool = False
    #: Until then its records went to a store that has been deleted, or replaced by a backup.
    missed_until: float | None = field(default=None, name="blind_until")
    #: Its last poll that succeeded with nothing hidden.
    covered: float | None = None
    directives: list[DirectiveForm] = []


class Reservation(Struct, gc=False):
    info: ReservationInfo
    listed_by: str = field(name="lister")
    first_seen: float = 0.0
    #: Its jobs from before this time are unknown.
    missed_until: float = field(default=0.0, name="blind_until")
    #: When its slots last changed, and the slot seconds reserved until then.
    resized: float = 0.0
    reserved_before: float = 0.0
    #: The slot seconds of its jobs' attempts that are over.
    used: float = 0.0


class Queue(Struct, gc=False):
    info: QueueInfo
    listed_by: str = field(name="lister")


class Cursor(Struct, gc=False, omit_defaults=True):
    """The daemon's place in one outbox."""

    through: int = 0
    #: The number of the last sample, and its time by the agent's clock.
    sample: int = -1
    sampled: float = 0.0
    #: Those of the last records up to `through`. See mailboxes.py.
    checksums: bytes = b""
    #: The `time` and `dropped` of the last batch that had new records.
    sent: float = 0.0
    dropped: int = 0
    #: The furthest that `through` had come before a copy of the outbox set it back.
    highest: int = 0
    #: Another store may have receipted its next records.
    gap_expected: bool = False
    #: When it first held its name, and when it lost it if it has.
    since: float = 0.0
    replaced: float | None = None
    #: When its agent started, if that is one that greets the daemon.
    started: float | None = None
    #: For a scheduler agent that took over: how many of the records that it had by then are
    #: still to come, and until when the one before it had reported.
    backlog_left: int = 0
    predecessor_until: float = field(default=0.0, name="told_until")


class SenderState(Struct, gc=False, omit_defaults=True):
    """A sender's streams. The last is the present one."""

    sender: Sender
    cursors: dict[str, Cursor] = field(default_factory=dict, name="streams")
    #: When the present stream was last heard; null once it has said goodbye.
    heard: float | None = None
    #: Its agent's.
    version: str | None = None


@functools.lru_cache(2**17)
def short_name(machine: str) -> str:
    """For matching figures whose witnesses spell one host in two ways."""
    return machine.partition(".")[0].lower()
