"""The way in: one method for each kind of message, and one for the passing of time."""

import math
from collections.abc import Iterable, Sequence
from itertools import takewhile

from msgspec.structs import replace

from drmon_daemon.state import lifecycle, liveness, mailboxes, resources, usage
from drmon_daemon.state.bounds import shifted
from drmon_daemon.state.clocks import Clocks
from drmon_daemon.state.cluster import Cluster
from drmon_daemon.state.coverage import note_agent_start, note_missed_polls
from drmon_daemon.state.gpu_view import note_idle_gpus
from drmon_daemon.state.listings import Listing, apply_listing
from drmon_daemon.state.misses import note_missed
from drmon_daemon.state.model import Feed, Job, Mailbox, Queue, Stream, Witness
from drmon_daemon.state.polls import next_poll
from drmon_daemon.state.quotas import MAX_JOBS_PER_HOST, Quotas
from drmon_daemon.state.routine import note_routine
from drmon_daemon.state.unmeasured import Unmeasured
from drmon_schemas import reports
from drmon_schemas.consumption import Gap
from drmon_schemas.delivery import Batch, Ping, Receipt, Sample, Status
from drmon_schemas.enums import TERMINATED
from drmon_schemas.jobs import LOCAL_PREFIX, SCHEDULER_SOURCE, TaskUsage
from drmon_schemas.reports import Report
from drmon_schemas.resources import MachineInfo
from drmon_schemas.topics import Kind, Sender


class Fold:
    """Changes gather in `cluster.changes`. Send a receipt only after committing them."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.quotas = Quotas(cluster)
        self.clocks = Clocks()
        self._unmeasured = Unmeasured(cluster)
        self._listings: dict[str, Listing] = {}
        self._last_message = 0.0

    def broker_lost(self) -> None:
        liveness.doubt(self.cluster, self.cluster.hosts.values(), math.inf)

    def broker_reached(self, now: float) -> None:
        liveness.doubt(self.cluster, self.cluster.hosts.values(), now)

    def machine(self, sender: Sender, facts: MachineInfo | None) -> None:
        resources.note_facts(self.cluster, sender.name, facts)

    def status(self, sender: Sender, status: Status, now: float, retained: bool) -> Receipt | None:
        cluster = self.cluster
        if not status.online:
            self._goodbye(sender, status.stream)
            return None
        if sender.kind is Kind.HOST:
            return None
        # A retained status may be ages old: it shows only that there is a scheduler agent.
        feed = self._feed(sender)
        if retained or status.stream is None:
            return None
        stream, present = self._hear(sender, status.stream, now)
        if not present:
            return self._ignored(status.stream, stream)
        liveness.hear_feed(cluster, feed, status, now)
        silent = {host.name for host in cluster.hosts.values() if host.listed and host.silent}
        if status.poll_ok:
            last = cluster.polls.get(sender.name)
            cluster.polls[sender.name] = next_poll(last, stream, status, now)
        unwatched = sorted(silent | self._unmeasured.wanted)
        return replace(self._receipt(sender, status.stream, stream), unwatched_machines=unwatched)

    def ping(self, sender: Sender, ping: Ping, now: float) -> Receipt:
        unmeasured = {
            name: count
            for name, count in self.cluster.unmeasured.items()
            if sender.kind is Kind.SCHEDULER or name == sender.name
        }
        store_id = self.cluster.store_id
        return Receipt(
            store_id=store_id, stream=ping.stream, through=0, time=now, unmeasured_jobs=unmeasured
        )

    def sample(self, sender: Sender, sample: Sample, now: float) -> Receipt | None:
        """It draws a receipt only to say that its stream is ignored, or no longer is."""
        box = self.cluster.mailboxes.get(sender)
        replaced = box and sample.stream != mailboxes.present(box) and sample.stream in box.streams
        stream, present = self._hear(sender, sample.stream, now)
        if not present:
            return self._ignored(sample.stream, stream)
        if sample.sequence > stream.sample:
            stream.sample = sample.sequence
            self._apply_sample(sender, sample, now)
        return self._receipt(sender, sample.stream, stream) if replaced else None

    def _apply_sample(self, sender: Sender, sample: Sample, now: float) -> None:
        cluster = self.cluster
        if sender.kind is Kind.SCHEDULER:
            self._feed(sender)
            for name, load in sample.loads.items():
                if (other := cluster.hosts.get(name)) and other.silent:
                    other.load = load
            needed = [task for task in sample.tasks if not self._unmeasured.is_needless(task)]
            tasks = self._admitted(sender, needed, now)
            usage.note_sample(cluster, Witness.SCHEDULER, tasks, 0.0, now)
            return
        host = cluster.host(sender.name)
        sent = self.clocks.note(host, sample.time, now, sample=True)
        unbroken = 0.0 if host.silent else max(0.0, now - (host.heard or now))
        host.load, host.backlog = sample.loads.get(sender.name), sample.backlog
        liveness.hear_host(cluster, host, sample.interval, now)
        if sample.gpus:
            cluster.gpu_readings[sender.name] = sample.gpus
            note_idle_gpus(cluster, sender.name, unbroken)
        else:
            cluster.gpu_readings.pop(sender.name, None)
        since = sample.watching_since
        note_agent_start(cluster, sender.name, since and shifted(since, host.clock_offset))
        untraced = usage.note_traces(cluster, sender.name, sample.traced_job_ids, sent)
        busy = self._unmeasured.busy.get(sender.name, ())
        if idle := [job_id for job_id in sample.idle_job_ids + untraced if job_id not in busy]:
            cluster.idle_jobs[sender.name] = frozenset(idle)
        else:
            cluster.idle_jobs.pop(sender.name, None)
        if others := note_routine(cluster, host, sample.tasks, sent):
            tasks = self._admitted(sender, others, now)
            usage.note_sample(cluster, Witness.HOST, tasks, host.clock_offset, sent)
        for job_id in idle:
            usage.note_idle(cluster, sender.name, job_id)

    def _admitted(self, sender: Sender, given: list[TaskUsage], now: float) -> list[TaskUsage]:
        own = [task for each in given if (task := self._own_task(sender, each))]
        tasks = [task for task in own if self.quotas.allows_job(sender, task.job_id, now)]
        if len(tasks) < len(own):
            self._over_quota(sender, len(own) - len(tasks))
        return tasks

    def batch(
        self, sender: Sender, batch: Batch, records: Sequence[Report | None], now: float
    ) -> Receipt | None:
        """`records` are the batch's, checked, with None for each invalid one."""
        cluster = self.cluster
        stream, present = self._hear(sender, batch.stream, now)
        if sender.kind is Kind.HOST:
            # A host's records hold whenever they come, so a replaced stream's are welcome too.
            # Its clock is not: it may be another machine's.
            if present:
                self.clocks.note(cluster.host(sender.name), batch.time, now, sample=False)
        elif not present:
            return self._ignored(batch.stream, stream)
        else:
            feed = self._feed(sender)
            if not stream.through and batch.first - 1 > batch.dropped:
                feed.blind_until = batch.time
                cluster.changes.feeds.add(feed.name)
        repeats, lost = mailboxes.admit(stream, batch)
        if lost:
            cluster.losses["gap"] += lost
            cluster.changes.notices.append(notice := f"{lost} records from {sender} were lost")
            cluster.changes.gaps.append(Gap(start=now, end=now, cause=f"{notice} before this time"))
            self._distrust(sender)
        ended: list[TaskUsage] = []
        parts: list[reports.Accounting] = []
        for record in records[repeats:]:
            cluster.changes.mailboxes.add(sender)
            task = self._ended_task(sender, record)
            if ended and (task is None or task.job_id != ended[0].job_id):
                self._end_tasks(sender, ended, now)
            part = _accounted_part(sender, record)
            if parts and (part is None or part.job_id != parts[0].job_id):
                usage.note_recorded_usage(cluster, parts, now)
                parts = []
            if record is not None and not self.quotas.allows(sender, record, now):
                self._over_quota(sender, 1)
            elif task:
                ended.append(task)
            elif part:
                parts.append(part)
            elif record is None or not self._apply(sender, record, now):
                cluster.losses["invalid"] += 1
                if record is not None:
                    name = type(record).__name__
                    cluster.changes.notices.append(f"dropped a {name} that {sender} may not send")
                if sender.kind is Kind.SCHEDULER and sender.name in self._listings:
                    self._listings[sender.name].spoiled = True
        self._end_tasks(sender, ended, now)
        usage.note_recorded_usage(cluster, parts, now)
        if not present:
            return self._ignored(batch.stream, stream)
        return self._receipt(sender, batch.stream, stream)

    def _ended_task(self, sender: Sender, record: Report | None) -> TaskUsage | None:
        if isinstance(record, reports.TaskEnded) and record.task.finish_time is not None:
            return self._own_task(sender, record.task)
        return None

    def _end_tasks(self, sender: Sender, tasks: list[TaskUsage], now: float) -> None:
        """It empties the list."""
        witness = Witness.HOST if sender.kind is Kind.HOST else Witness.SCHEDULER
        offset = self.cluster.clock_offset(sender.name) if witness is Witness.HOST else 0.0
        if witness is Witness.SCHEDULER:
            tasks[:] = [task for task in tasks if not self._unmeasured.is_needless(task)]
        usage.note_final_usage(self.cluster, witness, tasks, offset, now)
        tasks.clear()

    def _over_quota(self, sender: Sender, count: int) -> None:
        self.cluster.losses["limit"] += count
        what = (
            f"over {MAX_JOBS_PER_HOST} jobs that no scheduler has named"
            if sender.kind is Kind.HOST
            else "too many machines, queues or reservations"
        )
        self.cluster.changes.notices.append(f"{sender} reports {what}; further ones are dropped")

    def tick(self, now: float) -> None:
        cluster = self.cluster
        cluster.clock = now
        liveness.check_silence(cluster, now, self._last_message)
        self._unmeasured.check(now)
        if cluster.warm_at is not None and now >= cluster.warm_at:
            cluster.warm_at = None
        for job in self._due(cluster.vanished, now):
            if cluster.authority_is_silent(job):
                # Its end record may be waiting in an outbox.
                del cluster.vanished[job.number]
                cluster.vanished[job.number] = now + cluster.end_grace
            else:
                lifecycle.give_up(cluster, job, now)
        lifecycle.review_arrays(cluster, now)
        for job in self._due(cluster.glowing, now):
            del cluster.glowing[job.number]
            cluster.unsettle(job)
        for job in self._due(cluster.lingering, now):
            if job.number not in cluster.changes.jobs:
                cluster.evict(job)
        for job in self._due(cluster.unnamed, now):
            usage.forget(cluster, job)

    def _due(self, timetable: dict[int, float], now: float) -> list[Job]:
        due = takewhile(lambda entry: entry[1] <= now, timetable.items())
        return [self.cluster.jobs[number] for number, _ in due]

    def _hear(self, sender: Sender, stream_id: str, now: float) -> tuple[Stream, bool]:
        cluster, self._last_message = self.cluster, now
        if (mailbox := cluster.mailboxes.get(sender)) is None:
            mailbox = cluster.mailboxes[sender] = Mailbox(sender)
        if (before := mailboxes.present(mailbox)) == stream_id:
            mailbox.heard = now
            return mailbox.streams[stream_id], True
        contested = mailboxes.is_held(mailbox, now)
        stream, present = mailboxes.hear(mailbox, stream_id, now)
        if not present:
            cluster.losses["replaced"] += 1
            cluster.changes.notices.append(
                f"two agents may be reporting as {sender}: the one with outbox {stream_id} is "
                f"ignored in favour of {before}; stop one, or give it another --name"
            )
        else:
            if contested:
                cluster.changes.notices.append(
                    f"{sender} has a new outbox {stream_id}, though {before} said no goodbye"
                )
            cluster.changes.mailboxes.add(sender)
            self._distrust(sender)
        return stream, present

    def _goodbye(self, sender: Sender, stream_id: str | None) -> None:
        cluster = self.cluster
        mailbox = cluster.mailboxes.get(sender)
        if mailbox is None or stream_id not in (None, mailboxes.present(mailbox)):
            return
        mailbox.heard = None
        if sender.kind is Kind.HOST and sender.name in cluster.hosts:
            liveness.hear_goodbye(cluster, cluster.hosts[sender.name])
            self.clocks.forget(sender.name)
        elif sender.kind is Kind.SCHEDULER and sender.name in cluster.feeds:
            liveness.set_stale(cluster, cluster.feeds[sender.name], True)

    def _feed(self, sender: Sender) -> Feed:
        if sender.name not in self.cluster.feeds:
            self.cluster.feeds[sender.name] = Feed(sender.name)
            self.cluster.changes.feeds.add(sender.name)
        return self.cluster.feeds[sender.name]

    def _distrust(self, sender: Sender) -> None:
        """Some of a scheduler agent's records may be missing, so it must list everything."""
        if sender.kind is Kind.SCHEDULER:
            self._listings.pop(sender.name, None)
            self._feed(sender).listed = False
            self.cluster.changes.feeds.add(sender.name)

    def _receipt(self, sender: Sender, stream_id: str, stream: Stream) -> Receipt:
        return Receipt(
            store_id=self.cluster.store_id,
            stream=stream_id,
            through=stream.through,
            want_listing=sender.kind is Kind.SCHEDULER
            and not self._feed(sender).listed
            and sender.name not in self._listings,
        )

    def _ignored(self, stream_id: str, stream: Stream) -> Receipt:
        store_id = self.cluster.store_id
        return Receipt(store_id=store_id, stream=stream_id, through=stream.through, ignored=True)

    def _own_task(self, sender: Sender, task: TaskUsage) -> TaskUsage | None:
        """The topic says who measured it, whatever the payload claims."""
        if task.job_id.startswith(LOCAL_PREFIX) and not _rules(sender, task.job_id):
            return None
        if sender.kind is Kind.SCHEDULER:
            return replace(task, source=SCHEDULER_SOURCE)
        return task if task.machine_name == sender.name else replace(task, machine_name=sender.name)

    def _apply(self, sender: Sender, record: Report, now: float) -> bool:
        """False if this sender may not say that."""
        if isinstance(record, reports.TaskEnded):
            return False
        if isinstance(record, reports.TasksMissed):
            allowed = sender.kind is Kind.HOST and not record.job_id.startswith(LOCAL_PREFIX)
            if allowed:
                note_missed(self.cluster, sender.name, record, now)
            return allowed
        if isinstance(record, reports.JobChanged | reports.JobGone | reports.Accounting):
            return self._apply_to_job(sender, record, now)
        if sender.kind is Kind.SCHEDULER:
            self._apply_from_scheduler(sender, record, now)
        return sender.kind is Kind.SCHEDULER

    def _apply_to_job(
        self,
        sender: Sender,
        record: reports.JobChanged | reports.JobGone | reports.Accounting,
        now: float,
    ) -> bool:
        job_id = record.job.job_id if isinstance(record, reports.JobChanged) else record.job_id
        if not _rules(sender, job_id) or (record.job and record.job.job_id != job_id):
            return False
        if isinstance(record, reports.JobGone):
            lifecycle.job_gone(self.cluster, sender, record, now)
        elif isinstance(record, reports.Accounting):
            lifecycle.accounting(self.cluster, sender, record, now)
        elif record.job.job_state in TERMINATED:
            return False
        else:
            lifecycle.job_changed(self.cluster, sender, record.job, now, record.time)
            if sender.kind is Kind.SCHEDULER and sender.name in self._listings:
                self._listings[sender.name].jobs.add(job_id)
        return True

    def _apply_from_scheduler(self, sender: Sender, record: Report, now: float) -> None:
        cluster, lister = self.cluster, sender.name
        listing = self._listings.get(lister) or Listing()
        match record:
            case reports.TasksCancelled():
                lifecycle.tasks_cancelled(cluster, sender, record, now)
            case reports.PollsMissed(since=since):
                note_missed_polls(cluster, sender, since)
            case reports.MachineChanged(machine=machine):
                resources.note_listed(cluster, lister, machine.name, machine)
                listing.machines.add(machine.name)
            case reports.MachineGone(name=name):
                resources.note_listed(cluster, lister, name, None)
            case reports.QueueChanged(queue=queue):
                cluster.queues[queue.name] = Queue(queue, lister)
                cluster.changes.queues.add(queue.name)
                listing.queues.add(queue.name)
            case reports.QueueGone(name=name):
                cluster.queues.pop(name, None)
                cluster.changes.queues.add(name)
            case reports.ReservationChanged(reservation=reservation):
                between = record.last_seen, record.time
                resources.note_reservation(cluster, lister, reservation, now, between)
                listing.reservations.add(reservation.reservation_id)
            case reports.ReservationGone(reservation_id=key, state=state, finish_time=finish):
                between = finish or record.last_seen, finish or record.first_missed
                resources.end_reservation(cluster, key, state, now, between)
            case reports.ListingStarted():
                self._distrust(sender)
                self._listings[lister] = Listing()
            case reports.ListingEnded() if lister in self._listings:
                del self._listings[lister]
                self._feed(sender).listed = True
                cluster.changes.feeds.add(lister)
                if not listing.spoiled:
                    apply_listing(cluster, sender, listing, record, now)


def _rules(sender: Sender, job_id: str) -> bool:
    """A local job's authority is its host, and every other job's is the scheduler."""
    if job_id.startswith(LOCAL_PREFIX):
        return sender.kind is Kind.HOST and job_id.partition("@")[2] == sender.name
    return sender.kind is Kind.SCHEDULER


def _accounted_part(sender: Sender, record: Report | None) -> reports.Accounting | None:
    """The record if it is of a task or a step, ends no attempt, and is this sender's to give."""
    if isinstance(record, reports.Accounting) and record.end is None:
        return record if _rules(sender, record.job_id) else None
    return None


def job_ids_in(records: Iterable[Report | None]) -> set[str]:
    """The jobs that these records could touch, which must be in memory if the store has them."""
    ids: set[str] = set()
    for record in records:
        if isinstance(record, reports.TaskEnded):
            ids.add(record.task.job_id)
        if isinstance(record, reports.JobGone | reports.Accounting):
            ids.add(record.job_id)
        if isinstance(record, reports.TasksCancelled):
            ids.add(record.array_job_id)
        if job := getattr(record, "job", None):
            ids.update((job.job_id, job.array_job_id or job.job_id))
    return ids
