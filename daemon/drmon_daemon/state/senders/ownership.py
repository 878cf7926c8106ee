"""Decides which agent may report on a job, machine, queue or reservation: the first to do so."""

from collections.abc import Iterable, Iterator

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.model import Host, Queue, Reservation, SchedulerAgent
from drmon_daemon.state.senders.holders import Holders
from drmon_schemas import reports
from drmon_schemas.jobs import LOCAL_PREFIX
from drmon_schemas.reports import JobReport, Report
from drmon_schemas.topics import Kind, Sender

#: A scheduler agent that has reported nothing is forgotten after this long a silence.
FORGET_AFTER = 600.0


class Ownership:
    def __init__(self, cluster: Cluster, holders: Holders) -> None:
        self._cluster, self._holders = cluster, holders
        #: Pairs of an agent that had a record refused, and the owner of the record's subject.
        self._refused: set[tuple[Sender, str]] = set()
        self._silent_since: dict[str, float] = {}

    def may_take(self, sender: Sender, owner: str | None, now: float) -> bool:
        """Whether a scheduler agent may report on something that `owner` has reported."""
        schedulers = self._cluster.schedulers
        if owner is None or owner == sender.name or owner not in schedulers:
            return True
        polls = schedulers[sender.name].last_success is not None
        return polls and not self._holders.is_live(Sender(sender.kind, owner), now)

    def rightful_owner(self, sender: Sender, record: Report | None, now: float) -> str | None:
        """The scheduler agent that owns this record's subject, if the sender may not take it."""
        if sender.kind is Kind.HOST or len(self._cluster.schedulers) < 2:
            return None
        for owner in self._owners(record):
            if owner and not self.may_take(sender, owner, now):
                self._refused.add((sender, owner))
                return owner
        return None

    def _owners(self, record: Report | None) -> Iterator[str | None]:
        cluster = self._cluster
        for job_id in job_ids_in([record]):
            # Check every job with that id, since a new job could hide or end an older one.
            yield from (j.agent.name for j in cluster.jobs.with_id(job_id) if j.agent)
        known: Host | Queue | Reservation | None = None
        match record:
            case reports.MachineChanged():
                known = cluster.hosts.get(record.machine.name)
            case reports.MachineGone():
                known = cluster.hosts.get(record.name)
            case reports.QueueChanged():
                known = cluster.queues.get(record.queue.name)
            case reports.QueueGone():
                known = cluster.queues.get(record.name)
            case reports.ReservationChanged():
                known = cluster.reservations.get(record.reservation.reservation_id)
            case reports.ReservationGone():
                known = cluster.reservations.get(record.reservation_id)
        if known:
            yield known.listed_by

    def successors(self, now: float) -> set[Sender]:
        """The agents that may now take over something that they were refused, each once."""
        pairs = {pair for pair in self._refused if pair[0].name in self._cluster.schedulers}
        free = {(sender, owner) for sender, owner in pairs if self.may_take(sender, owner, now)}
        self._refused = pairs - free
        return {sender for sender, _ in free}

    def forget_idle_schedulers(self, now: float) -> None:
        """Forget silent agents with nothing to their name, which would keep the cluster stale."""
        cluster = self._cluster
        self._silent_since = {
            name: self._silent_since.get(name, now)
            for name, scheduler in cluster.schedulers.items()
            if scheduler.stale and not self._holders.is_live(Sender(Kind.SCHEDULER, name), now)
        }
        for name, since in self._silent_since.items():
            if now - since >= FORGET_AFTER:
                self._silent_since[name] = now
                if self._is_idle(cluster.schedulers[name]):
                    cluster.remove_scheduler(name)
                    cluster.changes.notices.append(
                        f"forgot the scheduler agent {name}, which is silent and has named nothing"
                    )

    def _is_idle(self, scheduler: SchedulerAgent) -> bool:
        cluster, sender = self._cluster, Sender(Kind.SCHEDULER, scheduler.name)
        if len(cluster.schedulers) == 1 and (scheduler.listed or scheduler.private):
            return False
        agents = {host.listed_by for host in cluster.hosts.values()}
        agents.update(queue.listed_by for queue in cluster.queues.values())
        agents.update(reservation.listed_by for reservation in cluster.reservations.values())
        named = any(job.agent == sender for job in cluster.jobs.values())
        return not named and scheduler.name not in agents


def may_report(sender: Sender, job_id: str) -> bool:
    """Only its host may report a local job, and only a scheduler agent any other job."""
    if job_id.startswith(LOCAL_PREFIX):
        return sender.kind is Kind.HOST and job_id.partition("@")[2] == sender.name
    return sender.kind is Kind.SCHEDULER


def job_ids_in(records: Iterable[Report | None]) -> set[str]:
    """The ids of the jobs that these records could change, which must first be in memory."""
    ids: set[str] = set()
    for record in records:
        if isinstance(record, reports.TaskEnded | reports.PartEnded):
            ids.add(record.task.job_id)
        if isinstance(record, reports.JobGone | reports.Accounting):
            ids.add(record.job_id)
        if isinstance(record, reports.TasksCancelled):
            ids.add(record.array_job_id)
        if job := getattr(record, "job", None):
            ids.update((job.job_id, job.array_job_id or job.job_id))
    return ids


def aliases_in(records: Iterable[Report | None]) -> dict[str, JobReport]:
    """Each array task by the id that an import gives it if a saved file lacks its own."""
    found = (report for record in records if (report := getattr(record, "job", None)))
    tasks = (r for r in found if r.array_job_id and r.array_task_id is not None)
    return {f"{report.array_job_id}_{report.array_task_id}": report for report in tasks}
