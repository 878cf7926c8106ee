"""The whole state in memory, its indexes, and the changes not yet handed on."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from drmon_daemon.state.bounds import total_slots
from drmon_daemon.state.figures.totals import UsageTotals, Workings, tally
from drmon_daemon.state.model import (
    Host,
    Job,
    Outcomes,
    Queue,
    Reservation,
    SchedulerAgent,
    SenderState,
    Source,
    TaskRecord,
)
from drmon_daemon.state.polls import Poll
from drmon_daemon.state.steady import Steady, made_steady, renewed
from drmon_schemas.consumption import Gap
from drmon_schemas.enums import JobState
from drmon_schemas.gpus import GpuReading
from drmon_schemas.jobs import LOCAL_PREFIX, JobEvent
from drmon_schemas.resources import ReservationInfo, SlotInfo
from drmon_schemas.topics import Kind, Sender

#: How long an ended job stays in memory and on its retained topic.
EVICT_AFTER = 600.0
#: An ended job keeps its series this long, so that its last values are scraped.
SERIES_EXPIRY = 180.0
#: How long usage waits for the scheduler to name its job, and how many such jobs may wait.
UNNAMED_LIFE = 7 * 86400.0
MAX_UNNAMED = 200_000
#: So many characters of a storeId begin each jobUid. A restore keeps them.
UID_PREFIX = 12


class Announcement(NamedTuple):
    event: JobEvent
    #: False for a job whose topic has passed to a newer job of the same id.
    retain: bool
    #: When to clear the topic.
    expires: float | None
    #: The job's level in its topic.
    topic_id: str


@dataclass
class Changes:
    """What must be committed, all together, before any of it is published or receipted."""

    announcements: list[Announcement] = field(default_factory=list)
    jobs: dict[int, Job] = field(default_factory=dict)
    forgotten_jobs: list[int] = field(default_factory=list)
    #: The owner and id of job topics that no job uses any more.
    abandoned_topics: list[tuple[str | None, str]] = field(default_factory=list)
    #: Each is saved, or deleted if it is no longer in the cluster.
    hosts: set[str] = field(default_factory=set)
    schedulers: set[str] = field(default_factory=set)
    queues: set[str] = field(default_factory=set)
    reservations: set[str] = field(default_factory=set)
    senders: set[Sender] = field(default_factory=set)
    retired: set[Sender] = field(default_factory=set)
    ended_reservations: list[ReservationInfo] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    #: Things that an admin should hear of.
    notices: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return any(vars(self).values())


class Cluster:
    def __init__(self, store_id: str, *, end_grace: float = 60.0) -> None:
        #: After a restart: until when only a host's own sample confirms its saved usage.
        self.warm_at: float | None = None
        #: The time of the last tick or change.
        self.clock = 0.0
        #: When hosts were last checked for silence, and the earliest that another can fall silent.
        self.silence_check = 0.0, 0.0
        self.store_id = store_id
        self.end_grace = end_grace
        self.max_unknown_hosts = 20_000
        #: The last event number and job number given out.
        self.sequence = 0
        self.job_count = 0
        #: Some job, in memory or in the store, is not a local one.
        self.has_batch_jobs = False

        self.jobs: dict[int, Job] = {}
        self.hosts: dict[str, Host] = {}
        self.schedulers: dict[str, SchedulerAgent] = {}
        self.queues: dict[str, Queue] = {}
        self.reservations: dict[str, Reservation] = {}
        self.senders: dict[Sender, SenderState] = {}
        #: CPU seconds by owner and queue, as far as jobs have been charged.
        self.cpu_totals: dict[tuple[str, str], float] = {}
        self.outcomes: dict[tuple[str, str], Outcomes] = {}
        #: By machine, from its last sample. They are not saved.
        self.gpu_readings: dict[str, list[GpuReading]] = {}
        self.idle_jobs: dict[str, frozenset[str]] = {}
        #: Since when it has had no trace of each job, by number, that holds slots there.
        self.untraced: dict[str, dict[int, float]] = {}
        #: By machine: until when its silence may be the daemon's own, for want of the broker.
        self.unsure_until: dict[str, float] = {}
        #: By machine: how many of its running jobs its agent cannot measure.
        self.unmeasured: dict[str, int] = {}
        #: By scheduler agent: its last whole poll before the latest break in its polls.
        self.last_poll_before_gap: dict[str, float] = {}
        #: By scheduler agent. They are not saved.
        self.polls: dict[str, Poll] = {}
        #: By machine: when they were last counted, and the ids of the jobs that it brought.
        self.brought: dict[str, tuple[float, set[str]]] = {}
        #: Records and samples that were not applied, by reason.
        self.losses: Counter[str] = Counter()

        #: Oldest first; more than one only where an id has been reused.
        self.by_id: dict[str, list[Job]] = {}
        #: Jobs that hold slots, by machine and by reservation.
        self.on_machine: dict[str, dict[int, Job]] = {}
        self.in_reservation: dict[str, dict[int, Job]] = {}
        #: Jobs that have, or have had, attempts or usage.
        self.started: dict[int, Job] = {}
        #: Unfinished jobs by owner, queue and state. An array's remainder counts for its tasks.
        self.counts: dict[tuple[str, str, JobState], int] = {}
        #: By machine, as far as it has been worked out since its jobs or its lister last changed.
        self.slots_used: dict[str, int | None] = {}
        #: By number: the records of arrays that have not ended, or have changes to announce.
        self.open_arrays: dict[int, Job] = {}
        #: Job numbers with the time that each is due, soonest first: to be given up as
        #: UNDETERMINED, to lose its steady tally and then to leave memory after its end, and to be
        #: forgotten for want of a name.
        self.vanished: dict[int, float] = {}
        self.glowing: dict[int, float] = {}
        self.lingering: dict[int, float] = {}
        self.unnamed: dict[int, float] = {}
        #: By job number: since when it has had unplaced usage that has not been logged.
        self.unplaced: dict[int, float] = {}

        #: By job number. Whatever changes a job, other than a routine sample, must `unsettle` it.
        self.steady: dict[int, Steady] = {}

        #: By job number: since when its samples have taken the long way.
        self.unsteady: dict[int, float] = {}

        self.changes = Changes()
        #: Jobs that only samples have changed. The next sample restores them, so they can wait.
        self.unsaved: dict[int, Job] = {}
        #: Machines and reservations whose topics are out of date.
        self.outdated_machines: set[str] = set()
        self.outdated_reservations: set[str] = set()

    def take_changes(self) -> Changes:
        changes, self.changes = self.changes, Changes()
        return changes

    def uid(self, job: Job) -> str:
        return f"{self.store_id[:UID_PREFIX]}-{job.number}"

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
        """Count and log records or tasks that were not their sender's to give."""
        self.losses["foreign"] += count
        self.changes.notices.append(f"refused from {sender}: {what}")

    def host_changed(self, name: str) -> None:
        self.changes.hosts.add(name)
        self.slots_used.pop(name, None)
        self.outdated_machines.add(name)

    def clock_offset(self, machine: str | None) -> float:
        host = self.hosts.get(machine or "")
        return host.clock_offset if host else 0.0

    def scheduler_is_stale(self, name: str | None) -> bool:
        """For machines, queues and reservations, whose occupancy a restricted view may lack."""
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

    def steady_of(self, job: Job) -> Steady | None:
        steady = self.steady.get(job.number)
        if steady is None or self.jobs.get(job.number) is not job:
            return None
        if any(map(self.host_is_silent, steady.crews)):
            self.unsettle(job)
            return None
        return steady

    def catch_up(self, job: Job) -> None:
        """Call it, or `tally`, before reading the figures of the job's runs."""
        if steady := self.steady.get(job.number):
            steady.catch_up()

    def unsettle(self, job: Job) -> None:
        if steady := self.steady.pop(job.number, None):
            steady.catch_up()

    def totals(self, job: Job) -> UsageTotals:
        if steady := self.steady_of(job):
            return renewed(job, steady)
        usage, workings = self.fresh_tally(job)
        current = job.ended_at is None or job.number in self.glowing
        lasting = job.attempts and not usage.unconfirmed and self.jobs.get(job.number) is job
        if current and lasting and (steady := made_steady(job, usage, workings)):
            self.steady[job.number] = steady
        return usage

    def fresh_tally(self, job: Job) -> tuple[UsageTotals, Workings]:
        def is_silent(record: TaskRecord) -> bool:
            if record.source is Source.HOST:
                return self.host_is_silent(record.usage.machine_name)
            return self.agent_is_silent(job)

        self.catch_up(job)
        return tally(job, is_silent, warming=self.warm_at is not None)

    def newest(self, job_id: str) -> Job | None:
        """The newest job of that id that has been announced; an emptied remainder comes last."""
        emptied = None
        for job in reversed(self.by_id.get(job_id, ())):
            if job.state and not job.emptied:
                return job
            emptied = emptied or (job if job.state else None)
        return emptied

    def new_job(self, job_id: str, now: float) -> Job:
        self.job_count += 1
        job = Job(self.job_count, job_id, now)
        self.admit(job, now)
        return job

    def admit(self, job: Job, now: float) -> None:
        """Bring a job into memory, new or from the store."""
        self.jobs[job.number] = job
        self.has_batch_jobs |= not job.job_id.startswith(LOCAL_PREFIX)
        same_id = self.by_id.setdefault(job.job_id, [])
        same_id.append(job)
        same_id.sort(key=lambda other: other.number)
        self.index(job, now)

    def evict(self, job: Job) -> None:
        self.unindex(job)
        del self.jobs[job.number]
        self.by_id[job.job_id] = [other for other in self.by_id[job.job_id] if other is not job]
        if not self.by_id[job.job_id]:
            del self.by_id[job.job_id]
        timetables = self.vanished, self.glowing, self.lingering, self.unnamed, self.unplaced
        for table in (*timetables, self.unsaved, self.started, self.unsteady, self.open_arrays):
            table.pop(job.number, None)

    def index(self, job: Job, now: float) -> None:
        """Every change to a job's state or place lies between `unindex` and `index`."""
        self.unsettle(job)
        for table, key in self._places(job):
            table.setdefault(key, {})[job.number] = job
            self.slots_used.pop(key, None)
        if job.attempts or job.task_records:
            self.started[job.number] = job
        self._count(job, 1)
        if is_open := _is_open_array(job):
            self.open_arrays[job.number] = job
        else:
            self.open_arrays.pop(job.number, None)
        for timetable, applies, wait in (
            (self.vanished, job.gone_at is not None and job.ended_at is None, self.end_grace),
            (self.glowing, job.ended_at is not None, SERIES_EXPIRY),
            (self.lingering, job.ended_at is not None and not is_open, EVICT_AFTER),
            (self.unnamed, job.report is None, UNNAMED_LIFE),
        ):
            if applies:
                timetable.setdefault(job.number, now + wait)
            else:
                timetable.pop(job.number, None)

    def unindex(self, job: Job) -> None:
        self.unsettle(job)
        for table, key in self._places(job):
            del table[key][job.number]
            if not table[key]:
                del table[key]
            self.slots_used.pop(key, None)
        self._count(job, -1)

    def _count(self, job: Job, evidence: int) -> None:
        if job.report is None or job.state is None or job.ended_at is not None:
            return
        owner, queue = job.owner or "", job.queue_name or ""
        held = job.report.held_task_count if job.state is JobState.QUEUED else 0
        for state, count in (job.state, job.report.task_count - held), (JobState.QUEUED_HELD, held):
            if count > 0:
                key = owner, queue, state
                self.counts[key] = self.counts.get(key, 0) + evidence * count
                if not self.counts[key]:
                    del self.counts[key]

    def _places(self, job: Job) -> list[tuple[dict[str, dict[int, Job]], str]]:
        if not (job.holds_slots and job.report):
            return []
        places = [(self.on_machine, name) for name in slots_by_machine(job)]
        if job.report.reservation_id:
            places.append((self.in_reservation, job.report.reservation_id))
        return places


def slots_by_machine(job: Job) -> dict[str, int | None]:
    """Where the job holds slots now."""
    if not (job.holds_slots and job.report):
        return {}
    slots = by_machine(job.attempts[-1].machines if job.attempts else job.report.allocated_machines)
    freed = job.state is JobState.SUSPENDED and job.report.suspension_frees_slots
    return dict.fromkeys(slots, 0) if freed else slots


def by_machine(shares: list[SlotInfo]) -> dict[str, int | None]:
    """A machine is listed twice when its slots lie in two queues."""
    slots = {share.machine_name: share.slots for share in shares}
    if len(slots) == len(shares):
        return slots
    slots = {}
    for share in shares:
        slots[share.machine_name] = total_slots((slots.get(share.machine_name, 0), share.slots))
    return slots


def _is_open_array(job: Job) -> bool:
    array = job.array
    return bool(array and (array.ended_at is None or array.revision != array.announced_revision))


def closed_at(job: Job) -> float | None:
    """When its record closed. An array's stays open for as long as any of its tasks."""
    return job.array.ended_at if job.array else job.ended_at


def runs_under_array_id(job: Job) -> bool:
    """It is a task that runs under its array's own id, as Slurm's last does."""
    report = job.report
    return bool(report and report.array_job_id == job.job_id and report.array_task_id is not None)


def job_for_id(same_id: Iterable[Job]) -> Job | None:
    """What an id stands for: its newest job or, in place of an array's task, the array."""
    named = {job.number: job for job in same_id if job.state or job.array}
    if not named:
        return None
    newest = named[max(named)]
    return named.get(newest.in_array or 0, newest) if runs_under_array_id(newest) else newest
