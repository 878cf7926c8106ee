"""The types that the state is made of.

The store saves them as JSON, so their keys are its format. A renamed key loads with no error and
loses its data: to rename a field, keep the key with `field(name=...)`.
"""

import functools
from enum import IntFlag, StrEnum, auto
from typing import NamedTuple

from msgspec import Struct, field

from drmon_daemon.state.array_model import Array
from drmon_daemon.state.bounds import MAX_NAME, shifted
from drmon_daemon.state.signs_model import Activity, Announced, Signs
from drmon_daemon.state.signs_model import JobRef as JobRef
from drmon_schemas.activity import Strays
from drmon_schemas.directives import DirectiveForm
from drmon_schemas.enums import PLACED, JobState, Original, Private
from drmon_schemas.jobs import Alteration, JobTemplate, Origins, StateChange, Stretch, TaskUsage
from drmon_schemas.reports import Accounting, JobReport, StepFacts
from drmon_schemas.resources import Limits, MachineInfo, QueueInfo, ReservationInfo, SlotInfo
from drmon_schemas.topics import Kind, Sender
from drmon_schemas.wording import Wording

#: Schedulers round times down to seconds, and even good clocks differ a little.
TIME_TOLERANCE = 2.0
#: The most missed steps that are kept for one job.
MAX_MISSES = 200


class Source(StrEnum):
    """Where a task's figures came from, most trusted first."""

    HOST = "host"
    ACCOUNTING = "accounting"
    SCHEDULER = "scheduler"


class TaskRecord(Struct, gc=False):
    """One source's figures for one execution of a task. figures/matching.py finds its attempt."""

    source: Source = field(name="witness")
    usage: TaskUsage
    #: The sender's clock offset. Adding it to a time in `usage` gives the daemon's clock.
    offset: float
    #: The task's start by the daemon's clock or, if that is unknown, when it was first reported.
    began: float
    #: False after a daemon restart, while figures higher than these may already have been shown.
    confirmed: bool = True
    #: When the figures were read, by the daemon's clock.
    seen: float = 0.0
    #: Seconds of the task's life that lay between samples which came on time.
    watched: float = 0.0
    peak_virtual: int = 0
    #: Set if this is the accounting record of a whole step.
    step: StepFacts | None = None
    activity: Activity | None = None


class MissedTask(Struct, gc=False, array_like=True):
    """Tasks that came and went on a host before its agent could read them. See `TasksMissed`."""

    time: float
    machine: str
    step_id: str | None
    covered: bool


class Pause(Struct, gc=False, array_like=True, omit_defaults=True):
    """A period in which polls showed an attempt as suspended."""

    start: float
    finish: float | None = None
    #: The suspended part of the period. It is below 1 where several pauses were joined.
    part: float = 1.0


class Attempt(Struct, gc=False, omit_defaults=True):
    """One dispatch of a job. An empty one stands for an attempt that drmon never saw."""

    machines: list[SlotInfo] = []
    queue_name: str | None = None
    slots: int | None = None
    dispatch_time: float | None = None
    start_time: float | None = None
    enforced: Limits | None = None
    planned_duration: float | None = None
    planned_memory: int | None = None
    origins: Origins | None = None
    #: Speeds in HS06 by short host name. None until all of the attempt's hosts are rated.
    ratings: dict[str, float] | None = None
    gpus: float | None = 0
    spare_slots: int = 0
    #: The sizes before a resize. `machines`, `slots` and `gpus` describe the latest size.
    earlier_sizes: list[Stretch] = []
    #: GPU seconds for which hosts reported whether the GPU was in use, and the idle part of them.
    watched_gpu_time: float = 0.0
    idle_gpu_time: float = 0.0
    #: Suspended seconds by the scheduler's count and, while that is rising, the time of the count.
    suspended_time: float = 0.0
    suspension_counted: float | None = None
    pauses: list[Pause] = []
    frees_slots: bool = False
    #: Since when polls have followed the attempt without a gap.
    polled_from: float | None = None
    #: By short host name: when the host's agent started, if that was during this attempt. It is
    #: `MAX_INSTANT` while the host is silent.
    watched_from: dict[str, float] = {}
    #: When a poll first showed that the attempt was over. No poll need have shown it running.
    left: float | None = None
    #: The record that ended the attempt, and the clock offset of the host that dated it.
    end: Accounting | None = None
    end_offset: float = 0.0
    #: The dispatch time in the end record. `dispatch_time` is the one that polls gave.
    recorded_dispatch: float | None = None
    #: Some tasks may have ended while a store that is now lost was taking the records.
    records_lost: bool = field(default=False, name="forgotten")
    #: Polls have shown only its delivery to a host, and the scheduler does not count attempts.
    undelivered: bool = False
    #: The scheduler's billing units for each second, in the latest size.
    billing: float | None = None
    #: The attempt may have been over since this time: polls stopped, or one no longer showed it.
    last_seen: float | None = None
    #: The time under which the attempt's failure was counted against its hosts. See suspicion/.
    blamed_at: float | None = None

    @property
    def all_machines(self) -> list[SlotInfo]:
        """Every host that the attempt has had, with the slots that it first had there."""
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

    def slots_on(self, machine: str) -> int | None:
        """None if the attempt is not on that host, or the scheduler does not say."""
        host = short_name(machine)
        own = [share.slots for share in self.machines if short_name(share.machine_name) == host]
        return sum(filter(None, own)) if own and None not in own else None

    @property
    def was_polled(self) -> bool:
        """Whether a poll showed the attempt. `polled_from` alone cannot say: a gap clears it."""
        dated_by_record = self.end is not None and self.end.dispatch_time is not None
        return bool(
            self.polled_from or (self.start_time if dated_by_record else self.dispatch_time)
        )

    @property
    def cause(self) -> str | None:
        """Why the attempt ended, by its end record."""
        return self.end.end.cause if self.end and self.end.end else None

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
    cancelled_by: str | None = None


class Series(Struct, gc=False):
    """CPU and memory over time. See figures/series.py."""

    attempt: int
    start: float
    step: float
    cells: bytearray


class Counted(IntFlag):
    """Which of a job's figures have been added to its account's `Outcomes`."""

    WAIT = auto()
    RUN = auto()
    END = auto()
    UNDETERMINED = auto()


class Durations(Struct, gc=False):
    count: int = 0
    seconds: float = 0.0
    #: Counts by the smallest bucket bound that each duration fits under.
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


class AccountTotals(Struct, gc=False):
    """What the jobs of one account and project have used. Either may be empty."""

    account: str
    project: str
    cpu_seconds: float | None = None
    slot_seconds: float = 0.0
    gpu_seconds: float | None = None
    billing_seconds: float | None = None
    done: int = 0
    failed: int = 0


class Labels(NamedTuple):
    account: str | None
    project: str | None
    qos: str | None


class Job(Struct, gc=False, omit_defaults=True):
    number: int
    job_id: str
    update_time: float
    #: None while the job is unnamed: hosts have sent its usage, but no agent has reported the job.
    report: JobReport | None = None
    state: JobState | None = None
    #: The agent that reports the job: a scheduler agent or, for a local job, its host's. None while
    #: the job is known only from usage.
    agent: Sender | None = field(default=None, name="authority")
    #: `report` came from a poll, and not from an accounting record or from usage.
    polled: bool = False
    #: A listing that is not allowed to show all jobs has left this one out.
    hidden: bool = field(default=False, name="out_of_sight")

    submission_time: float | None = None
    #: A requeue can overwrite the scheduler's submission time.
    latest_submission: float | None = None
    submitted: JobTemplate | None = None
    original: Original = Original.UNKNOWN
    alterations: list[Alteration] = []
    #: For an array's remainder (its waiting tasks): one of the tasks has become a job.
    has_tasks: bool = False
    #: Set on an array's own record, which is also its remainder.
    array: Array | None = None
    #: For an array's task: the job number of the array's own record.
    in_array: int | None = None

    attempts: list[Attempt] = []
    task_records: dict[str, TaskRecord] = field(default_factory=dict, name="runs")
    #: Records from hosts on which the scheduler has not placed the job. They add to no total.
    unplaced: dict[str, TaskRecord] = {}
    #: The hosts whose unplaced records have been counted and logged as refused.
    refused_machines: set[str] = set()
    #: While the job has no agent: the scheduler agents that have sent usage for it.
    usage_senders: set[str] = field(default_factory=set, name="reporters")
    misses: list[MissedTask] = []
    #: Short names of hosts whose agents looked for the job's processes and found none.
    idle_machines: set[str] = set()
    #: Memory in use on each host, and the highest sum of those so far.
    memory_by_host: dict[str, int] = field(default_factory=dict, name="held")
    peak_memory: int | None = None
    series: Series | None = None
    #: The job had more task records than are allowed, so its totals lack some.
    overflowed: bool = False
    #: The CPU total never shows as less than this. See `Cluster.raise_cpu_floor`.
    cpu_floor: float | None = None
    #: The CPU time already in `Cluster.cpu_totals`, and the owner and queue that get the rest.
    charged: float = 0.0
    account: tuple[str, str] | None = None
    #: Flags of `Counted`.
    counted: int = 0
    #: Slot seconds already in a reservation's total, and that reservation's id and `first_seen`.
    reserved: float = 0.0
    reserved_in: tuple[str, float] | None = None
    state_changes: tuple[StateChange, ...] = ()

    #: By the daemon's clock: when the job left the scheduler's list, and when its record closed.
    gone_at: float | None = None
    ended_at: float | None = None
    end: JobEnd | None = field(default=None, name="verdict")

    #: The job's place in lists, in whole seconds: when drmon heard of it or, for an imported job,
    #: when it was submitted.
    first_seen: int = 0
    #: An import made the last change, which no event and no counter has shown.
    imported: bool = False
    #: Retention counts from this time, if the job was already past it when it was imported.
    kept_from: float | None = None

    #: Read this through `present_signs`, since it may be of an earlier attempt.
    signs: Signs | None = None
    announced: Announced | None = None
    #: By machine: the records of mpirun's ranks, and of the rest of the tasks that hold them. Those
    #: tasks are in `task_records` whole, so these add to no total. See figures/parts.py.
    parts: dict[str, dict[str, TaskRecord]] = {}

    @property
    def present_signs(self) -> Signs | None:
        signs = self.signs
        return signs if signs and signs.attempt == (len(self.attempts) or 1) else None

    def open_signs(self) -> Signs:
        """The latest attempt's signs, to write to."""
        signs = self.signs = self.present_signs or Signs(len(self.attempts) or 1)
        return signs

    @property
    def order(self) -> tuple[int, int]:
        """Sorts the oldest job first. Numbers alone do not, since imports add older jobs."""
        return self.first_seen, self.number

    @property
    def holds_slots(self) -> bool:
        return self.state in PLACED and self.gone_at is None

    @property
    def finding_kinds(self) -> list[str]:
        return self.announced.kinds if self.announced and self.holds_slots else []

    @property
    def record_count(self) -> int:
        return len(self.task_records) + sum(map(len, self.parts.values()))

    @property
    def has_started(self) -> bool:
        return bool(self.attempts or self.task_records)

    @property
    def is_scheduled(self) -> bool:
        """Whether a scheduler agent reports the job, as against a host or nobody."""
        return self.agent is not None and self.agent.kind is Kind.SCHEDULER

    @property
    def emptied(self) -> bool:
        """Whether this is an array's remainder whose tasks have all started."""
        return self.ended_at is not None and self.end is None

    @property
    def owner(self) -> str | None:
        return self.report.job_owner if self.report else None

    @property
    def labels(self) -> "Labels":
        """What the job is charged to."""
        asked = (self.report and self.report.current) or self.submitted
        if asked is None:
            return Labels(None, None, None)
        qos = asked.drms_specific.get("qos")
        return Labels(asked.accounting_id, asked.project, qos if isinstance(qos, str) else None)

    @property
    def ref(self) -> JobRef:
        """An array's task that runs under a number of its own is named as its owner knows it."""
        name, report = self.job_id, self.report
        if report and report.array_job_id and report.array_task_id is not None and name.isdecimal():
            name = f"{report.array_job_id}_{report.array_task_id}"[:MAX_NAME]
        return JobRef(name, self.owner, *self.labels[:2])

    @property
    def account_and_project(self) -> tuple[str, str]:
        asked = (self.report and self.report.current) or self.submitted
        return (asked.accounting_id or "", asked.project or "") if asked else ("", "")

    @property
    def owner_and_queue(self) -> tuple[str, str]:
        return self.owner or "", self.queue_name or ""

    @property
    def words(self) -> str:
        """The text that a search looks through."""
        name = self.report.job_name if self.report else None
        return f"{self.job_id}\n{name or ''}\n{self.owner or ''}".casefold()

    @property
    def current_attempt(self) -> Attempt | None:
        """The attempt that the job is running or ended in; None while it waits."""
        last = self.attempts[-1] if self.attempts else None
        if last and (self.state in PLACED or (self.end and (last.end or last.left is None))):
            return last
        return None

    def is_of_last_attempt(self, record: TaskRecord) -> bool:
        since = self.attempts[-1].dispatch_time if len(self.attempts) > 1 else None
        return since is None or record.began >= since - TIME_TOLERANCE

    @property
    def queue_name(self) -> str | None:
        attempt = self.current_attempt
        return (attempt and attempt.queue_name) or (self.report.queue_name if self.report else None)


class Host(Struct, gc=False, omit_defaults=True):
    name: str
    #: The host as its own agent describes it, and as the scheduler agent `listed_by` does.
    facts: MachineInfo | None = None
    listed: MachineInfo | None = None
    listed_by: str | None = field(default=None, name="lister")
    load: float | None = None
    #: The load at the last time that a change of load republished the host's topic.
    published_load: float | None = field(default=None, name="load_told")
    heard: float | None = None
    interval: float = 0.0
    clock_offset: float = 0.0
    silent: bool = True
    #: When the host was first found silent. `heard` cannot serve: it is not saved while the host
    #: reports, so after a crash it may be far too old.
    silent_since: float | None = None
    #: CPU time that jobs have used here since the daemon started.
    cpu_seconds: float = 0.0
    #: Records in the agent's outbox, as last reported.
    backlog: int | None = None
    #: From the last sample.
    memory_used: int | None = None
    strays: list[Strays] | None = None
    #: Those two when a change of them last republished the host's topic, and whether either has
    #: been far from that since.
    published_memory: int | None = None
    published_strays: list[Strays] | None = None
    drifted: bool = False

    @property
    def cpus(self) -> int | None:
        """Logical processors, by the host's own agent if it has one."""
        info = self.facts or self.listed
        if not (info and info.sockets and info.cores_per_socket):
            return None
        return info.sockets * info.cores_per_socket * info.threads_per_core


class SchedulerAgent(Struct, gc=False, omit_defaults=True):
    name: str
    system: str | None = None
    heard: float | None = None
    last_success: float | None = None
    interval: float = 0.0
    poll_duration: float | None = None
    poll_error: str | None = None
    #: Records in the agent's outbox, as last reported.
    backlog: int | None = None
    #: Why the scheduler may be hiding jobs or resources from the agent.
    restricted: str | None = None
    #: What the scheduler hides from users, by the last good poll; None if the poll did not say.
    private: list[Private] | None = None
    stale: bool = True
    #: The store has had a full listing, and every record since.
    listed: bool = False
    #: The last listing was not exclusive, so other scheduler agents may report beside this one.
    shared: bool = False
    #: Until this time the agent's records went to a store that was since deleted or restored.
    missed_until: float | None = field(default=None, name="blind_until")
    #: The time of the last poll that succeeded with nothing hidden.
    covered: float | None = None
    directives: list[DirectiveForm] = []
    wording: Wording | None = None


class Reservation(Struct, gc=False):
    info: ReservationInfo
    listed_by: str = field(name="lister")
    first_seen: float = 0.0
    #: The reservation's jobs from before this time are unknown.
    missed_until: float = field(default=0.0, name="blind_until")
    #: When the reserved slots last changed, and the slot seconds reserved until then.
    resized: float = 0.0
    reserved_before: float = 0.0
    #: The slot seconds of its jobs' finished attempts.
    used: float = 0.0


class Capacity(NamedTuple):
    """Slot seconds in a time: all, and the unused ones that were down, drained or reserved."""

    start: float
    stop: float
    slots: float
    down: float
    drained: float
    reserved: float


class Queue(Struct, gc=False):
    info: QueueInfo
    listed_by: str = field(name="lister")


class Cursor(Struct, gc=False, omit_defaults=True):
    """The daemon's position in one outbox. `through` is the number of the last record applied."""

    through: int = 0
    #: The number of the last sample, and its time by the agent's clock.
    sample: int = -1
    sampled: float = 0.0
    #: Checksums of the last records up to `through`. See senders/cursors.py.
    checksums: bytes = b""
    #: The `time` and `dropped` of the last batch that had new records.
    sent: float = 0.0
    dropped: int = 0
    #: The furthest that `through` had come before a copy of the outbox set it back.
    highest: int = 0
    #: Another store may have receipted the next records, so a gap before them is no rollback.
    gap_expected: bool = False
    #: When this outbox first held the sender's name, and when it lost the name to another.
    since: float = 0.0
    replaced: float | None = None
    #: When the agent started, if it has sent a greeting.
    started: float | None = None
    #: For a scheduler agent that took over: how many of the records that it queued while waiting
    #: are still to come, and the time up to which its predecessor had reported.
    backlog_left: int = 0
    predecessor_until: float = field(default=0.0, name="told_until")


class SenderState(Struct, gc=False, omit_defaults=True):
    """One sender's cursors, by the stream id of each outbox. The last is the current one."""

    sender: Sender
    cursors: dict[str, Cursor] = field(default_factory=dict, name="streams")
    #: When the current outbox was last heard from; None after its goodbye.
    heard: float | None = None
    #: The agent's version of drmon.
    version: str | None = None


@functools.lru_cache(2**17)
def short_name(machine: str) -> str:
    """A host's name without domain or case, since two sources may spell it differently."""
    return machine.partition(".")[0].lower()
