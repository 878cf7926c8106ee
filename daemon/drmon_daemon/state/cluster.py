"""The whole state in memory, and the changes that have not been committed yet."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from drmon_daemon.state.failure_model import HostFailures
from drmon_daemon.state.figures.matching import Matching
from drmon_daemon.state.figures.merging import Outages
from drmon_daemon.state.figures.totals import UsageTotals, add_up
from drmon_daemon.state.job_index import JobIndex
from drmon_daemon.state.model import (
    AccountTotals,
    Capacity,
    Cursor,
    Host,
    Job,
    Outcomes,
    Queue,
    Reservation,
    SchedulerAgent,
    SenderState,
)
from drmon_schemas.consumption import Gap
from drmon_schemas.directives import DirectiveForm
from drmon_schemas.findings import FindingsEvent
from drmon_schemas.gpus import GpuReading
from drmon_schemas.jobs import JobEvent
from drmon_schemas.resources import ReservationInfo
from drmon_schemas.thresholds import SiteFindings
from drmon_schemas.topics import Kind, Sender
from drmon_schemas.wording import Wording

#: Each jobUid begins with this many characters of the storeId. A restore keeps them.
UID_PREFIX = 12


class Announcement(NamedTuple):
    event: JobEvent
    #: False for a job whose topic has passed to a newer job of the same id.
    retain: bool
    #: When to clear the topic.
    expires: float | None
    #: The job's id as it appears in the topic.
    topic_id: str


class FindingsChange(NamedTuple):
    owner: str | None
    topic_id: str
    #: None clears the topic, at `expires`.
    event: FindingsEvent | None
    expires: float | None


class Covered(NamedTuple):
    """An import has brought every job that ended from `start` to `stop`."""

    start: float
    stop: float
    sender: str
    #: When it did, and how far retention had reached by then.
    time: float
    horizon: float


@dataclass
class Changes:
    """Changes that must be committed together before any of them is published or receipted."""

    announcements: list[Announcement] = field(default_factory=list)
    findings: list[FindingsChange] = field(default_factory=list)
    jobs: dict[int, Job] = field(default_factory=dict)
    forgotten_jobs: list[int] = field(default_factory=list)
    #: The owner and id of job topics that no job uses any more.
    abandoned_topics: list[tuple[str | None, str]] = field(default_factory=list)
    #: The keys of changed items. Each is saved, or deleted if it is no longer in the cluster.
    hosts: set[str] = field(default_factory=set)
    schedulers: set[str] = field(default_factory=set)
    queues: set[str] = field(default_factory=set)
    reservations: set[str] = field(default_factory=set)
    senders: set[Sender] = field(default_factory=set)
    #: The owners and queues whose CPU totals, and whose outcomes, have changed.
    cpu_totals: set[tuple[str, str]] = field(default_factory=set)
    outcomes: set[tuple[str, str]] = field(default_factory=set)
    accounts: set[tuple[str, str]] = field(default_factory=set)
    streaks: set[str] = field(default_factory=set)
    flags: set[tuple[str, float]] = field(default_factory=set)
    retired: set[Sender] = field(default_factory=set)
    ended_reservations: list[ReservationInfo] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    covered: list[Covered] = field(default_factory=list)
    capacity: list[Capacity] = field(default_factory=list)
    #: Warnings for the log.
    notices: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return any(vars(self).values())


class Poll(NamedTuple):
    """A scheduler agent's last good poll. The poll's status can arrive before its records."""

    began: float
    cursor: Cursor
    last_record: int
    #: The start of the latest earlier poll whose records had all been applied.
    settled: float | None

    @property
    def current_as_of(self) -> float | None:
        """The time up to which the state has everything that the agent's polls saw."""
        return self.began if self.cursor.through >= self.last_record else self.settled


class Cluster:
    def __init__(self, store_id: str, *, end_grace: float = 60.0) -> None:
        self.store_id = store_id
        self.end_grace = end_grace
        self.max_unknown_hosts = 20_000
        self.site = SiteFindings()

        # Saved in the store.
        #: The last event number given out.
        self.sequence = 0
        #: Jobs from before this time are missing, unless they have been imported.
        self.began: float | None = None
        self.jobs = JobIndex(end_grace)
        self.hosts: dict[str, Host] = {}
        self.schedulers: dict[str, SchedulerAgent] = {}
        self.queues: dict[str, Queue] = {}
        self.reservations: dict[str, Reservation] = {}
        self.senders: dict[Sender, SenderState] = {}
        #: By owner and queue: the CPU seconds charged so far, and how jobs ended.
        self.cpu_totals: dict[tuple[str, str], float] = {}
        self.outcomes: dict[tuple[str, str], Outcomes] = {}
        #: By account and project.
        self.accounts: dict[tuple[str, str], AccountTotals] = {}
        self.failures = HostFailures()

        # Not saved.
        #: The time of the last tick or change.
        self.clock = 0.0
        #: The end of the warm-up after a restart. Until then only a host confirms its saved usage.
        self.warm_at: float | None = None
        #: By machine, from its last sample.
        self.gpu_readings: dict[str, list[GpuReading]] = {}
        self.idle_jobs: dict[str, frozenset[str]] = {}
        #: By machine: until when its silence may be due to the daemon's own loss of the broker.
        self.unsure_until: dict[str, float] = {}
        #: By machine: how many of its running jobs its agent cannot measure.
        self.unmeasured: dict[str, int] = {}
        #: By scheduler agent: its last good poll, and the time of the last one before an outage.
        self.polls: dict[str, Poll] = {}
        self.last_poll_before_gap: dict[str, float] = {}
        #: By job number: since when the job has had unplaced usage that is not logged yet.
        self.unplaced_since: dict[int, float] = {}
        #: The slot time since the last row that was saved.
        self.capacity: Capacity | None = None
        #: Records and samples that were not applied, by reason.
        self.losses: Counter[str] = Counter()

        # Output, which the committer and the publisher take.
        self.changes = Changes()
        #: Machines and reservations whose topics must be published again.
        self.outdated_machines: set[str] = set()
        self.outdated_reservations: set[str] = set()
        #: The numbers of jobs whose samples call for an early review.
        self.at_risk: dict[int, None] = {}

    @property
    def wording(self) -> Wording:
        return next((s.wording for s in self.schedulers.values() if s.wording), Wording())

    @property
    def directives(self) -> list[DirectiveForm]:
        return next((s.directives for s in self.schedulers.values() if s.directives), [])

    def take_changes(self) -> Changes:
        changes, self.changes = self.changes, Changes()
        return changes

    def uid(self, job: Job) -> str:
        return self.uid_of(job.number)

    def uid_of(self, number: int) -> str:
        return f"{self.store_id[:UID_PREFIX]}-{number}"

    def host(self, name: str) -> Host:
        if name not in self.hosts:
            self.hosts[name] = Host(name)
        return self.hosts[name]

    def sender_state(self, sender: Sender) -> SenderState:
        if sender not in self.senders:
            self.senders[sender] = SenderState(sender)
        return self.senders[sender]

    def agent_version(self, kind: Kind, name: str) -> str | None:
        sender_state = self.senders.get(Sender(kind, name))
        return sender_state.version if sender_state else None

    def remove_scheduler(self, name: str) -> SchedulerAgent:
        self.polls.pop(name, None)
        self.last_poll_before_gap.pop(name, None)
        self.changes.schedulers.add(name)
        self.outdated_machines.update(h.name for h in self.hosts.values() if h.listed_by == name)
        self.outdated_reservations.update(self.reservations)
        return self.schedulers.pop(name)

    def refuse(self, count: int, sender: str, what: str) -> None:
        """Count and log records or tasks that their sender had no right to report."""
        self.losses["foreign"] += count
        self.changes.notices.append(f"refused from {sender}: {what}")

    def host_changed(self, name: str) -> None:
        self.changes.hosts.add(name)
        self.outdated_machines.add(name)

    def remove_host(self, name: str) -> None:
        for table in (self.hosts, self.gpu_readings, self.idle_jobs, self.failures.successes):
            table.pop(name, None)
        self.host_changed(name)

    def clock_offset(self, machine: str | None) -> float:
        host = self.hosts.get(machine or "")
        return host.clock_offset if host else 0.0

    def scheduler_is_stale(self, name: str | None) -> bool:
        """Whether an agent's machines, queues and reservations are stale.

        A restricted view counts as stale, since it may lack some of their occupancy.
        """
        scheduler = self.schedulers.get(name or "")
        return scheduler is None or scheduler.stale or scheduler.restricted is not None

    def host_is_silent(self, name: str) -> bool:
        host = self.hosts.get(name)
        return host is None or host.silent

    def agent_is_silent(self, job: Job) -> bool:
        if job.agent is None:
            return False
        if job.agent.kind is Kind.HOST:
            return self.host_is_silent(job.agent.name)
        scheduler = self.schedulers.get(job.agent.name)
        return scheduler is None or scheduler.stale or job.hidden

    def totals(self, job: Job, matching: Matching | None = None) -> UsageTotals:
        matching = matching or self.jobs.matching(job)
        silent = set(filter(self.host_is_silent, matching.machines))
        outages = Outages(silent, self.agent_is_silent(job), warming=self.warm_at is not None)
        return add_up(job, matching, outages)

    def raise_cpu_floor(self, job: Job) -> None:
        """Save the CPU total as a minimum, before a change that may match records differently.

        Two records that now count separately may turn out to be one task, and a total never falls.
        """
        if job.has_started:
            job.cpu_floor = self.totals(job).cpu_time

    def newest(self, job_id: str) -> Job | None:
        """The newest announced job with that id. An emptied remainder is the last choice."""
        emptied = None
        for job in reversed(self.jobs.with_id(job_id)):
            if job.state and not job.emptied:
                return job
            emptied = emptied or (job if job.state else None)
        return emptied
