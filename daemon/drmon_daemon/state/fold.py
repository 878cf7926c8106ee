"""The entry point of the state: one method for each kind of message, and `tick` for time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from drmon_daemon.state.bounds import shifted
from drmon_daemon.state.capacity import CapacityCounter
from drmon_daemon.state.cluster import Cluster, Poll
from drmon_daemon.state.jobs import lifecycle, placement
from drmon_daemon.state.model import Cursor, SchedulerAgent
from drmon_daemon.state.records import Records
from drmon_daemon.state.resources import machines
from drmon_daemon.state.senders import cursors, liveness
from drmon_daemon.state.senders.clocks import Clocks
from drmon_daemon.state.senders.gaps import note_agent_start
from drmon_daemon.state.senders.holders import Evidence, Holders
from drmon_daemon.state.senders.limits import IngestLimits
from drmon_daemon.state.senders.ownership import Ownership, job_ids_in
from drmon_daemon.state.suspicion.watch import HostWatch
from drmon_daemon.state.usage import job_lookup, task_records
from drmon_daemon.state.usage.unmeasured import Unmeasured
from drmon_daemon.state.views.gpus import note_idle_gpus
from drmon_schemas.consumption import Gap
from drmon_schemas.delivery import Batch, Ping, Receipt, Sample, Status
from drmon_schemas.reports import Report
from drmon_schemas.resources import MachineInfo
from drmon_schemas.topics import Kind, Sender

#: An agent's version is cut to this many characters.
LONGEST_VERSION = 64


@dataclass(slots=True)
class _WaitingAgent:
    """What a host agent that waits for its name has said about itself."""

    stream: str | None
    version: str | None
    facts: MachineInfo | None = None


class Fold:
    """Changes collect in `cluster.changes`. Send a receipt only after committing them."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.limits = IngestLimits(cluster)
        self.clocks = Clocks()
        self._unmeasured = Unmeasured(cluster)
        self._silence = liveness.SilenceCheck(cluster)
        self._capacity = CapacityCounter(cluster)
        self._watch = HostWatch(cluster)
        self._holders = Holders(cluster)
        self._ownership = Ownership(cluster, self._holders)
        self._records = Records(cluster, self._ownership, self.limits, self._unmeasured)
        self._waiting: dict[Sender, _WaitingAgent] = {}
        self._last_message = 0.0

    def broker_lost(self) -> None:
        liveness.excuse_silence(self.cluster, self.cluster.hosts.values(), math.inf)

    def broker_reached(self, now: float) -> None:
        liveness.excuse_silence(self.cluster, self.cluster.hosts.values(), now)
        self._holders.excuse_silence(now)

    def daemon_missed_messages(self, now: float) -> None:
        """The daemon stalled or its clock stepped, so no agent is known to have been silent."""
        self._holders.excuse_silence(now)

    def machine(self, sender: Sender, facts: MachineInfo | None) -> None:
        # A machine's description names no outbox, but its agent sends a status just before it.
        if facts and (waiting := self._waiting.get(sender)) and waiting.facts is None:
            waiting.facts = facts
        else:
            machines.note_facts(self.cluster, sender.name, facts)

    def status(self, sender: Sender, status: Status, now: float, retained: bool) -> Receipt | None:
        cluster = self.cluster
        if not status.online:
            self._goodbye(sender, status.stream)
            return None
        if retained or status.stream is None:
            # A retained status may be very old, so it shows only that the agent exists.
            if self._holders.is_unopposed(sender, status.stream):
                self._register(sender, status.version)
            elif sender.kind is Kind.HOST:
                self._waiting[sender] = _WaitingAgent(status.stream, status.version)
            return None
        held, polls = self._is_holder(sender, status.stream), dict(cluster.polls)
        evidence = Evidence.GOOD_POLL if status.poll_ok else Evidence.RUNNING
        cursor = self._cursor_for(sender, status.stream, evidence, now)
        if isinstance(cursor, Receipt):
            if sender.kind is Kind.HOST:
                self._waiting[sender] = _WaitingAgent(status.stream, status.version)
            return cursor
        self._register(sender, status.version)
        if sender.kind is Kind.HOST:
            return None if held else self._takeover_receipt(sender, status.stream)
        scheduler = cluster.schedulers[sender.name]
        if not held and scheduler.last_success is not None:
            cursor.backlog_left = status.backlog or 0
            # The last poll of the replaced agent whose records have all been applied.
            ended = [p for n, p in polls.items() if n == sender.name or n not in cluster.polls]
            cursor.predecessor_until = (
                (ended[0].current_as_of or 0.0) if ended else scheduler.last_success
            )
        liveness.hear_scheduler(cluster, scheduler, status, now)
        silent = {host.name for host in cluster.hosts.values() if host.listed and host.silent}
        if status.poll_ok:
            last = cluster.polls.get(sender.name)
            cluster.polls[sender.name] = Poll(
                began=now - (status.poll_duration or 0.0),
                cursor=cursor,
                last_record=cursor.through + (status.backlog or 0),
                settled=last.current_as_of if last else None,
            )
        unwatched = sorted(silent | self._unmeasured.wanted)
        return replace(self._receipt(sender, status.stream), unwatched_machines=unwatched)

    def greeting(self, sender: Sender, ping: Ping, now: float) -> Receipt | None:
        """Note an agent's start.

        The receipt echoes the greeting if a second agent may be running on a copy of the outbox, so
        that the two find each other.
        """
        held = self._is_holder(sender, ping.stream)
        cursor = self._cursor_for(sender, ping.stream, Evidence.RUNNING, now)
        if isinstance(cursor, Receipt):
            return cursor
        other, cursor.started = cursor.started not in (None, ping.started), ping.started
        # The outbox may have been rolled back, and its sample numbers with it.
        cursor.sample = -1
        self.cluster.changes.senders.add(sender)
        if ping.twin is not None:
            self.cluster.changes.notices.append(
                f"two agents report as {sender} from copies of one outbox; the later one must wait"
            )
        if other or ping.twin is not None:
            return replace(self._receipt(sender, ping.stream), greeting=replace(ping, mark=None))
        return None if held else self._takeover_receipt(sender, ping.stream)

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
        """Apply a sample. A receipt says only that an outbox is, or is no longer, ignored."""
        held = self._is_holder(sender, sample.stream)
        cursor = self._cursor_for(sender, sample.stream, Evidence.RUNNING, now)
        if isinstance(cursor, Receipt):
            return cursor
        if cursors.admit_sample(cursor, sample):
            self._apply_sample(sender, sample, now)
        return None if held else self._takeover_receipt(sender, sample.stream)

    def _apply_sample(self, sender: Sender, sample: Sample, now: float) -> None:
        cluster = self.cluster
        if sender.kind is Kind.SCHEDULER:
            for name, load in sample.loads.items():
                host = cluster.hosts.get(name)
                if host and host.silent and self._ownership.may_take(sender, host.listed_by, now):
                    host.load = load
            needed = [task for task in sample.tasks if not self._unmeasured.is_needless(task)]
            tasks = self._records.admitted(sender, needed, now)
            task_records.note_sample(cluster, sender, tasks, 0.0, now)
            return
        host = cluster.host(sender.name)
        sent = self.clocks.note(host, sample.time, now, sample=True)
        unbroken = 0.0 if host.silent else max(0.0, now - (host.heard or now))
        host.load, host.backlog = sample.loads.get(sender.name), sample.backlog
        machines.note_use(cluster, host, sample, now)
        liveness.hear_host(cluster, host, sample.interval, now)
        if sample.gpus:
            cluster.gpu_readings[sender.name] = sample.gpus
            note_idle_gpus(cluster, sender.name, unbroken)
        else:
            cluster.gpu_readings.pop(sender.name, None)
        since = sample.watching_since
        note_agent_start(cluster, sender.name, since and shifted(since, host.clock_offset))
        self._unmeasured.note_idle_jobs(sender.name, sample, sent)
        parts = [part for part in sample.parts if part.part_of]
        tasks = self._records.admitted(sender, sample.tasks + parts, now)
        task_records.note_sample(cluster, sender, tasks, host.clock_offset, sent)
        self._unmeasured.mark_idle_jobs(sender.name)

    def batch(
        self, sender: Sender, batch: Batch, records: Sequence[Report | None], now: float
    ) -> Receipt | None:
        """Apply a batch. `records` are its decoded records, with None for each invalid one."""
        cluster = self.cluster
        cursor = self._cursor_for(sender, batch.stream, Evidence.RECORDS, now)
        if isinstance(cursor, Receipt):
            return cursor
        if sender.kind is Kind.HOST:
            self.clocks.note(cluster.host(sender.name), batch.time, now, sample=False)
        else:
            records = self._until_withheld(sender, records, now)
            if not cursor.through and batch.first - 1 > batch.dropped:
                cluster.schedulers[sender.name].missed_until = batch.time
                cluster.changes.schedulers.add(sender.name)
        # An import can make up for a scheduler agent's lost records, if it knows since when.
        since = min(cursor.sent or now, now) if sender.kind is Kind.SCHEDULER else now
        repeats, lost, diverged = cursors.admit(cursor, batch, records, sender.kind)
        if lost:
            cluster.losses["gap"] += lost
            cluster.changes.notices.append(notice := f"{lost} records from {sender} were lost")
            cause = f"{notice} {'in' if since < now else 'before'} this time"
            cluster.changes.gaps.append(Gap(start=since, end=now, cause=cause))
        if diverged:
            cluster.changes.notices.append(
                f"the outbox of {sender} is a copy or has been rolled back: "
                "it has new records under old numbers, and they count"
            )
        if lost or diverged:
            self._records.require_listing(sender)
        if new := records[repeats:]:
            cluster.changes.senders.add(sender)
            new = cursors.drop_duplicates(cluster, sender, cursor, batch, new, now)
            self._records.apply(sender, new, now)
            self._watch.judge_due(now)
        return self._receipt(sender, batch.stream, cursor.through)

    def _until_withheld(
        self, sender: Sender, records: Sequence[Report | None], now: float
    ) -> Sequence[Report | None]:
        """The records before the first one that is about another scheduler agent's job.

        A new agent that reports another's jobs may be about to replace it, so those records wait.
        An agent that is known to work beside the other has such records refused, and goes on.
        """
        scheduler = self.cluster.schedulers[sender.name]
        for index, record in enumerate(() if scheduler.shared or scheduler.listed else records):
            owner = self._ownership.rightful_owner(sender, record, now)
            if owner and job_ids_in([record]):
                self._note_standby(sender, Sender(sender.kind, owner))
                return records[:index]
        return records

    def tick(self, now: float) -> None:
        cluster = self.cluster
        cluster.clock = now
        self._silence.run(now, self._last_message)
        self._capacity.tick(now)
        self._unmeasured.check(now)
        placement.report_refusals(cluster, now)
        self._ownership.forget_idle_schedulers(now)
        for successor in self._ownership.successors(now):
            self._records.require_listing(successor)
        if cluster.warm_at is not None and now >= cluster.warm_at:
            cluster.warm_at = None
        for job in cluster.jobs.past_grace(now):
            if cluster.agent_is_silent(job):
                # The job's end record may be waiting in the agent's outbox.
                cluster.jobs.extend_grace(job, now)
            else:
                lifecycle.give_up(cluster, job, now)
        lifecycle.review_arrays(cluster, now)
        self._watch.tick(now)
        cluster.jobs.evict_ended(now, uncommitted=cluster.changes.jobs)
        for job in cluster.jobs.unnamed_too_long(now):
            job_lookup.forget(cluster, job)

    def _is_holder(self, sender: Sender, stream_id: str) -> bool:
        """Whether this outbox holds the sender's name."""
        sender_state = self.cluster.senders.get(sender)
        if sender_state is None or cursors.current_stream(sender_state) != stream_id:
            return False
        return sender.kind is Kind.HOST or sender.name in self.cluster.schedulers

    def _cursor_for(
        self, sender: Sender, stream_id: str, evidence: Evidence, now: float
    ) -> Cursor | Receipt:
        """The outbox's cursor or, if another outbox holds the name, a receipt that says so."""
        cluster, self._last_message = self.cluster, now
        if self._is_holder(sender, stream_id):
            sender_state = cluster.senders[sender]
            sender_state.heard = now
            return sender_state.cursors[stream_id]
        if holder := self._holders.obstacle(sender, stream_id, evidence, now):
            if holder == sender:
                cluster.losses["replaced"] += 1
                cluster.changes.notices.append(
                    f"two agents may be reporting as {sender}: the one with outbox {stream_id} is "
                    f"ignored in favour of {cursors.current_stream(cluster.senders[sender])}; "
                    "stop one, or give it another --name"
                )
            else:
                self._note_standby(sender, holder)
            return Receipt(
                store_id=cluster.store_id,
                stream=stream_id,
                through=0,
                ignored=True,
                holder=None if holder == sender else holder.name,
            )
        replaces = not self._holders.is_unopposed(sender, stream_id)
        cursor = self._holders.hand_over(sender, stream_id, now)
        waiting = self._waiting.get(sender)
        if waiting and waiting.stream == stream_id:
            self._register(sender, waiting.version)
            if waiting.facts:
                self.machine(sender, waiting.facts)
        else:
            self._register(sender, None if replaces else cluster.senders[sender].version)
        if replaces and sender.kind is Kind.HOST:
            self.clocks.forget(sender.name)
        self._records.require_listing(sender)
        return cursor

    def _register(self, sender: Sender, version: str | None) -> None:
        """Record an agent that no other agent keeps from its name."""
        cluster, version = self.cluster, version and version[:LONGEST_VERSION]
        self._waiting.pop(sender, None)
        if sender.kind is Kind.SCHEDULER and sender.name not in cluster.schedulers:
            cluster.schedulers[sender.name] = SchedulerAgent(sender.name)
            cluster.changes.schedulers.add(sender.name)
        if (sender_state := cluster.sender_state(sender)).version != version:
            sender_state.version = version
            cluster.changes.senders.add(sender)
            if sender.kind is Kind.HOST:
                cluster.outdated_machines.add(sender.name)

    def _note_standby(self, sender: Sender, holder: Sender) -> None:
        self.cluster.losses["standby"] += 1
        self.cluster.changes.notices.append(
            f"ignoring {sender}, since {holder} reports for the scheduler; "
            "it takes over if its polls succeed once that one has stopped"
        )

    def _goodbye(self, sender: Sender, stream_id: str | None) -> None:
        cluster = self.cluster
        if (waiting := self._waiting.get(sender)) and waiting.stream == stream_id:
            del self._waiting[sender]
        sender_state = cluster.senders.get(sender)
        if sender_state is None or stream_id not in (None, cursors.current_stream(sender_state)):
            return
        self._holders.goodbye(sender_state)
        if sender.kind is Kind.HOST and sender.name in cluster.hosts:
            liveness.hear_goodbye(cluster, cluster.hosts[sender.name])
            self.clocks.forget(sender.name)
        elif sender.kind is Kind.SCHEDULER and sender.name in cluster.schedulers:
            liveness.set_stale(cluster, cluster.schedulers[sender.name], True)

    def _takeover_receipt(self, sender: Sender, stream_id: str) -> Receipt | None:
        """A receipt for an agent that has just got its name, if it may have been waiting for it."""
        waited = len(self.cluster.senders[sender].cursors) > 1
        return self._receipt(sender, stream_id) if waited else None

    def _receipt(self, sender: Sender, stream_id: str, through: int = 0) -> Receipt:
        """Only the receipt for a batch sets `through`: a copied outbox may reuse lower numbers."""
        return Receipt(
            store_id=self.cluster.store_id,
            stream=stream_id,
            through=through,
            want_listing=self._records.wants_listing(sender),
        )
