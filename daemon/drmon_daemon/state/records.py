"""Checks that a sender may send each of its records, and passes each to its handler."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.jobs import lifecycle
from drmon_daemon.state.listings import Listing, apply_listing
from drmon_daemon.state.model import Queue
from drmon_daemon.state.resources import machines, reservations
from drmon_daemon.state.senders.gaps import note_missed_polls, note_resumed_polls
from drmon_daemon.state.senders.limits import MAX_JOBS_PER_HOST, IngestLimits
from drmon_daemon.state.senders.ownership import Ownership, job_ids_in, may_report
from drmon_daemon.state.usage import task_records
from drmon_daemon.state.usage.job_lookup import note_missed
from drmon_daemon.state.usage.unmeasured import Unmeasured
from drmon_schemas import reports
from drmon_schemas.enums import TERMINATED
from drmon_schemas.jobs import LOCAL_PREFIX, SCHEDULER_SOURCE, TaskUsage
from drmon_schemas.reports import Report
from drmon_schemas.topics import Kind, Sender


class Records:
    def __init__(
        self, cluster: Cluster, ownership: Ownership, limits: IngestLimits, unmeasured: Unmeasured
    ) -> None:
        self.cluster = cluster
        self._ownership, self._limits, self._unmeasured = ownership, limits, unmeasured
        self._listings: dict[str, Listing] = {}

    def require_listing(self, sender: Sender) -> None:
        """Ask a scheduler agent to list everything, because some of its records may be missing."""
        if sender.kind is Kind.SCHEDULER:
            self._listings.pop(sender.name, None)
            self.cluster.schedulers[sender.name].listed = False
            self.cluster.changes.schedulers.add(sender.name)

    def wants_listing(self, sender: Sender) -> bool:
        if sender.kind is Kind.HOST:
            return False
        return not self.cluster.schedulers[sender.name].listed and sender.name not in self._listings

    def admitted(self, sender: Sender, given: list[TaskUsage], now: float) -> list[TaskUsage]:
        """The tasks of a sample that the sender may report, and that are within the limits."""
        own = _own_tasks(sender, given)
        if sender.kind is Kind.SCHEDULER:
            own = [t for t in own if not self._is_refused(sender, reports.TaskEnded(t), now)]
        job_ids = {task.job_id: None for task in own}
        if refused := {i for i in job_ids if not self._limits.allows_job(sender, i, now)}:
            self._over_limit(sender, sum(task.job_id in refused for task in own))
            return [task for task in own if task.job_id not in refused]
        return own

    def apply(self, sender: Sender, records: Sequence[Report | None], now: float) -> None:
        """Apply records in order. None stands for an invalid record.

        Consecutive task ends, or accounting lines, of one job are applied as a single change.
        """
        cluster = self.cluster
        ended: list[TaskUsage] = []
        parts: list[reports.Accounting] = []
        for record in records:
            if self._is_refused(sender, record, now):
                continue
            task = _ended_task(sender, record)
            if ended and (task is None or task.job_id != ended[0].job_id):
                self._end_tasks(sender, ended, now)
            part = _accounted_part(sender, record)
            if parts and (part is None or part.job_id != parts[0].job_id):
                task_records.note_recorded_usage(cluster, sender, parts, now)
                parts = []
            if record is not None and not self._limits.allows(sender, record, now):
                self._over_limit(sender, 1)
            elif task:
                ended.append(task)
            elif part:
                parts.append(part)
            elif record is None or not self._apply(sender, record, now):
                cluster.losses["invalid"] += 1
                if record is not None:
                    name = type(record).__name__
                    notice = f"dropped a {name} that {sender} may not send"
                    if (
                        isinstance(record, reports.JobChanged)
                        and record.job.job_state in TERMINATED
                    ):
                        notice += ": only an Accounting or a JobGone record ends a job"
                    cluster.changes.notices.append(notice)
                if sender.kind is Kind.SCHEDULER and sender.name in self._listings:
                    self._listings[sender.name].incomplete = True
        self._end_tasks(sender, ended, now)
        task_records.note_recorded_usage(cluster, sender, parts, now)

    def _is_refused(self, sender: Sender, record: Report | None, now: float) -> bool:
        if owner := self._ownership.rightful_owner(sender, record, now):
            job_ids = job_ids_in([record])
            about = f"a report on job {min(job_ids)}" if job_ids else "a report"
            what = f"{about} that only {Sender(sender.kind, owner)} may give"
            self.cluster.refuse(1, str(sender), what)
        return owner is not None

    def _end_tasks(self, sender: Sender, tasks: list[TaskUsage], now: float) -> None:
        """Apply the ended tasks that have been collected, and empty the list."""
        offset = self.cluster.clock_offset(sender.name) if sender.kind is Kind.HOST else 0.0
        if sender.kind is Kind.SCHEDULER:
            tasks[:] = [task for task in tasks if not self._unmeasured.is_needless(task)]
        task_records.note_final_usage(self.cluster, sender, tasks, offset, now)
        tasks.clear()

    def _over_limit(self, sender: Sender, count: int) -> None:
        self.cluster.losses["limit"] += count
        what = (
            f"over {MAX_JOBS_PER_HOST} jobs that no scheduler has named"
            if sender.kind is Kind.HOST
            else "too many machines, queues or reservations"
        )
        self.cluster.changes.notices.append(f"{sender} reports {what}; further ones are dropped")

    def _apply(self, sender: Sender, record: Report, now: float) -> bool:
        """Apply one record, or return False if this sender may not send it.

        A new kind of record gets a case here, or in `_apply_from_scheduler` if no host sends it.
        """
        cluster, from_host = self.cluster, sender.kind is Kind.HOST
        if not (from_host or all(may_report(sender, i) for i in job_ids_in([record]))):
            return False
        match record:
            case reports.JobChanged(job=job):
                if job.job_state in TERMINATED or not may_report(sender, job.job_id):
                    return False
                lifecycle.job_changed(cluster, sender, job, now, record.time)
                if not from_host and sender.name in self._listings:
                    self._listings[sender.name].jobs.add(job.job_id)
            case reports.JobGone() if _is_own_end(sender, record):
                lifecycle.job_gone(cluster, sender, record, now)
            case reports.Accounting() if _is_own_end(sender, record):
                lifecycle.accounting(cluster, sender, record, now)
            case reports.TasksMissed() if from_host and not record.job_id.startswith(LOCAL_PREFIX):
                note_missed(cluster, sender.name, record, now)
            case _:
                return not from_host and self._apply_from_scheduler(sender, record, now)
        return True

    def _apply_from_scheduler(self, sender: Sender, record: Report, now: float) -> bool:
        cluster, listed_by = self.cluster, sender.name
        listing = self._listings.get(listed_by) or Listing()
        match record:
            case reports.TasksCancelled():
                lifecycle.tasks_cancelled(cluster, sender, record, now)
            case reports.PollsMissed(since=since):
                note_missed_polls(cluster, sender, since)
            case reports.PollsResumed():
                note_resumed_polls(cluster, sender)
            case reports.MachineChanged(machine=machine):
                machines.note_listed(cluster, listed_by, machine.name, machine)
                listing.machines.add(machine.name)
            case reports.MachineGone(name=name):
                machines.note_listed(cluster, listed_by, name, None)
            case reports.QueueChanged(queue=queue):
                cluster.queues[queue.name] = Queue(queue, listed_by)
                cluster.changes.queues.add(queue.name)
                listing.queues.add(queue.name)
            case reports.QueueGone(name=name):
                cluster.queues.pop(name, None)
                cluster.changes.queues.add(name)
            case reports.ReservationChanged(reservation=reservation):
                between = record.last_seen, record.time
                reservations.note_reservation(cluster, listed_by, reservation, now, between)
                listing.reservations.add(reservation.reservation_id)
            case reports.ReservationGone(reservation_id=key, state=state, finish_time=finish):
                between = finish or record.last_seen, finish or record.first_missed
                reservations.end_reservation(cluster, key, state, now, between)
            case reports.ListingStarted():
                self.require_listing(sender)
                self._listings[listed_by] = Listing()
            case reports.ListingEnded() if listed_by in self._listings:
                del self._listings[listed_by]
                scheduler = cluster.schedulers[listed_by]
                scheduler.listed, scheduler.shared = True, not record.exclusive
                cluster.changes.schedulers.add(listed_by)
                if not listing.incomplete:
                    may_take = partial(self._ownership.may_take, sender, now=now)
                    apply_listing(cluster, sender, listing, record, may_take, now)
            case reports.ListingEnded():
                # The listing was cut short, and the agent has been asked for another.
                pass
            case _:
                return False
        return True


def _is_own_end(sender: Sender, record: reports.JobGone | reports.Accounting) -> bool:
    consistent = record.job is None or record.job.job_id == record.job_id
    return consistent and may_report(sender, record.job_id)


def _accounted_part(sender: Sender, record: Report | None) -> reports.Accounting | None:
    """The record, if it is the sender's accounting of a task or step and ends no attempt."""
    if isinstance(record, reports.Accounting) and record.end is None:
        return record if may_report(sender, record.job_id) else None
    return None


def _ended_task(sender: Sender, record: Report | None) -> TaskUsage | None:
    if isinstance(record, reports.PartEnded) and not (
        record.task.part_of and sender.kind is Kind.HOST
    ):
        return None
    if (
        isinstance(record, reports.TaskEnded | reports.PartEnded)
        and record.task.finish_time is not None
    ):
        return next(iter(_own_tasks(sender, [record.task])), None)
    return None


def _own_tasks(sender: Sender, tasks: list[TaskUsage]) -> list[TaskUsage]:
    """Drop other hosts' local jobs. The topic says who measured a task, whatever the task says."""
    job_ids = {task.job_id for task in tasks}
    if foreign := {i for i in job_ids if i.startswith(LOCAL_PREFIX) and not may_report(sender, i)}:
        tasks = [task for task in tasks if task.job_id not in foreign]
    if sender.kind is Kind.SCHEDULER:
        return [replace(task, source=SCHEDULER_SOURCE) for task in tasks]
    own = sender.name
    return [task if task.machine_name == own else replace(task, machine_name=own) for task in tasks]
